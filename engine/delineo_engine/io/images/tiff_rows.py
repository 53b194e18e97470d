"""TIFFs of rows x columns x channels arrays, which tifffile writes as one page for each row."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import LimitError
from delineo_engine.core.slides.channels import Channel, complete_channels
from delineo_engine.core.slides.slide import (
    DamagedTileError,
    PyramidLevel,
    Slide,
    StackedTileSource,
)
from delineo_engine.io.files import FileStamp
from delineo_engine.io.images.bitmap import MAX_UNTILED_PIXELS

_TILE_PX = 512
_MAX_CHANNEL_COUNT = 64


class _LazyArray:
    def __init__(self, path: Path, series_index: int) -> None:
        self._path, self._series_index, self._stamp = path, series_index, FileStamp.from_path(path)
        self._lock = threading.Lock()
        self._pixels: Array | None = None

    def get_pixels(self) -> Array:
        with self._lock:
            if self._pixels is None:
                try:
                    self._stamp.check_unchanged(self._path)
                    self._pixels = np.asarray(
                        tifffile.imread(self._path, series=self._series_index)
                    )
                except (ValueError, RuntimeError, OSError) as error:
                    raise DamagedTileError(str(error)) from error
            return self._pixels


@dataclass(frozen=True)
class _ChannelTiles:
    array: _LazyArray
    channel_index: int

    def read_tile(self, level: int, column: int, row: int) -> Array:
        top, left = row * _TILE_PX, column * _TILE_PX
        tile = self.array.get_pixels()[top : top + _TILE_PX, left : left + _TILE_PX]
        return tile[..., [self.channel_index]]


def is_row_per_page(series: Any) -> bool:
    """True for axes YXC, or for an unnamed first axis and a last axis much shorter than both."""
    if series.kind != "shaped" or series.ndim != 3 or series.keyframe.samplesperpixel != 1:
        return False
    height, width, channel_count = series.shape
    is_short = channel_count <= min(_MAX_CHANNEL_COUNT, min(height, width) // 4)
    return bool(series.axes == "YXC" or (series.axes == "QYX" and is_short))


def open_row_per_page(path: Path, fingerprint: str, series: Any, series_index: int) -> Slide:
    height, width, channel_count = series.shape
    if series.size > 3 * MAX_UNTILED_PIXELS:
        raise LimitError(
            f"The TIFF holds {series.size:,} values with a page for each row, and the limit is "
            f"{3 * MAX_UNTILED_PIXELS:,}. Save it as a tiled OME-TIFF.",
            3 * MAX_UNTILED_PIXELS,
        )
    array = _LazyArray(path.absolute(), series_index)
    sources = tuple(_ChannelTiles(array, index) for index in range(channel_count))
    dtype = np.dtype(np.uint8 if series.dtype == bool else series.dtype)
    named_channels = complete_channels([Channel()] * channel_count, dtype)
    return Slide(
        source=path,
        fingerprint=fingerprint,
        levels=(PyramidLevel((width, height), (_TILE_PX, _TILE_PX), 1),),
        tiles=StackedTileSource(sources),
        channel_count=channel_count,
        dtype=dtype,
        named_channels=named_channels,
        channel_tiles=sources if named_channels else (),
    )
