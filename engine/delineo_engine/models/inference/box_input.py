"""The input of a box-prompted model: the box's voxels, resized to a fixed size."""

import cv2
import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.models.card import VolumeTask
from delineo_engine.models.inference.volume_grid import normalise_intensities, scale_mr


def normalise_region(values: Array, region: Array, task: VolumeTask) -> Array:
    """Scale MR by the median of the central third of `region`, so lesions have one intensity."""
    if task.window_hu is not None:
        return normalise_intensities(values, task)
    zero = min(float(region.min()), 0)
    middle = region[tuple(slice(side // 3, side - side // 3) for side in region.shape)]
    typical = float(np.median(middle)) - zero or 1.0
    return scale_mr(values - zero, typical)


def append_position_channel(stack: Array, slice_index: int, slice_count: int) -> Array:
    """Append a channel that is 1 at the box's centre and -1 on its inscribed ellipsoid."""
    side_px = stack.shape[-1]
    across = (np.arange(side_px, dtype=np.float32) + 0.5) * 2 / side_px - 1
    along = (int(slice_index) + 0.5) * 2 / int(slice_count) - 1
    return np.concatenate([stack, [1 - 2 * np.sqrt(across**2 + across[:, None] ** 2 + along**2)]])


def resize_slices(slices: Array, size_wh: tuple[int, int]) -> Array:
    interpolation = cv2.INTER_AREA if min(slices.shape[1:]) > max(size_wh) else cv2.INTER_LINEAR
    return np.stack([cv2.resize(plane, size_wh, interpolation=interpolation) for plane in slices])
