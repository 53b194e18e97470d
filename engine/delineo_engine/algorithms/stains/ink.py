"""Marker ink on a bright-field slide.

Darkness alone does not identify ink, because strongly DAB-stained nuclei are black too. Ink is a
colour that no routine stain gives, a solid area wider than any nucleus, or neutral black in H&E.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from delineo_engine.algorithms.stains.optical_density import (
    compute_channel_extrema,
    compute_local_fraction,
    detect_eosin,
    dilate_mask,
    erode_mask,
    get_window_px,
    select_uniform_pixels,
)
from delineo_engine.core.arrays import Array

_MIN_STROKE_WIDTH_UM = 30
_STROKE_EDGE_UM = 8
_EOSIN_WINDOW_UM = 40
_MAX_UNIFORM_RANGE = 10


@dataclass(frozen=True, eq=False)
class InkMasks:
    strokes: Array
    """Areas wider than a nucleus, with their blurred edges. Black unscanned areas are included."""
    spots: Array
    """Pixels that are ink by their colour, whatever the size of the mark."""
    ambiguous: Array
    """Dense pixels that are either ink or a strongly stained nucleus. Includes `spots`."""


def detect_ink(rgb: Array, density: Array, step_um: float) -> InkMasks:
    """`density` is the optical density of `rgb`, whose pixels are `step_um` wide."""
    red, green, blue = (plane.astype(np.int16) for plane in cv2.split(rgb))
    max_density, is_eosin = density.max(axis=0), detect_eosin(density)
    is_green = green > red + 25
    if is_green.any():
        is_green &= (density[1] < density[2] + 0.03) & (max_density > 0.2)
    blue_excess = blue - red
    is_blue = (red <= green + 5) & (blue_excess > 95) & ((red < 50) | (blue_excess > 130))
    min_level, max_level = compute_channel_extrema(rgb)
    is_black = (max_level < 60) & (max_level - min_level <= 12) & (blue_excess >= -4)
    is_dab = (density[2] > 1.1 * density[1]) & (density[1] > 1.1 * density[0])

    window_px = get_window_px(_MIN_STROKE_WIDTH_UM, step_um, min_px=5)
    is_unstained = (max_density > 0.3) & ~is_eosin & ~is_dab
    stroke_centres = erode_mask(is_green | is_blue | is_black, window_px)
    stroke_centres |= select_uniform_pixels(rgb, is_unstained, window_px, _MAX_UNIFORM_RANGE)
    strokes = dilate_mask(stroke_centres, window_px + 2 * max(round(_STROKE_EDGE_UM / step_um), 1))

    spots = is_green | is_blue
    if is_black.any():
        eosin_fraction = compute_local_fraction(is_eosin, get_window_px(_EOSIN_WINDOW_UM, step_um))
        spots |= is_black & (eosin_fraction > 0.4)
    return InkMasks(strokes, spots, spots | ((max_density > 0.55) & ~is_eosin))
