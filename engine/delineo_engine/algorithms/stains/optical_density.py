"""Optical density of bright-field pixels, and the neighbourhood filters applied to it."""

import math

import cv2
import numpy as np

from delineo_engine.core.arrays import Array

Rgb = tuple[float, float, float]


def compute_optical_density(rgb: Array, background_rgb: Rgb) -> Array:
    """Float32 log10(background / pixel) of 8-bit `rgb`, with channels first."""
    table = np.log10(np.add(background_rgb, 1)[:, None] / np.arange(1, 257)).astype(np.float32)
    density = np.empty((3, *rgb.shape[:2]), np.float32)
    for plane, row, output in zip(cv2.split(rgb), table, density, strict=True):
        cv2.LUT(plane, row, dst=output)
    return density


def detect_eosin(density: Array) -> Array:
    """Pixels that absorb green most, as H&E does. DAB and its counterstain do not."""
    red, green, blue = density
    return np.asarray((green > red + 0.02) & (green > 1.15 * blue + 0.02))


def get_window_px(width_um: float, step_um: float, min_px: int = 3) -> int:
    """The odd pixel count nearest to `width_um`."""
    return max(int(width_um / step_um / 2) * 2 + 1, min_px)


def compute_channel_extrema(rgb: Array) -> tuple[Array, Array]:
    """Each pixel's minimum and maximum. NumPy reduces a last axis of length 3 far more slowly."""
    red, green, blue = cv2.split(rgb)
    return np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)


def compute_local_range(rgb: Array, window_px: int) -> Array:
    """Maximum minus minimum in a square window, of the channel in which that is largest."""
    kernel = np.ones((window_px, window_px), np.uint8)
    red, green, blue = cv2.split(cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, kernel))
    return np.asarray(np.maximum(np.maximum(red, green), blue))


def select_uniform_pixels(rgb: Array, mask: Array, window_px: int, max_range: int) -> Array:
    """The pixels of `mask` whose `compute_local_range` is at most `max_range`.

    In textured tissue one channel rejects every pixel, and the others are not filtered.
    """
    kernel = np.ones((window_px, window_px), np.uint8)
    for channel in (1, 0, 2):
        if not mask.any():
            break
        plane = cv2.extractChannel(rgb, channel)
        mask = mask & (cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, kernel) <= max_range)
    return mask


def compute_local_fraction(mask: Array, window_px: int) -> Array:
    return np.asarray(cv2.blur(mask.astype(np.float32), (window_px, window_px)))


def detect_coverage(mask: Array, window_px: int, min_fraction: float) -> Array:
    """Pixels whose square window has at least `min_fraction` of `mask` set."""
    if not mask.any():
        return np.zeros(mask.shape, bool)
    counts = cv2.boxFilter(mask.view(np.uint8), cv2.CV_32S, (window_px,) * 2, normalize=False)
    return np.asarray(counts >= math.ceil(round(min_fraction * window_px**2, 6)))


def dilate_mask(mask: Array, window_px: int) -> Array:
    if not mask.any():
        return np.zeros(mask.shape, bool)
    return np.asarray(cv2.dilate(mask.view(np.uint8), np.ones((window_px,) * 2, np.uint8)) > 0)


def erode_mask(mask: Array, window_px: int) -> Array:
    """Pixels beyond the array's border count as set."""
    if not mask.any():
        return np.zeros(mask.shape, bool)
    return ~dilate_mask(~mask, window_px)
