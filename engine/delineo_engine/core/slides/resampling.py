"""Reading a slide region at an arbitrary scale."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.channels import Channel
from delineo_engine.core.slides.display import render_region
from delineo_engine.core.slides.icc import convert_to_srgb
from delineo_engine.core.slides.slide import DamagedTileError, Slide

_BLOCK_PX = 2048
DAMAGE_RGB = (255, 120, 0)

_Render = Callable[[tuple[int, int, int, int]], Array]
"""From x, y, width and height within one level to 8-bit RGB."""


def read_scaled(
    slide: Slide,
    origin_xy: tuple[float, float],
    step_xy: tuple[float, float],
    size_wh: tuple[int, int],
    *,
    border_rgb: tuple[int, int, int] | None = None,
    mark_damage: bool = False,
    for_display: bool = False,
    channels: Sequence[Channel] | None = None,
) -> Array:
    """8-bit RGB whose pixel (0, 0) starts at level-0 `origin_xy` and is `step_xy` wide and high.

    A pixel's value depends only on its position, not on the request's extent. Beyond the slide's
    edge is the colour `border_rgb`, or else the slide's mirror image. `for_display` applies the ICC
    profile, which models were trained without. `channels` replaces the slide's display settings.
    """
    index = slide.select_level(min(step_xy))

    def render_rgb(region_xywh: tuple[int, int, int, int]) -> Array:
        rgb = render_region(slide, index, region_xywh, channels)
        return convert_to_srgb(rgb, slide.icc_profile) if for_display else rgb

    level = slide.levels[index]
    # Bilinear interpolation alone would alias, so downsample by an integer factor first.
    block = max(int(min(step_xy) / level.downsample + 0.01), 1)
    origin, step = np.divide([origin_xy, step_xy], level.downsample * block)
    limit = np.ceil(np.divide(level.size_wh, block))
    start = np.clip(np.floor(origin - 1), 0, limit - 1).astype(int)
    stop = np.clip(np.ceil(origin + step * size_wh + 1), start + 1, limit).astype(int)
    source = _read_downsampled(render_rgb, level.size_wh, block, start, stop, mark_damage)
    matrix = np.column_stack([np.diag(step), origin - start + step / 2 - 0.5])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    if border_rgb is None:
        return cv2.warpAffine(source, matrix, size_wh, flags=flags, borderMode=cv2.BORDER_REFLECT)
    return cv2.warpAffine(source, matrix, size_wh, flags=flags, borderValue=border_rgb)


def read_overview(
    slide: Slide,
    max_side_px: int,
    *,
    for_display: bool = False,
    channels: Sequence[Channel] | None = None,
) -> Array:
    """Read the whole slide at up to `max_side_px` a side, without upsampling."""
    step = max(max(slide.size_wh) / max_side_px, 1)
    width, height = (max(round(side / step), 1) for side in slide.size_wh)
    step_xy = (slide.size_wh[0] / width, slide.size_wh[1] / height)
    return read_scaled(
        slide,
        (0, 0),
        step_xy,
        (width, height),
        mark_damage=True,
        for_display=for_display,
        channels=channels,
    )


def _read_downsampled(
    render: _Render,
    level_wh: tuple[int, int],
    block: int,
    start: Array,
    stop: Array,
    mark_damage: bool,
) -> Array:
    """Downsample by `block` in chunks, so that a slide with no pyramid need not fit in memory."""
    level_w, level_h = level_wh
    chunk_px = max(_BLOCK_PX // block, 1)
    rows = []
    for y in range(start[1], stop[1], chunk_px):
        row = []
        for x in range(start[0], stop[0], chunk_px):
            width, height = min(chunk_px, stop[0] - x), min(chunk_px, stop[1] - y)
            inside_wh = (
                min(width * block, level_w - x * block),
                min(height * block, level_h - y * block),
            )
            rgb = _read_rgb(render, x * block, y * block, *inside_wh, mark_damage)
            if block > 1:
                padding_x, padding_y = width * block - inside_wh[0], height * block - inside_wh[1]
                rgb = cv2.copyMakeBorder(rgb, 0, padding_y, 0, padding_x, cv2.BORDER_REPLICATE)
                rgb = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)
            row.append(rgb)
        rows.append(row)
    return rows[0][0] if len(rows) == len(rows[0]) == 1 else np.vstack([np.hstack(r) for r in rows])


def _read_rgb(render: _Render, x: int, y: int, width: int, height: int, mark_damage: bool) -> Array:
    try:
        return render((x, y, width, height))
    except DamagedTileError:
        if not mark_damage:
            raise
        if max(width, height) <= 64:
            stripes = np.add.outer(np.arange(y, y + height), np.arange(x, x + width)) // 16 % 2
            return np.where(stripes[..., None], DAMAGE_RGB, (40, 40, 40)).astype(np.uint8)
        # Bisection isolates the damaged tile, so that its neighbours are still rendered.
        left, top = (width // 2, 0) if width > height else (0, height // 2)
        first = _read_rgb(render, x, y, left or width, top or height, True)
        second = _read_rgb(render, x + left, y + top, width - left, height - top, True)
        return np.concatenate([first, second], axis=int(width > height))
