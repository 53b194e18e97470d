"""The channels of a fluorescence image, and whether three planes are really RGB."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

_RGB = ("#ff0000", "#00ff00", "#0000ff")
_DEFAULT_COLOURS = ("#00ff00", "#ff0000", "#ff00ff", "#00ffff", "#ffff00", "#ff8000", "#ffffff")
_NUCLEAR_STAIN = re.compile(r"dapi|hoechst", re.IGNORECASE)
_NUCLEAR_COLOUR = "#0050ff"
_GENERIC_NAME = re.compile(r"((channel|ch|c)?[\s\d:_#-]*|red|green|blue|[rgb])", re.IGNORECASE)
_MAX_VISIBLE_CHANNELS = 7
"""More than this add up to white."""


@dataclass(frozen=True)
class Channel:
    name: str = ""
    colour: str = ""
    """#rrggbb, in lower case."""
    contrast_limits: tuple[float, float] | None = None
    """The stored values shown as black and as the full colour. None is automatic."""
    visible: bool = True

    @property
    def rgb(self) -> tuple[int, ...]:
        return tuple(bytes.fromhex(self.colour[1:]))


def parse_colour(hex_digits: object) -> str:
    """#rrggbb from the last six digits of RRGGBB or #AARRGGBB. Empty for black or invalid text."""
    match = re.search(r"[0-9a-f]{6}$", str(hex_digits).strip().lower())
    return f"#{match[0]}" if match and int(match[0], 16) else ""


def is_planar_rgb(channels: Sequence[Channel], dtype: np.dtype[np.generic]) -> bool:
    """Converters often store a bright-field image as three channels with no meaningful names."""
    names = [channel.name.strip().lower() for channel in channels]
    if len(channels) != 3 or names == ["red", "green", "blue"]:
        return len(channels) == 3
    colours = tuple(channel.colour for channel in channels)
    has_names = len(set(names)) > 1 and not all(map(_GENERIC_NAME.fullmatch, names))
    return dtype == np.uint8 and not has_names and (colours == _RGB or len(set(colours)) == 1)


def complete_channels(
    file_channels: Sequence[Channel], dtype: np.dtype[np.generic]
) -> tuple[Channel, ...]:
    """`file_channels` with defaults for what the file omits. Empty for RGB and for plain grey."""
    if is_planar_rgb(file_channels, dtype):
        return ()
    if len(file_channels) == 1:
        if _GENERIC_NAME.fullmatch(file_channels[0].name) and file_channels[0].colour in (
            "",
            "#ffffff",
        ):
            return ()
        file_channels = [replace(file_channels[0], colour=file_channels[0].colour or "#ffffff")]
    # White for every channel is a writer's default, and would make the channels inseparable.
    has_colours = len(file_channels) == 1 or len({channel.colour for channel in file_channels}) > 1
    channels: list[Channel] = []
    default_count = 0
    for index, channel in enumerate(file_channels):
        colour = channel.colour if has_colours else ""
        if not colour and _NUCLEAR_STAIN.search(channel.name):
            colour = _NUCLEAR_COLOUR
        elif not colour:
            colour = _DEFAULT_COLOURS[default_count % len(_DEFAULT_COLOURS)]
            default_count += 1
        limits = channel.contrast_limits
        is_range = limits is not None and np.isfinite(limits).all() and limits[0] < limits[1]
        visible = channel.visible and sum(c.visible for c in channels) < _MAX_VISIBLE_CHANNELS
        name = channel.name.strip() or f"Channel {index + 1}"
        channels.append(Channel(name, colour, limits if is_range else None, visible))
    if not any(channel.visible for channel in channels):
        channels[0] = replace(channels[0], visible=True)
    return tuple(channels)
