"""Intensity normalization that makes colour distances comparable on H&E, CT and MR."""

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError

NOISE_LEVELS = 5.0
"""The typical difference between adjacent pixels in an 8-bit image of tissue."""

_MAX_SAMPLE_COUNT = 100_000


def ensure_channel_axis(image: Array, shape: tuple[int, ...]) -> Array:
    """Return a view of a grey or RGB `image` of `shape`, with a last axis of 1 or 3 channels."""
    if image.shape not in (shape, (*shape, 3)):
        raise DelineoError(
            f"Expected a grey or RGB image of the mask's shape {shape}, found {image.shape}."
        )
    return image[..., None] if image.shape == shape else image


def normalize_colours(channels: Array, sample_mask: Array) -> Array:
    """Return float32 colours on the scale of an 8-bit image.

    8-bit RGB is not rescaled, so that all tiles of a slide share one scale. Other images are
    scaled by their noise within `sample_mask`, not by their range: beside air and bone, the whole
    difference between liver and muscle would be a few levels.
    """
    colours = channels.astype(np.float32, order="C")
    if channels.dtype == np.uint8 and channels.shape[-1] == 3:
        return colours
    np.nan_to_num(colours, copy=False, posinf=0, neginf=0)
    colours *= NOISE_LEVELS / _estimate_noise(colours, sample_mask)
    return colours


def _estimate_noise(colours: Array, sample_mask: Array) -> float:
    flat = colours.reshape(-1, colours.shape[-1])
    sample_indices = np.flatnonzero(sample_mask)
    sample_indices = sample_indices[:: len(sample_indices) // _MAX_SAMPLE_COUNT + 1]
    left_neighbours = flat[np.maximum(sample_indices - 1, 0)]
    upper_neighbours = flat[np.maximum(sample_indices - sample_mask.shape[-1], 0)]
    differences = np.abs(np.stack([left_neighbours, upper_neighbours]) - flat[sample_indices])
    # A synthetic image has no noise, so fall back to 1/50 of the largest difference.
    return float(np.median(differences) or differences.max() / 50 or 1.0)


def compute_luminance(pixels: Array) -> Array:
    """Of height x width x channels. Rec. 601, and rounded where the pixels are whole numbers."""
    if pixels.shape[2] == 1:
        return pixels[..., 0]
    import cv2

    is_native = pixels.dtype in (np.uint8, np.uint16)
    return cv2.cvtColor(pixels if is_native else pixels.astype(np.float32), cv2.COLOR_RGB2GRAY)
