"""A mask's longest diameter within one slice, and the longest one perpendicular to it.

Arrays and spacing in, values out. A whole index is a pixel's centre. The outline runs through the
middles of the outer pixels' edges: their centres would lose a pixel, and their corners would gain.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from delineo_engine.core.arrays import Array, compute_bounding_box

Spacing2 = tuple[float, float]
"""Between rows, and between columns."""

_TIE_TOLERANCE = 1e-6
_FULL_CONNECTIVITY = np.ones((3, 3))


@dataclass(frozen=True, eq=False)
class Diameters:
    """Each pair of ends is 2 x 2: a row and a column for each."""

    index: int
    """Of the slice."""
    long_ends: Array
    short_ends: Array
    spacing: Spacing2

    @property
    def longest(self) -> float:
        return _compute_length(self.long_ends, self.spacing)

    @property
    def perpendicular(self) -> float:
        return _compute_length(self.short_ends, self.spacing)


def measure_diameters(slices: Array, spacing: Spacing2) -> Diameters:
    """Measure a non-empty boolean stack. A diameter never spans two connected components.

    Of slices that tie, the largest wins, and of equally large ones the middle one.
    """
    rows, columns = (np.asarray(slices.any(axis=axis)) for axis in (2, 1))
    upper_bounds = np.hypot(
        _compute_extents(rows) * spacing[0], _compute_extents(columns) * spacing[1]
    )
    chords_by_slice: dict[int, list[tuple[Array, Array]]] = {}
    lengths = np.zeros(len(slices))
    for index in np.argsort(-upper_bounds).tolist():
        if upper_bounds[index] < lengths.max() or not upper_bounds[index]:
            break
        lengths[index], chords_by_slice[index] = _find_longest_chords(slices[index], spacing)
    tied = np.flatnonzero(lengths > lengths.max() - _TIE_TOLERANCE)
    areas = np.count_nonzero(slices[tied], axis=(1, 2))
    tied = tied[areas == areas.max()]
    index = int(tied[len(tied) // 2])
    candidates = [
        Diameters(index, ends, find_perpendicular_chord(island, ends, spacing), spacing)
        for island, ends in chords_by_slice[index]
    ]
    return max(candidates, key=lambda each: each.perpendicular)


def find_perpendicular_chord(mask: Array, long_ends: Array, spacing: Spacing2) -> Array:
    """The ends of the longest chord at right angles to `long_ends`, and between them.

    Where there is none, both are the middle of `long_ends`.
    """
    origin, axes = _compute_chord_axes(long_ends, spacing)
    rings = [((ring - 1) * spacing - origin) @ axes.T for ring in _trace_outlines(mask)]
    edges = np.concatenate([np.stack([ring[:-1], ring[1:]], axis=1) for ring in rings])
    edges = edges[abs(edges[:, 1, 0] - edges[:, 0, 0]) > _TIE_TOLERANCE]
    # The width is piecewise linear, so its maximum is at a vertex.
    length = _compute_length(long_ends, spacing)
    stops = np.unique(np.append(edges[..., 0], length / 2).clip(0, length))
    first = np.searchsorted(stops, edges[..., 0].min(axis=1) - _TIE_TOLERANCE)
    counts = np.searchsorted(stops, edges[..., 0].max(axis=1) + _TIE_TOLERANCE) - first
    stop = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    (u0, v0), (u1, v1) = np.repeat(edges, counts, axis=0).transpose(1, 2, 0)
    crossings = v0 + (v1 - v0) * ((stops[stop] - u0) / (u1 - u0)).clip(0, 1)
    low, high = np.full(len(stops), np.inf), np.full(len(stops), -np.inf)
    np.minimum.at(low, stop, crossings)
    np.maximum.at(high, stop, crossings)
    if not len(stop):
        return np.tile(long_ends.mean(axis=0), (2, 1))
    widest = np.flatnonzero(high - low > (high - low).max() - _TIE_TOLERANCE)
    best = widest[abs(stops[widest] - length / 2).argmin()]
    chord = np.array([(stops[best], low[best]), (stops[best], high[best])])
    return np.asarray((chord @ axes + origin) / spacing)


def move_short_axis_end(diameters: Diameters, end_index: int, position: Array) -> Array:
    """Return the short axis with `end_index` moved to `position`.

    It stays orthogonal to the long axis.
    """
    origin, axes = _compute_chord_axes(diameters.long_ends, diameters.spacing)
    chord = (diameters.short_ends * diameters.spacing - origin) @ axes.T
    chord[end_index] = (position * diameters.spacing - origin) @ axes.T
    chord[:, 0] = np.clip(chord[end_index, 0], 0, diameters.longest)
    return np.asarray((chord @ axes + origin) / diameters.spacing)


def _find_longest_chords(mask: Array, spacing: Spacing2) -> tuple[float, list[tuple[Array, Array]]]:
    """Return the maximum chord length, and the component and ends of each chord of that length."""
    box = compute_bounding_box(mask)
    components = np.zeros(mask.shape, np.int32)
    components[box] = ndimage.label(mask[box], _FULL_CONNECTIVITY)[0]
    chords: list[tuple[float, int, Array]] = []
    for number, inner in enumerate(ndimage.find_objects(components), 1):
        points = _compute_convex_hull(components[inner] == number) + np.array(
            [span.start for span in inner]
        )
        distances = np.linalg.norm((points[:, None] - points) * spacing, axis=2)
        pairs = np.argwhere(np.triu(distances > distances.max() - _TIE_TOLERANCE))
        chords += [(float(distances.max()), number, points[pair]) for pair in pairs]
    longest = max(length for length, _, _ in chords)
    return longest, [
        (components == n, ends) for length, n, ends in chords if length > longest - _TIE_TOLERANCE
    ]


def _compute_convex_hull(component: Array) -> Array:
    """The corners of the outline's convex hull, found in half pixels to keep them exact."""
    centres = cv2.convexHull(np.argwhere(component).astype(np.int32))
    middles = 2 * centres + np.array([(0, 1), (0, -1), (1, 0), (-1, 0)], np.int32)
    return np.asarray(cv2.convexHull(middles.reshape(-1, 2))[:, 0] / 2)


def _trace_outlines(mask: Array) -> list[Array]:
    return list(find_contours(np.pad(mask, 1), 0.5, fully_connected="high"))


def _compute_chord_axes(ends: Array, spacing: Spacing2) -> tuple[Array, Array]:
    """Return the first end in physical units, and unit vectors along and normal to the chord."""
    start, stop = ends * spacing
    down, right = (stop - start) / _compute_length(ends, spacing)
    return start, np.array([(down, right), (-right, down)])


def _compute_extents(filled: Array) -> Array:
    spans = filled.shape[1] - filled.argmax(axis=1) - filled[:, ::-1].argmax(axis=1)
    return np.asarray(spans * filled.any(axis=1))


def _compute_length(ends: Array, spacing: Spacing2) -> float:
    return float(np.hypot(*((ends[1] - ends[0]) * spacing)))
