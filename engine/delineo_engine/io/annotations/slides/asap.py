"""ASAP's XML. A spline is taken as the polygon through its points."""

import re

import numpy as np
import shapely

from delineo_engine.io.annotations.slides.annotation_source import AnnotationSource
from delineo_engine.io.annotations.slides.registry import ReadOptions, ReadResult
from delineo_engine.io.annotations.slides.xml_conversion import build_labels
from delineo_engine.io.annotations.slides.xml_outline import (
    OutlineCollector,
    OutlineLayer,
    build_outline_geometry,
)
from delineo_engine.io.annotations.slides.xml_stream import iter_elements, parse_vertex_attribute


def read_labels(source: AnnotationSource, options: ReadOptions) -> ReadResult:
    outlines, groups, colours = OutlineCollector(), dict[str, int](), {}
    for tags, attributes, vertices in iter_elements(source):
        if tags[-1] == "group" and "color" in attributes:
            colours[attributes.get("name")] = attributes["color"].lower()
        elif tags[-1] == "annotation" and vertices:
            order = np.argsort(parse_vertex_attribute(vertices, "Order", "0"), kind="stable")
            outline = np.array([parse_vertex_attribute(vertices, axis) for axis in "XY"]).T[order]
            kind = attributes.get("type", "polygon").lower()
            if kind in ("pointset", "dot") and len(outline) > 1:
                outline = shapely.MultiPoint(outline)
            elif kind == "measurement":
                outline = build_outline_geometry(outline, closed=False)
            layer_index = groups.setdefault(attributes.get("partofgroup", ""), len(groups))
            outlines.add_outline(outline, layer_index, attributes.get("name", ""))
        elif tags[-1] == "annotation":
            outlines.skipped_counts["annotations with no coordinates"] += 1
    for group in groups:
        colour = re.fullmatch("#[0-9a-f]{6}", colours.get(group, ""))
        name = "" if group.lower() == "none" else group
        outlines.layers.append(OutlineLayer(name, colour[0] if colour else None))
    return build_labels(outlines, options)
