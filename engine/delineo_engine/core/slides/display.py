"""Stored values to 8-bit RGB: contrast limits and the additive blend of channels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.channels import Channel
from delineo_engine.core.slides.slide import Slide, sample_pixels

_GREY = Channel("Grey", "#ffffff")
_PERCENTILES = (0.1, 99.9)


def get_default_channels(slide: Slide) -> tuple[Channel, ...]:
    """The adjustable channels of `slide`, without reading pixels. An RGB slide has none."""
    if slide.is_rgb or slide.named_channels:
        return slide.named_channels
    return (replace(_GREY, contrast_limits=(0, 255) if slide.dtype == np.uint8 else None),)


def compute_auto_limits(slide: Slide, channel_index: int) -> tuple[float, float]:
    """Contrast limits that saturate 0.1% of the sampled pixels at each end."""
    return _get_statistics(slide, channel_index)[0]


def compute_value_range(slide: Slide, channel_index: int) -> tuple[float, float]:
    """A range for contrast controls. It has headroom, as the sample comes from averaged pixels."""
    if slide.dtype == np.uint8:
        return 0, 255
    low, high = _get_statistics(slide, channel_index)[1]
    low, high = min(low, 0), high + (high - low)
    return low, min(high, np.iinfo(slide.dtype.name).max) if slide.dtype.kind in "iu" else high


def render_region(
    slide: Slide,
    level: int,
    region_xywh: tuple[int, int, int, int],
    channels: Sequence[Channel] | None = None,
) -> Array:
    """Height x width x 3 bytes. `channels` replaces the defaults; hidden ones are not decoded."""
    if slide.is_rgb:
        values = slide.read_region(level, *region_xywh)
        if values.dtype == np.uint8:
            return values
        return np.asarray(np.clip(values * (255 / _get_white_level(slide)), 0, 255), np.uint8)
    rgb = np.zeros((3, region_xywh[3], region_xywh[2]), np.float32)
    for index, channel in enumerate(channels or get_default_channels(slide)):
        if channel.visible:
            low, high = channel.contrast_limits or compute_auto_limits(slide, index)
            values = slide.select_channel(index).read_region(level, *region_xywh)[..., 0]
            fraction = (values.astype(np.float32) - np.float32(low)) / np.float32(high - low)
            fraction = np.fmin(np.fmax(fraction, 0), 1)  # Unlike clip, these map NaN to 0.
            for plane, weight in zip(rgb, channel.rgb, strict=True):
                if weight:
                    plane += fraction * weight
    return np.dstack(list(np.minimum(rgb + 0.5, 255).astype(np.uint8)))


@lru_cache(maxsize=2)
def _get_white_level(slide: Slide) -> float:
    return float(np.percentile(sample_pixels(slide).astype(float), _PERCENTILES[1])) or 1.0


def _get_statistics(
    slide: Slide, channel_index: int
) -> tuple[tuple[float, float], tuple[float, float]]:
    """The automatic contrast limits, and the minimum and maximum. Both ranges are non-empty."""
    cache = _get_statistics_cache(slide.cache_key)
    if channel_index not in cache:
        values = sample_pixels(slide.select_channel(channel_index), stride=1).astype(float)
        values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        minimum, maximum = float(values.min()), float(values.max())
        if minimum == maximum:
            minimum, maximum = min(minimum, 0), max(maximum, 1)
        low, high = np.percentile(values, _PERCENTILES).tolist()
        cache[channel_index] = (low, high) if low < high else (minimum, maximum), (minimum, maximum)
    return cache[channel_index]


@lru_cache(maxsize=16)
def _get_statistics_cache(
    cache_key: object,
) -> dict[int, tuple[tuple[float, float], tuple[float, float]]]:
    """Keyed by `cache_key` and not by the slide, whose file would otherwise stay open."""
    return {}
