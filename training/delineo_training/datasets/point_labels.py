"""Model-labelled nucleus masks, grown from one point a nucleus on an immunostained image."""

from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

from delineo_engine.core.arrays import Array
from delineo_engine.io.tables import read_number_columns

_MAX_RADIUS_UM = 6.4
_MAX_PEAK_DENSITY = 1.2
_MIN_CONTRAST = 0.06
_THRESHOLD_FRACTION = 0.45
"""Of the optical density between a nucleus's surroundings and its point."""
_UNLABELLED_CONTRAST = 0.1


def read_points(path: Path) -> Array:
    """The columns x and y of a CSV file, in pixels, as points x 2."""
    return np.reshape(read_number_columns(path, ("x", "y")), (-1, 2))


def grow_instances(rgb: Array, points_xy: Array, mpp: float) -> tuple[Array, Array]:
    """An instance map, and a mask of the stained pixels that belong to no point.

    Each point takes the connected pixels that are nearest to it and dense enough. Point sets often
    label only tumour cells, so other stained pixels are unknown, and not background.
    """
    radius_px = _MAX_RADIUS_UM / mpp
    white = np.percentile(rgb[::4, ::4], 97, axis=(0, 1)).astype(np.float32)
    density = _blur_gaussian(np.log((white + 8) / (rgb + np.float32(8))).mean(axis=2), 0.5 / mpp)
    window = np.ones((round(2 * radius_px),) * 2, np.uint8)
    background = _blur_gaussian(cv2.erode(density, window), radius_px / 2)
    instances = np.zeros(density.shape, np.int32)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (round(1 / mpp) * 2 + 1,) * 2)
    if len(points_xy):
        x, y = points_xy.astype(int).clip(0, np.subtract(density.shape[::-1], 1)).T
        instances[y, x] = 1 + np.arange(len(x))
        distance_px, nearest = ndimage.distance_transform_edt(instances == 0, return_indices=True)
        rows, columns = nearest
        peak = _blur_gaussian(density, 0.6 / mpp)[rows, columns].clip(max=_MAX_PEAK_DENSITY)
        threshold = background + _THRESHOLD_FRACTION * (peak - background).clip(_MIN_CONTRAST)
        inside = ndimage.binary_fill_holes((density > threshold) & (distance_px <= radius_px))
        inside = _open_mask(inside, disc) | (distance_px <= 1 / mpp)
        cells, instances = instances[rows, columns] * inside, np.zeros_like(instances)
        for index, box in enumerate(ndimage.find_objects(cells)):
            if box is not None:
                components = ndimage.label(cells[box] == index + 1)[0]
                component_id = components[y[index] - box[0].start, x[index] - box[1].start]
                instances[box][components == component_id] = index + 1
    near_instance = cv2.dilate((instances > 0).view(np.uint8), disc) > 0
    stained = _open_mask((density > background + _UNLABELLED_CONTRAST) & ~near_instance, disc)
    return instances, (cv2.dilate(stained.view(np.uint8), disc) > 0) & (instances == 0)


def _blur_gaussian(image: Array, sigma_px: float) -> Array:
    return cv2.GaussianBlur(image, (0, 0), sigma_px)


def _open_mask(mask: Array, disc: Array) -> Array:
    return np.asarray(cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, disc) > 0)
