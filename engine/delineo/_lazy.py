"""Large images as dask arrays whose chunks are computed on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from delineo_engine.core.arrays import Array

TILE_PX = 1024
"""The chunk size, and the maximum side of a pyramid's coarsest level."""


@dataclass(frozen=True)
class _BlockReader:
    read: Callable[[slice, slice], Array]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, box: tuple[slice, ...]) -> Array:
        return self.read(*box[:2])


def create_lazy_array(
    read: Callable[[slice, slice], Array],
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    chunks: tuple[int, int] = (TILE_PX, TILE_PX),
) -> Any:
    """Return a dask array. `read` receives slices of axes 0 and 1, and returns all of axis 2."""
    import dask.array

    return dask.array.from_array(
        _BlockReader(read, shape, dtype),
        (*chunks, *shape[2:]),
        name=False,
        # Dask fuses later slicing into its default getter. A custom one always gets whole chunks.
        getitem=_read_whole_chunk,
        meta=np.empty((0,) * len(shape), dtype),
    )


def _read_whole_chunk(blocks: _BlockReader, box: tuple[slice, ...]) -> Array:
    return blocks[box]
