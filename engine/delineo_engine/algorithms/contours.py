"""Masks to closed contours and back. Points are (row, column), with a whole number at a centre."""

from collections.abc import Sequence

import numpy as np
import shapely

from delineo_engine.core.arrays import Array
from delineo_engine.core.volumes.segment import MaskBlock

_CENTRE_TOLERANCE_PX = 0.02
_TIE_BREAK_PX = np.array([1e-6, 3e-6])


def trace_contours(mask: Array) -> list[Array]:
    """One keyhole contour for each connected component, along the pixels' edges.

    Each hole is joined to its outer ring by a channel of no width, because many readers fill each
    contour on its own. Every pixel centre is half a pixel inside or outside.
    """
    steps = np.diff(np.pad(mask, ((0, 0), (1, 1))).astype(np.int8), axis=1)
    (rows, starts), (_, stops) = np.nonzero(steps > 0), np.nonzero(steps < 0)
    runs = shapely.box(rows - 0.5, starts - 0.5, rows + 0.5, stops - 0.5)
    contours = []
    for polygon in shapely.get_parts(shapely.orient_polygons(shapely.union_all(runs))):
        contour, *holes = (
            _remove_collinear_vertices(shapely.get_coordinates(ring)[:-1])
            for ring in shapely.get_rings(polygon)
        )
        for hole in sorted(holes, key=lambda ring: min(ring.tolist())):
            contour = _join_hole(contour, hole)
        contours.append(contour)
    return contours


def _remove_collinear_vertices(ring: Array) -> Array:
    straight = (np.roll(ring, 1, axis=0) == np.roll(ring, -1, axis=0)).any(axis=1)
    corners: Array = ring[~straight]
    return corners


def _join_hole(contour: Array, hole: Array) -> Array:
    """Straight up from the hole's top left corner. `contour` already holds all higher holes."""
    hole = np.roll(hole, -np.lexsort(hole.T[::-1])[0], axis=0)
    row, column = hole[0]
    following = np.roll(contour, -1, axis=0)
    is_above = (contour[:, 0] == following[:, 0]) & (contour[:, 0] <= row)
    is_above &= (contour[:, 1] - column) * (following[:, 1] - column) <= 0
    edge = np.where(is_above, contour[:, 0], -np.inf).argmax()
    junction = [[contour[edge, 0], column]]
    joined = np.vstack(
        [contour[: edge + 1], junction, hole, hole[:1], junction, contour[edge + 1 :]]
    )
    without_repeats: Array = joined[(joined != np.roll(joined, 1, axis=0)).any(axis=1)]
    return without_repeats


def are_on_pixel_centres(rings: Sequence[Array]) -> bool:
    """Whether every vertex is a pixel centre, as when OpenCV traced a mask's outermost pixels."""
    return all(np.abs(ring - np.rint(ring)).max() <= _CENTRE_TOLERANCE_PX for ring in rings)


def fill_contours(
    rings: Sequence[Array], k: int, shape: tuple[int, int], *, include_boundary: bool = False
) -> MaskBlock:
    """The pixels of slice `k` whose centres are inside an odd number of the rings.

    A centre on an outline counts on the top and left sides only, which keeps the area unbiased.
    With `include_boundary`, which needs `are_on_pixel_centres`, it counts on every side.
    """
    if include_boundary:
        rings = [np.rint(ring) for ring in rings]
    # A repeated ring would cancel itself.
    rings = list({ring.tobytes(): ring for ring in rings}.values())
    points = np.concatenate(rings)
    low = np.clip(np.floor(points.min(axis=0)), 0, shape).astype(int)
    high = np.clip(np.ceil(points.max(axis=0)) + 1, 0, shape).astype(int)
    starts = points - low
    ends = np.concatenate([np.roll(ring, -1, axis=0) for ring in rings]) - low
    inside = _fill_even_odd(starts - _TIE_BREAK_PX, ends - _TIE_BREAK_PX, high - low)
    if include_boundary:
        _mark_edges(inside, starts.astype(int), ends.astype(int))
    return MaskBlock((k, int(low[0]), int(low[1])), inside[None]).crop_to_content()


def _mark_edges(mask: Array, starts: Array, ends: Array) -> None:
    """Set each pixel whose centre lies exactly on an edge."""
    step_counts = np.maximum(np.gcd.reduce(ends - starts, axis=1), 1)
    steps = (ends - starts) // step_counts[:, None]
    edge, step_index = _enumerate_repeats(step_counts)
    centres = starts[edge] + step_index[:, None] * steps[edge]
    mask[tuple(centres[((centres >= 0) & (centres < mask.shape)).all(axis=1)].T)] = True


def _enumerate_repeats(counts: Array) -> tuple[Array, Array]:
    """Each index i, `counts[i]` times, and beside it 0 to `counts[i] - 1`."""
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) - (np.cumsum(counts) - counts)[index]


def _fill_even_odd(starts: Array, ends: Array, shape: Array) -> Array:
    first, stop = np.clip(np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0)), 0, shape[0])
    edge, row_offsets = _enumerate_repeats((stop - first).astype(int))
    rows = first[edge].astype(int) + row_offsets
    (row0, column0), (row1, column1) = starts[edge].T, ends[edge].T
    crossings = column0 + (rows - row0) * (column1 - column0) / (row1 - row0)
    toggles = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(toggles, (rows, np.clip(np.ceil(crossings), 0, shape[1]).astype(int)), True)
    inside: Array = np.logical_xor.accumulate(toggles, axis=1)[:, :-1]
    return inside
