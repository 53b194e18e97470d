"""Hamamatsu NDP.view annotations, in nanometres from the centre of the glass slide."""

import re
from collections import Counter
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import (
    GeometryError,
    InvalidFileError,
    MissingImageError,
)
from delineo_engine.core.numbers import parse_decimal
from delineo_engine.core.provenance import IMPORTED
from delineo_engine.core.slides.labels import ClassTable, SlideLabels
from delineo_engine.core.slides.shapes import Geometry, Shape
from delineo_engine.core.slides.slide import Slide
from delineo_engine.io.annotations.slides.annotation_source import AnnotationSource
from delineo_engine.io.annotations.slides.registry import ReadOptions, ReadResult, format_skipped
from delineo_engine.io.annotations.slides.xml_conversion import format_plane_warning
from delineo_engine.io.annotations.slides.xml_outline import build_outline_geometry
from delineo_engine.io.annotations.slides.xml_stream import make_entity_error, make_syntax_error

_CALIBRATION_PROPERTIES = (
    "hamamatsu.XOffsetFromSlideCentre",
    "hamamatsu.YOffsetFromSlideCentre",
    "openslide.mpp-x",
    "openslide.mpp-y",
)


def read_labels(source: AnnotationSource, options: ReadOptions) -> ReadResult:
    """The format has no classes, so an outline's class is its title, or else its colour."""
    origin_nm, pixel_size_nm = _read_calibration(source, options.slide)
    classes, shapes, skipped = ClassTable(), [], Counter[str]()
    z_values = set[str]()
    for state in _parse_xml(source).iter("ndpviewstate"):
        if (annotation := state.find("annotation")) is None:
            skipped["saved views with no outline"] += 1
            continue
        unit = state.findtext("coordformat", "nanometers").strip()
        if unit.lower() != "nanometers":
            raise InvalidFileError(
                f"Expected NDPA coordinates in nanometers, but {source.name} has '{unit}'. "
                "Save it again in NDP.view.",
                source.path,
            )
        if (geometry_nm := _build_geometry(annotation)) is None:
            skipped[f"'{annotation.get('type')}' annotations with no coordinates"] += 1
            continue
        z_values.add(state.findtext("z", "0").strip())
        title = state.findtext("title", "").strip()
        match = re.fullmatch("#[0-9a-f]{6}", annotation.get("color", "").strip().lower())
        colour = match[0] if match else None
        details = state.findtext("details", "").strip()
        shapes.append(
            Shape(
                shapely.transform(geometry_nm, lambda xy: (xy - origin_nm) / pixel_size_nm),
                classes.get_or_create_id("region", title or colour or "", colour),
                title,
                {"metadata": {"ANNOTATION_DESCRIPTION": details}} if details else {},
            )
        )
    warnings = format_skipped(skipped) + format_plane_warning(z_values)
    return SlideLabels(classes.by_id, shapes, [], IMPORTED), warnings


def _read_calibration(source: AnnotationSource, slide: Slide | None) -> tuple[Array, Array]:
    """Return the position of the first pixel's corner and the pixel size, as x, y in nm.

    NDP.view uses the scanner's pixel size, so one that the user gave does not apply.
    """
    import openslide

    if slide is not None and openslide.OpenSlide.detect_format(slide.source) == "hamamatsu":
        with openslide.OpenSlide(slide.source) as scan:
            values = [scan.properties.get(name) for name in _CALIBRATION_PROPERTIES]
        if all(values):
            centre_nm, mpp_xy = np.array(values, float).reshape(2, 2)
            return centre_nm - 1000 * mpp_xy * slide.size_wh / 2, 1000 * mpp_xy
    cause = (
        f"{source.name} has Hamamatsu NDP.view (NDPA) annotations, which need the position of "
        f"their scan on the glass."
    )
    if slide is None:
        raise MissingImageError(cause)
    raise GeometryError(
        f"{cause} {slide.source.name} does not state that position. Use the original NDPI slide."
    )


def _parse_xml(source: AnnotationSource) -> Element:
    try:
        with source.open() as file:
            root: Element = ElementTree.parse(file).getroot()
    except DefusedXmlException:
        raise make_entity_error(source) from None
    except ParseError as error:
        raise make_syntax_error(source, error) from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _build_geometry(annotation: Element) -> Geometry | None:
    """Freehand outlines and rectangles, rulers and arrows, circles, and pins."""
    if points := annotation.findall("pointlist/point"):
        xy = np.array([_read_numbers(point, "x", "y") for point in points])
        is_line = annotation.get("displayname") in ("AnnotateFreehandLine", "AnnotateRuler")
        closed = annotation.findtext("closed", "0" if is_line else "1")
        return build_outline_geometry(xy, closed=closed.strip() != "0")
    if annotation.find("x1") is not None:
        xy = _read_numbers(annotation, "x1", "y1", "x2", "y2").reshape(2, 2)
        return build_outline_geometry(xy, closed=False)
    if annotation.find("x") is None:
        return None
    centre = build_outline_geometry(_read_numbers(annotation, "x", "y")[None], closed=False)
    radius = parse_decimal(annotation.findtext("radius", "0"), "A circle's radius")
    return centre.buffer(radius, quad_segs=32) if radius > 0 else centre


def _read_numbers(element: Element, *tags: str) -> Array:
    return np.array([parse_decimal(element.findtext(tag, ""), f"A point's {tag}") for tag in tags])
