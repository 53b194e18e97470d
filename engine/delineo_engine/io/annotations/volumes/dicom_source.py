"""References from a SEG or an RTSTRUCT to its source images."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.uid import generate_uid
from pydicom.valuerep import DA, TM, format_number_as_ds

from delineo_engine.core.errors import GeometryError
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.dicom import sop_classes
from delineo_engine.io.images.dicom.entries import create_file_entry
from delineo_engine.io.images.dicom.frames import Frame
from delineo_engine.io.images.dicom.pixels import DicomVoxels
from delineo_engine.io.images.dicom.tags import Tags, read_tags
from delineo_engine.io.images.validation import translate_read_errors

UTF_8 = "ISO_IR 192"
MANUFACTURER = "Delineo"
_PLACEHOLDER_NAME = "No finding"
_MAX_LONG_STRING_BYTES = 64
_TYPE_2_KEYWORDS = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
    "PositionReferenceIndicator",
)
_OPTIONAL_KEYWORDS = (
    "Modality",
    "StudyDescription",
    "IssuerOfPatientID",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "LossyImageCompression",
)


def read_source_context(
    volume: Volume, format_name: str
) -> tuple[Sequence[Frame], VolumeGeometry, Dataset]:
    """Return the frames, their geometry, and a dataset of patient, study and series attributes."""
    if not isinstance(volume.voxels, DicomVoxels) or volume.geometry is None:
        raise GeometryError(
            f"{format_name} refers to DICOM images with known "
            "positions, and this image is not one. "
            "Write .nii.gz or .seg.nrrd, or open the DICOM series."
        )
    frames = volume.voxels.frames
    entry, context = frames[0].tags.entry, Dataset()
    with translate_read_errors(entry.name, "DICOM"), entry.open() as stream:
        header = dcmread(stream, stop_before_pixels=True, force=True)
        keywords = (*_TYPE_2_KEYWORDS, *(key for key in _OPTIONAL_KEYWORDS if key in header))
        for keyword in keywords:
            # Names go through text, or their bytes would keep the source's character set.
            value = _clear_invalid_value(keyword, header.get(keyword) or "")
            setattr(context, keyword, str(value) if keyword.endswith("Name") else value)
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
            setattr(context, keyword, header.get(keyword) or generate_uid(None))
    context.SpecificCharacterSet = UTF_8
    return frames, volume.geometry, context


def _clear_invalid_value(keyword: str, value: object) -> object:
    """Scanners and anonymisers write 'U' or '00000000' for unknown, which DICOM leaves empty."""
    if keyword == "PatientSex":
        return value if value in ("M", "F", "O") else ""
    if keyword.endswith(("Date", "Time")):
        try:
            (DA if keyword.endswith("Date") else TM)(str(value))
        except ValueError:
            return ""
    return value


def add_placeholder_if_empty(
    segments: Sequence[Segment], provenance: Provenance
) -> Sequence[Segment]:
    """SEG and RTSTRUCT require at least one segment, so write an empty placeholder for none."""
    return segments or [
        replace(Segment.from_blocks(_PLACEHOLDER_NAME, None, []), provenance=provenance)
    ]


def remove_placeholder(segments: Sequence[Segment]) -> list[Segment]:
    return [
        segment for segment in segments if segment.mask.size or segment.name != _PLACEHOLDER_NAME
    ]


def build_dataset(**attributes: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def build_image_reference(frame: Frame, whole_file: bool = False) -> Dataset:
    reference = build_dataset(
        ReferencedSOPClassUID=frame.tags.sop_class,
        ReferencedSOPInstanceUID=frame.tags.get_code("SOPInstanceUID"),
    )
    if frame.index is not None and not whole_file:
        reference.ReferencedFrameNumber = frame.index + 1
    return reference


def to_decimal_strings(numbers: Iterable[float]) -> list[str]:
    return [format_number_as_ds(round(float(number), 8)) for number in numbers]


def strip_control_characters(text: str) -> str:
    """Each run becomes a space. DICOM strings allow none, and a lone surrogate has no UTF-8."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", text)


def to_long_string(text: str) -> str:
    """Sanitise and truncate `text` for VR LO. Many readers count the limit in bytes."""
    line = " ".join(strip_control_characters(text).replace("\\", "/").split())
    return line.encode()[:_MAX_LONG_STRING_BYTES].decode(errors="ignore").strip() or "Unnamed"


def format_name_warnings(segments: Sequence[Segment]) -> list[str]:
    return [
        f"DICOM cannot hold a segment's whole name, which is written as '{to_long_string(s.name)}'."
        for s in segments
        if to_long_string(s.name) != s.name
    ]


def check_same_patient(
    file_name: str, patient_id: str, frames_of_reference: Iterable[str], volume: Volume
) -> None:
    """Compare patient ID and frame of reference. A value that either side omits is ignored."""
    metadata, mask_frame_uids = volume.metadata, set(filter(None, frames_of_reference))
    if patient_id and metadata.patient_id and patient_id.strip() != metadata.patient_id:
        mismatch = "patient"
    elif (
        mask_frame_uids
        and metadata.frame_of_reference_uid
        and metadata.frame_of_reference_uid not in mask_frame_uids
    ):
        mismatch = "frame of reference"
    else:
        return
    raise GeometryError(
        f"{file_name} belongs to another {mismatch} than the image. "
        "Open the series that it was drawn on."
    )


def read_mask_tags(path: Path) -> Tags:
    """Parse the whole file, and reject a truncated one, which pydicom would read as shorter."""
    read_tags(tags := Tags(create_file_entry(path)), sop_classes.MASKS.__contains__)
    return tags
