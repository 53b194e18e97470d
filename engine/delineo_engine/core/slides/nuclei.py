"""Nucleus outlines packed into flat arrays, so that operations on millions are vectorized."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import orjson
import shapely

from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.errors import LimitError
from delineo_engine.core.slides.origin import Origin as Origin
from delineo_engine.core.slides.shapes import Geometry, combine_even_odd, extract_rings
from delineo_engine.core.slides.tile_grid import TileGrid, TileIndex

MAX_OBJECT_COUNT = 20_000_000
NUCLEI_BATCH_SIZE = 10_000
"""Nuclei per batch: enough to amortize NumPy's overhead, and a few megabytes in size."""
MAX_NUCLEUS_PX = 512
"""A wider outline is stored as a shape, so a spatial query needs only this margin."""

NUCLEUS_RECORD_DTYPE = np.dtype(
    [("id", "<i8"), ("class_id", "<i4"), ("origin", "u1"), ("confidence", "u1")]
)


@dataclass(frozen=True, eq=False)
class Nuclei:
    """Each nucleus is one closed ring, or several that combine even-odd (holes and parts)."""

    records: Array
    ring_counts: Array
    """For each nucleus."""
    point_counts: Array
    """For each ring, with the first point repeated at the end."""
    xy: Array
    """Level-0 pixels, to two decimals."""
    attributes: Array | None = None
    """For each nucleus, what a file stated beyond its outline and class: a JSON object, or b""."""

    def __len__(self) -> int:
        return len(self.records)

    @classmethod
    def from_geometries(
        cls, geometries: Sequence[Geometry] | Array, **field_values: Array | int
    ) -> "Nuclei":
        rings, owners = extract_rings(geometries)
        return cls(
            np.zeros(len(geometries), NUCLEUS_RECORD_DTYPE),
            np.bincount(owners, minlength=len(geometries)),
            shapely.get_num_coordinates(rings),
            shapely.get_coordinates(rings).round(2),
        ).replace_fields(**field_values)

    @classmethod
    def concatenate_batches(cls, batches: Sequence["Nuclei"]) -> "Nuclei":
        if len(batches) <= 1:
            return batches[0] if batches else NO_NUCLEI
        joined = cls(*map(np.concatenate, zip(*(batch._arrays for batch in batches), strict=True)))
        if all(batch.attributes is None for batch in batches):
            return joined
        return replace(joined, attributes=np.concatenate([b.get_attributes() for b in batches]))

    @classmethod
    def from_bytes(cls, blob: bytes | None) -> "Nuclei":
        if blob is None:
            return NO_NUCLEI
        count, rings = map(int, np.frombuffer(blob, "<i4", 2))
        records = np.frombuffer(blob, NUCLEUS_RECORD_DTYPE, count, offset=8)
        counts = np.frombuffer(blob, "<i4", count + rings, offset=8 + records.nbytes)
        offset = 8 + records.nbytes + counts.nbytes
        hundredths = np.frombuffer(blob, "<i4", 2 * int(counts[count:].sum()), offset)
        trailer = blob[offset + hundredths.nbytes :]
        attributes = np.array(trailer.split(b"\n"), object) if trailer else None
        xy = hundredths.reshape(-1, 2) / 100
        return cls(records, counts[:count], counts[count:], xy, attributes)

    def to_bytes(self) -> bytes:
        sizes = np.array([len(self), len(self.point_counts)], "<i4")
        # Saturate on overflow: a wrapped coordinate could pass the later bounds check.
        hundredths = np.rint(self.xy * 100).clip(-(2**31), 2**31 - 1)
        numbers = [self.ring_counts, self.point_counts, hundredths.ravel()]
        return (
            sizes.tobytes()
            + self.records.tobytes()
            + np.concatenate(numbers).astype("<i4").tobytes()
            + (b"" if self.attributes is None else b"\n".join(self.attributes))
        )

    def get_attributes(self) -> Array:
        return np.full(len(self), b"", object) if self.attributes is None else self.attributes

    def with_names(self, names: Array) -> "Nuclei":
        if not names.astype(bool).any():
            return self
        records = [orjson.dumps({"name": name}) if name else b"" for name in names]
        return replace(self, attributes=np.array(records, object))

    def replace_fields(self, **field_values: Array | int) -> "Nuclei":
        changed = self.records.copy()
        for name, values in field_values.items():
            changed[name] = values
        return replace(self, records=changed)

    def translate_by(self, dx: float, dy: float) -> "Nuclei":
        if dx == dy == 0:
            return self
        xy = np.round(self.xy + np.array([dx, dy]), 2)
        return replace(self, xy=xy)

    def select_by_mask(self, is_selected: Array) -> "Nuclei":
        """Return the nuclei for which the boolean array `is_selected` is true."""
        return self if is_selected.all() else self.select_by_index(np.flatnonzero(is_selected))

    def select_by_index(self, indices: Array) -> "Nuclei":
        """Return the nuclei at `indices`, in that order."""
        first, last = self.first_ring_indices[indices], self.first_ring_indices[indices + 1]
        points = _concatenate_ranges(self.ring_starts[first], self.ring_starts[last])
        counts = self.point_counts[_concatenate_ranges(first, last)]
        attributes = None if self.attributes is None else self.attributes[indices]
        xy = self.xy.take(points, axis=0)
        return Nuclei(self.records[indices], last - first, counts, xy, attributes)

    def replace_outlines(self, indices: Array, geometries: Array) -> "Nuclei":
        """Replace the outlines at `indices`, repaired after rounding. Drop those with no area."""
        if not len(indices):
            return self
        rounded = shapely.transform(geometries, lambda xy: xy.round(2))
        is_invalid = ~shapely.is_valid(rounded)
        rounded[is_invalid] = shapely.set_precision(geometries[is_invalid], 0.01)
        new = replace(Nuclei.from_geometries(rounded), records=self.records[indices])
        if self.attributes is not None:
            new = replace(new, attributes=self.attributes[indices])
        order, combined = np.arange(len(self)), Nuclei.concatenate_batches([self, new])
        order[indices] = len(self) + np.arange(len(new))
        return combined.select_by_index(order[combined.ring_counts[order] > 0])

    def select_by_bounds(self, bounds: Bounds) -> "Nuclei":
        """Return the nuclei whose bounding boxes intersect `bounds`."""
        return self.select_by_mask(detect_intersecting_boxes(self.boxes, bounds))

    def group_by_tile(self, grid: TileGrid) -> Iterator[tuple[TileIndex, "Nuclei"]]:
        """Group by the tile that contains each centre, in row-major order."""
        return (
            ((x, y), part) for (x, y), part in self.group_by_keys(grid.locate_points(self.centres))
        )

    def group_by_keys(self, keys: Array) -> Iterator[tuple[list[int], "Nuclei"]]:
        """Group by equal rows of `keys`, sorted with the last column as the primary key."""
        order = np.lexsort(keys.T)
        starts = np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1
        for group_indices in filter(len, np.split(order, starts)):
            yield keys[group_indices[0]].astype(int).tolist(), self.select_by_index(group_indices)

    @cached_property
    def ring_starts(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.point_counts)])

    @cached_property
    def first_ring_indices(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.ring_counts)])

    @cached_property
    def boxes(self) -> Array:
        """Nuclei x 4: x0, y0, x1, y1."""
        if not len(self):
            return np.zeros((0, 4))
        starts = self.ring_starts[self.first_ring_indices[:-1]]
        return np.hstack(
            [np.minimum.reduceat(self.xy, starts), np.maximum.reduceat(self.xy, starts)]
        )

    @cached_property
    def centres(self) -> Array:
        """N x 2 bounding-box centres (x, y), which assign each nucleus to a tile and a region."""
        return np.asarray((self.boxes[:, :2] + self.boxes[:, 2:]) / 2)

    @cached_property
    def areas(self) -> Array:
        if not len(self):
            return np.zeros(0)
        x, y = self.xy.T
        trapezoid_areas = np.append(np.diff(x) * (y[1:] + y[:-1]), 0)
        trapezoid_areas[self.ring_starts[1:] - 1] = 0
        areas: Array = (
            abs(np.add.reduceat(trapezoid_areas, self.ring_starts[self.first_ring_indices[:-1]]))
            / 2
        )
        is_multi_ring = self.ring_counts > 1
        areas[is_multi_ring] = shapely.area(self.select_by_mask(is_multi_ring).to_geometries())
        return areas

    def split_rings(self, xy: Array | None = None) -> list[Array]:
        """Split the vertices into rings. `xy` substitutes transformed vertices."""
        points, starts = self.xy if xy is None else xy, self.ring_starts.tolist()
        return [points[start:stop] for start, stop in pairwise(starts)]

    def to_ring_polygons(self) -> Array:
        """Return one polygon for each ring, without validation."""
        offsets = self.ring_starts, np.arange(len(self.ring_starts))
        return np.asarray(shapely.from_ragged_array(shapely.GeometryType.POLYGON, self.xy, offsets))

    def to_geometries(self, indices: Array | None = None) -> Array:
        """Return valid geometries, of all nuclei or of `indices`. Repeats are built once."""
        if indices is not None:
            unique_indices, inverse = np.unique(indices, return_inverse=True)
            return np.asarray(
                self.select_by_index(unique_indices).to_geometries()[inverse.reshape(indices.shape)]
            )
        if not len(self):
            return np.empty(0, object)
        rings = self.to_ring_polygons()
        geometries: Array = rings[self.first_ring_indices[:-1]]
        for i in np.flatnonzero((self.ring_counts > 1) | ~shapely.is_valid(geometries)):
            geometries[i] = combine_even_odd(
                rings[self.first_ring_indices[i] : self.first_ring_indices[i + 1]]
            )
        return geometries

    @property
    def _arrays(self) -> tuple[Array, ...]:
        return self.records, self.ring_counts, self.point_counts, self.xy


NO_NUCLEI = Nuclei(
    np.zeros(0, NUCLEUS_RECORD_DTYPE), np.zeros(0, int), np.zeros(0, int), np.zeros((0, 2))
)


def rebatch_nuclei(parts: Iterable[Nuclei]) -> Iterator[Nuclei]:
    """Concatenate or split `parts` into batches of about `NUCLEI_BATCH_SIZE` nuclei."""
    pending, count = list[Nuclei](), 0
    for part in parts:
        for start in range(0, len(part), NUCLEI_BATCH_SIZE):
            indices = np.arange(start, min(start + NUCLEI_BATCH_SIZE, len(part)))
            pending.append(
                part if len(part) <= NUCLEI_BATCH_SIZE else part.select_by_index(indices)
            )
            if (count := count + len(indices)) >= NUCLEI_BATCH_SIZE:
                yield Nuclei.concatenate_batches(pending)
                pending, count = [], 0
    if pending:
        yield Nuclei.concatenate_batches(pending)


def check_object_count(file_name: str, count: int) -> None:
    if count > MAX_OBJECT_COUNT:
        raise LimitError(f"{file_name} holds over {MAX_OBJECT_COUNT:,} objects.", MAX_OBJECT_COUNT)


def detect_intersecting_boxes(boxes: Array, bounds: Bounds) -> Array:
    x0, y0, x1, y1 = boxes.T
    return np.asarray((x1 >= bounds[0]) & (y1 >= bounds[1]) & (x0 <= bounds[2]) & (y0 <= bounds[3]))


def find_intersecting_box_pairs(nuclei: Nuclei, others: Nuclei) -> Array:
    """Return 2 x N index pairs, into `nuclei` and `others`, whose bounding boxes intersect."""
    boxes = shapely.box(*others.boxes.T)
    query_boxes = boxes if nuclei is others else shapely.box(*nuclei.boxes.T)
    return np.asarray(shapely.STRtree(boxes).query(query_boxes))


def detect_duplicate_nuclei(nuclei: Nuclei, others: Nuclei) -> Array:
    """Flag each of `nuclei` that overlaps one of `others` by over 45% of the smaller area."""
    is_duplicate = np.zeros(len(nuclei), bool)
    if len(nuclei) and len(others):
        pairs = find_intersecting_box_pairs(nuclei, others)
        geometries, other_geometries = (
            nuclei.to_geometries(pairs[0]),
            others.to_geometries(pairs[1]),
        )
        min_areas = np.minimum(shapely.area(geometries), shapely.area(other_geometries))
        is_duplicate[
            pairs[0][
                shapely.area(shapely.intersection(geometries, other_geometries)) > 0.45 * min_areas
            ]
        ] = True
    return is_duplicate


def _concatenate_ranges(starts: Array, stops: Array) -> Array:
    """Return the concatenation of `range(start, stop)` for each pair."""
    sizes = stops - starts
    return np.asarray(np.repeat(stops - np.cumsum(sizes), sizes) + np.arange(sizes.sum()))
