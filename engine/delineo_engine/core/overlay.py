"""The display options and fixed colours of the overlays on an image."""

from dataclasses import dataclass

Rgb = tuple[int, int, int]

BACKDROP_RGB = (12, 13, 16)
REVIEWED_RGB = (143, 186, 240)
_RATER_COLOURS = (
    *("#ff5a1f", "#2d7dff", "#00f0c8", "#d00070", "#00a0a0"),
    *("#4000ff", "#a04000", "#ffffa0", "#d07070"),
)
"""Distinct from each other and from the default classes, also in simulated red-green blindness."""


@dataclass(frozen=True)
class OverlayStyle:
    show_masks: bool = True
    show_nuclei: bool = True
    show_regions: bool = True
    filled: bool = False


def get_rater_colour(rater_index: int) -> str:
    return _RATER_COLOURS[rater_index % len(_RATER_COLOURS)]


def get_rater_rgb(rater_index: int) -> Rgb:
    red, green, blue = bytes.fromhex(get_rater_colour(rater_index)[1:])
    return red, green, blue
