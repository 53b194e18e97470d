"""The regions that a slide's mask file holds: a label image's values, or a file's outlines."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from delineo_engine.algorithms.rasterization import rasterize_outline
from delineo_engine.algorithms.tracing import trace_pixel_outlines
from delineo_engine.core.arrays import Array
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.slides.nuclei import Nuclei, Origin, check_object_count, rebatch_nuclei
from delineo_engine.core.slides.slide import Slide
from delineo_engine.io.annotations.provenance_fields import parse_label_image_header
from delineo_engine.io.annotations.slides import label_tiles
from delineo_engine.io.annotations.slides.files import read_slide_labels
from delineo_engine.io.annotations.slides.label_channels import has_label_channels
from delineo_engine.io.annotations.slides.label_image_reader import iter_value_blocks
from delineo_engine.io.annotations.slides.suffixes import LABEL_IMAGE_SUFFIXES
from delineo_engine.measurement.warnings import (
    UNREVIEWED_FILE_WARNING,
    list_provenance_warnings,
    list_unreviewed_warnings,
)

Box = tuple[int, int, int, int]
"""(x0, y0, x1, y1) in integer pixels, with exclusive upper bounds."""
MaskReader = Callable[[int, Box], Array]
"""Maps a region index and a box to that region's boolean mask in the box."""


@dataclass(frozen=True, eq=False)
class SlideRegions:
    labels: Array
    """Label values in ascending order."""
    class_names: list[str]
    boxes: Array
    open_mask_reader: Callable[[Box], MaskReader]
    """Returns a mask reader that is valid for boxes inside the given box."""
    level: int = 0
    """The pyramid level of the pixel coordinates."""


@dataclass(frozen=True, eq=False)
class RegionFile:
    count: int
    batches: Iterable[SlideRegions]
    warnings: list[str]


def read_regions(path: Path, slide: Slide) -> RegionFile:
    if path.suffix.lower() in LABEL_IMAGE_SUFFIXES and not has_label_channels(path):
        return _read_label_image_regions(label_tiles.open_label_image(path), slide)
    labels, warnings = read_slide_labels(path, slide, keep_attributes=False)
    areas = [shape for shape in labels.shapes if shape.geometry.area]
    if non_area_count := len(labels.shapes) - len(areas):
        warnings += [f"{non_area_count:,} points and lines have no texture, and were left out."]
    shapes = Nuclei.from_geometries(
        [shape.geometry if shape.nucleus is None else shape.nucleus for shape in areas],
        class_id=np.array([shape.class_id for shape in areas], int),
        origin=np.array([shape.origin for shape in areas], int),
    )
    origins = np.concatenate(
        [each.records["origin"].copy() for each in chain([shapes], labels.nuclei)]
    )
    unreviewed = int(np.count_nonzero(origins == Origin.MODEL))
    warnings += list_provenance_warnings(labels.provenance)
    warnings += list_unreviewed_warnings(unreviewed, len(origins), "outline", "outlines")
    batches = _iter_outline_regions(chain([shapes], labels.nuclei), labels.classes, slide)
    return RegionFile(len(origins), batches, warnings)


def _iter_outline_regions(
    batches: Iterable[Nuclei], classes: dict[int, LabelClass], slide: Slide
) -> Iterator[SlideRegions]:
    first = 1
    for outlines in rebatch_nuclei(batches):
        boxes = np.ceil(outlines.boxes - 0.5).clip(0, slide.size_wh * 2).astype(int)
        names = [classes[each].name for each in outlines.records["class_id"].tolist()]
        yield SlideRegions(
            first + np.arange(len(outlines)), names, boxes, partial(_create_mask_reader, outlines)
        )
        first += len(outlines)


def _create_mask_reader(outlines: Nuclei, _: Box) -> MaskReader:
    return partial(rasterize_outline, outlines)


def _read_label_image_regions(image: Slide, slide: Slide) -> RegionFile:
    scale, header = label_tiles.get_downsample(image, slide), label_tiles.read_label_header(image)
    parts, count = [np.zeros((0, 5), int)], 0
    for corner, block in iter_value_blocks(image):
        if image.channel_count == 3 and len(np.unique(block)) > label_tiles.MAX_COLOUR_COUNT:
            raise label_tiles.make_colour_image_error(image)
        outlines = trace_pixel_outlines(block)
        parts += [
            np.column_stack([outlines.records["id"], outlines.boxes.astype(int) + corner * 2])
        ]
        count += len(outlines)
        check_object_count(image.source.name, count // 2)  # Some lie in several blocks.
    value_boxes = np.concatenate(parts)
    value_boxes = value_boxes[np.argsort(value_boxes[:, 0])]
    values, starts = np.unique(value_boxes[:, 0], return_index=True)
    boxes = np.hstack(
        [
            np.minimum.reduceat(value_boxes[:, 1:3], starts),
            np.maximum.reduceat(value_boxes[:, 3:], starts),
        ]
    )
    labels, names = values, [""] * len(values)
    if image.channel_count == 3 or header.get("classes"):
        names = [name for name, _ in label_tiles.get_classes(image, values.tolist()).values()]
    if image.channel_count == 3 and (values == (values & 255) * label_tiles.GREY_MULTIPLIER).all():
        labels = values & 255

    def within(window: Box) -> MaskReader:
        x, y = window[:2]
        block = label_tiles.read_values(image, x, y, window[2] - x, window[3] - y)
        return lambda i, box: block[box[1] - y : box[3] - y, box[0] - x : box[2] - x] == values[i]

    level = slide.select_level(scale)
    level_warning = f"The mask fits level {level} of the slide, so the features are of that level."
    provenance = parse_label_image_header(header)
    warnings = (
        [level_warning] * bool(level) + list(image.notes) + list_provenance_warnings(provenance)
    )
    if provenance.has_unreviewed_output:
        warnings.append(UNREVIEWED_FILE_WARNING)
    return RegionFile(len(values), [SlideRegions(labels, names, boxes, within, level)], warnings)
