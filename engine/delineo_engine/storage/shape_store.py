"""A slide's regions, lines and points, a chunk for each, so an edit writes only what it touches.

A point or a two-point line is stored as a markup, unless it has properties that a markup lacks.
"""

import json
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import shapely

from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.markup import Markup, MarkupKind, MarkupSpace
from delineo_engine.core.provenance import IMPORTED
from delineo_engine.core.slides.nuclei import detect_intersecting_boxes
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import Geometry, Shape, extract_polygons
from delineo_engine.storage.history import History
from delineo_engine.storage.markup_store import MARKUPS_LAYER, decode_markup, encode_markup

_LAYER, _ERASED_LAYER = "shapes", "erased regions"


class ShapeStore:
    def __init__(self, history: History) -> None:
        self._history = history
        self._shapes: dict[str, Shape] | None = None
        self._index: tuple[list[str], Array] | None = None
        self._serial = 0
        history.chunk_listeners.append(self._on_change)

    def __len__(self) -> int:
        with self._history.lock:
            return len(self._load_shapes())

    def list_shapes(self) -> list[Shape]:
        """Return the shapes in creation order."""
        with self._history.lock:
            return [shape for _, shape in sorted(self._load_shapes().items())]

    def query_bounds(self, bounds: Bounds) -> dict[str, Shape]:
        """Return the shapes whose bounding boxes intersect `bounds`, by key."""
        with self._history.lock:
            shapes = self._load_shapes()
            if self._index is None:
                boxes = shapely.bounds([shape.geometry for shape in shapes.values()])
                self._index = list(shapes), boxes.reshape(-1, 4)
            keys, boxes = self._index
            return {
                keys[i]: shapes[keys[i]]
                for i in np.flatnonzero(detect_intersecting_boxes(boxes, bounds))
            }

    def replace_shapes(self, old_keys: Iterable[str], new: Iterable[Shape]) -> None:
        """Call inside an undo step."""
        for key in old_keys:
            is_markup = self._history.read_chunk(MARKUPS_LAYER, key) is not None
            self._history.write_chunk(MARKUPS_LAYER if is_markup else _LAYER, key, None)
        for shape in new:
            if markup := _convert_to_markup(shape):
                self._history.write_chunk(MARKUPS_LAYER, self._create_key(), encode_markup(markup))
            else:
                self._history.write_chunk(_LAYER, self._create_key(), _pack_shape(shape))

    def filter_by_origin(self, origin: Origin) -> dict[str, Shape]:
        with self._history.lock:
            return {
                key: shape for key, shape in self._load_shapes().items() if shape.origin == origin
            }

    def compute_unreviewed_area(self) -> Geometry:
        """Return the union of the model regions that are not accepted."""
        proposed = self.filter_by_origin(Origin.MODEL).values()
        return shapely.union_all([shapely.Polygon(), *(shape.geometry for shape in proposed)])

    def accept_area(self, area: Geometry) -> None:
        """Accept model regions, splitting them at the edge of `area`. Call inside an undo step."""
        for key, shape in self.filter_by_origin(Origin.MODEL).items():
            if area.covers(shape.geometry):
                self._history.write_chunk(
                    _LAYER, key, _pack_shape(replace(shape, origin=Origin.REVIEWED_MODEL))
                )
            elif inside := extract_polygons(shape.geometry & area):
                accepted = [
                    replace(shape, geometry=p, origin=Origin.REVIEWED_MODEL) for p in inside
                ]
                remainder = [
                    replace(shape, geometry=p) for p in extract_polygons(shape.geometry - area)
                ]
                self.replace_shapes([key], accepted + remainder)

    def revoke_acceptance(self) -> None:
        """Call inside an undo step."""
        for key, shape in self.filter_by_origin(Origin.REVIEWED_MODEL).items():
            self._history.write_chunk(_LAYER, key, _pack_shape(replace(shape, origin=Origin.MODEL)))

    def mark_erased(self, area: Geometry) -> None:
        """Exclude the manually erased `area` from later runs. Call inside an undo step."""
        for polygon in extract_polygons(area):
            self._history.write_chunk(_ERASED_LAYER, self._create_key(), polygon.wkb)

    def list_erased_areas(self) -> list[Geometry]:
        return [shapely.from_wkb(data) for data in self._history.read_layer(_ERASED_LAYER).values()]

    def _create_key(self) -> str:
        self._serial += 1
        return f"{self._history.get_step_id():010}-{self._serial:09}"

    def _load_shapes(self) -> dict[str, Shape]:
        if self._shapes is None:
            self._shapes = {
                key: shape
                for layer in (_LAYER, MARKUPS_LAYER)
                for key, data in self._history.read_layer(layer).items()
                if (shape := _decode_shape(layer, key, data))
            }
        return self._shapes

    def _on_change(self, layer: str | None, key: str) -> None:
        if layer is None:
            self._shapes = self._index = None
        elif layer in (_LAYER, MARKUPS_LAYER) and self._shapes is not None:
            self._index = None
            self._shapes.pop(key, None)
            data = self._history.read_chunk(layer, key)
            if data and (shape := _decode_shape(layer, key, data)):
                self._shapes[key] = shape


def _convert_to_markup(shape: Shape) -> Markup | None:
    geometry = shape.geometry
    if geometry.geom_type not in ("Point", "LineString") or geometry.has_z:
        return None
    kind = {1: MarkupKind.POINT, 2: MarkupKind.RULER}.get(len(geometry.coords))
    if kind is None or shape.extra_properties or shape.nucleus is not None or shape.is_from_model:
        return None
    points = tuple(geometry.coords)
    return Markup(kind, MarkupSpace.SLIDE_PX, points, shape.class_id, shape.name, IMPORTED)


def _decode_shape(layer: str, key: str, data: bytes) -> Shape | None:
    if layer == _LAYER:
        return _unpack_shape(data)
    if not (markup := decode_markup(key, data)).is_slide_shape:
        return None
    create_geometry = shapely.Point if markup.kind == MarkupKind.POINT else shapely.LineString
    return Shape(create_geometry(markup.points), markup.class_id, markup.text)


def _pack_shape(shape: Shape) -> bytes:
    nucleus = None if shape.nucleus is None else shape.nucleus.wkb_hex
    origin = [shape.origin] * shape.is_from_model
    header = json.dumps([shape.class_id, shape.name, shape.extra_properties, nucleus, *origin])
    return header.encode() + b"\n" + bytes(shape.geometry.wkb)


def _unpack_shape(data: bytes) -> Shape:
    header, _, wkb = data.partition(b"\n")
    class_id, name, foreign, nucleus, *stated = json.loads(header)
    origin = Origin(stated[0]) if stated else Origin.HAND
    return Shape(shapely.from_wkb(wkb), class_id, name, foreign, shapely.from_wkb(nucleus), origin)
