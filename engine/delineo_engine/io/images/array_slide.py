"""Arrays as a slide: NumPy, dask, zarr or anything else that can be sliced."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.slide import PyramidLevel, Slide

_TILE_PX = 1024


class ArrayTiles:
    def __init__(self, arrays: Sequence[Any]) -> None:
        self._arrays = arrays

    def read_tile(self, level: int, column: int, row: int) -> Array:
        top, left = row * _TILE_PX, column * _TILE_PX
        tile = np.array(self._arrays[level][top : top + _TILE_PX, left : left + _TILE_PX])
        return np.atleast_3d(tile)[..., :3]


def create_array_slide(arrays: Sequence[Any], name: str) -> Slide:
    """Wrap pyramid levels, finest first, of shape (rows, columns) or with 1, 3 or 4 channels."""
    shape, dtype = tuple(arrays[0].shape), np.dtype(arrays[0].dtype)
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)) or 0 in shape:
        raise DelineoError(
            f"Expected an image of rows x columns, or with RGB last, but the shape is {shape}."
        )
    if dtype.kind not in "buif":
        raise DelineoError(f"Expected an array of real numbers, but it holds {dtype}.")
    sizes = [(int(array.shape[1]), int(array.shape[0])) for array in arrays]
    return Slide(
        source=Path(name),
        fingerprint=secrets.token_hex(16),
        levels=tuple(
            PyramidLevel.from_sizes(sizes[0], size, (_TILE_PX, _TILE_PX)) for size in sizes
        ),
        tiles=ArrayTiles(arrays),
        channel_count=3 if shape[2:] in ((3,), (4,)) else 1,
        dtype=np.dtype(np.uint8) if dtype.kind == "b" else dtype,
    )
