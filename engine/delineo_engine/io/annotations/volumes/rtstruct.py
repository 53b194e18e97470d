"""DICOM RT structure sets. Holes are written as keyholes, and also read as inner contours."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag
from pydicom.uid import ImplicitVRLittleEndian, generate_uid

from delineo_engine.algorithms import contours
from delineo_engine.algorithms.mask_placement import MaskResampler
from delineo_engine.core.arrays import Array
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.provenance_fields import format_summary
from delineo_engine.io.annotations.volumes import dicom_source
from delineo_engine.io.annotations.volumes.contour_stack import rasterize_roi
from delineo_engine.io.annotations.volumes.dicom_provenance import (
    get_algorithm_type,
    read_item_provenance,
    write_item_provenance,
)
from delineo_engine.io.annotations.volumes.dicom_source import (
    MANUFACTURER,
    build_dataset,
    build_image_reference,
    to_long_string,
)
from delineo_engine.io.annotations.volumes.label_volume import (
    assign_label_values,
    format_hex_colour,
    parse_hex_colour,
)
from delineo_engine.io.images.dicom.frames import Frame
from delineo_engine.io.images.dicom.sop_classes import STRUCTURE_SET

_CONTOUR_DATA = Tag("ContourData")
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
_SERIES_NUMBER = 301
_CLOSED_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "INTERPOLATED_PLANAR")
"""The last is not in the standard: planning systems mark the contours that they computed."""


def read_rtstruct(path: Path, volume: Volume) -> tuple[list[Segment], list[str]]:
    dicom_source.read_mask_tags(path)
    dataset = dcmread(path, force=True)
    rois = dataset.StructureSetROISequence
    # Some writers generate a new frame of reference, so a reference to this series overrides it.
    references_series = volume.metadata.series_uid in _get_referenced_series_uids(dataset)
    frames_of_reference = [
        "" if references_series else roi.get("ReferencedFrameOfReferenceUID", "") for roi in rois
    ]
    patient_id = dataset.get("PatientID", "")
    dicom_source.check_same_patient(path.name, patient_id, frames_of_reference, volume)
    placer = MaskResampler(path.name, volume)
    contours_by_roi = defaultdict(list)
    for roi_contour in dataset.ROIContourSequence:
        contours_by_roi[int(roi_contour.ReferencedROINumber)].append(roi_contour)
    # Delineo writes a contour on every non-empty slice, so its files need no interpolation.
    interpolate = dataset.get("Manufacturer") != MANUFACTURER
    segments, warnings = [], []
    for roi, frame_of_reference in zip(rois, frames_of_reference, strict=True):
        number = int(roi.ROINumber)
        name, roi_contours = roi.get("ROIName") or f"ROI {number}", contours_by_roi.pop(number, [])
        image_frame_uid = volume.metadata.frame_of_reference_uid
        if image_frame_uid and frame_of_reference and frame_of_reference != image_frame_uid:
            warnings.append(f"'{name}' is in another frame of reference, and was left out.")
            continue
        rings_lps, skipped_counts = _read_rings(roi_contours)
        warnings += [
            f"'{name}' has {count} contour(s) of type {kind}, which were left out."
            for kind, count in skipped_counts.items()
        ]
        if rings_lps or not skipped_counts:
            blocks, roi_warnings = rasterize_roi(rings_lps, placer, interpolate=interpolate)
            warnings += [f"'{name}' {warning}" for warning in roi_warnings]
            rgb = roi_contours[0].get("ROIDisplayColor") if roi_contours else None
            colour = format_hex_colour(rgb) if rgb and len(rgb) == 3 else None
            segment = Segment.from_blocks(name, colour, blocks, number)
            segments.append(replace(segment, provenance=read_item_provenance(roi, dataset)))
            if rings_lps and not segment.mask.size:
                placer.lost_names.append(name)
    warnings += [
        f"Contours of ROI {number}, which the file does not define, were left out."
        for number in contours_by_roi
    ]
    return dicom_source.remove_placeholder(segments), placer.collect_warnings(segments) + warnings


def _get_referenced_series_uids(dataset: Dataset) -> set[str]:
    """Empty if the file spans several frames of reference, where each ROI's own must decide."""
    frames_of_reference = dataset.get("ReferencedFrameOfReferenceSequence") or []
    if len(frames_of_reference) != 1:
        return set()
    elements = frames_of_reference[0].iterall()
    return {
        element.value
        for element in elements
        if element.keyword == "SeriesInstanceUID" and element.value
    }


def _read_rings(roi_contours: Sequence[Dataset]) -> tuple[list[Array], Counter[str]]:
    """The closed contours' points, and the number of the others by their type."""
    rings_lps, skipped_counts = [], Counter[str]()
    for contour in (
        entry for roi_contour in roi_contours for entry in roi_contour.get("ContourSequence") or []
    ):
        kind = str(contour.ContourGeometricType).upper()
        if _CONTOUR_DATA not in contour or not contour.get_item(_CONTOUR_DATA).value:
            skipped_counts[f"{kind} without points"] += 1
            continue
        points_lps = _parse_points_lps(contour)
        returns_to_start = len(points_lps) > 3 and np.array_equal(points_lps[0], points_lps[-1])
        if kind in _CLOSED_TYPES or (kind == "OPEN_PLANAR" and returns_to_start):
            rings_lps.append(points_lps)
        else:
            skipped_counts[kind] += 1
    return rings_lps, skipped_counts


def _parse_points_lps(contour: Dataset) -> Array:
    # Parse the bytes here: pydicom would create an object for each of millions of numbers.
    text = contour.get_item(_CONTOUR_DATA).value.strip(b" \0\\").replace(b",", b".")
    points = np.array(list(map(float, text.split(b"\\")))).reshape(-1, 3)
    if not np.isfinite(points).all():
        raise ValueError("Expected finite coordinates")
    return points


def write_rtstruct(
    path: Path, segments: Sequence[Segment], volume: Volume, provenance: Provenance
) -> list[str]:
    frames, geometry, context = dicom_source.read_source_context(volume, "RTSTRUCT")
    dataset = _build_structure_set(context, frames, provenance)
    for number, segment in assign_label_values(
        dicom_source.add_placeholder_if_empty(segments, provenance)
    ):
        dataset.StructureSetROISequence.append(
            build_dataset(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=context.FrameOfReferenceUID,
                ROIName=to_long_string(segment.name),
                ROIGenerationAlgorithm=get_algorithm_type(segment.provenance),
            )
        )
        write_item_provenance(dataset.StructureSetROISequence[-1], segment.provenance)
        roi_contour = build_dataset(ReferencedROINumber=number)
        if segment.colour:
            roi_contour.ROIDisplayColor = list(parse_hex_colour(segment.colour))
        if contour_items := list(_iter_contours(segment, frames, geometry)):
            roi_contour.ContourSequence = contour_items
        dataset.ROIContourSequence.append(roi_contour)
        dataset.RTROIObservationsSequence.append(
            build_dataset(
                ObservationNumber=number,
                ReferencedROINumber=number,
                RTROIInterpretedType="",
                ROIInterpreter="",
            )
        )
    # With explicit VR, ContourData is limited to 64 kB.
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)
    return dicom_source.format_name_warnings(segments)


def _build_structure_set(
    context: Dataset, frames: Sequence[Frame], provenance: Provenance
) -> Dataset:
    series = build_dataset(
        SeriesInstanceUID=context.SeriesInstanceUID,
        ContourImageSequence=[build_image_reference(frame) for frame in frames],
    )
    study = build_dataset(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=context.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    frame_of_reference = build_dataset(
        FrameOfReferenceUID=context.FrameOfReferenceUID, RTReferencedStudySequence=[study]
    )
    now = datetime.now()
    attributes = build_dataset(
        SOPClassUID=STRUCTURE_SET,
        SOPInstanceUID=generate_uid(None),
        Modality="RTSTRUCT",
        SeriesInstanceUID=generate_uid(None),
        SeriesNumber=_SERIES_NUMBER,
        SeriesDescription=to_long_string(format_summary(provenance)),
        InstanceNumber=1,
        OperatorsName="",
        Manufacturer=MANUFACTURER,
        StructureSetLabel=MANUFACTURER,
        StructureSetDescription=format_summary(provenance),
        StructureSetDate=f"{now:%Y%m%d}",
        StructureSetTime=f"{now:%H%M%S}",
        ReferencedFrameOfReferenceSequence=[frame_of_reference],
        StructureSetROISequence=[],
        ROIContourSequence=[],
        RTROIObservationsSequence=[],
        # APPROVED means approved for treatment, which Delineo cannot assert.
        ApprovalStatus="UNAPPROVED",
    )
    context.update(attributes)
    return context


def _iter_contours(
    segment: Segment, frames: Sequence[Frame], geometry: VolumeGeometry
) -> Iterator[Dataset]:
    first, row, column = segment.block.start_zyx
    for k, mask in enumerate(segment.mask, first):
        for ring in contours.trace_contours(mask):
            points = geometry.index_to_lps(np.insert(np.add(ring, (row, column)), 0, k, axis=1))
            contour = build_dataset(
                ContourImageSequence=[build_image_reference(frames[k])],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(points),
            )
            text = "\\".join(f"{number:.10g}" for number in points.round(6).ravel().tolist())
            data = (text + " " * (len(text) % 2)).encode()
            # Store bytes, which pydicom does not convert. With implicit VR the file is identical.
            contour.add_new(_CONTOUR_DATA, "OB", data)
            yield contour
