"""An array as a volume: NumPy, dask, zarr or anything else that can be sliced."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, GeometryError
from delineo_engine.core.volumes.geometry import list_geometry_warnings
from delineo_engine.core.volumes.values import rescale_values
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.validation import check_voxel_count

_LPS_DIRECTIONS = dict(zip("LPSRAI", np.vstack([np.eye(3), -np.eye(3)]), strict=True))


@dataclass(frozen=True, eq=False)
class _ArrayVoxels:
    """Returns copies, because `rescale_values` modifies its argument in place."""

    array: Any

    def read_all(self, on_slice: Callable[[int], None] | None = None) -> Array:
        voxels = rescale_values(np.array(self.array, order="C"))
        if on_slice:
            on_slice(len(voxels))
        return voxels

    def read_slice(self, k: int) -> Array:
        return rescale_values(np.array(self.array[k]))


def create_array_volume(
    array: Any, name: str, xyz_to_lps: Array | None, modality: str | None = None
) -> Volume:
    """`array` is indexed (slice, row, column), and the matrix takes (column, row, slice)."""
    if len(array.shape) != 3 or np.dtype(array.dtype).kind not in "buif":
        raise DelineoError(
            "Expected real numbers in slices x rows x columns, "
            f"but the array is {array.dtype} of shape {tuple(array.shape)}."
        )
    check_voxel_count(name, array.shape)
    slice_count, row_count, column_count = map(int, array.shape)
    geometry = None
    if xyz_to_lps is not None:
        from delineo_engine.io.images.grid_file import build_affine_geometry

        if (geometry := build_affine_geometry(xyz_to_lps, slice_count)) is None:
            raise GeometryError("The affine is flat or not finite. Expected an invertible matrix.")
    return Volume(
        Path(name),
        secrets.token_hex(16),
        (slice_count, row_count, column_count),
        geometry,
        _ArrayVoxels(array),
        modality,
        warnings=list_geometry_warnings(geometry) if geometry else (),
    )


def build_affine_from_spacing(spacing_zyx_mm: Sequence[float], axes: str) -> Array:
    """Return the affine from (column, row, slice) to LPS, with the first voxel at the origin.

    `axes` has one letter for the anatomical direction of each array axis, as in 'SPL'.
    """
    spacing_mm = np.asarray(spacing_zyx_mm, float)
    if spacing_mm.shape != (3,) or not (np.isfinite(spacing_mm) & (spacing_mm > 0)).all():
        raise GeometryError(
            "Expected a voxel size of three positive numbers, in millimetres and in the order of "
            f"the axes, but got {spacing_mm.tolist()}."
        )
    directions_lps = np.array([_LPS_DIRECTIONS.get(letter, np.zeros(3)) for letter in axes.upper()])
    if len(axes) != 3 or not np.linalg.det(directions_lps):
        raise GeometryError(
            "Expected the side that each axis runs towards: one each of S or I, A or P, and "
            f"L or R, as in 'SPL'. Got '{axes}'."
        )
    matrix = np.eye(4)
    matrix[:3, :3] = (directions_lps * spacing_mm[:, None])[::-1].T
    return matrix
