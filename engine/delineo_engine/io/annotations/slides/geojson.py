"""QuPath's GeoJSON, in its old and new styles."""

import gzip
import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import batched, chain
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
import orjson
import shapely
from shapely.geometry import mapping
from shapely.geometry import shape as geometry_from

from delineo_engine.core.errors import InvalidFileError
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.slides.attributes import STRUCTURE_KEY, remove_outline_attributes
from delineo_engine.core.slides.labels import (
    ClassTable,
    MeasuredOutlines,
    SlideLabels,
    is_nucleus_sized,
)
from delineo_engine.core.slides.nuclei import NUCLEI_BATCH_SIZE, Nuclei, check_object_count
from delineo_engine.core.slides.origin import ORIGIN_DESCRIPTIONS, Origin
from delineo_engine.core.slides.shapes import Geometry, Shape, make_valid_area, require_finite
from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.slides.spool import Spool
from delineo_engine.io.annotations.provenance_fields import format_header, parse_header
from delineo_engine.io.annotations.slides.annotation_source import AnnotationSource
from delineo_engine.io.annotations.slides.feature_tree import FeatureNode, write_feature_tree
from delineo_engine.io.annotations.slides.json_stream import FeatureStream
from delineo_engine.io.annotations.slides.nuclei_builder import (
    NucleiBuilder,
    flatten_rings,
    is_small_ring,
)
from delineo_engine.io.annotations.slides.registry import ReadOptions, ReadResult, format_skipped

type _Json = dict[str, Any]
type _Plane = tuple[int, int]
"""The time point and the focal plane."""

_ORIGINS = {source: origin for origin, source in ORIGIN_DESCRIPTIONS.items()}
_LEGACY_TYPES = {
    "PathAnnotationObject": "annotation",
    "PathCellObject": "cell",
    "PathDetectionObject": "detection",
    "PathRootObject": "root",
    "PathTileObject": "tile",
    "TMACoreObject": "tmaCore",
}
"""QuPath 0.2 stores these in `id`."""
_TYPES = {
    **{name.lower(): object_type for name, object_type in _LEGACY_TYPES.items()},
    **{object_type.lower(): object_type for object_type in _LEGACY_TYPES.values()},
    "tma_core": "tmaCore",
}
_FEATURE_KEYS = {"type", "geometry", "nucleusGeometry", "properties", "bbox"}
_GEOMETRY_KEYS = {"type", "coordinates", "geometries", "bbox"}
_FEATURE_TEMPLATE = b'{"type":"Feature","geometry":%b,"properties":%b}'
_MEASUREMENTS_TEMPLATE = b'{"objectType":"annotation","measurements":%b}'
_NO_AREA = "polygons with no area"


def get_origin_xy(slide: Slide | None) -> tuple[float, float]:
    """QuPath's origin is the corner of the scanned area."""
    return slide.bounds_origin_xy if slide else (0, 0)


def read_labels(source: AnnotationSource, options: ReadOptions) -> ReadResult:
    """Objects outside the first plane that has any become `hidden_features`."""
    reader = _FeatureReader(source, options, plane=(0, 0))
    labels, warnings = reader.read_labels()
    if reader.hidden_planes and not (labels.shapes or reader.nucleus_count):
        labels, warnings = _FeatureReader(source, options, min(reader.hidden_planes)).read_labels()
    return labels.translate_by(*get_origin_xy(options.slide)), warnings


class _Properties(NamedTuple):
    object_type: str
    label: tuple[str, str | None]
    name: str
    origin: Origin | None
    foreign_attributes: _Json


class _FeatureReader:
    def __init__(self, source: AnnotationSource, options: ReadOptions, plane: _Plane) -> None:
        self._source, self._options, self._plane = source, options, plane
        self._classes, self._nuclei = ClassTable(), NucleiBuilder()
        self._shapes: list[Shape] = []
        self._hidden_features = Spool[bytes](bytes, bytes)
        self._skipped_counts, self._warning_counts = Counter[str](), Counter[str]()
        self._previous_properties: tuple[object, _Properties] = None, _parse_properties({}, "")
        self._feature_count = self.nucleus_count = 0
        self.hidden_planes = Counter[_Plane]()

    def read_labels(self) -> ReadResult:
        stream = FeatureStream(self._source, "delineo")
        for item in stream:
            self._add_item(item, None)
        if self._skipped_counts and not self._feature_count:
            raise InvalidFileError(
                f"{self._source.name} is JSON, but holds no GeoJSON features.", self._source.path
            )
        nuclei = self._nuclei.build_batches()
        self._skipped_counts[_NO_AREA] += self._nuclei.dropped_count
        warnings = format_skipped(self._skipped_counts)
        warnings += [f"{note}: {count:,}." for note, count in self._warning_counts.items()]
        if self.hidden_planes:
            warnings.append(
                f"Only the plane z={self._plane[1]}, t={self._plane[0]} is shown, measured and "
                f"merged. Objects on other planes, which GeoJSON exports keep: "
                f"{self.hidden_planes.total():,}."
            )
        labels = SlideLabels(self._classes.by_id, self._shapes, nuclei, parse_header(stream.header))
        return replace(labels, hidden_features=self._hidden_features), warnings

    def _add_item(self, item: Any, parent_key: str | None) -> None:
        item_type = str(item.get("type")).strip().lower() if isinstance(item, dict) else None
        if item_type == "featurecollection" and isinstance(item.get("features"), list):
            for feature in item["features"]:
                self._add_item(feature, parent_key)
        elif item_type == "feature" or (item_type and isinstance(item.get("geometry"), dict)):
            self._add_feature(item, parent_key)
        elif item_type and "type" in item and ("coordinates" in item or "geometries" in item):
            self._add_feature({"geometry": item}, parent_key)
        else:
            self._skipped_counts["items that are not GeoJSON features"] += 1

    def _add_feature(self, feature: _Json, parent_key: str | None) -> None:
        self._feature_count += 1
        check_object_count(self._source.name, self._feature_count)
        raw_properties, geometry = feature.pop("properties", None) or {}, feature.get("geometry")
        children = _pop_children(raw_properties) + _pop_children(feature)
        structure: _Json = {"parent": parent_key} if parent_key else {}
        if children:
            identity = orjson.dumps([parent_key, feature])
            structure["key"] = hashlib.blake2b(identity, digest_size=12).hexdigest()
        default_type = _LEGACY_TYPES.get(str(feature.get("id")))
        if default_type:
            del feature["id"]
        if (raw_properties, default_type) != self._previous_properties[
            0
        ]:  # Often equal for adjacent features.
            self._previous_properties = (
                (raw_properties, default_type),
                _parse_properties(raw_properties, default_type),
            )
        properties = self._previous_properties[1]
        # Delineo sets an origin on the objects that it displayed, on any plane.
        plane = _get_plane(geometry) if geometry and properties.origin is None else self._plane
        if geometry and plane == self._plane:
            self._add_object(feature, properties, structure)
        elif geometry or children:
            self.hidden_planes.update([plane] if geometry else [])
            feature["properties"] = {**raw_properties, "objectType": properties.object_type}
            record = [{"type": "Feature", **feature}, structure.get("key"), parent_key]
            self._hidden_features.append(orjson.dumps(record))
        else:
            self._skipped_counts["features with no geometry"] += 1
        for child in children:
            self._add_item(child, structure["key"])

    def _add_object(self, feature: _Json, properties: _Properties, structure: _Json) -> None:
        outer, inner = feature["geometry"], feature.get("nucleusGeometry")
        for name, item, known_keys in (
            ("members", feature, _FEATURE_KEYS),
            ("geometry_members", outer, _GEOMETRY_KEYS),
            ("nucleus_members", inner, _GEOMETRY_KEYS),
        ):
            if item and not item.keys() <= known_keys:
                structure[name] = {key: item[key] for key in item if key not in known_keys}
        is_detection = properties.object_type in ("detection", "cell")
        if is_detection and (ring := _get_small_ring(inner or outer)):
            self._add_nucleus([ring], properties, structure, outer if inner else None)
            return
        if (geometry := self._build_geometry(outer)).is_empty:
            self._skipped_counts[
                _NO_AREA if "Polygon" in outer["type"] else "empty geometries"
            ] += 1
            return
        nucleus = self._build_geometry(inner) if inner else None
        if "geometries" in outer:
            structure["geometry"] = outer
        if is_detection and is_nucleus_sized(nucleus or geometry):
            boundary = outer if nucleus else None
            self._add_nucleus(flatten_rings(nucleus or geometry), properties, structure, boundary)
            return
        foreign = {**properties.foreign_attributes, "objectType": properties.object_type}
        if structure or "measurements" in foreign:
            foreign[STRUCTURE_KEY] = {**structure, "size": [geometry.area, geometry.length]}
        origin = Origin.HAND if properties.origin in (None, Origin.IMPORTED) else properties.origin
        class_id = self._classes.get_or_create_id("region", *properties.label)
        self._shapes.append(
            Shape(geometry, class_id, properties.name, foreign, nucleus or None, Origin(origin))
        )

    def _add_nucleus(
        self,
        rings: list[list[float]],
        properties: _Properties,
        structure: _Json,
        cell_boundary: _Json | None,
    ) -> None:
        attributes: _Json = {}
        if self._options.keep_attributes:
            attributes |= properties.foreign_attributes
            if cell_boundary:
                structure["cell"] = cell_boundary
            if structure:
                attributes[STRUCTURE_KEY] = structure
            if properties.name:
                attributes["name"] = properties.name
            if properties.object_type != "detection":
                attributes["objectType"] = properties.object_type
        origin = Origin.IMPORTED if properties.origin is None else properties.origin
        class_id = self._classes.get_or_create_id("nucleus", *properties.label)
        self._nuclei.add_nucleus(
            rings, class_id, origin, orjson.dumps(attributes) if attributes else b""
        )
        self.nucleus_count += 1

    def _build_geometry(self, item: _Json) -> Geometry:
        """Of a collection, return the parts of the highest dimension."""
        if "geometries" in item:
            parts = [self._build_geometry(member) for member in item["geometries"]]
            parts = [part for part in parts if not part.is_empty]
            dimensions = shapely.get_dimensions(parts)
            if len(set(dimensions)) > 1:
                self._warning_counts[
                    "Geometry collections whose points or lines are not shown"
                ] += 1
            max_dimension = max(dimensions, default=0)
            return shapely.union_all(
                [p for p in parts if shapely.get_dimensions(p) == max_dimension]
            )
        kind = item["type"].strip().lower()
        if kind == "polygon" and item["coordinates"] and len(item["coordinates"][0]) < 3:
            return shapely.Polygon()
        geometry = geometry_from({**item, "type": kind})
        require_finite(geometry)
        if geometry.has_z:
            if shapely.get_coordinates(geometry, include_z=True)[:, 2].any():
                self._warning_counts["Outlines whose third coordinate was dropped"] += 1
            geometry = shapely.force_2d(geometry)
        return make_valid_area(geometry) if kind.endswith("polygon") else geometry


def _pop_children(members: _Json) -> list[Any]:
    for key in ("childObjects", "children"):
        children = members.get(key)
        if isinstance(children, list) and all(isinstance(child, dict) for child in children):
            del members[key]
            return children
    return []


def _get_plane(geometry: _Json) -> _Plane:
    plane = geometry.get("plane")
    return (int(plane.get("t", 0)), int(plane.get("z", 0))) if plane else (0, 0)


def _parse_properties(properties: _Json, default_type: str | None) -> _Properties:
    foreign = {key: value for key, value in properties.items() if value not in (None, [], {})}
    foreign.pop(STRUCTURE_KEY, None)
    stated_type = foreign.pop("objectType", None) or foreign.pop("object_type", None)
    default_type = _TYPES.get(str(foreign.get("type")).lower(), default_type or "annotation")
    object_type = str(stated_type or default_type).strip()
    label = _parse_classification(foreign.pop("classification", None))
    name, metadata, origin = str(foreign.pop("name", "")), foreign.get("metadata"), None
    if isinstance(metadata, dict) and str(metadata.get("source")) in _ORIGINS:
        origin = _ORIGINS[metadata["source"]]
        del foreign["metadata"]
        if remainder := {key: value for key, value in metadata.items() if key != "source"}:
            foreign["metadata"] = remainder
    return _Properties(_TYPES.get(object_type.lower(), object_type), label, name, origin, foreign)


def _get_small_ring(item: _Json) -> list[float] | None:
    """Return flat x, y coordinates if `item` is one small ring, which needs no Shapely geometry."""
    if item["type"] != "Polygon" or len(item["coordinates"]) != 1:
        return None
    (points,) = item["coordinates"]
    coordinates = list(chain.from_iterable(points))
    try:
        return (
            coordinates
            if len(coordinates) == 2 * len(points) and is_small_ring(coordinates)
            else None
        )
    except TypeError:  # Numbers as strings, such as "NaN".
        return None


def _parse_classification(classification: Any) -> tuple[str, str | None]:
    if isinstance(classification, list):
        return ": ".join(map(str, classification)), None
    if not isinstance(classification, dict):
        return "" if classification is None else str(classification), None
    name = classification.get("name")
    name = ": ".join(classification.get("names") or []) if name in (None, "") else str(name)
    colour = classification.get("color", classification.get("colorRGB"))
    if isinstance(colour, int | float):
        return name, f"#{int(colour) & 0xFFFFFF:06x}"
    if not isinstance(colour, list) or len(colour) < 3:
        return name, None
    return name, "#" + bytes(int(float(component)) for component in colour[:3]).hex()


def write_labels(path: Path, labels: SlideLabels, slide: Slide | None) -> list[str]:
    x, y = get_origin_xy(slide)
    _write_collection(path, labels.provenance, _encode_labels(labels.translate_by(-x, -y)))
    return []


def write_measurements(
    path: Path,
    batches: Iterable[MeasuredOutlines],
    provenance: Provenance,
    origin_xy: tuple[float, float],
) -> None:
    """Write outlines with their values as QuPath measurements."""

    def encode_batch(batch: MeasuredOutlines) -> list[FeatureNode]:
        outlines = shapely.to_geojson(shapely.transform(batch.outlines, lambda xy: xy - origin_xy))
        measurements = (
            dict(zip(batch.column_names, row, strict=True)) for row in batch.values.tolist()
        )
        return [
            FeatureNode(
                _FEATURE_TEMPLATE % (text.encode(), _MEASUREMENTS_TEMPLATE % orjson.dumps(row))
            )
            for text, row in zip(outlines, measurements, strict=True)
        ]

    _write_collection(path, provenance, map(encode_batch, batches))


def _write_collection(
    path: Path, provenance: Provenance, batches: Iterable[list[FeatureNode]]
) -> None:
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("wb"))
        if path.suffix.lower() == ".gz":
            file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0)))
        header = orjson.dumps(format_header(provenance))
        file.write(b'{"type":"FeatureCollection","delineo":%b,"features":[' % header)
        write_feature_tree(file, batches)
        file.write(b"\n]}\n")


def _encode_labels(labels: SlideLabels) -> Iterator[list[FeatureNode]]:
    used_ids = set[str]()
    yield [
        _encode_shape(shape, labels.classes[shape.class_id], used_ids) for shape in labels.shapes
    ]
    for batch in labels.nuclei:
        kinds = list(
            zip(batch.records["class_id"].tolist(), batch.records["origin"].tolist(), strict=True)
        )
        default_properties = {
            kind: orjson.dumps(
                _build_properties("detection", {}, labels.classes[kind[0]], Origin(kind[1]))
            )
            for kind in set(kinds)
        }
        yield [
            _encode_feature(
                geometry,
                None,
                "detection",
                orjson.loads(attributes),
                labels.classes[kind[0]],
                kind[1],
            )
            if attributes
            else FeatureNode(_FEATURE_TEMPLATE % (geometry, default_properties[kind]))
            for geometry, kind, attributes in zip(
                _encode_nucleus_outlines(batch), kinds, batch.get_attributes(), strict=True
            )
        ]
    for records in batched(map(orjson.loads, labels.hidden_features), NUCLEI_BATCH_SIZE):
        yield [FeatureNode(orjson.dumps(feature), key, parent) for feature, key, parent in records]


def _encode_nucleus_outlines(batch: Nuclei) -> list[bytes]:
    rings = batch.split_rings(np.ascontiguousarray(batch.xy))
    texts = [
        b'{"type":"Polygon","coordinates":[%b]}'
        % orjson.dumps(rings[first], option=orjson.OPT_SERIALIZE_NUMPY)
        for first in batch.first_ring_indices[:-1].tolist()
    ]
    multi_ring_indices = np.flatnonzero(batch.ring_counts > 1)
    for index, text in zip(
        multi_ring_indices, shapely.to_geojson(batch.to_geometries(multi_ring_indices)), strict=True
    ):
        texts[index] = text.encode()
    return texts


def _encode_shape(shape: Shape, label: LabelClass, used_ids: set[str]) -> FeatureNode:
    """An edited shape retains its id and loses its measurements. Of split parts, one has the id."""
    attributes = {**shape.extra_properties, **({"name": shape.name} if shape.name else {})}
    size = shape.geometry.area, shape.geometry.length
    recorded_size = attributes.get(STRUCTURE_KEY, {}).get("size", size)
    if not all(math.isclose(*pair, rel_tol=1e-7) for pair in zip(size, recorded_size, strict=True)):
        attributes = remove_outline_attributes(attributes)
        members = attributes[STRUCTURE_KEY]["members"] = {
            **attributes[STRUCTURE_KEY].get("members", {})
        }
        if str(members.get("id")) in used_ids:
            members.pop("id", None)
    structure = attributes.get(STRUCTURE_KEY, {})
    used_ids.add(str(structure.get("members", {}).get("id")))
    has_plane = _get_plane(structure.get("geometry_members", {})) != (0, 0)
    return _encode_feature(
        orjson.dumps(mapping(shape.geometry)),
        None if shape.nucleus is None else orjson.dumps(mapping(shape.nucleus)),
        "annotation",
        attributes,
        label,
        shape.origin if shape.is_from_model or has_plane else None,
    )


def _encode_feature(
    outline: bytes,
    nucleus: bytes | None,
    default_type: str,
    attributes: _Json,
    label: LabelClass,
    origin: int | None,
) -> FeatureNode:
    structure = attributes.pop(STRUCTURE_KEY, {})
    feature = {"type": "Feature", **structure.get("members", {})}
    if original := structure.get("cell") or structure.get("geometry"):
        feature["geometry"], nucleus = original, outline if "cell" in structure else nucleus
    else:
        feature["geometry"] = _add_members(outline, structure.get("geometry_members"))
    if nucleus:
        feature["nucleusGeometry"] = _add_members(nucleus, structure.get("nucleus_members"))
    feature["properties"] = _build_properties(default_type, attributes, label, origin)
    return FeatureNode(orjson.dumps(feature), structure.get("key"), structure.get("parent"))


def _add_members(geometry: bytes, members: _Json | None) -> orjson.Fragment:
    return orjson.Fragment(
        geometry[:-1] + b"," + orjson.dumps(members)[1:] if members else geometry
    )


def _build_properties(
    default_type: str, attributes: _Json, label: LabelClass, origin: int | None
) -> _Json:
    properties = {"objectType": default_type, **attributes}
    if label.id:
        properties["classification"] = {"name": label.name, "color": label.rgb}
    if origin is not None:
        metadata = properties.get("metadata", {})
        metadata = metadata if isinstance(metadata, dict) else {"value": metadata}
        if origin != Origin.IMPORTED or "source" not in metadata:
            properties["metadata"] = {**metadata, "source": ORIGIN_DESCRIPTIONS[Origin(origin)]}
    return properties
