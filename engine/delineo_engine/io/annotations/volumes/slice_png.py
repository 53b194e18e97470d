"""A label PNG for a DICOM image of one frame, such as a radiograph or an ultrasound still."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from delineo_engine.core.errors import GeometryError, InvalidFileError
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.provenance_fields import format_header, parse_header
from delineo_engine.io.annotations.slides import label_tiles
from delineo_engine.io.annotations.volumes.label_volume import (
    assign_label_values,
    check_no_overlap,
    select_label_dtype,
)
from delineo_engine.io.annotations.volumes.registry import format_suffixes
from delineo_engine.io.images.dicom.pixels import DicomVoxels


def read_slice_png(path: Path, volume: Volume) -> tuple[list[Segment], list[str]]:
    _require_single_frame(path, volume)
    image = label_tiles.open_label_image(path)
    if image.size_wh != volume.shape[:0:-1]:
        raise GeometryError(
            "The label image is {} x {} pixels, and the DICOM image is {} x {}.".format(
                *image.size_wh, *volume.shape[:0:-1]
            )
        )
    labels = label_tiles.read_values(image, 0, 0, *image.size_wh)[None]
    values = np.unique(labels[labels != 0]).tolist()
    if len(values) > label_tiles.MAX_CLASS_COUNT and not label_tiles.read_label_header(image):
        raise InvalidFileError(
            f"Expected at most {label_tiles.MAX_CLASS_COUNT} labels, but {path.name} has "
            f"{len(values):,} values. Choose the mask, or threshold it first.",
            path,
        )
    provenance = parse_header(label_tiles.read_label_header(image))
    segments = [
        replace(
            Segment.from_dense_mask(name, colour, labels == value, value), provenance=provenance
        )
        for value, (name, colour) in label_tiles.get_classes(image, values).items()
    ]
    return segments, list(image.notes)


def write_slice_png(
    path: Path, segments: Sequence[Segment], volume: Volume, provenance: Provenance
) -> list[str]:
    _require_single_frame(path, volume)
    check_no_overlap(segments, "A PNG")
    values = assign_label_values(segments)
    labels = np.zeros(volume.shape, select_label_dtype([value for value, _ in values]))
    for value, segment in values:
        labels[segment.box][segment.mask] = value
    classes = {value: (segment.name, segment.colour) for value, segment in values}
    description = json.dumps({"delineo": "regions", "classes": classes} | format_header(provenance))
    (_, height, width), step = volume.shape, label_tiles.TILE_PX
    tiles = (
        labels[0, y : y + step, x : x + step]
        for y in range(0, height, step)
        for x in range(0, width, step)
    )
    label_tiles.write_tiles(path, tiles, (width, height), None, description)
    return []


def _require_single_frame(path: Path, volume: Volume) -> None:
    """A PNG has no geometry. Only DICOM fixes which way a frame's rows and columns are shown."""
    if volume.shape[0] != 1 or not isinstance(volume.voxels, DicomVoxels):
        raise GeometryError(
            f"{path.name} can hold a mask only for a DICOM image of one frame. "
            f"Use {format_suffixes()}."
        )
