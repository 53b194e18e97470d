"""The registry of volume mask formats. Content selects a reader, and the suffix a writer.

A format names a `read(path, volume)` and a `write(path, segments, volume, provenance)` function
as 'module:function'. The module is imported on use.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from delineo_engine.core.errors import InvalidFileError
from delineo_engine.core.names import format_alternatives
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.dicom import sop_classes
from delineo_engine.io.images.dicom.entries import create_file_entry
from delineo_engine.io.images.dicom.tags import Tags, read_tags

_HEADER_BYTES = 348

type Matcher = Callable[[Path, bytes], bool]
"""Takes a file's path and its first bytes."""


@dataclass(frozen=True)
class VolumeFormat:
    name: str
    suffixes: tuple[str, ...]
    """Of the files that are written in this format. The first is the default."""
    matches: Matcher
    reader: str
    writer: str
    requires_dicom: bool = False
    """It refers to the images of a DICOM series."""
    requires_single_frame: bool = False

    def read_segments(self, path: Path, volume: Volume) -> tuple[list[Segment], list[str]]:
        segments, warnings = resolve_name(f"{__package__}.{self.reader}")(path, volume)
        return segments, warnings

    def write_segments(
        self, path: Path, segments: Sequence[Segment], volume: Volume, provenance: Provenance
    ) -> list[str]:
        write = resolve_name(f"{__package__}.{self.writer}")
        return list(write(path, segments, volume, provenance))


def _build_magic_matcher(*signatures: tuple[int, bytes]) -> Matcher:
    return lambda _, header: any(header.startswith(magic, offset) for offset, magic in signatures)


def _build_sop_class_matcher(uids: Container[str]) -> Matcher:
    def matches_sop_class(path: Path, _: bytes) -> bool:
        read_tags(tags := Tags(create_file_entry(path)), lambda _: False)
        return tags.sop_class in uids

    return matches_sop_class


_NRRD = (
    _build_magic_matcher((0, b"NRRD")),
    "nrrd_slicer:read_nrrd_mask",
    "nrrd_slicer:write_nrrd_mask",
)

FORMATS = (
    VolumeFormat(
        "DICOM SEG",
        (".dcm",),
        _build_sop_class_matcher(sop_classes.SEGMENTATIONS),
        "dicom_seg_reader:read_seg",
        "dicom_seg_writer:write_seg",
        requires_dicom=True,
    ),
    VolumeFormat(
        "DICOM RTSTRUCT",
        (".rtss.dcm",),
        _build_sop_class_matcher({sop_classes.STRUCTURE_SET}),
        "rtstruct:read_rtstruct",
        "rtstruct:write_rtstruct",
        requires_dicom=True,
    ),
    VolumeFormat("3D Slicer segmentation", (".seg.nrrd",), *_NRRD),
    VolumeFormat(
        "NIfTI",
        (".nii.gz", ".nii"),
        _build_magic_matcher((0, b"\x1f\x8b"), (344, b"n+1\0"), (4, b"n+2\0")),
        "nifti_file:read_nifti_mask",
        "nifti_file:write_nifti_mask",
    ),
    VolumeFormat("NRRD", (".nrrd",), *_NRRD),
    VolumeFormat(
        "PNG",
        (".png",),
        _build_magic_matcher((0, b"\x89PNG")),
        "slice_png:read_slice_png",
        "slice_png:write_slice_png",
        requires_dicom=True,
        requires_single_frame=True,
    ),
)
GENERAL_FORMATS = tuple(each for each in FORMATS if not each.requires_single_frame)


def select_reader(path: Path) -> VolumeFormat:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    # DICOM, which is listed first, needs no signature and takes a parser to recognise.
    for volume_format in reversed(FORMATS):
        if volume_format.matches(path, header):
            return volume_format
    names = format_alternatives([candidate.name for candidate in GENERAL_FORMATS])
    raise InvalidFileError(
        f"Expected {names}, but {path.name} is none of them. Choose a mask file.", path
    )


def select_writer(path: Path) -> VolumeFormat:
    """The longest matching suffix wins, as .rtss.dcm does over .dcm."""
    by_suffix = {
        suffix: volume_format for volume_format in FORMATS for suffix in volume_format.suffixes
    }
    if matching := list(filter(path.name.lower().endswith, by_suffix)):
        return by_suffix[max(matching, key=len)]
    raise InvalidFileError(
        f"Cannot write a volume's mask as {path.name}. End the name with {format_suffixes()}.", path
    )


def format_suffixes() -> str:
    return format_alternatives(
        [f"{volume_format.suffixes[0]} ({volume_format.name})" for volume_format in GENERAL_FORMATS]
    )
