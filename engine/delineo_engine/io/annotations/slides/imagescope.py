"""Aperio ImageScope's XML: a layer for each class, with holes as negative regions.

HALO's `.annotations` files have the same structure, with names for the region types.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, count
from pathlib import Path
from shutil import copyfileobj
from typing import IO
from xml.sax.saxutils import quoteattr

import numpy as np
import orjson
import shapely
from shapely import affinity

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError, InvalidFileError
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import Geometry, extract_polygons, make_valid_area
from delineo_engine.core.slides.slide import PLAUSIBLE_MPP_RANGE, Slide
from delineo_engine.io.annotations.provenance_fields import (
    decode_provenance,
    encode_provenance,
    format_summary,
)
from delineo_engine.io.annotations.slides.annotation_source import AnnotationSource
from delineo_engine.io.annotations.slides.registry import ReadOptions, ReadResult
from delineo_engine.io.annotations.slides.xml_conversion import (
    REVIEWED_MODEL,
    UNREVIEWED,
    build_labels,
)
from delineo_engine.io.annotations.slides.xml_outline import (
    OutlineCollector,
    OutlineLayer,
    build_outline_geometry,
)
from delineo_engine.io.annotations.slides.xml_stream import iter_elements, parse_vertex_attribute

_RECTANGLES, _ELLIPSES = ("1", "rectangle"), ("2", "ellipse")
_LINES = ("3", "4", "ruler", "line")
_KINDS = {"Delineo nucleus layer": "nucleus", "Delineo region layer": "region"}
_DEFAULT_LAYER_NAME = re.compile(r"(Layer \d+)?")

type _Attributes = dict[str, str]
type _LayerKey = tuple[str, int, str]
"""The kind of object, the class id, and the description of model output or else ""."""


def read_labels(source: AnnotationSource, options: ReadOptions) -> ReadResult:
    outlines, reader = OutlineCollector(), None
    layer_ids: dict[int, str] = {}  # Of another program's layers that have regions.
    has_other_content = False
    for tags, attributes, vertices in iter_elements(source):
        if tags == ("annotations",):
            _read_root(attributes, outlines)
        elif "annotation" not in tags:
            has_other_content = True
        else:
            reader = reader or _LayerReader(outlines)
            if tags[-1] != "annotation":
                reader.add_element(tags, attributes, vertices)
                continue
            outlines.skipped_counts["layers with vertices outside any region"] += bool(vertices)
            layer = reader.finish_layer(attributes)
            if reader.region_count and not layer.kind:
                layer_ids[len(outlines.layers)] = attributes.get("id", "")
            outlines.layers.append(layer)
            reader = None
    if has_other_content and not outlines.layers:
        raise InvalidFileError(
            f"{source.name} is XML, but not ImageScope's annotations: "
            "it has no <Annotation> layer.",
            source.path,
        )
    _name_layers(outlines.layers, layer_ids)
    return build_labels(outlines, options)


class _LayerReader:
    def __init__(self, outlines: OutlineCollector) -> None:
        self._outlines, self._layer = outlines, OutlineLayer()
        self._layer_attributes: list[_Attributes] = []
        """The layer's <Attribute> elements."""
        self._region_value = ""
        self._pending_region: tuple[Array | Geometry, str] | None = None
        """The latest region, to which the negative regions that follow it may belong."""
        self.region_count = 0

    def add_element(
        self, tags: tuple[str, ...], attributes: _Attributes, vertices: list[_Attributes]
    ) -> None:
        if tags[-3:] == ("annotation", "attributes", "attribute"):
            self._layer_attributes.append(attributes)
            self._layer.kind = _KINDS.get(attributes.get("value", ""), self._layer.kind)
        elif tags[-3:] == ("region", "attributes", "attribute"):
            self._region_value = self._region_value or attributes.get("value", "")
        elif tags[-1] == "region":
            name, self._region_value = attributes.get("text") or self._region_value, ""
            if vertices:
                self._add_region(attributes, vertices, name)
            else:
                self._outlines.skipped_counts["regions with no vertices"] += 1

    def finish_layer(self, attributes: _Attributes) -> OutlineLayer:
        self._flush_region()
        layer, name = self._layer, attributes.get("name", "")
        if _DEFAULT_LAYER_NAME.fullmatch(name) and not layer.kind:
            labels = [
                n.get("name") for n in self._layer_attributes if n.get("name") != "Description"
            ]
            labels += [attribute.get("value") for attribute in self._layer_attributes if not name]
            name = next(filter(None, labels), name)
        if (bgr := attributes.get("linecolor", "")).isdigit():
            layer.colour = "#" + (int(bgr) & 0xFFFFFF).to_bytes(3, "little").hex()
        layer.class_name = name
        layer.is_unreviewed = any(
            attribute.get("value") == UNREVIEWED for attribute in self._layer_attributes
        )
        layer.is_reviewed_model = any(
            attribute.get("value") == REVIEWED_MODEL for attribute in self._layer_attributes
        )
        return layer

    def _add_region(self, attributes: _Attributes, vertices: list[_Attributes], name: str) -> None:
        self.region_count += 1
        self._outlines.z_values.add(vertices[0].get("Z", "0"))
        xy = np.array([parse_vertex_attribute(vertices, axis) for axis in "XY"]).T
        typed_geometry = _build_typed_geometry(xy, attributes.get("type", "").lower())
        if attributes.get("negativeroa", "").lower() not in ("1", "true"):
            self._flush_region()
            self._pending_region = typed_geometry or xy, name
            return
        hole = typed_geometry or build_outline_geometry(xy, closed=True)
        if self._layer.kind and self._pending_region:
            # Delineo writes a hole after its own region, and it must not cut one that overlaps.
            outline, region_name = self._pending_region
            region = (
                build_outline_geometry(outline, closed=True)
                if isinstance(outline, np.ndarray)
                else outline
            )
            if region.covers(hole) and (remainder := make_valid_area(region - hole)).area:
                self._pending_region = remainder, region_name
                return
        self._layer.holes.append(hole)
        self._layer.hole_names.append(name)

    def _flush_region(self) -> None:
        if self._pending_region:
            self._outlines.add_outline(
                self._pending_region[0], len(self._outlines.layers), self._pending_region[1]
            )
        self._pending_region = None


def _read_root(attributes: _Attributes, outlines: OutlineCollector) -> None:
    if "delineoprovenance" in attributes:
        outlines.provenance = decode_provenance(attributes["delineoprovenance"])
    if re.fullmatch(r"\d+([.,]\d*)?", text := attributes.get("micronsperpixel", "")):
        mpp = float(text.replace(",", "."))
        outlines.mpp = mpp if PLAUSIBLE_MPP_RANGE[0] <= mpp <= PLAUSIBLE_MPP_RANGE[1] else None


def _name_layers(layers: list[OutlineLayer], layer_ids: dict[int, str]) -> None:
    """Unnamed layers are separate classes, with the names that ImageScope displays for them."""
    unnamed = [index for index in layer_ids if not layers[index].class_name]
    if len(unnamed) < 2:
        return
    names = {layer.class_name for layer in layers}
    for index in unnamed:
        base = f"Layer {layer_ids[index] or index + 1}"
        candidates = chain([base], (f"{base} ({number})" for number in count(2)))
        layers[index].class_name = next(name for name in candidates if name not in names)
        names.add(layers[index].class_name)


def _build_typed_geometry(xy: Array, kind: str) -> Geometry | None:
    """None for a closed outline through the points."""
    if kind in (*_RECTANGLES, *_ELLIPSES) and (box := shapely.MultiPoint(xy).envelope).area:
        x0, y0, x1, y1 = box.bounds
        if kind in _ELLIPSES:
            return affinity.scale(box.centroid.buffer(0.5, quad_segs=32), x1 - x0, y1 - y0)
        if len(xy) == 2:
            return box
    return build_outline_geometry(xy, closed=False) if kind in _LINES else None


def write_labels(path: Path, labels: SlideLabels, slide: Slide | None) -> list[str]:
    mpp = slide.mpp_xy[0] if slide and slide.mpp_xy else None
    with ExitStack() as stack:
        # Nuclei are ordered by tile and must be grouped by class.
        layers: dict[_LayerKey, IO[str]] = {}
        ids = count(1)
        for rings, layer, text in _iter_regions(labels):
            if layer not in layers:
                layers[layer] = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8"))
            layers[layer].writelines(
                f'<Region Id="{next(ids)}" Type="0" Text={text} NegativeROA="{is_hole:d}">'
                f"<Vertices>{_format_vertices(xy)}</Vertices></Region>\n"
                for xy, is_hole in rings
            )
        file = stack.enter_context(path.open("w", encoding="utf-8"))
        scale = f' MicronsPerPixel="{mpp}"' if mpp else ""
        provenance = _quote_attribute(encode_provenance(labels.provenance))
        file.write(f"<Annotations{scale} DelineoProvenance={provenance}>\n")
        summary = _quote_attribute(format_summary(labels.provenance))
        for number, ((kind, class_id, source), regions) in enumerate(layers.items(), 1):
            label = labels.classes[class_id]
            colour = int.from_bytes(label.rgb, "little")
            review = f'<Attribute Name="Description" Id="1" Value="{source}"/>' * bool(source)
            file.write(
                f'<Annotation Id="{number}" Name={_quote_attribute(label.name)} Type="4" '
                f'LineColor="{colour}" Visible="1">'
                '<Attributes><Attribute Name="Description" '
                f'Id="0" Value="Delineo {kind} layer"/>{review}'
                f'<Attribute Name="Description" Id="2" Value={summary}/></Attributes>'
                "<Regions>\n"
            )
            regions.seek(0)
            copyfileobj(regions, file)
            file.write("</Regions></Annotation>\n")
        file.write("</Annotations>\n")
    return []


def _iter_regions(labels: SlideLabels) -> Iterator[tuple[list[tuple[Array, bool]], _LayerKey, str]]:
    """Yield ([(ring, is_hole), ...], layer key, quoted text) for each region or nucleus group."""
    for shape in labels.shapes:
        if not shape.geometry.area:
            raise GeometryError(
                "XML is written with areas only, and there are points or lines. Use .geojson."
            )
        is_unreviewed = shape.origin == Origin.MODEL
        text = shape.name or UNREVIEWED * is_unreviewed
        source = (UNREVIEWED if is_unreviewed else REVIEWED_MODEL) * shape.is_from_model
        yield (
            _list_rings(shape.geometry),
            ("region", shape.class_id, source),
            _quote_attribute(text),
        )
    for batch in labels.nuclei:
        keys = np.column_stack([batch.records["origin"] == Origin.MODEL, batch.records["class_id"]])
        for (unreviewed, class_id), part in batch.group_by_keys(keys):
            rings = [(xy, False) for xy in part.select_by_mask(part.ring_counts == 1).split_rings()]
            for geometry in part.select_by_mask(part.ring_counts > 1).to_geometries():
                rings += _list_rings(geometry)
            yield rings, ("nucleus", class_id, UNREVIEWED * bool(unreviewed)), _quote_attribute("")


def _list_rings(area: Geometry) -> list[tuple[Array, bool]]:
    return [
        (shapely.get_coordinates(ring), number > 0)
        for polygon in extract_polygons(area)
        for number, ring in enumerate(shapely.get_rings(polygon))
    ]


def _format_vertices(xy: Array) -> str:
    """Format through JSON's [[x,y],[x,y]], because orjson formats floats faster than Python."""
    text = orjson.dumps(xy, option=orjson.OPT_SERIALIZE_NUMPY).decode()[2:-2]
    inner = text.replace("],[", '" Z="0"/><Vertex X="').replace(",", '" Y="')
    return f'<Vertex X="{inner}" Z="0"/>'


def _quote_attribute(text: str) -> str:
    """XML cannot hold control characters at all, even escaped."""
    return quoteattr(re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "", text))
