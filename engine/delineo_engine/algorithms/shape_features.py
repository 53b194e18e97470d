"""The size and shape of many outlines at once: packed nuclei and a pixel size in, a table out."""

import numpy as np
from numba import njit

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.nuclei import Nuclei

SHAPE_COLUMNS = ("area", "perimeter", "major_axis", "minor_axis", "circularity", "eccentricity")
SHAPE_ROW_DTYPE = np.dtype(
    [
        *(("id", "<i8"), ("class_id", "<i4"), ("origin", "u1"), ("x", "<f4"), ("y", "<f4")),
        *((name, "<f4") for name in SHAPE_COLUMNS),
    ],
    align=True,
)


def measure_outlines(nuclei: Nuclei, pixel_xy: tuple[float, float] = (1, 1)) -> Array:
    """A ROW for each. `x` and `y` are its centre in pixels; sizes are in the unit of `pixel_xy`.

    The axes and the eccentricity are those of the ellipse with the same second moments, and
    circularity is 4 pi area / perimeter squared. An outline traced along pixel edges has its
    corners cut, as by marching squares: its staircase would make a disc a quarter longer.
    """
    rows = np.zeros(len(nuclei), SHAPE_ROW_DTYPE)
    if not len(nuclei):
        return rows
    for name in ("id", "class_id", "origin"):
        rows[name] = nuclei.records[name]
    rows["x"], rows["y"] = nuclei.centres.T
    sums = _compute_moments(
        nuclei.xy, nuclei.ring_starts, nuclei.first_ring_indices, *map(float, pixel_xy)
    )
    area, perimeter = sums[:, 0], sums[:, 6]
    x, y, xx, xy, yy = sums[:, 1:6].T / np.maximum(area, 1e-12)
    xx, xy, yy = xx - x * x, xy - x * y, yy - y * y
    spread = np.hypot((xx - yy) / 2, xy)
    larger, smaller = ((xx + yy) / 2 + spread).clip(1e-12), ((xx + yy) / 2 - spread).clip(0)
    rows["area"], rows["perimeter"] = area, perimeter
    rows["major_axis"], rows["minor_axis"] = 4 * np.sqrt(larger), 4 * np.sqrt(smaller)
    rows["circularity"] = (4 * np.pi * area / np.maximum(perimeter, 1e-6) ** 2).clip(max=1)
    rows["eccentricity"] = np.sqrt(1 - smaller / larger)
    return rows


@njit(cache=True, nogil=True)
def _compute_moments(
    xy: Array, ring_starts: Array, first_rings: Array, dx: float, dy: float
) -> Array:
    """For each outline: the integrals of 1, x, y, xx, xy and yy over it, and its length."""
    sums = np.zeros((len(first_rings) - 1, 7))
    ring_moments = np.zeros(6)
    corner_cut = (dx + dy - np.hypot(dx, dy)) / 2
    for item in range(len(sums)):
        first, last = first_rings[item], first_rings[item + 1]
        left, top = xy[ring_starts[first], 0], xy[ring_starts[first], 1]
        for ring in range(first, last):
            ring_moments[:] = 0
            start, stop = ring_starts[ring], ring_starts[ring + 1]
            is_staircase, corners = True, 0
            was_horizontal = xy[stop - 1, 1] == xy[stop - 2, 1]
            for i in range(start, stop - 1):
                x0, y0 = (xy[i, 0] - left) * dx, (xy[i, 1] - top) * dy
                x1, y1 = (xy[i + 1, 0] - left) * dx, (xy[i + 1, 1] - top) * dy
                cross = x0 * y1 - x1 * y0
                ring_moments[0] += cross / 2
                ring_moments[1] += cross * (x0 + x1) / 6
                ring_moments[2] += cross * (y0 + y1) / 6
                ring_moments[3] += cross * (x0 * x0 + x0 * x1 + x1 * x1) / 12
                ring_moments[4] += cross * (x0 * y1 + 2 * x0 * y0 + 2 * x1 * y1 + x1 * y0) / 24
                ring_moments[5] += cross * (y0 * y0 + y0 * y1 + y1 * y1) / 12
                sums[item, 6] += np.sqrt((x1 - x0) ** 2 + (y1 - y0) ** 2)
                is_staircase &= (x0 == x1 or y0 == y1) and xy[i, 0] % 1 == xy[i, 1] % 1 == 0
                corners += (y0 == y1) != was_horizontal
                was_horizontal = y0 == y1
            sums[item, 6] -= corners * corner_cut * is_staircase
            is_hole = last - first > 1 and _is_hole(xy, ring_starts, ring, first, last)
            sign = -1.0 if (ring_moments[0] < 0) != is_hole else 1.0
            for moment in range(6):
                sums[item, moment] += sign * ring_moments[moment]
    return sums


@njit(cache=True, nogil=True)
def _is_hole(xy: Array, ring_starts: Array, ring: int, first: int, last: int) -> bool:
    """Inside an odd number of the others. Rings may share a corner, so an edge is tested."""
    start = ring_starts[ring]
    x, y = (xy[start, 0] + xy[start + 1, 0]) / 2, (xy[start, 1] + xy[start + 1, 1]) / 2
    inside = False
    for other in range(first, last):
        if other != ring:
            for i in range(ring_starts[other], ring_starts[other + 1] - 1):
                x0, y0, x1, y1 = xy[i, 0], xy[i, 1], xy[i + 1, 0], xy[i + 1, 1]
                if (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0):
                    inside = not inside
    return inside
