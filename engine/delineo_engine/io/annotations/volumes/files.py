"""Segments to and from files, in the formats of the registry."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from delineo_engine.core.errors import DelineoError, InvalidFileError
from delineo_engine.core.provenance import DRAWN_BY_HAND, Provenance, combine_provenance
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.volumes.itksnap import read_itksnap_labels
from delineo_engine.io.annotations.volumes.nrrd_slicer import SLICER_SUFFIX
from delineo_engine.io.annotations.volumes.registry import select_reader, select_writer
from delineo_engine.io.files import write_atomically
from delineo_engine.io.images.dicom import sop_classes as classes
from delineo_engine.io.images.validation import translate_read_errors


def read_segments(
    path: Path, volume: Volume, label_names: Path | None = None
) -> tuple[list[Segment], list[str]]:
    """Return the file's segments on the volume's grid, and warnings. Content selects the format.

    `label_names` is an ITK-SNAP label file, whose names and colours override the mask's.
    """
    labels = read_itksnap_labels(label_names) if label_names else {}
    with translate_read_errors(path, "mask"):
        if not path.is_file():
            raise InvalidFileError(f"Cannot find the file {path.name}. Check the path.", path)
        segments, read_warnings = select_reader(path).read_segments(path, volume)
    for index, segment in enumerate(segments):
        if label := labels.get(segment.value or -1):
            segments[index] = replace(segment, name=label.name, colour=label.colour)
    return segments, read_warnings


def write_segments(
    path: Path,
    segments: Sequence[Segment],
    volume: Volume,
    *,
    overwrite: bool,
    empty_provenance: Provenance = DRAWN_BY_HAND,
) -> list[str]:
    """Write segments that lie on the volume's grid, and return warnings.

    `empty_provenance` is that of the file if `segments` is empty.
    """
    volume_format = select_writer(path)
    provenance = combine_provenance(
        [segment.provenance for segment in segments] or [empty_provenance]
    )
    # pydicom warns of each invalid value that it copies from the source, and quotes it.
    with (
        write_atomically(path, overwrite) as temporary_path,
        warnings.catch_warnings(action="ignore"),
    ):
        return volume_format.write_segments(temporary_path, segments, volume, provenance)


def is_mask_file(path: Path) -> bool:
    """True for SEG, RTSTRUCT and .seg.nrrd. Other NIfTI and NRRD files have no mask marker."""
    if not path.is_file():
        return False
    try:
        is_slicer_file = path.name.lower().endswith(SLICER_SUFFIX)
        return is_slicer_file or classes.read_sop_class(path) in classes.MASKS
    except DelineoError:
        return False
