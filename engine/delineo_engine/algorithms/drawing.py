"""Outlines and translucent fills on RGB arrays, for the viewers and the report figures."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
import shapely

from delineo_engine.core.arrays import Array
from delineo_engine.core.overlay import Rgb
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.shapes import Geometry, extract_polygons
from delineo_engine.core.viewport import Viewport

_SUBPIXEL_BITS = 4
DARK_RGB, WHITE_RGB = (15, 15, 25), (255, 255, 255)


def convert_to_fixed_point(screen_xy: Array) -> Array:
    """Zero is the first pixel's corner in `screen_xy`, and its centre in OpenCV."""
    return np.asarray(np.rint((screen_xy - 0.5) * 2**_SUBPIXEL_BITS), np.int32)


def project_rings(nuclei: Nuclei, viewport: Viewport) -> list[Array]:
    return nuclei.split_rings(convert_to_fixed_point(viewport.to_screen(nuclei.xy)))


def project_lines(geometries: Sequence[Geometry], viewport: Viewport) -> list[Array]:
    """Every ring and line, cut to just beyond the view. A point becomes a small circle."""
    clip_bounds = np.add(viewport.bounds, np.array([-8, -8, 8, 8]) * viewport.step)
    lines = []
    for geometry in shapely.clip_by_rect(geometries, *clip_bounds) if len(geometries) else []:
        for part in shapely.get_parts(shapely.get_parts(geometry)):
            shown = part.buffer(3 * viewport.step) if part.geom_type == "Point" else part
            lines += list(shapely.get_rings(shown)) if extract_polygons(shown) else [shown]
    return [
        convert_to_fixed_point(viewport.to_screen(shapely.get_coordinates(line)))
        for line in lines
        if not line.is_empty
    ]


def draw_polylines(
    rgb: Array, lines: list[Array], colour: Rgb, width: int, shadow: bool = False
) -> None:
    for paint, thickness in [(DARK_RGB, 2 * width)] * bool(shadow) + [(colour, width)]:
        cv2.polylines(rgb, lines, False, paint, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def draw_translucent_fill(
    rgb: Array, areas: Iterable[list[Array]], colour: Rgb, opacity: float
) -> None:
    if areas := [rings for rings in areas if rings]:
        painted = rgb.copy()
        for rings in areas:
            cv2.fillPoly(painted, rings, colour, cv2.LINE_8, _SUBPIXEL_BITS)
        cv2.addWeighted(painted, opacity, rgb, 1 - opacity, 0, rgb)
