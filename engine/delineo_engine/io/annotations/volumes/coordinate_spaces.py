"""Choosing the coordinate space that a mask and its image share.

A NIfTI file has two transforms, the sform and the qform. Where they disagree, ITK and nibabel
may each use another, and a mask then carries whichever its writer used.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from delineo_engine.algorithms.mask_placement import list_box_corners
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError
from delineo_engine.core.volumes.geometry import SCANNER_SPACE, SpaceGeometry, VolumeGeometry
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.grid_file import GridFile

Shape = tuple[int, int, int]
_TOLERANCE_VOXELS = 0.25


def is_same_position(first: VolumeGeometry, second: VolumeGeometry, shape: Shape) -> bool:
    """Whether both put each voxel of an array of `shape` at the same point."""
    indices = list_box_corners((0, 0, 0), np.subtract(shape, 1))
    return bool(np.abs(_map_corners(first, second, shape) - indices).max() < _TOLERANCE_VOXELS)


def select_shared_space(
    file_name: str, mask_grid: GridFile | Volume, image_grid: Volume
) -> tuple[VolumeGeometry, VolumeGeometry] | None:
    """The mask's geometry and the image's, or None if only array order can match them.

    Raises if the files do not determine the choice.
    """
    mask_spaces, image_spaces = _list_spaces(mask_grid), _list_spaces(image_grid)
    mask_shape, image_shape = mask_grid.shape, image_grid.shape
    if not (mask_spaces and image_spaces):
        if mask_shape != image_shape:
            raise GeometryError(
                f"Without geometry, {file_name} must have the image's shape {image_shape}, "
                f"but it has {mask_shape}. Open the image that it was drawn on."
            )
        return None
    pairs = list(itertools.product(mask_spaces, image_spaces))
    mapped_corners = [
        _map_corners(mask.geometry, image.geometry, mask_shape) for mask, image in pairs
    ]
    last_index = np.subtract(image_shape, 1)
    low, high = np.min(mapped_corners, axis=1), np.max(mapped_corners, axis=1)
    is_aligned = (
        np.abs(mapped_corners - np.rint(mapped_corners)).max(axis=(1, 2)) < _TOLERANCE_VOXELS
    )
    has_same_extent = np.abs(np.hstack([low, high - last_index])).max(axis=1) < _TOLERANCE_VOXELS
    is_inside = ((low > -0.5) & (high < last_index + 0.5)).all(axis=1)
    has_same_code = np.array([mask.space_code == image.space_code for mask, image in pairs])
    candidates = np.arange(len(pairs))
    if has_same_extent.any():
        candidates = candidates[has_same_extent][:1]
    for is_preferred in (is_aligned & is_inside, has_same_code):
        if is_preferred[candidates].any():
            candidates = candidates[is_preferred[candidates]]
    if np.ptp([mapped_corners[index] for index in candidates], axis=0).max() >= _TOLERANCE_VOXELS:
        raise GeometryError(
            f"The qform and sform of {file_name} or of its image disagree, and the mask's grid "
            "does not show which it follows. Save the mask on the image's whole grid."
        )
    mask, image = pairs[candidates[0]]
    return mask.geometry, image.geometry


def _list_spaces(grid: GridFile | Volume) -> Sequence[SpaceGeometry]:
    if grid.geometry is None or not grid.geometry.is_oriented:
        return []
    return grid.spaces or [SpaceGeometry(SCANNER_SPACE, grid.geometry)]


def _map_corners(source: VolumeGeometry, target: VolumeGeometry, shape: Shape) -> Array:
    return target.lps_to_index(
        source.index_to_lps(list_box_corners((0, 0, 0), np.subtract(shape, 1)))
    )
