"""Arrays, and boxes within them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

Bounds = tuple[float, float, float, float]
"""x0, y0, x1, y1 in level-0 pixels, with zero at the first pixel's corner."""

Voxel = tuple[int, int, int]
"""Slice, row and column."""

Box3 = tuple[slice, slice, slice]
"""A block of voxels: slices, rows and columns, each with its start and stop given."""


def compute_bounding_box(mask: Array) -> tuple[slice, ...]:
    """Return the bounding box of the non-zero elements, which has zero size if there is none."""
    box: list[slice] = []
    for axis in range(mask.ndim):
        others = tuple(other for other in range(mask.ndim) if other != axis)
        hits = np.flatnonzero(mask[tuple(box)].any(axis=others))
        box.append(slice(int(hits[0]), int(hits[-1]) + 1) if hits.size else slice(0, 0))
    return tuple(box)


def compute_box_from_corners(
    low_xyz: Sequence[float], high_xyz: Sequence[float], slice_count: int
) -> Box3:
    """Return the voxel box that encloses two corners. 2D corners select all `slice_count`."""
    x, y, z, *_ = (
        *map(slice, map(math.floor, low_xyz), map(math.ceil, high_xyz)),
        slice(0, slice_count),
    )
    return z, y, x


def intersect_boxes(first: Box3, second: Box3) -> Box3:
    """Return the intersection, which has zero size if the boxes are disjoint."""
    starts = [max(a.start, b.start) for a, b in zip(first, second, strict=True)]
    z, y, x = (
        slice(s, max(s, min(a.stop, b.stop))) for s, a, b in zip(starts, first, second, strict=True)
    )
    return z, y, x


def compute_relative_box(box: Box3, outer_box: Box3) -> Box3:
    """Return `box` relative to the start of `outer_box`."""
    z, y, x = (
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer_box, strict=True)
    )
    return z, y, x
