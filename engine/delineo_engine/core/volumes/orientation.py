"""Which array axis runs closest to which of the patient's axes."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.volumes.geometry import VolumeGeometry


@dataclass(frozen=True)
class Orientation:
    """For superior, posterior and left in turn: the array axis, and whether it is reversed."""

    axes: tuple[int, ...] = (0, 1, 2)
    is_reversed: tuple[bool, ...] = (False, False, False)

    @classmethod
    def from_geometry(cls, geometry: VolumeGeometry) -> "Orientation":
        towards_spl = np.stack([geometry.z_lps, geometry.y_lps, geometry.x_lps])[:, ::-1]
        axes = max(permutations(range(3)), key=lambda a: abs(towards_spl[a, range(3)]).sum())
        return cls(axes, tuple(bool(towards_spl[axis, i] < 0) for i, axis in enumerate(axes)))

    def to_patient(self, array: Array) -> Array:
        """A view whose axes run towards superior, posterior and left."""
        return array.transpose(self.axes)[self._flips]

    def to_source(self, array: Array) -> Array:
        return array[self._flips].transpose(np.argsort(self.axes))

    @property
    def _flips(self) -> tuple[slice, ...]:
        return tuple(slice(None, None, -1 if flip else 1) for flip in self.is_reversed)


def compute_voxel_centres_mm(
    geometry: VolumeGeometry, shape: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    """Return, for each array axis, the offset of each voxel centre from the first."""
    dx, dy = geometry.pixel_xy_mm
    return geometry.offsets_mm, np.arange(shape[1]) * dy, np.arange(shape[2]) * dx
