"""Label images: TIFF or PNG, with one label a pixel or one channel a class."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from delineo_engine.core.errors import MissingImageError
from delineo_engine.core.provenance import IMPORTED
from delineo_engine.core.slides.labels import ClassTable, SlideLabels
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.slides.spool import spool_nuclei
from delineo_engine.io.annotations.slides.annotation_source import AnnotationSource
from delineo_engine.io.annotations.slides.label_channels import LabelChannels, open_label_channels
from delineo_engine.io.annotations.slides.label_image_reader import trace_label_image
from delineo_engine.io.annotations.slides.label_image_writer import write_label_image
from delineo_engine.io.annotations.slides.label_tiles import open_label_image
from delineo_engine.io.annotations.slides.registry import ReadOptions, ReadResult


def read_labels(source: AnnotationSource, options: ReadOptions) -> ReadResult:
    if not source.is_compressed:
        return _read_file(source.path, options)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        with source.open() as packed, (path := Path(directory, source.name)).open("wb") as file:
            shutil.copyfileobj(packed, file)
        return _read_file(path, options)


def write_labels(path: Path, labels: SlideLabels, slide: Slide | None) -> list[str]:
    if slide is None:
        raise MissingImageError("A label image takes its size from the slide.")
    class_ids = set[int]()

    def record_classes() -> Iterator[Nuclei]:
        for batch in labels.nuclei:
            class_ids.update(np.unique(batch.records["class_id"]).tolist())
            yield batch

    recorded = replace(labels, nuclei=record_classes())
    warnings = write_label_image(path, recorded, slide.size_wh, slide.mpp_xy)
    if len(class_ids) > 1:
        warnings.append(
            f"A label image numbers nuclei, and does not store their {len(class_ids)} classes. "
            "Use .geojson or .xml to keep them."
        )
    return warnings


def open_reference_image(path: Path) -> Slide:
    """Return a slide with a label image's size and pixel size, to stand in for an absent one."""
    with open_label_channels(path) as channels:
        image = open_label_image(path)
        grid = next(iter(channels.images.values())) if channels else image
        return image if grid.size_wh == image.size_wh else grid


def _read_file(path: Path, options: ReadOptions) -> ReadResult:
    with open_label_channels(path) as channels:
        if channels:
            return _trace_channels(channels, options), channels.warnings
    image = open_label_image(path)
    return trace_label_image(image, options.slide, options.holds), list(image.notes)


def _trace_channels(channels: LabelChannels, options: ReadOptions) -> SlideLabels:
    """A channel is a binary mask of its class, or numbers the nuclei of its class."""
    classes, shapes, nuclei = ClassTable(), [], spool_nuclei()
    for name, image in channels.images.items():
        traced = trace_label_image(image, options.slide, options.holds, is_channel=True)
        has_subclasses = not traced.ids_are_values and len(traced.classes) > 2
        for shape in traced.shapes:
            suffix = f": {traced.classes[shape.class_id].name}" * has_subclasses
            shapes.append(
                replace(shape, class_id=classes.get_or_create_id("region", name + suffix))
            )
        for batch in traced.nuclei:
            nuclei.append(
                batch.replace_fields(id=0, class_id=classes.get_or_create_id("nucleus", name))
            )
    return SlideLabels(classes.by_id, shapes, nuclei, IMPORTED)
