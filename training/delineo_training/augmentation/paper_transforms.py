"""The papers' own augmentations, on an image and its maps, both height x width x channels."""

import cv2
import numpy as np
from numpy.random import Generator

from delineo_engine.core.arrays import Array
from delineo_training.datasets.images import find_unusable_pixels

_MAX_ATTEMPTS = 10
_MIN_TISSUE = 0.7
_INTENSITY_GROUPS = 32


def crop_randomly(rng: Generator, rgb: Array, maps: Array, side_px: int) -> tuple[Array, Array]:
    """Take a random crop, padding a smaller image by reflection."""
    padding = [*((0, max(side_px - side, 0)) for side in rgb.shape[:2]), (0, 0)]
    if any(after for _, after in padding):
        rgb, maps = (np.pad(each, padding, mode="symmetric") for each in (rgb, maps))
    y, x = (rng.integers(side - side_px + 1) for side in rgb.shape[:2])
    return rgb[y : y + side_px, x : x + side_px], maps[y : y + side_px, x : x + side_px]


def crop_tissue(rng: Generator, rgb: Array, maps: Array, side_px: int) -> tuple[Array, Array]:
    """Return the first of ten crops with at least 70% tissue, or else the last."""
    for _ in range(_MAX_ATTEMPTS):
        crop = crop_randomly(rng, rgb, maps, side_px)
        if 1 - find_unusable_pixels(crop[0]).mean() >= _MIN_TISSUE:
            break
    return crop


def augment_mspinet(rng: Generator, rgb: Array, maps: Array, side_px: int) -> tuple[Array, Array]:
    """Crop, then rotate, shift, flip and recolour, each with probability 0.5. Pads with black."""
    rgb, maps = crop_tissue(rng, rgb, maps, side_px)
    middle = (side_px - 1) / 2
    degrees = rng.uniform(-180, 180) if rng.random() < 0.5 else 0
    matrix: Array = cv2.getRotationMatrix2D((middle, middle), degrees, 1)
    if rng.random() < 0.5:
        matrix[:, 2] += rng.uniform(-side_px / 2, side_px / 2, 2).round()
    rgb, maps = (
        cv2.warpAffine(each, matrix, (side_px, side_px)).reshape(each.shape) for each in (rgb, maps)
    )
    if rng.random() < 0.5:
        axis = int(rng.integers(2))
        rgb, maps = np.flip(rgb, axis), np.flip(maps, axis)
    return jitter_colour(rng, rgb) if rng.random() < 0.5 else rgb, maps


def jitter_colour(rng: Generator, rgb: Array) -> Array:
    """Change brightness, saturation, hue and contrast in order, each with probability 0.5."""

    def sample_factor(low: float, high: float, otherwise: float) -> float:
        return float(rng.uniform(low, high)) if rng.random() < 0.5 else otherwise

    return adjust_colour(
        rgb,
        sample_factor(-32, 32, 0),
        sample_factor(0.7, 1.3, 1),
        sample_factor(-18, 18, 0),
        sample_factor(0.5, 1.5, 1),
    )


def adjust_colour(
    rgb: Array, brightness: float, saturation: float, hue_degrees: float, contrast: float
) -> Array:
    light = (rgb.astype(np.float32) + brightness).clip(0, 255) / 255
    hls = cv2.cvtColor(light, cv2.COLOR_RGB2HLS)
    hls[..., 0] = (hls[..., 0] + hue_degrees) % 360
    hls[..., 2] = np.minimum(hls[..., 2] * saturation, 1)
    changed = cv2.cvtColor(hls, cv2.COLOR_HLS2RGB) * (255 * contrast)
    return np.asarray(changed.clip(0, 255).round(), np.uint8)


def resize_mirror(rng: Generator, rgb: Array, maps: Array, side_px: int) -> tuple[Array, Array]:
    """Apply PSPNet's augmentation: scale by 0.5 to 2, and flip with probability 0.5."""
    crop = crop_randomly(rng, rgb, maps, round(side_px * 2 ** rng.uniform(-1, 1)))
    step = -1 if rng.random() < 0.5 else 1
    rgb, maps = (np.atleast_3d(cv2.resize(each, (side_px, side_px)))[:, ::step] for each in crop)
    return rgb, maps


def shuffle_noise(rng: Generator, plane: Array) -> Array:
    """Apply OSTransnet's augmentation: permute noise residuals among similar intensities."""
    clean = cv2.medianBlur(np.ascontiguousarray(plane, np.float32), 3).ravel()
    groups = ((clean - clean.min()) / (np.ptp(clean) or 1) * _INTENSITY_GROUPS).astype(np.uint8)
    permutation = rng.permutation(clean.size)
    sources = permutation[np.argsort(groups[permutation], kind="stable")]
    noisy: Array = clean.copy()
    noisy[np.argsort(groups, kind="stable")] += (plane.ravel() - clean)[sources]
    return noisy.reshape(plane.shape)
