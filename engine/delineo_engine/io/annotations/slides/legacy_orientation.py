"""Annotation files of images with an EXIF rotation, which earlier releases did not apply.

Files hold upright coordinates, except those that an earlier release wrote. A slide is upright,
except that of a case which an earlier release began.
"""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.slides.orientation import apply_orientation, compute_stored_to_upright
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.core.slides.slide import Slide
from delineo_engine.io.annotations.slides.label_tiles import open_label_image, read_label_header
from delineo_engine.io.annotations.slides.suffixes import LABEL_IMAGE_SUFFIXES
from delineo_engine.io.images.open_slide import open_legacy_slide

_GEOJSON_HEADER = re.compile(rb'\{"type":"FeatureCollection","delineo":(.*),"features":\[')
_MAX_HEADER_BYTES = 1 << 20


def find_file_grid(path: Path, slide: Slide | None) -> tuple[Slide | None, Array | None]:
    """The grid of the existing file at `path`, and any matrix from that grid to `slide`."""
    if slide is None or slide.orientation == slide.ignored_orientation == 1:
        return slide, None
    if not _is_from_earlier_release(path):
        upright, to_upright = get_upright_grid(slide)
        return upright, None if to_upright is None else np.linalg.inv(to_upright)
    if slide.orientation == 1:
        return slide, None
    stored = open_legacy_slide(slide.source)
    return stored, compute_stored_to_upright(stored.size_wh, slide.orientation)


def get_upright_grid(slide: Slide | None) -> tuple[Slide | None, Array | None]:
    """The grid on which to write the labels of `slide`, and any matrix from `slide` to it."""
    if slide is None or (orientation := slide.ignored_orientation) == 1:
        return slide, None
    upright = apply_orientation(replace(slide, orientation=orientation, ignored_orientation=1))
    return upright, compute_stored_to_upright(slide.size_wh, orientation)


def convert_upright_area(area: Geometry, slide: Slide) -> Geometry:
    """An area that the user gave in upright coordinates, on the grid of `slide`."""
    if (to_upright := get_upright_grid(slide)[1]) is None:
        return area
    return shapely.transform(area, partial(_transform_xy, np.linalg.inv(to_upright)))


def transform_labels(labels: SlideLabels, matrix: Array | None) -> SlideLabels:
    if matrix is None:
        return labels
    transform_xy = partial(_transform_xy, matrix)
    shapes = [
        replace(
            shape,
            geometry=shapely.transform(shape.geometry, transform_xy),
            nucleus=shapely.transform(shape.nucleus, transform_xy),
        )
        for shape in labels.shapes
    ]
    nuclei = (replace(batch, xy=transform_xy(batch.xy).round(2)) for batch in labels.nuclei)
    return replace(labels, shapes=shapes, nuclei=nuclei)


def _transform_xy(matrix: Array, xy: Array) -> Array:
    return np.asarray(xy @ matrix[:2, :2].T + matrix[:2, 2])


def _is_from_earlier_release(path: Path) -> bool:
    """Those releases wrote a 'delineo' header with no 'provenance' key."""
    if path.suffix.lower() in LABEL_IMAGE_SUFFIXES:
        header = read_label_header(open_label_image(path))
        return bool(header) and "provenance" not in header
    with path.open("rb") as file:
        match = _GEOJSON_HEADER.match(file.readline(_MAX_HEADER_BYTES))
    return match is not None and "provenance" not in json.loads(match[1])
