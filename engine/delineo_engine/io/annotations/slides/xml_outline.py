"""Outlines from XML, spooled to disk because a later element may determine their kind."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely

from delineo_engine.core.arrays import Array
from delineo_engine.core.provenance import IMPORTED
from delineo_engine.core.slides.labels import are_nucleus_sized
from delineo_engine.core.slides.nuclei import NUCLEI_BATCH_SIZE
from delineo_engine.core.slides.shapes import (
    Geometry,
    create_non_finite_error,
    make_valid_area,
    make_valid_areas,
)
from delineo_engine.core.slides.spool import Spool


@dataclass(eq=False)
class OutlineLayer:
    """An ImageScope layer or an ASAP group."""

    class_name: str = ""
    colour: str | None = None
    kind: str = ""
    """'nucleus' or 'region' if the file declares it, as Delineo's files do."""
    is_unreviewed: bool = False
    is_reviewed_model: bool = False
    holes: list[Geometry] = field(default_factory=list)
    """ImageScope's negative regions."""
    hole_names: list[str] = field(default_factory=list)


class OutlineBatch(NamedTuple):
    geometries: Array
    layer_indices: Array
    """Each geometry's index in `OutlineCollector.layers`."""
    names: Array


class OutlineCollector:
    def __init__(self) -> None:
        self.layers: list[OutlineLayer] = []
        self.provenance = IMPORTED
        self.mpp: float | None = None
        self.skipped_counts = Counter[str]()
        self.z_values = set[str]()
        self.has_large_area = False
        """Whether any area is too large for a nucleus, as of the last `flush`."""
        self._area_widths: list[Array] = [np.zeros(0, np.float32)]
        self._pending_outlines: list[tuple[Array | Geometry, int, str]] = []
        self._batches = Spool[OutlineBatch]()

    def add_outline(self, outline: Array | Geometry, layer_index: int, name: str) -> None:
        """An array holds the vertices of a closed outline, batch-converted on `flush`."""
        self._pending_outlines.append((outline, layer_index, name))
        if len(self._pending_outlines) == NUCLEI_BATCH_SIZE:
            self.flush()

    def flush(self) -> None:
        if not self._pending_outlines:
            return
        outlines, layers, names = zip(*self._pending_outlines, strict=True)
        self._pending_outlines.clear()
        geometries = _build_geometries(outlines)
        areas = geometries[shapely.area(geometries) > 0]
        boxes = shapely.bounds(areas).astype(np.float32)
        self._area_widths.append((boxes[:, 2:] - boxes[:, :2]).max(axis=1))
        self.has_large_area |= not are_nucleus_sized(areas).all()
        batch = OutlineBatch(shapely.to_wkb(geometries), np.array(layers), np.array(names, object))
        self._batches.append(batch)

    def get_area_widths(self) -> Array:
        """The longer side of each area's box, as of the last `flush`."""
        return np.concatenate(self._area_widths)

    def remove_orphan_holes(self, is_nucleus_layer: Array) -> list[tuple[Geometry, int, str]]:
        """Remove and return (geometry, layer index, name) of negative regions outside any region.

        Neighbouring nuclei overlap a little, so among nuclei a hole lies mostly inside its parent.
        """
        if not any(layer.holes for layer in self.layers):
            return []
        trees = [shapely.STRtree(layer.holes) for layer in self.layers]
        used = [set[int]() for _ in self.layers]
        for packed, layers, _ in self._batches:
            geometries = shapely.from_wkb(packed)
            for layer_index in np.unique(layers):
                layer_geometries, tree = geometries[layers == layer_index], trees[layer_index]
                indices, holes = _find_intersecting_holes(layer_geometries, tree)
                overlaps = shapely.area(
                    shapely.intersection(layer_geometries[indices], tree.geometries[holes])
                )
                min_fraction = 0.5 if is_nucleus_layer[layer_index] else 0
                used[layer_index].update(
                    holes[overlaps > min_fraction * shapely.area(tree.geometries[holes])]
                )
        orphan_holes = []
        for layer_index, layer in enumerate(self.layers):
            named = enumerate(zip(layer.holes, layer.hole_names, strict=True))
            orphan_holes += [
                (hole, layer_index, name) for i, (hole, name) in named if i not in used[layer_index]
            ]
            layer.holes = [layer.holes[index] for index in sorted(used[layer_index])]
            layer.hole_names = [layer.hole_names[index] for index in sorted(used[layer_index])]
        return orphan_holes

    def __iter__(self) -> Iterator[OutlineBatch]:
        """Yield the batches with their holes subtracted."""
        trees = {
            n: shapely.STRtree(layer.holes) for n, layer in enumerate(self.layers) if layer.holes
        }
        for packed, layers, names in self._batches:
            geometries = shapely.from_wkb(packed)
            for layer_index in trees.keys() & set(layers.tolist()):
                rows = np.flatnonzero(layers == layer_index)
                indices, holes = _find_intersecting_holes(geometries[rows], trees[layer_index])
                for row, hole in zip(
                    rows[indices], trees[layer_index].geometries[holes], strict=True
                ):
                    geometries[row] = make_valid_area(geometries[row] - hole)
            is_present = ~shapely.is_empty(geometries)
            self.skipped_counts["regions that negative regions cover"] += int((~is_present).sum())
            if is_present.any():
                yield OutlineBatch(geometries[is_present], layers[is_present], names[is_present])


def _find_intersecting_holes(geometries: Array, holes: shapely.STRtree) -> tuple[Array, Array]:
    """Return the indices of each area and hole that intersect. An island in a hole is not cut."""
    indices, hole_indices = holes.query(geometries, "intersects")
    is_island = shapely.covers(holes.geometries[hole_indices], geometries[indices])
    is_cut = (shapely.area(geometries[indices]) > 0) & ~is_island
    return indices[is_cut], hole_indices[is_cut]


def build_outline_geometry(xy: Array, closed: bool) -> Geometry:
    """Return a polygon if `closed` and `xy` encloses an area, otherwise a line or a point."""
    if not np.isfinite(xy).all():
        raise create_non_finite_error()
    if closed and len(xy) > 2 and not (area := make_valid_area(shapely.Polygon(xy))).is_empty:
        return area
    return shapely.LineString(xy) if (xy != xy[0]).any() else shapely.Point(xy[0])


def _build_geometries(outlines: tuple[Array | Geometry, ...]) -> Array:
    geometries = np.full(len(outlines), shapely.Polygon())
    if rings := {n: o for n, o in enumerate(outlines) if isinstance(o, np.ndarray) and len(o) > 3}:
        xy, counts = np.concatenate(list(rings.values())), list(map(len, rings.values()))
        if not np.isfinite(xy).all():
            raise create_non_finite_error()
        edges = shapely.linearrings(xy, indices=np.repeat(np.arange(len(rings)), counts))
        geometries[list(rings)] = make_valid_areas(shapely.polygons(edges))
    for index in np.flatnonzero(shapely.is_empty(geometries)):
        outline = outlines[index]
        geometries[index] = (
            build_outline_geometry(outline, closed=True)
            if isinstance(outline, np.ndarray)
            else outline
        )
    return geometries
