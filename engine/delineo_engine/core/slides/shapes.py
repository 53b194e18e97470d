"""Regions, lines and points on a slide, in level-0 pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError
from delineo_engine.core.slides.origin import Origin

type Geometry = Any
"""A shapely geometry."""

_POLYGON = shapely.GeometryType.POLYGON
_POLYGONAL_TYPES = _POLYGON, shapely.GeometryType.MULTIPOLYGON


@dataclass(frozen=True)
class Shape:
    geometry: Geometry
    class_id: int = 0
    """0 is unclassified."""
    name: str = ""
    extra_properties: dict[str, Any] = field(default_factory=dict)
    """Uninterpreted GeoJSON properties, retained for export."""
    nucleus: Geometry | None = None
    """The nucleus inside one of QuPath's cells."""
    origin: Origin = Origin.HAND
    """MODEL until a person accepts it. A person's region is HAND, even when it was imported."""

    @property
    def is_from_model(self) -> bool:
        return self.origin in (Origin.MODEL, Origin.REVIEWED_MODEL)


def require_finite(geometry: Geometry) -> None:
    """Reject non-finite coordinates, which `make_valid_area` would drop silently."""
    if not math.isfinite(geometry.length):
        raise create_non_finite_error()


def create_non_finite_error() -> GeometryError:
    return GeometryError("An outline has a coordinate that is infinite or not a number.")


def extract_polygons(geometry: Geometry) -> list[Geometry]:
    """Return the polygons of `geometry`, without the lines and points that clipping leaves."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return list(parts[(shapely.get_type_id(parts) == _POLYGON) & (shapely.area(parts) > 0)])


def make_valid_area(geometry: Geometry) -> Geometry:
    """Return a valid polygon or multipolygon. A self-intersecting outline keeps all its loops."""
    if not geometry.is_valid:
        geometry = shapely.make_valid(geometry, method="structure", keep_collapsed=False)
    parts = extract_polygons(geometry)
    return parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)


def make_valid_areas(geometries: Array) -> Array:
    """Apply `make_valid_area` to each geometry that is invalid or not polygonal."""
    is_valid_area = np.isin(shapely.get_type_id(geometries), _POLYGONAL_TYPES) & shapely.is_valid(
        geometries
    )
    areas = geometries.copy()
    for index in np.flatnonzero(~is_valid_area):
        areas[index] = make_valid_area(areas[index])
    return areas


def extract_rings(geometries: Sequence[Geometry] | Array) -> tuple[Array, Array]:
    """Return all exterior and interior rings, and the geometry index of each."""
    parts, owners = shapely.get_parts(geometries, return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    return rings, owners[part_of_ring]


def combine_even_odd(ring_polygons: Array) -> Geometry:
    """Return the area inside an odd number of `ring_polygons`, so a nested ring is a hole."""
    polygons = [make_valid_area(ring) for ring in ring_polygons]
    while len(polygons) > 1:  # Pairwise reduction limits the operations on large results.
        unpaired = polygons[len(polygons) // 2 * 2 :]
        paired = polygons[: len(polygons) - len(unpaired)]
        polygons = [*shapely.symmetric_difference(paired[::2], paired[1::2]), *unpaired]
    return make_valid_area(polygons[0])


def smooth_pixel_outline(geometry: Geometry, step: float) -> Geometry:
    """Smooth and simplify an outline that follows the edges of pixels of size `step`."""
    polygons = []
    for polygon in extract_polygons(shapely.segmentize(geometry, step * 1.01)):
        rings = []
        for ring in shapely.get_rings(polygon):
            xy = shapely.get_coordinates(ring)[:-1]
            rings.append((2 * xy + np.roll(xy, 1, axis=0) + np.roll(xy, -1, axis=0)) / 4)
        polygons.append(shapely.Polygon(rings[0], rings[1:]))
    return make_valid_area(make_valid_area(shapely.MultiPolygon(polygons)).simplify(step / 4))


def remove_holes(geometry: Geometry, max_hole_area: float = math.inf) -> Geometry:
    polygons = [
        shapely.Polygon(
            polygon.exterior,
            [h for h in polygon.interiors if shapely.Polygon(h).area > max_hole_area],
        )
        for polygon in extract_polygons(geometry)
    ]
    return shapely.union_all(polygons)
