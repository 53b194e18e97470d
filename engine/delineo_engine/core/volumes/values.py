"""Rescaling stored voxel values to int16 or float32."""

import math
import mmap
from collections.abc import Callable

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError

_INT16 = np.iinfo(np.int16)


def rescale_values(stored: Array, slope: float = 1.0, intercept: float = 0.0) -> Array:
    """Apply `slope` and `intercept`. Return int16 for integers in its range, else float32.

    `stored` is overwritten where that saves a copy.
    """
    if stored.dtype.kind in "iu" and slope.is_integer() and intercept.is_integer():
        if stored.dtype == np.int16 and (slope, intercept) == (1, 0):
            return stored
        ends = [int(end) * slope + intercept for end in (stored.min(), stored.max())]
        if _INT16.min <= min(ends) and max(ends) <= _INT16.max:
            values = stored.view(np.int16) if stored.dtype == np.uint16 else stored.astype(np.int16)
            # An intermediate value may overflow, but the result is in range and so is exact.
            if slope != 1:
                values *= np.int64(slope).astype(np.int16)
            if intercept:
                values += np.int64(intercept).astype(np.int16)
            return values
    if (slope, intercept) == (1, 0):
        return stored.astype(np.float32, copy=False)
    return (stored.astype(np.float64) * slope + intercept).astype(np.float32)


def stack_slices(
    read_slice: Callable[[int], Array],
    shape: tuple[int, int, int],
    on_slice: Callable[[int], None] | None,
) -> Array:
    """Stack rescaled slices, promoting to float32 at the first slice that requires it."""
    voxels = _allocate_voxels(shape, np.int16)
    for k in range(shape[0]):
        values = read_slice(k)
        if values.dtype == np.float32 and voxels.dtype == np.int16:
            narrow, voxels = voxels, _allocate_voxels(shape, np.float32)
            voxels[:k] = narrow[:k]
        voxels[k] = values
        if on_slice:
            on_slice(k + 1)
    return voxels


def _allocate_voxels(shape: tuple[int, int, int], dtype: type[np.generic]) -> Array:
    """Use mmap: NumPy requests huge pages, which filled 3 times slower in a virtual machine."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    try:
        return np.ndarray(shape, dtype, mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
    except OSError:
        raise DelineoError(
            f"The volume needs {size / 1e9:.1f} GB of memory, and less is free. "
            "Close other programs, or crop it first."
        ) from None


def has_ct_value_range(values: Array) -> bool:
    """Fat and air give CT many strongly negative values, which MR lacks."""
    return bool(np.percentile(values, 5) < -90)
