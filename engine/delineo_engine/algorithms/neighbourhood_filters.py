"""Box means and bounded distance transforms, optimized for small radii."""

import math

import cv2
import numba
import numpy as np

from delineo_engine.core.arrays import Array

_MAX_SQUARED_DISTANCE = 1 << 21
"""The squared maximum distance, in the fixed-point scale of the passes."""


def compute_box_mean(values: Array, radius: float, step: Array) -> Array:
    """The mean within `radius` along each axis. OpenCV is several times as quick as SciPy."""
    *slices, rows, columns = (2 * (radius / step).astype(int) + 1).tolist()
    means = np.empty(values.shape, np.float32)
    for k in np.ndindex(values.shape[:-2]):
        means[k] = cv2.blur(values[k], (columns, rows), borderType=cv2.BORDER_REFLECT)
    if slices:
        for plane in means.swapaxes(0, 1):
            plane[:] = cv2.blur(plane, (1, slices[0]), borderType=cv2.BORDER_REFLECT)
    return means


def find_nearest_nonzero(values: Array, step: Array, max_distance: float) -> tuple[Array, Array]:
    """Each pixel's distance to the nearest non-zero byte of `values`, and that byte.

    Where none is nearer than `max_distance`, they are `max_distance` and zero.
    """
    # Pack the squared distance above the byte in one integer, so a minimum propagates both.
    keys = np.ascontiguousarray(np.where(values, values, np.int32(_MAX_SQUARED_DISTANCE << 8)))
    buffer = np.empty_like(keys)
    for axis, size in enumerate(values.shape):
        offsets = np.arange(1, min(int(max_distance / step[axis]) + 1, size))
        costs = (
            np.rint(_MAX_SQUARED_DISTANCE * (offsets * step[axis] / max_distance) ** 2).astype(
                np.int32
            )
            << 8
        )
        lines = math.prod(values.shape[:axis]), math.prod(values.shape[axis:])
        _propagate_minimum(keys.reshape(lines), lines[1] // size, costs, buffer.reshape(lines))
        keys, buffer = buffer, keys
    nearest_values = keys.astype(np.uint8)
    keys >>= 8
    distances = np.sqrt(keys, dtype=np.float32)
    distances *= np.float32(max_distance / math.sqrt(_MAX_SQUARED_DISTANCE))
    return distances, nearest_values


@numba.njit(cache=True, nogil=True)
def _propagate_minimum(keys: Array, stride: int, costs: Array, out: Array) -> None:
    """Write to `out` the minimum of each key and of those n strides away plus `costs[n - 1]`."""
    length = keys.shape[1]
    for line in range(len(keys)):
        for start in range(0, length, 4096):  # Small enough to stay in the processor's cache.
            stop = min(start + 4096, length)
            source, target = keys[line], out[line]
            for i in range(np.uintp(start), np.uintp(stop)):
                target[i] = source[i]
            for n in range(len(costs)):
                for offset in (-(n + 1) * stride, (n + 1) * stride):
                    low, high = max(start, -offset), min(stop, length - offset)
                    for i in range(low, high):
                        candidate = np.int32(source[np.uintp(i + offset)] + costs[n])
                        target[np.uintp(i)] = min(target[np.uintp(i)], candidate)
