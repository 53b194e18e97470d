"""Pre-processing of H&E images, shared by training and inference."""

import cv2
import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.models.card import ClassesTask, NucleiTask


def denoise_rgb(rgb: Array, task: NucleiTask | ClassesTask) -> Array:
    """Apply fast non-local means if `task.denoise` is set."""
    return cv2.fastNlMeansDenoising(rgb, None, 6, 5, 11) if task.denoise else rgb


def standardise_rgb(rgb: Array, task: NucleiTask | ClassesTask) -> Array:
    """Convert uint8 height x width x 3 to standardised float32 3 x height x width."""
    planes = np.empty((3, *rgb.shape[:2]), np.float32)
    table = ((np.arange(256) - task.rgb_mean) / task.rgb_std).astype(np.float32)
    for plane, channel in zip(planes, cv2.split(rgb), strict=True):
        cv2.LUT(channel, table, plane)
    return planes
