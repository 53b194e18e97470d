"""Watershed separation of touching nuclei."""

import numpy as np
from numba import njit

from delineo_engine.core.arrays import Array


@njit(cache=True, nogil=True)
def split_nuclei(
    strength: Array,
    depth: Array,
    level: float,
    min_peak: float,
    prominence: float,
    min_area_px: float,
) -> tuple[Array, Array]:
    """Label the pixels whose 8-bit `strength` is above `level`, one label a peak of `depth`.

    Pixels are taken from the deepest down and join their deepest neighbour. Where two basins meet,
    the lower is absorbed unless its peak reaches `min_peak` and stands `prominence` above the
    saddle. A label depends only on nearby pixels, so a tile's border does not affect its interior.
    The outermost pixels stay 0. Also returns each label's mean strength.
    """
    height, width = strength.shape
    order = _sort_by_descending_depth(strength, depth, level)
    flat_depth, flat_strength = depth.ravel(), strength.ravel()
    labels = np.zeros(height * width, np.int32)
    parent = np.zeros(len(order) + 1, np.int32)
    peak = np.zeros(len(order) + 1, np.int32)
    count = 0
    for pixel in order:
        basin, deepest = 0, -1
        for other in (pixel - width, pixel - 1, pixel + 1, pixel + width):
            if labels[other] and flat_depth[other] > deepest:
                basin, deepest = labels[other], flat_depth[other]
        if basin == 0:
            count += 1
            labels[pixel], parent[count], peak[count] = count, count, flat_depth[pixel]
            continue
        basin = labels[pixel] = find_root(parent, basin)
        for other in (pixel - width, pixel - 1, pixel + 1, pixel + width):
            if labels[other] and labels[other] != basin:
                other_basin = find_root(parent, labels[other])
                higher, lower = min(basin, other_basin), max(basin, other_basin)
                if peak[lower] < min_peak or peak[lower] - flat_depth[pixel] < prominence:
                    parent[lower] = basin = higher
    area, total = np.zeros(count + 1), np.zeros(count + 1)
    for pixel in order:
        label = labels[pixel] = find_root(parent, labels[pixel])
        area[label] += 1
        total[label] += flat_strength[pixel]
    for pixel in order:
        if area[labels[pixel]] < min_area_px or peak[labels[pixel]] < min_peak:
            labels[pixel] = 0
    return labels.reshape(height, width), total / np.maximum(area, 1)


@njit(cache=True, nogil=True)
def _sort_by_descending_depth(strength: Array, depth: Array, level: float) -> Array:
    """Sort by a stable counting sort, which keeps pixels of equal depth in row-major order."""
    height, width = strength.shape
    slots = np.zeros(257, np.int64)
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            if strength[y, x] > level:
                slots[256 - depth[y, x]] += 1
    slots = np.cumsum(slots)
    order = np.empty(slots[-1], np.int64)
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            if strength[y, x] > level:
                order[slots[255 - depth[y, x]]] = y * width + x
                slots[255 - depth[y, x]] += 1
    return order


@njit(cache=True, nogil=True, inline="always")
def find_root(parent: Array, label: int) -> int:
    """Return the union-find root of `label`, with path halving."""
    while parent[label] != label:
        parent[label] = parent[parent[label]]
        label = parent[label]
    return label
