"""Read and write a slide's labels, with the validation that all formats share."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import shapely

from delineo_engine.core.errors import GeometryError, InvalidFileError
from delineo_engine.core.provenance import IMPORTED
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.slides.nuclei import (
    MAX_OBJECT_COUNT,
    Nuclei,
    check_object_count,
    detect_intersecting_boxes,
)
from delineo_engine.core.slides.slide import MAX_SIDE_PX, Slide
from delineo_engine.core.slides.spool import spool_nuclei
from delineo_engine.io.annotations.slides.annotation_source import AnnotationSource
from delineo_engine.io.annotations.slides.legacy_orientation import (
    find_file_grid,
    get_upright_grid,
    transform_labels,
)
from delineo_engine.io.annotations.slides.registry import (
    LABEL_IMAGE,
    ReadOptions,
    select_reader,
    select_writer,
)
from delineo_engine.io.files import write_atomically
from delineo_engine.io.images.validation import translate_read_errors

_OBJECT_MARKERS = (b'"Feature"', b'NegativeROA="0"', b"<Coordinates>")
"""Each occurs once per object: in GeoJSON, ImageScope XML and ASAP XML respectively."""


def read_slide_labels(
    path: Path, slide: Slide | None, holds: str | None = None, *, keep_attributes: bool = True
) -> tuple[SlideLabels, list[str]]:
    """The labels in level-0 pixels of `slide`, if one is given, and warnings.

    `holds` is 'nuclei' or 'classes', for a file that does not state which it contains.
    Without `keep_attributes`, nuclei have no attributes, which saves time and scratch space.
    The nuclei can be iterated over more than once.
    """
    if not path.is_file():
        raise InvalidFileError(f"Cannot find the file {path}. Check the path.", path)
    with translate_read_errors(path, "annotation"):
        source = AnnotationSource.from_path(path)
        slide_format = select_reader(source)
        if slide_format is not LABEL_IMAGE and not source.is_compressed:
            check_object_count(path.name, _count_object_markers(path))
        file_grid, to_slide = find_file_grid(path, slide)
        labels, warnings = slide_format.read_labels(
            source, ReadOptions(file_grid, holds, keep_attributes)
        )
        labels = transform_labels(labels, to_slide)
        labels = replace(labels, nuclei=spool_nuclei(labels.nuclei))
        if holds == "nuclei" and labels.provenance == IMPORTED and not any(labels.nuclei):
            labels = labels.convert_shapes_to_nuclei()
    return labels, source.warnings + warnings + _check_objects(path, labels, slide)


def check_output_format(path: Path) -> None:
    """Reject an unsupported output suffix before the work starts."""
    select_writer(path)


def write_slide_labels(
    path: Path, labels: SlideLabels, slide: Slide | None, *, overwrite: bool
) -> list[str]:
    """Returns warnings, which count what the format cannot store."""
    slide_format = select_writer(path)
    slide, to_upright = get_upright_grid(slide)
    labels = transform_labels(labels, to_upright)
    attributed_count = sum(
        bool(shape.extra_properties.keys() - {"objectType"}) for shape in labels.shapes
    )

    def count_attributes(batches: Iterable[Nuclei]) -> Iterator[Nuclei]:
        nonlocal attributed_count
        for batch in batches:
            attributed_count += 0 if batch.attributes is None else sum(map(bool, batch.attributes))
            yield batch

    with write_atomically(path, overwrite) as temporary_path:
        if slide_format.has_attributes:
            return slide_format.write_labels(temporary_path, labels, slide)
        counted = replace(labels, nuclei=count_attributes(labels.nuclei))
        warnings = slide_format.write_labels(temporary_path, counted, slide)
    if attributed_count:
        warnings.append(
            "Only GeoJSON stores ids, measurements, planes, parents, cells and nucleus names. "
            f"Objects written without them: {attributed_count:,}."
        )
    if hidden_count := sum(1 for _ in labels.hidden_features):
        warnings.append(
            f"Only GeoJSON stores objects that are not shown. Omitted: {hidden_count:,}."
        )
    return warnings


def _count_object_markers(path: Path) -> int:
    """Return a lower bound on the object count by substring search, without parsing."""
    if path.stat().st_size < MAX_OBJECT_COUNT * min(map(len, _OBJECT_MARKERS)):
        return 0
    with path.open("rb") as file:
        parts = iter(lambda: file.read(1 << 22), b"")
        return sum(part.count(marker) for part in parts for marker in _OBJECT_MARKERS)


def _check_objects(path: Path, labels: SlideLabels, slide: Slide | None) -> list[str]:
    shapes = shapely.bounds([shape.geometry for shape in labels.shapes]).reshape(-1, 4)
    count = outside_count = 0
    for boxes in chain([shapes], (batch.boxes for batch in labels.nuclei)):
        if not (abs(boxes) <= 2 * MAX_SIDE_PX).all():
            raise GeometryError(
                f"{path.name} has coordinates beyond any slide, or that are not numbers."
            )
        count += len(boxes)
        outside_count += (
            int(np.count_nonzero(~detect_intersecting_boxes(boxes, slide.bounds))) if slide else 0
        )
    check_object_count(path.name, count)
    if not count and labels.provenance == IMPORTED:
        return [f"{path.name} contains no outlines."]
    if outside_count and outside_count == count:
        raise GeometryError(f"All of {path.name} lies outside this image. Was it drawn on another?")
    return (
        [f"{outside_count:,} of {count:,} objects lie outside the image."] if outside_count else []
    )
