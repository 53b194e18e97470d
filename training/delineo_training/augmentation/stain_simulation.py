"""Augmentations that add what H&E training sets lack: DAB immunostaining, and marker ink."""

import cv2
import numpy as np
from numpy.random import Generator

from delineo_engine.core.arrays import Array
from delineo_training.augmentation.transforms import sample_smooth_noise

_STAIN_DENSITIES_RGB = np.array(
    [[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]], np.float32
)
"""Haematoxylin, eosin and DAB (Ruifrok and Johnston, 2001)."""
_UNMIXING = np.linalg.pinv(_STAIN_DENSITIES_RGB[:2]).T
_COLOURED_INKS_RGB = ((25, 50, 150), (20, 110, 70), (10, 120, 150))
_OTHER_INKS_RGB = ((20, 20, 25), (170, 30, 40), (75, 70, 65))


def simulate_immunostain(rng: Generator, rgb: Array, nucleus_mask: Array) -> Array:
    """Restains an H&E crop with a pale counterstain, and DAB in a random subset of its nuclei."""
    side_px = len(rgb)
    densities = cv2.transform(np.log(256 / (rgb + np.float32(1))), _UNMIXING).clip(0)
    haematoxylin, eosin = cv2.split(densities)
    count, components = cv2.connectedComponents(nucleus_mask.view(np.uint8), connectivity=4)
    levels = rng.lognormal(-0.4, 0.8, count) * (rng.random(count) < rng.random())
    levels[0] = 0
    expression = cv2.GaussianBlur(levels.astype(np.float32)[components.astype(int)], (0, 0), 0.8)
    dab = (
        expression
        * (haematoxylin + 0.3)
        * (1 + 0.15 * sample_smooth_noise(rng, side_px, side_px // 4))
    )
    if rng.random() < 0.4:  # A cytoplasmic marker, which must not be segmented as nuclei.
        cytoplasm = cv2.GaussianBlur(np.float32(1) * ~nucleus_mask, (0, 0), 1)
        extent = (sample_smooth_noise(rng, side_px, 4) + 0.5).clip(0, 1)
        dab += cytoplasm * extent * (eosin + haematoxylin / 3) * rng.uniform(0.1, 1.3)
    counterstain = haematoxylin * rng.uniform(0.25, 0.9) / (1 + expression)
    stains = _STAIN_DENSITIES_RGB * rng.uniform(0.8, 1.2, (3, 3))
    amounts = np.dstack([counterstain, eosin * rng.uniform(0.03, 0.2), dab]).astype(np.float32)
    return np.asarray((255 * np.exp(-cv2.transform(amounts, stains.T))).clip(0, 255), np.uint8)


def add_ink(rng: Generator, rgb: Array) -> tuple[Array, Array]:
    """Adds a pen stroke, or dots. Also returns the mask of the pixels that the ink hides.

    Dots in tissue are never black: a strongly stained nucleus is, and has the same size.
    """
    side_px = len(rgb)
    opacity: Array = np.zeros((side_px, side_px), np.float32)
    colours: tuple[tuple[int, int, int], ...] = _COLOURED_INKS_RGB
    if rng.random() < 0.4:
        for x, y in rng.integers(side_px, size=(rng.integers(1, 12), 2)).tolist():
            cv2.circle(opacity, (x, y), int(rng.integers(2, 15)), 1, cv2.FILLED)
    else:
        centre, direction = rng.uniform(0, side_px, 2), rng.normal(0, side_px, 2)
        start, end = (np.rint(centre + sign * direction).astype(int).tolist() for sign in (-1, 1))
        cv2.line(opacity, start, end, 1, int(rng.integers(40, 120)))
        colours += _OTHER_INKS_RGB
    opacity = cv2.GaussianBlur(opacity, (0, 0), rng.uniform(0.5, 2))
    colour = (rng.choice(colours) + rng.normal(0, 12, 3)).clip(0, 255).astype(np.float32)
    inked = rgb + (colour - rgb) * opacity[..., None] * rng.uniform(0.9, 1)
    return inked.astype(np.uint8), opacity > 0.6
