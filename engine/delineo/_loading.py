"""Outlines from a file, a project, an array or polygons, and several as one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import shapely

from delineo._image import Image, PathName
from delineo._outlines import Outlines, require_label_array
from delineo._slide_outlines import SlideOutlines
from delineo._volume_outlines import VolumeOutlines
from delineo_engine.core.errors import DelineoError, GeometryError
from delineo_engine.core.provenance import IMPORTED
from delineo_engine.core.slides.labels import ClassTable, SlideLabels
from delineo_engine.core.slides.shapes import Geometry, Shape, make_valid_area, require_finite
from delineo_engine.core.slides.spool import spool_nuclei
from delineo_engine.services.annotation_import import Labels, ReadLabelsRequest, read_labels
from delineo_engine.services.projects import SlideAnnotation, find_annotation, open_project
from delineo_engine.services.slide_arrays import combine_labels, trace_array
from delineo_engine.services.volume_arrays import split_array


def load(
    path: PathName, image: Image, *, holds: Literal["classes", "nuclei"] | None = None
) -> Outlines:
    """GeoJSON, XML or a label image on a slide; SEG, RTSTRUCT, NIfTI or NRRD on a volume.

    `holds` says what a slide's file contains, where the file does not.
    """
    if holds not in (None, "classes", "nuclei"):
        raise DelineoError(f"Expected holds to be 'classes' or 'nuclei', but it is {holds!r}.")
    if not image.is_placed:
        raise GeometryError(
            "Where these voxels lie in the patient is unknown, so a file's mask cannot be placed "
            "on them. Open the scan's own file with Delineo, or give the array its affine."
        )
    result = read_labels(ReadLabelsRequest(image.engine, Path(path), holds))
    return _create_outlines(image, result.labels, list(result.warnings))


def outlines_from_project(
    image: Image, project: PathName | None = None, *, rater: str | None = None
) -> Outlines:
    """Return the stored outlines of `image`. If `project` is None, use the default project."""
    with open_project(None if project is None else Path(project), rater) as opened:
        _, annotation = find_annotation(opened, image.engine)
        if not isinstance(annotation, SlideAnnotation):
            return VolumeOutlines(image, annotation.read_segments(), annotation.get_provenance())
        labels = annotation.read_labels()
        return SlideOutlines(
            replace(image, engine=annotation.slide),
            replace(
                labels,
                nuclei=spool_nuclei(labels.nuclei),
                hidden_features=list(labels.hidden_features),
            ),
            annotation.nuclei.compute_analysed_area(),
        )


def outlines_from_array(
    array: Any,
    image: Image,
    *,
    names: Mapping[int, str] | None = None,
    holds: Literal["classes", "nuclei"] | None = None,
) -> Outlines:
    """From whole numbers of the image's shape, in which 0 is the background.

    `names` names the values, which makes them classes. Otherwise `holds` says what they stand for
    on a slide; without it, many values or small objects of over 8 bits are taken for nuclei.
    """
    require_label_array(array, image)
    names = names or {}
    if image.kind == "volume":
        return VolumeOutlines(image, split_array(array, names, IMPORTED), IMPORTED)
    if holds not in (None, "classes", "nuclei") or (names and holds == "nuclei"):
        raise DelineoError("Values stand for 'classes', which may have names, or for 'nuclei'.")
    labels = trace_array(array, names, holds)
    values = {name: value for value, name in names.items()}
    return SlideOutlines(image, labels, values=values, is_kind_inferred=not (names or holds))


def outlines_from_shapes(shapes: Iterable[tuple[Geometry, str]], slide: Image) -> Outlines:
    """From pairs of a shapely geometry and its class. Zero is the first pixel's corner."""
    if slide.kind != "slide":
        raise DelineoError("Shapes lie on a slide. Give a volume's outlines as an array.")
    classes, converted = ClassTable(), []
    for geometry, name in shapes:
        require_finite(geometry)
        geometry = make_valid_area(geometry) if shapely.get_dimensions(geometry) == 2 else geometry
        if not geometry.is_empty:
            converted.append(Shape(geometry, classes.get_or_create_id("region", name)))
    if (
        converted
        and not shapely.box(*slide.shape[::-1], 0, 0)
        .intersects([s.geometry for s in converted])
        .any()
    ):
        raise GeometryError("All the shapes lie outside this image. Were they drawn on another?")
    return SlideOutlines(slide, SlideLabels(classes.by_id, converted, []))


def combine(parts: Sequence[Outlines]) -> Outlines:
    """Concatenate `parts` into one set of outlines. To fuse raters' outlines, use `merge`."""
    if not parts:
        raise DelineoError("Expected at least one set of outlines, but got none.")
    image, warnings = parts[0].image, [warning for part in parts for warning in part.warnings]
    parts = [part.on(image) for part in parts]
    if len(parts) == 1:
        return parts[0]
    if volumes := [part for part in parts if isinstance(part, VolumeOutlines)]:
        segments = [segment for part in volumes for segment in part.segments]
        return _create_outlines(image, segments, warnings)
    slides = [part.labels for part in parts if isinstance(part, SlideOutlines)]
    return _create_outlines(image, combine_labels(slides), warnings)


def _create_outlines(image: Image, labels: Labels, warnings: list[str]) -> Outlines:
    if isinstance(labels, list):
        return VolumeOutlines(image, labels, warnings=tuple(dict.fromkeys(warnings)))
    return SlideOutlines(image, labels, warnings=tuple(dict.fromkeys(warnings)))
