"""The axes of the axial, coronal and sagittal views, in radiological convention."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.volumes.frame import Section, VolumeFrame

_SUPERIOR, _POSTERIOR, _LEFT = range(3)
PLANES = {
    "Axial": (_SUPERIOR, _LEFT, _POSTERIOR),
    "Coronal": (_POSTERIOR, _LEFT, _SUPERIOR),
    "Sagittal": (_LEFT, _POSTERIOR, _SUPERIOR),
}
"""The patient's axis that each view looks along, and those that run across and down the screen."""


@dataclass(frozen=True, eq=False)
class ViewPlane:
    """World coordinates are the frame's millimetres, permuted and flipped for the view."""

    name: str
    frame: VolumeFrame
    axis: int
    axes_xy: tuple[int, int]
    signs_xy: tuple[int, int]
    slice_direction: int
    """+1 if the slice index increases towards superior, posterior or left, else -1."""

    @classmethod
    def from_name(cls, frame: VolumeFrame, name: str) -> Self:
        axes, flips = frame.orientation.axes, frame.orientation.is_reversed
        normal_axis, x, y = PLANES[name]
        # Superior is at the top, although the screen's y runs down.
        x_sign, y_sign = (
            -1 if flips[patient_axis] != (patient_axis == _SUPERIOR) else 1
            for patient_axis in (x, y)
        )
        return cls(
            name,
            frame,
            axes[normal_axis],
            (axes[x], axes[y]),
            (x_sign, y_sign),
            -1 if flips[normal_axis] else 1,
        )

    @classmethod
    def from_axis(cls, frame: VolumeFrame, axis: int) -> Self:
        """Return the plane that is normal to the array axis `axis`."""
        return next(plane for name in PLANES if (plane := cls.from_name(frame, name)).axis == axis)

    @property
    def extent(self) -> Bounds:
        (x0, y0), (x1, y1) = np.sort(
            self.frame.limits_mm[:, self.axes_xy] * self.signs_xy, axis=0
        ).tolist()
        return x0, y0, x1, y1

    @property
    def finest_step(self) -> float:
        return min(self.frame.spacing[axis] for axis in self.axes_xy)

    def create_section(self, through_voxel: tuple[int, int, int]) -> Section:
        return Section(self.frame, self.axis, through_voxel)

    def to_section(self, x: Array, y: Array) -> list[Array]:
        """Convert world coordinates to a section's coordinates, in array axis order."""
        parts = [x * self.signs_xy[0], y * self.signs_xy[1]]
        return parts if self.axes_xy[0] < self.axes_xy[1] else parts[::-1]

    def convert_path_to_section(self, xy: Array) -> Array:
        return np.stack(self.to_section(xy[..., 0], xy[..., 1]), axis=-1)

    def convert_voxel_to_world(self, voxel: Array | tuple[int, int, int]) -> Array:
        return np.asarray(np.array(self.frame.to_mm(voxel))[list(self.axes_xy)] * self.signs_xy)

    def format_orientation_label(self, screen_axis: int, sign: int) -> str:
        """Return the anatomical direction of a screen edge, with further letters if oblique."""
        lps = self.frame.axes_lps[self.axes_xy[screen_axis]] * self.signs_xy[screen_axis] * sign
        order = np.argsort(-abs(lps))
        return "".join(("RAI", "LPS")[int(lps[i] > 0)][i] for i in order if abs(lps[i]) > 0.35)
