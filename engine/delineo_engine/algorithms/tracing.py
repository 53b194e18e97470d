"""Tracing outlines of label images along pixel edges (crack following)."""

import numpy as np
import shapely
from numba import njit
from skimage import measure

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.nuclei import NUCLEUS_RECORD_DTYPE, Nuclei
from delineo_engine.core.slides.shapes import Geometry, make_valid_area

# Edge directions: right, down, left, up. The label lies to the right of the direction.
_DX = np.array([1, 0, -1, 0])
_DY = np.array([0, 1, 0, -1])
_START_CORNER_XY = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


@njit(cache=True, nogil=True)
def trace_pixel_edges(labels: Array) -> tuple[Array, Array, Array]:
    """Every boundary of `labels`, whose outermost pixels must be 0.

    Returns each crack's (x, y, direction), with x and y those of the pixel inside; where each
    ring starts among the cracks; and each ring's label. Outer rings run clockwise on the screen.
    """
    height, width = labels.shape
    total = 0
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            current_label = labels[y, x]
            if current_label != 0:
                total += int(labels[y - 1, x] != current_label) + int(
                    labels[y + 1, x] != current_label
                )
                total += int(labels[y, x - 1] != current_label) + int(
                    labels[y, x + 1] != current_label
                )
    cracks = np.empty((total, 3), np.int32)
    starts = np.zeros(total // 4 + 1, np.int64)
    owners = np.empty(total // 4, np.int64)
    is_visited = np.zeros((height, width), np.bool_)
    count = rings = 0
    for top in range(1, height - 1):
        for left in range(1, width - 1):
            label = labels[top, left]
            if label == 0 or labels[top - 1, left] == label or is_visited[top, left]:
                continue
            x, y, direction = left, top, 0
            while not (direction == 0 and is_visited[y, x]):
                is_visited[y, x] |= direction == 0
                cracks[count, 0], cracks[count, 1], cracks[count, 2] = x, y, direction
                count += 1
                if labels[y + _DY[direction], x + _DX[direction]] != label:
                    direction = (direction + 1) & 3
                    continue
                x, y, out = x + _DX[direction], y + _DY[direction], (direction + 3) & 3
                if labels[y + _DY[out], x + _DX[out]] == label:
                    x, y, direction = x + _DX[out], y + _DY[out], out
            owners[rings] = label
            rings += 1
            starts[rings] = count
    return cracks, starts[: rings + 1], owners[:rings]


def trace_pixel_outlines(labels: Array) -> Nuclei:
    """One outline for each non-zero value, along pixel edges, with the value as its id."""
    padded = np.zeros(np.add(labels.shape, 2), np.int64)
    padded[1:-1, 1:-1] = labels
    cracks, starts, owners = trace_pixel_edges(padded)
    direction = cracks[:, 2]
    before = np.arange(len(direction)) - 1
    before[starts[:-1]] = starts[1:] - 1
    turns = np.flatnonzero(direction != direction[before])
    corners = cracks[turns, :2] + _START_CORNER_XY[direction[turns]] - 1.0
    first_corners = np.searchsorted(turns, starts)
    order = np.argsort(owners, kind="stable")
    counts = np.diff(first_corners)[order]
    # Each ring's corners and then its first again, with the rings in order of value.
    along = np.arange(counts.sum() + len(counts)) - np.repeat(
        np.cumsum(counts + 1) - counts - 1, counts + 1
    )
    corner_indices = np.repeat(first_corners[order], counts + 1) + along % np.repeat(
        counts, counts + 1
    )
    values, ring_counts = np.unique(owners, return_counts=True)
    return Nuclei(
        np.zeros(len(values), NUCLEUS_RECORD_DTYPE),
        ring_counts,
        counts + 1,
        corners[corner_indices],
    ).replace_fields(id=values)


def trace_regions(
    labels: Array, origin_xy: tuple[float, float] = (0, 0), step: float = 1
) -> list[tuple[int, Geometry]]:
    """Return each component's value and polygon, for pixels `step` wide from `origin_xy`."""
    if labels.dtype == bool:  # For bool, `measure.label` imports all of skimage.morphology.
        labels = labels.view(np.uint8)
    components, count = measure.label(labels, connectivity=1, return_num=True)
    if not count:
        return []
    values = np.zeros(count + 1, np.int64)
    values[components] = labels
    outlines = trace_pixel_outlines(components)
    ring_of_point = np.repeat(np.arange(len(outlines.point_counts)), outlines.point_counts)
    rings = shapely.linearrings(outlines.xy * step + origin_xy, indices=ring_of_point)
    # A component's first ring is its exterior, since the scan starts from the top.
    polygons = shapely.polygons(rings, indices=np.repeat(np.arange(count), outlines.ring_counts))
    return [
        (int(value), make_valid_area(polygon))
        for value, polygon in zip(values[1:], polygons, strict=True)
    ]


def trace_mask(mask: Array, origin_xy: tuple[float, float], step: float) -> Geometry:
    """All of a boolean mask as one geometry."""
    components = [component for _, component in trace_regions(mask, origin_xy, step)]
    return make_valid_area(shapely.GeometryCollection(components))


@njit(cache=True, nogil=True)
def trace_subpixel_outlines(
    labels: Array, strength: Array, level: float
) -> tuple[Array, Array, Array]:
    """Outer rings of about twenty points, placed between pixels where `strength` meets `level`.

    Returns the points, the number in each closed ring, and each ring's label.
    """
    cracks, starts, owners = trace_pixel_edges(labels)
    xy = np.empty((len(cracks) + len(owners), 2))
    counts = np.zeros(len(owners), np.int64)
    used = 0
    for ring in range(len(owners)):
        points = _interpolate_crossings(cracks[starts[ring] : starts[ring + 1]], strength, level)
        if _compute_doubled_area(points) <= 0:
            continue  # Skip holes: a nucleus includes its pale interior.
        thinned = _subsample_ring(points)
        if _is_simple(thinned):
            points = thinned
        xy[used : used + len(points)] = points
        xy[used + len(points)] = points[0]
        counts[ring] = len(points) + 1
        used += len(points) + 1
    return xy[:used], counts[counts > 0], owners[counts > 0]


@njit(cache=True, nogil=True)
def _interpolate_crossings(cracks: Array, strength: Array, level: float) -> Array:
    points = np.empty((len(cracks), 2))
    for i in range(len(cracks)):
        x, y, out = cracks[i, 0], cracks[i, 1], (cracks[i, 2] + 3) & 3
        inside, outside = float(strength[y, x]), float(strength[y + _DY[out], x + _DX[out]])
        fraction = 0.5
        if outside < level < inside:
            fraction = min(max((inside - level) / (inside - outside), 0.1), 0.9)
        points[i, 0] = x + 0.5 + fraction * _DX[out]
        points[i, 1] = y + 0.5 + fraction * _DY[out]
    return points


@njit(cache=True, nogil=True)
def _subsample_ring(points: Array) -> Array:
    total = len(points)
    count = min(total, max(16, total // 4))
    subsampled = np.empty((count, 2))
    for i in range(count):
        subsampled[i, 0], subsampled[i, 1] = (
            points[i * total // count, 0],
            points[i * total // count, 1],
        )
    return subsampled


@njit(cache=True, nogil=True)
def _compute_doubled_area(points: Array) -> float:
    area = 0.0
    for i in range(len(points)):
        area += points[i - 1, 0] * points[i, 1] - points[i, 0] * points[i - 1, 1]
    return area


@njit(cache=True, nogil=True)
def _is_simple(points: Array) -> bool:
    """No two edges cross, or come so close that rounding could make them."""
    count = len(points)
    for i in range(count):
        for j in range(i + 2, count - (i == 0)):
            if _is_straddled(points, i, j) and _is_straddled(points, j, i):
                return False
    return True


@njit(cache=True, nogil=True, inline="always")
def _is_straddled(points: Array, edge: int, other: int) -> bool:
    x, y = points[edge - 1, 0], points[edge - 1, 1]
    dx, dy = points[edge, 0] - x, points[edge, 1] - y
    first = dx * (points[other - 1, 1] - y) - dy * (points[other - 1, 0] - x)
    second = dx * (points[other, 1] - y) - dy * (points[other, 0] - x)
    along_first = dx * (points[other - 1, 0] - x) + dy * (points[other - 1, 1] - y)
    along_second = dx * (points[other, 0] - x) + dy * (points[other, 1] - y)
    beside = (
        max(along_first, along_second) >= 0 and min(along_first, along_second) <= dx * dx + dy * dy
    )
    return bool(beside and min(first, second) < 0.1 and max(first, second) > -0.1)
