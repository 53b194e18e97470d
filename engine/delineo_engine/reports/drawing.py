"""Drawing of outlines, scale bars and plots. Captions belong in the page text."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from delineo_engine.algorithms.drawing import (
    DARK_RGB,
    WHITE_RGB,
    convert_to_fixed_point,
    draw_polylines,
)
from delineo_engine.core.arrays import Array
from delineo_engine.reports.html_page import Rgb

COLOUR_BAR_PX = 56

_TEXT_RGB, _GRID_RGB = (86, 97, 115), (222, 227, 234)


def draw_lines(
    rgb: Array, lines_xy: Iterable[Array], colour: Rgb, width: int, shadow: bool = False
) -> None:
    """Zero in `lines_xy` is the first pixel's corner."""
    draw_polylines(rgb, [convert_to_fixed_point(xy) for xy in lines_xy], colour, width, shadow)


def draw_scale_bar(rgb: Array, units_per_px: float, unit: str) -> str:
    """Draw a scale bar at the bottom left, and return a caption with its length."""
    height, width = rgb.shape[:2]
    length = round_down(max(width / 4, 20) * units_per_px)
    ends = np.array([(14, height - 16), (14 + length / units_per_px, height - 16)])
    draw_lines(rgb, [ends], WHITE_RGB, 3, shadow=True)
    if unit == "µm" and length >= 1000:
        length, unit = length / 1000, "mm"
    return f"Bar: {length:,g} {unit}."


def draw_orientation_labels(rgb: Array, left: str, top: str) -> Image.Image:
    image = Image.fromarray(rgb)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(24)
    for xy, text in (((18, image.height / 2), left), ((image.width / 2, 20), top)):
        draw.text(xy, text, WHITE_RGB, font, "mm", stroke_width=2, stroke_fill=DARK_RGB)
    return image


def apply_viridis(fractions: Array) -> Array:
    levels = np.rint(255 * fractions.clip(0, 1)).astype(np.uint8)
    return np.asarray(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1])


def add_colour_bar(rgb: Array, max_value: float, min_width_px: int) -> Image.Image:
    """Append a colour bar below `rgb`, which stays at the top left corner."""
    height, width = rgb.shape[0], max(rgb.shape[1], min_width_px)
    image = Image.new("RGB", (width, height + COLOUR_BAR_PX), WHITE_RGB)
    image.paste(Image.fromarray(rgb))
    ramp = apply_viridis(np.tile(np.linspace(0, 1, width), (16, 1)))
    image.paste(Image.fromarray(ramp), (0, height + 8))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(22)
    for fraction, anchor in ((0, "la"), (0.5, "ma"), (1, "ra")):
        draw.text(
            (2 + fraction * (width - 4), height + 27),
            f"{fraction * max_value:,.0f}",
            _TEXT_RGB,
            font,
            anchor,
        )
    return image


def draw_histogram(series: Sequence[tuple[Array, Rgb]], max_value: float) -> Image.Image:
    """Draw a stacked histogram from 0 to about `max_value`. The last bin takes outliers."""
    left, top, right, bottom = 90, 20, 640, 420
    tick = round_down(max_value / 4)
    edges = np.arange(0, np.ceil(max_value / tick) * 5 + 1) * tick / 5
    counts = np.cumsum([np.histogram(v.clip(max=edges[-1]), edges)[0] for v, _ in series], axis=0)
    step = max(round_down(counts.max() / 3), 1)
    levels = np.arange(0, counts.max() + step, step)
    image = Image.new("RGB", (right + 30, bottom + 40), WHITE_RGB)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(20)
    xs = np.linspace(left, right, len(edges)).tolist()
    for level, y in zip(levels, np.linspace(bottom, top, len(levels)).tolist(), strict=True):
        draw.line((left, y, right, y), _GRID_RGB, 2)
        draw.text((left - 8, y), f"{level:,.0f}", _TEXT_RGB, font, "rm")
    for stacked, (_, colour) in reversed(list(zip(counts, series, strict=True))):
        for i in np.flatnonzero(stacked):
            y = bottom - (bottom - top) * stacked[i] / levels[-1]
            draw.rectangle((xs[i], y, xs[i + 1], bottom), colour, _TEXT_RGB)
    for value, x in zip(edges[::5], xs[::5], strict=True):
        draw.line((x, bottom, x, bottom + 6), _TEXT_RGB, 2)
        draw.text((x, bottom + 9), f"{value:,g}", _TEXT_RGB, font, "ma")
    return image


def round_down(value: float) -> float:
    """Round down to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** np.floor(np.log10(value))
    return float(power * [1, 2, 5][np.searchsorted([2, 5], value / power, "right")])
