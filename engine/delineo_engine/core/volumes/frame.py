"""Millimetre coordinates along a volume's array axes, and planar sections through it.

The frame is orthogonal even if the grid is not: a tilted gantry shifts each slice within it, and
uneven gaps space the slices unevenly. Points are (depth, down, across), in the order of indices.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from delineo_engine.core.arrays import Array, Box3
from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.core.volumes.orientation import Orientation
from delineo_engine.core.volumes.volume import Volume

Coordinates3 = Sequence[Array | float] | Array
"""Three coordinates, each a number or an array, which broadcast together."""


class VolumeFrame:
    def __init__(self, volume: Volume) -> None:
        """With no geometry, a voxel counts as one unit."""
        self.shape = volume.shape
        geometry = self.geometry = volume.geometry or VolumeGeometry.from_affine(
            np.eye(4), self.shape[0]
        )
        self.orientation = Orientation.from_geometry(geometry)
        self.spacing = geometry.typical_spacing_zyx
        self.axes_lps = np.stack([geometry.z_lps, geometry.y_lps, geometry.x_lps])
        # An extrapolated slice at each end covers the outer halves of the end slices.
        self._slices = np.arange(-1, self.shape[0] + 1)
        corners = geometry.index_to_lps(np.outer(self._slices, [1, 0, 0]))
        self._corners = ((corners - geometry.positions_lps[0]) @ self.axes_lps.T).T

    def to_mm(self, index: Coordinates3) -> list[Array]:
        depth, down, across = (np.interp(index[0], self._slices, part) for part in self._corners)
        return [depth, down + index[1] * self.spacing[1], across + index[2] * self.spacing[2]]

    def to_index(self, mm: Coordinates3) -> list[Array]:
        """Return fractional (slice, row, column). The slice is clamped to [-1, slice count]."""
        k, down, across = (
            np.interp(mm[0], self._corners[0], p) for p in (self._slices, *self._corners[1:])
        )
        index = k, (mm[1] - down) / self.spacing[1], (mm[2] - across) / self.spacing[2]
        return [np.asarray(part) for part in index]

    def find_nearest_voxel(self, mm: Coordinates3) -> tuple[int, int, int]:
        k, row, column = np.clip(np.rint(self.to_index(mm)), 0, np.subtract(self.shape, 1))
        return int(k), int(row), int(column)

    @cached_property
    def limits_mm(self) -> Array:
        """2 x 3: the minimum and maximum coordinates of the volume's extent."""
        ends = np.ix_(*([-0.5, side - 0.5] for side in self.shape))
        return np.array([[f(part) for part in self.to_mm(ends)] for f in (np.min, np.max)])

    def compute_enclosing_box(self, low_mm: Array, high_mm: Array) -> Box3:
        """Return a box that contains every voxel centre between `low_mm` and `high_mm`."""
        corners = self.to_index(np.ix_(*zip(low_mm, high_mm, strict=True)))
        z, y, x = (
            slice(
                int(np.clip(np.floor(part.min()), 0, side)),
                int(np.clip(np.ceil(part.max()) + 1, 0, side)),
            )
            for part, side in zip(corners, self.shape, strict=True)
        )
        return z, y, x


@dataclass(frozen=True, eq=False)
class Section:
    """The plane that is normal to `axis` and passes through one voxel."""

    frame: VolumeFrame
    axis: int
    through_voxel: tuple[int, int, int]

    @property
    def in_plane_axes(self) -> list[int]:
        return [axis for axis in range(3) if axis != self.axis]

    @cached_property
    def position_mm(self) -> float:
        return float(self.frame.to_mm(self.through_voxel)[self.axis])

    @cached_property
    def _axis_indices(self) -> Array:
        """The index along `axis`: one for each slice, since a tilt moves it from slice to slice."""
        if self.axis == 0:
            return np.array(self.through_voxel[:1])
        starts = self.frame.to_mm([np.arange(self.frame.shape[0]), 0, 0])[self.axis]
        return np.asarray(np.rint((self.position_mm - starts) / self.frame.spacing[self.axis]), int)

    @cached_property
    def box(self) -> Box3:
        spans = [slice(0, side) for side in self.frame.shape]
        stop = min(int(self._axis_indices.max()) + 1, self.frame.shape[self.axis])
        spans[self.axis] = slice(max(int(self._axis_indices.min()), 0), stop)
        return spans[0], spans[1], spans[2]

    def extract_plane(self, block: Array) -> Array:
        """Extract the plane from `block`, which covers `box`. Zero outside a tilted scan."""
        block = np.moveaxis(block, self.axis, 0)
        if np.ptp(self._axis_indices) == 0:
            return np.asarray(block[0])
        slices, axis_indices = self._valid_indices
        plane = np.zeros(block.shape[1:], block.dtype)
        plane[slices] = block[axis_indices, slices]
        return plane

    def embed_plane(self, plane: Array) -> Array:
        """Return a boolean array that covers `box` and is false except for `plane`."""
        if np.ptp(self._axis_indices) == 0:
            return np.expand_dims(plane, self.axis)
        block = np.zeros([span.stop - span.start for span in self.box], bool)
        slices, axis_indices = self._valid_indices
        np.moveaxis(block, self.axis, 0)[axis_indices, slices] = plane[slices]
        return block

    def to_frame_mm(self, first: Array | float, second: Array | float) -> list[Array | float]:
        """Convert two in-plane coordinates to a 3D point in the frame."""
        point = [first, second]
        point.insert(self.axis, self.position_mm)
        return point

    def to_pixel_index(self, first: Array | float, second: Array | float) -> list[Array]:
        """Convert in-plane millimetres to a fractional row and column of the section."""
        index = self.frame.to_index(self.to_frame_mm(first, second))
        return [index[axis] for axis in self.in_plane_axes]

    def to_plane_mm(self, rows: Array, columns: Array) -> list[Array]:
        index: list[Array | float] = [rows, columns]
        index.insert(self.axis, self.through_voxel[self.axis])
        mm = self.frame.to_mm(index)
        return [mm[axis] for axis in self.in_plane_axes]

    @property
    def _valid_indices(self) -> tuple[Array, Array]:
        slices = np.flatnonzero(
            (self._axis_indices >= 0) & (self._axis_indices < self.frame.shape[self.axis])
        )
        return slices, self._axis_indices[slices] - self.box[self.axis].start
