"""Pairwise comparison of packed outlines, without building shapely geometries."""

import numpy as np
import shapely
from numba import njit

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.nuclei import Nuclei


def detect_identical_outlines(outlines: Nuclei, first: Array, second: Array) -> Array:
    """Return, for each index pair, whether the two outlines have identical vertices."""
    starts = outlines.ring_starts[outlines.first_ring_indices]
    return np.asarray(_compare_vertices(outlines.xy, starts, first, second))


def compute_intersection_areas(outlines: Nuclei, first: Array, second: Array) -> Array:
    """Return the intersection area of each index pair, rounded to 1e-6 square pixels."""
    starts = outlines.ring_starts[outlines.first_ring_indices]
    shared = _compute_ring_intersection_areas(outlines.xy, starts, first, second)
    is_multi_ring = (outlines.ring_counts[first] > 1) | (outlines.ring_counts[second] > 1)
    pairs = outlines.to_geometries(np.array([first, second])[:, is_multi_ring])
    shared[is_multi_ring] = shapely.area(shapely.intersection(*pairs))
    return np.asarray(shared.round(6))


@njit(cache=True, nogil=True)
def _compare_vertices(xy: Array, starts: Array, first: Array, second: Array) -> Array:
    same = np.zeros(len(first), np.bool_)
    for pair in range(len(first)):
        a, b = first[pair], second[pair]
        same[pair] = np.array_equal(xy[starts[a] : starts[a + 1]], xy[starts[b] : starts[b + 1]])
    return same


@njit(cache=True, nogil=True)
def _compute_ring_intersection_areas(
    xy: Array, starts: Array, first: Array, second: Array
) -> Array:
    """A ring's interior is the sum of the trapezoids under its edges, signed by edge direction.

    The intersection of two rings is then the signed sum of the trapezoids' pairwise overlaps.
    """
    shared = np.zeros(len(first))
    for pair in range(len(first)):
        a, b, total = first[pair], second[pair], 0.0
        baseline_y = xy[starts[a], 1]  # A nearby baseline limits the rounding error.
        for i in range(starts[a], starts[a + 1] - 1):
            for j in range(starts[b], starts[b + 1] - 1):
                left = max(min(xy[i, 0], xy[i + 1, 0]), min(xy[j, 0], xy[j + 1, 0]))
                right = min(max(xy[i, 0], xy[i + 1, 0]), max(xy[j, 0], xy[j + 1, 0]))
                if left < right:
                    p, q = (
                        _interpolate_edge_y(xy, i, left) - baseline_y,
                        _interpolate_edge_y(xy, i, right) - baseline_y,
                    )
                    r, s = (
                        _interpolate_edge_y(xy, j, left) - baseline_y,
                        _interpolate_edge_y(xy, j, right) - baseline_y,
                    )
                    sign = 1 if (xy[i + 1, 0] > xy[i, 0]) == (xy[j + 1, 0] > xy[j, 0]) else -1
                    total += (
                        sign
                        * (right - left)
                        * ((p + q + r + s) / 2 - _compute_mean_abs_difference(p - r, q - s))
                    )
        shared[pair] = abs(total) / 2
    return shared


@njit(cache=True, inline="always")
def _interpolate_edge_y(xy: Array, edge: int, x: float) -> float:
    slope = (xy[edge + 1, 1] - xy[edge, 1]) / (xy[edge + 1, 0] - xy[edge, 0])
    return float(xy[edge, 1] + slope * (x - xy[edge, 0]))


@njit(cache=True, inline="always")
def _compute_mean_abs_difference(start: float, end: float) -> float:
    """Return the mean absolute value of a linear function from `start` to `end`."""
    if start * end >= 0:
        return abs(start + end) / 2
    return (start**2 + end**2) / (2 * abs(start - end))
