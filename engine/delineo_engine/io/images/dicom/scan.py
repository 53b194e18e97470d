"""Group DICOM files into volumes by their headers."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from delineo_engine.core.errors import DelineoError, InvalidFileError
from delineo_engine.core.volumes.geometry import list_geometry_warnings
from delineo_engine.core.volumes.volume import SeriesMetadata, Volume
from delineo_engine.io.images.dicom.entries import FileEntry
from delineo_engine.io.images.dicom.frames import Frame, create_frames
from delineo_engine.io.images.dicom.numbering import get_instance_numbers
from delineo_engine.io.images.dicom.pixels import DicomVoxels, is_colour
from delineo_engine.io.images.dicom.sop_classes import SCANS, describe_skipped_class, may_be_image
from delineo_engine.io.images.dicom.stacks import (
    FrameStack,
    compute_geometry,
    group_frames,
    split_into_stacks,
)
from delineo_engine.io.images.dicom.tags import Tags, read_tags
from delineo_engine.io.images.dicom.value_mapping import (
    has_several_real_world_mappings,
    read_padding_ranges,
    read_value_mapping,
)
from delineo_engine.io.images.validation import (
    check_voxel_count,
    make_damaged_file_error,
    translate_read_errors,
)

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_SAMPLE_BYTES = 65_536


class _ReadFailure(NamedTuple):
    message: str
    directory: str
    series_uid: str = ""
    may_be_other_format: bool = False
    """The file is too short to tell whether it ever was DICOM."""

    def affects_frames(self, frames: Sequence[Frame]) -> bool:
        if self.series_uid:
            return self.series_uid == frames[0].get_text("SeriesInstanceUID")
        return any(frame.tags.entry.directory == self.directory for frame in frames)


def scan_entries(source: Path, entries: Sequence[FileEntry]) -> list[Volume]:
    """Build the volumes. A damaged file makes only its own series unreadable."""
    frames: list[Frame] = []
    failures: list[_ReadFailure] = []
    skipped_counts: Counter[str] = Counter()
    for entry in entries:
        tags = Tags(entry)
        result = _read_frames(tags)
        if not result and tags.sop_class and (kind := describe_skipped_class(tags.sop_class)):
            skipped_counts[kind] += 1
        if isinstance(result, _ReadFailure):
            failures.append(result)
        else:
            frames += result
    with translate_read_errors(source.name, "DICOM"):
        unique_frames = [copies[0] for copies in group_frames(frames, _get_duplicate_key).values()]
        series = sorted(
            group_frames(unique_frames, _get_series_key).values(),
            key=lambda series_frames: _get_sort_key(series_frames[0]),
        )
        volumes = [
            _build_volume(source, stack, failures)
            for series_frames in series
            for stack in split_into_stacks(series_frames)
        ]
    first_error_by_series: dict[tuple[str, str], str] = {}
    for failure in failures:
        if not (failure.may_be_other_format or any(map(failure.affects_frames, series))):
            first_error_by_series.setdefault(
                (failure.series_uid, failure.directory), failure.message
            )
    left_out = tuple(first_error_by_series.values())
    if left_out and not volumes:
        raise InvalidFileError(left_out[0], source)
    skipped = tuple(f"Skipped {count} {kind}." for kind, count in skipped_counts.items())
    return [
        replace(volume, unreadable_series=left_out, skipped_objects=skipped) for volume in volumes
    ]


def _read_frames(tags: Tags) -> list[Frame] | _ReadFailure:
    entry = tags.entry
    try:
        with translate_read_errors(entry.name, "DICOM"):
            if not read_tags(tags, may_be_image):
                return _check_non_dicom_file(entry)
            if not may_be_image(tags.sop_class):
                return []
            if tags.pixel_data_offset is None:
                if tags.sop_class in SCANS or "Rows" in tags.values or not tags.sop_class:
                    raise EOFError
                return []
            frames = create_frames(tags)
            read_value_mapping(frames[0])  # A garbled lookup table fails only its own series.
            if "MOSAIC" in frames[0].image_type:
                raise DelineoError(
                    f"{entry.name} is a Siemens mosaic, with all slices in one image. "
                    "Convert the series to NIfTI with dcm2niix, and open that."
                )
            return frames
    except DelineoError as error:
        # Other formats can start as a DICOM file without a preamble does.
        may_be_other_format = not tags.values and not entry.name.lower().endswith(DICOM_SUFFIXES)
        return _ReadFailure(
            str(error), entry.directory, tags.get_code("SeriesInstanceUID"), may_be_other_format
        )


def _check_non_dicom_file(entry: FileEntry) -> list[Frame] | _ReadFailure:
    if entry.name.lower().endswith(DICOM_SUFFIXES):
        raise make_damaged_file_error(entry.name, "DICOM")
    # Scanners number their files, and one cut off inside its preamble holds only zeros.
    if entry.size < 132 and entry.name[-1].isdigit():
        with entry.open() as stream:
            if not stream.read(128).strip(b"\0"):
                raise make_damaged_file_error(entry.name, "DICOM")
    return []


def _get_duplicate_key(frame: Frame) -> tuple[object, ...]:
    """Equal for two copies of a file. The UID is insufficient: anonymisers assign duplicates."""
    return frame.index, frame.tags.entry.size, *frame.values.values()


def _get_series_key(frame: Frame) -> tuple[object, ...]:
    uid = frame.values.get("SeriesInstanceUID") or frame.tags.entry.directory
    return frame.values.get("PatientID"), frame.values.get("StudyInstanceUID"), uid


def _get_sort_key(frame: Frame) -> tuple[str, ...]:
    study = map(frame.get_text, ("PatientName", "PatientID", "StudyDate", "StudyInstanceUID"))
    return *study, frame.get_text("SeriesNumber").zfill(12), frame.get_text("SeriesInstanceUID")


def _build_volume(source: Path, stack: FrameStack, failures: Sequence[_ReadFailure]) -> Volume:
    frames, first = stack.frames, stack.frames[0]
    shape = (len(frames), *first.shape)
    check_voxel_count(source.name, shape)
    geometry = compute_geometry(frames)
    warnings = list(list_geometry_warnings(geometry))
    if is_colour(first):
        warnings.append("The images are in colour, and are read as grey.")
    mappings = [read_value_mapping(frame) for frame in frames]
    units = {mapping.unit for mapping in mappings}
    if len(units) > 1:
        warnings.append("The slices state different units, so values are given without one.")
    elif units == {None} and has_several_real_world_mappings(first):
        warnings.append(
            "The file offers several real-world value mappings. None is applied, "
            "so values have no unit."
        )
    error_message = next(
        (failure.message for failure in failures if failure.affects_frames(frames)), None
    )
    if error_message:
        warnings.append(f"This series is incomplete and cannot be read: {error_message}")
    return Volume(
        source=source,
        fingerprint=_compute_fingerprint(frames),
        shape=shape,
        geometry=geometry,
        voxels=DicomVoxels(frames, error_message),
        modality=first.get_text("Modality") or None,
        metadata=_read_metadata(first, stack.qualifiers),
        warnings=tuple(warnings),
        is_inverted=first.get_text("PhotometricInterpretation") == "MONOCHROME1",
        instance_numbers=get_instance_numbers(frames),
        window_wl=_read_window(frames[len(frames) // 2]) if mappings[0].matches_window else None,
        unit=mappings[0].unit if len(units) == 1 else None,
        padding_ranges=read_padding_ranges(frames),
    )


def _read_metadata(frame: Frame, qualifiers: Sequence[str]) -> SeriesMetadata:
    return SeriesMetadata(
        patient_name=frame.get_text("PatientName"),
        patient_id=frame.get_text("PatientID"),
        study_uid=frame.get_text("StudyInstanceUID"),
        study_date=frame.get_text("StudyDate"),
        study_description=frame.get_text("StudyDescription"),
        series_uid=frame.get_text("SeriesInstanceUID"),
        series_description=", ".join(
            filter(None, [frame.get_text("SeriesDescription"), *qualifiers])
        ),
        frame_of_reference_uid=frame.get_text("FrameOfReferenceUID"),
        body_part=frame.get_text("BodyPartExamined"),
    )


def _read_window(frame: Frame) -> tuple[float, float] | None:
    width, level = frame.get_number("WindowWidth"), frame.get_number("WindowCenter")
    return (width, level) if width and width > 0 and level is not None else None


def _compute_fingerprint(frames: Sequence[Frame]) -> str:
    """Hash each frame's UID and position, and a pixel sample in case the UIDs were reused."""
    digest = hashlib.sha256()
    for frame in frames:
        position_lps = frame.plane and frame.plane.position_lps
        digest.update(
            f"{frame.tags.get_code('SOPInstanceUID')} {frame.index} {position_lps}".encode()
        )
    tags = frames[len(frames) // 2].tags
    start = tags.pixel_data_offset or 0
    with tags.body.open() as stream:
        stream.seek(start + min(max(tags.body.size - start - _SAMPLE_BYTES, 0) // 2, 1 << 18))
        digest.update(stream.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:32]
