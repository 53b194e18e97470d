"""From outlines to label images. A pixel belongs to an outline when its centre is inside."""

import numpy as np
from numba import njit

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.nuclei import Nuclei


def rasterize_outlines(
    canvas: Array, outlines: Nuclei, values: Array, origin_xy: tuple[float, float], step: float = 1
) -> None:
    """Write each outline's value. The canvas starts at `origin_xy`, with pixels `step` wide."""
    xy = (outlines.xy - origin_xy) / step
    _fill_scanlines(
        canvas, xy, outlines.ring_starts, outlines.first_ring_indices, values.astype(canvas.dtype)
    )


def rasterize_outline(outlines: Nuclei, index: int, box: tuple[int, int, int, int]) -> Array:
    """Return the mask of outline `index` alone, within the integer `box` (x0, y0, x1, y1)."""
    mask = np.zeros((box[3] - box[1], box[2] - box[0]), bool)
    starts = outlines.ring_starts[
        outlines.first_ring_indices[index] : outlines.first_ring_indices[index + 1] + 1
    ]
    xy = outlines.xy[starts[0] : starts[-1]] - box[:2]
    _fill_scanlines(mask, xy, starts - starts[0], np.array([0, len(starts) - 1]), np.ones(1, bool))
    return mask


@njit(cache=True, nogil=True)
def _fill_scanlines(
    canvas: Array, xy: Array, ring_starts: Array, first_rings: Array, values: Array
) -> None:
    height, width = canvas.shape
    for item in range(len(values)):
        points = xy[ring_starts[first_rings[item]] : ring_starts[first_rings[item + 1]]]
        if len(points) == 0:
            continue
        left, right = (
            _to_pixel_index(points[:, 0].min(), width),
            _to_pixel_index(points[:, 0].max(), width),
        )
        top, bottom = (
            _to_pixel_index(points[:, 1].min(), height),
            _to_pixel_index(points[:, 1].max(), height),
        )
        if left == right or top == bottom:
            continue
        # Each edge flips "inside" for the rest of every row that it crosses.
        flips = np.zeros((bottom - top, right - left + 1), np.bool_)
        for ring in range(first_rings[item], first_rings[item + 1]):
            for i in range(ring_starts[ring], ring_starts[ring + 1] - 1):
                x0, y0, x1, y1 = xy[i, 0], xy[i, 1], xy[i + 1, 0], xy[i + 1, 1]
                for y in range(
                    _to_pixel_index(min(y0, y1), height), _to_pixel_index(max(y0, y1), height)
                ):
                    crossing = _to_pixel_index(x0 + (y + 0.5 - y0) * (x1 - x0) / (y1 - y0), right)
                    flips[y - top, max(crossing - left, 0)] ^= True
        for y in range(top, bottom):
            inside = False
            for x in range(left, right):
                inside ^= flips[y - top, x - left]
                if inside:
                    canvas[y, x] = values[item]


@njit(cache=True, nogil=True)
def _to_pixel_index(position: float, limit: int) -> int:
    """The first pixel whose centre is at or past `position`."""
    return min(max(int(np.ceil(position - 0.5)), 0), limit)
