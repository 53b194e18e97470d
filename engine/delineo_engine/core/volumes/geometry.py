"""The mapping between voxel indices and patient coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from delineo_engine.core.arrays import Array, Box3

POSITION_TOLERANCE_MM = 0.05
"""Two points that are closer than this are the same point."""

_ROUNDING_ERROR_MM = 0.101
"""Per coordinate, between two positions that a scanner rounded to 0.1 mm."""
_MAX_ROUNDING_GAP_FRACTION = 0.3
"""A missing slice displaces a position by at least a third of the mean gap."""

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Its own inverse."""


@dataclass(frozen=True, eq=False)
class VolumeGeometry:
    """Parallel slices, each with its own position, since one affine cannot hold uneven gaps.

    Coordinates are LPS millimetres. Indices are (slice, row, column), and a whole index is a
    voxel's centre. Slices are in order along the normal, rising or falling.
    """

    x_lps: Array
    """Unit vector along a row, towards higher column numbers."""
    y_lps: Array
    """Unit vector down a column, towards higher row numbers."""
    pixel_xy_mm: tuple[float, float]
    positions_lps: Array
    """Slices x 3: the centre of each slice's first voxel."""
    single_slice_mm: float | None = None
    """The thickness that the file states. Used only when there is one slice, and so no gap."""
    is_oriented: bool = True
    """False if the file states only a voxel size: the axes and origin are then placeholders."""

    @classmethod
    def from_affine(cls, xyz_to_lps: Array, slice_count: int) -> "VolumeGeometry":
        """From the 4 x 4 matrix that takes (column, row, slice) to LPS."""
        x, y, z, origin = np.asarray(xyz_to_lps, float)[:3].T
        dx, dy, dz = (float(np.linalg.norm(step)) for step in (x, y, z))
        return cls(x / dx, y / dy, (dx, dy), origin + np.arange(slice_count)[:, None] * z, dz)

    @cached_property
    def z_lps(self) -> Array:
        """Unit normal of the slices, towards higher slice numbers."""
        normal = np.cross(self.x_lps, self.y_lps)
        normal /= np.linalg.norm(normal)
        return -normal if (self.positions_lps[-1] - self.positions_lps[0]) @ normal < 0 else normal

    @cached_property
    def offsets_mm(self) -> Array:
        """Each slice's distance from the first, along the normal."""
        offsets: Array = (self.positions_lps - self.positions_lps[0]) @ self.z_lps
        return offsets

    @cached_property
    def slice_depths_mm(self) -> Array:
        """The effective depth of each slice: half of the gap on either side."""
        if len(self.positions_lps) == 1:
            return np.array([self.single_slice_mm or 1.0])
        if (spacing_mm := self.spacing_xyz[2]) is not None:
            return np.full(len(self.positions_lps), spacing_mm)
        return np.asarray(np.gradient(self.offsets_mm))

    @cached_property
    def spacing_xyz(self) -> tuple[float, float, float | None]:
        """The z spacing is None for one slice or unequal gaps."""
        count, depth_mm = len(self.offsets_mm), float(self.offsets_mm[-1])
        error_mm = np.abs(self.offsets_mm - np.linspace(0, depth_mm, count)).max()
        is_even = count > 1 and error_mm <= self._rounding_tolerance_mm * np.abs(self.z_lps).sum()
        return (*self.pixel_xy_mm, depth_mm / (count - 1) if is_even else None)

    @property
    def typical_spacing_zyx(self) -> tuple[float, float, float]:
        """One spacing for each axis, in mm, with the median slice depth for z."""
        return float(np.median(self.slice_depths_mm)), self.pixel_xy_mm[1], self.pixel_xy_mm[0]

    @cached_property
    def xyz_to_lps(self) -> Array | None:
        """The 4 x 4 matrix from (column, row, slice), or None if none fits every slice."""
        first, count = self._knots_lps[0], len(self._knots_lps)
        step = (self._knots_lps[-1] - first) / (count - 1)
        errors_mm = first + np.arange(count)[:, None] * step - self._knots_lps
        if np.abs(errors_mm).max() > self._rounding_tolerance_mm:
            return None
        if not self.is_sheared:
            step = (step @ self.z_lps) * self.z_lps
        dx, dy = self.pixel_xy_mm
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([self.x_lps * dx, self.y_lps * dy, step, first])
        return matrix

    @cached_property
    def is_sheared(self) -> bool:
        """Whether the voxels do not form a box, as when the gantry was tilted."""
        drift = self.positions_lps - self.positions_lps[0] - self.offsets_mm[:, None] * self.z_lps
        tolerance_mm = min(np.sqrt(3) * _ROUNDING_ERROR_MM, 0.45 * min(self.pixel_xy_mm))
        tilted = np.linalg.norm(drift, axis=1).max() > tolerance_mm
        return bool(tilted or abs(self.x_lps @ self.y_lps) > 1e-3)

    def crop_to_box(self, box: Box3) -> "VolumeGeometry":
        """Return the geometry of an array cropped to `box`."""
        slices, rows, columns = box
        corners = [(k, rows.start, columns.start) for k in range(slices.start, slices.stop)]
        return replace(self, positions_lps=self.index_to_lps(np.array(corners)))

    def compute_volume_ml(self, box: Box3, mask: Array) -> float:
        """Return the volume in ml of `mask`, which covers `box`, using each slice's depth."""
        depth_mm = np.count_nonzero(mask, axis=(1, 2)) @ self.slice_depths_mm[box[0]]
        return float(depth_mm * self.pixel_xy_mm[0] * self.pixel_xy_mm[1] / 1000)

    def index_to_lps(self, index_zyx: Array) -> Array:
        """... x 3 indices, which may be fractional or lie outside the volume, to ... x 3 points."""
        k, row, column = np.moveaxis(np.asarray(index_zyx, float), -1, 0)
        dx, dy = self.pixel_xy_mm
        in_plane = column[..., None] * dx * self.x_lps + row[..., None] * dy * self.y_lps
        points: Array = self._interpolate_slice_origin(k) + in_plane
        return points

    def lps_to_index(self, points_lps: Array) -> Array:
        """... x 3 points to ... x 3 fractional (slice, row, column)."""
        points = np.asarray(points_lps, float)
        depth = (points - self.positions_lps[0]) @ self.z_lps
        offsets = self._knots_lps @ self.z_lps - self.positions_lps[0] @ self.z_lps
        below = np.clip(np.searchsorted(offsets, depth) - 1, 0, len(offsets) - 2)
        k = below + (depth - offsets[below]) / (offsets[below + 1] - offsets[below])
        dx, dy = self.pixel_xy_mm
        to_row_column = np.linalg.pinv(np.stack([self.y_lps * dy, self.x_lps * dx]))
        row_column = (points - self._interpolate_slice_origin(k)) @ to_row_column
        return np.concatenate([np.asarray(k)[..., None], row_column], axis=-1)

    @cached_property
    def _rounding_tolerance_mm(self) -> float:
        gap_mm = (
            (self._knots_lps[-1] - self._knots_lps[0]) @ self.z_lps / (len(self._knots_lps) - 1)
        )
        return min(_ROUNDING_ERROR_MM, _MAX_ROUNDING_GAP_FRACTION * float(gap_mm))

    @cached_property
    def _knots_lps(self) -> Array:
        if len(self.positions_lps) > 1:
            return self.positions_lps
        return np.asarray(self.positions_lps + np.outer([0, self.slice_depths_mm[0]], self.z_lps))

    def _interpolate_slice_origin(self, k: Array) -> Array:
        below = np.clip(np.floor(k).astype(int), 0, len(self._knots_lps) - 2)
        step = self._knots_lps[below + 1] - self._knots_lps[below]
        origins: Array = self._knots_lps[below] + np.asarray(k - below)[..., None] * step
        return origins


SCANNER_SPACE = 1


class SpaceGeometry(NamedTuple):
    """A grid's position in one coordinate space. A NIfTI file can state two."""

    space_code: int
    """NIfTI's xform code: scanner, aligned to another image, or a template."""
    geometry: VolumeGeometry


def list_geometry_warnings(geometry: VolumeGeometry | None) -> tuple[str, ...]:
    """Return warnings about geometry that affects measurements or laterality."""
    if geometry is None:
        return ("The file does not say where its voxels lie, so its geometry is unknown.",)
    warnings = []
    if not geometry.is_oriented:
        warnings.append(
            "The file states its voxel size but no orientation, so left and right are unknown."
        )
    if geometry.is_sheared:
        warnings.append("The slices are tilted against their stack. Each keeps its true position.")
    gaps = np.diff(geometry.offsets_mm)
    if gaps.size and (geometry.spacing_xyz[2] is None or geometry.xyz_to_lps is None):
        warnings.append(
            f"The slices are unevenly spaced, with gaps of {gaps.min():.3g} to {gaps.max():.3g} mm,"
            " so some may be missing. Each keeps its true position."
        )
    return tuple(warnings)
