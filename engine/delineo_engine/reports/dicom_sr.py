"""Lesions and organs as a DICOM structured report (TID 1500), tied to the source images."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from delineo_engine import __version__
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes import snomed_codes
from delineo_engine.core.volumes.anatomy import select_terminology
from delineo_engine.core.volumes.terminology import Terminology
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.volumes.dicom_codes import to_dicom_code
from delineo_engine.io.annotations.volumes.dicom_source import (
    MANUFACTURER,
    build_image_reference,
    read_source_context,
    strip_control_characters,
    to_long_string,
)
from delineo_engine.io.images.dicom.pixels import DicomVoxels
from delineo_engine.measurement import formatting as wording
from delineo_engine.measurement.case import MeasuredVolume
from delineo_engine.measurement.volume import Finding, FindingSource, VolumeMeasures
from delineo_engine.reports.contents import VolumeContent
from delineo_engine.reports.html_page import DISCLAIMER
from delineo_engine.reports.provenance import describe_provenance
from delineo_engine.storage.segment_terminology import read_terminology

_SERIES_NUMBER = 400
_MILLILITRE = Code("mL", "UCUM", "milliliter")
_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
_IMAGE_VALUE = Code("VOXEL_VALUE", "99DELINEO", "Voxel value")
"""A private concept, for quantities that DICOM has no general code for."""
_LATERALITY_VALUES = {
    code.value for code in (snomed_codes.LEFT, snomed_codes.RIGHT, snomed_codes.BILATERAL)
}
_PROCEDURES = {"CT": codes.LN.CTUnspecifiedBodyRegion, "MR": codes.LN.MRIUnspecifiedBodyRegion}


def check_target(path: Path, image: object) -> None:
    if not (isinstance(image, Volume) and isinstance(image.voxels, DicomVoxels) and image.geometry):
        raise DelineoError(
            "DICOM SR refers to a DICOM series with known positions, and this image is not one. "
            "Write .html, .pdf or .csv."
        )
    if path.exists():
        entries = (frame.tags.entry for frame in image.voxels.frames)
        sources = (Path(entry.directory, entry.name) for entry in entries)
        if any(source.exists() and source.samefile(path) for source in sources):
            raise DelineoError(f"{path.name} is one of the series' images. Choose another name.")


def write_structured_report(path: Path, measured: MeasuredVolume, comment: str) -> None:
    measures = measured.measures
    # pydicom warns of each odd value that it copies from the source, and quotes it.
    with warnings.catch_warnings(action="ignore"):
        frames, _, context = read_source_context(measures.volume, "DICOM SR")
        references = [build_image_reference(frame) for frame in frames]
        groups = [
            _build_measurement_group(measured, each, references, context)
            for each in measures.findings
        ]
        content = sr.MeasurementReport(
            observation_context=_build_observation_context(measured),
            procedure_reported=_PROCEDURES.get(context.get("Modality"), codes.SCT.ImagingProcedure),
            imaging_measurements=groups or [_build_empty_group()],
        )
        facts = [
            f"{name}: {text}"
            for name, text in describe_provenance(VolumeContent(measured)).items()
            if text
        ]
        compared = (
            [wording.format_comparison_summary(measured.comparison)] if measured.comparison else []
        )
        remarks = sr.ContainerContentItem(_EVALUATIONS, relationship_type="CONTAINS")
        remarks.ContentSequence = _build_comment_items(
            comment, *measured.warnings, *compared, *facts, DISCLAIMER
        )
        content[0].ContentSequence.append(remarks)
        unreviewed = any(each.is_unreviewed for each in measures.findings)
        document = (sr.ComprehensiveSR if measures.axis == 0 else sr.Comprehensive3DSR)(
            evidence=[_build_evidence(context, each) for each in references],
            content=content[0],
            series_instance_uid=generate_uid(None),
            series_number=_SERIES_NUMBER,
            sop_instance_uid=generate_uid(None),
            instance_number=1,
            manufacturer=MANUFACTURER,
            software_versions=__version__,
            is_complete=True,
            series_description="Measurements" + " of UNREVIEWED model output" * unreviewed,
        )
        document.save_as(path, enforce_file_format=True)


def _build_measurement_group(
    measured: MeasuredVolume, finding: Finding, references: Sequence[Dataset], context: Dataset
) -> Any:
    measures = measured.measures
    items = []
    if callipers := finding.callipers:
        lengths = (
            (codes.SCT.LongAxis, finding.longest_diameter),
            (codes.SCT.ShortAxis, finding.perpendicular_diameter),
        )
        for (name, length), ends in zip(lengths, callipers.ends_zyx.reshape(2, 2, 3), strict=True):
            method = codes.SCT.Manual if callipers.is_manual else codes.SCT.Automated
            line = [_build_line_coordinates(measures, ends, references, context)]
            items.append(
                _build_measurement(
                    name, length, codes.UCUM.Millimeter, method=method, referenced_coordinates=line
                )
            )
    if (volume_ml := finding.lesion.volume_ml) is not None:
        method = codes.DCM.SumOfSegmentedVoxelMethodForVolume
        items.append(_build_measurement(codes.SCT.Volume, volume_ml, _MILLILITRE, method=method))
    items += _build_intensity_items(measures, finding)
    imported = read_terminology(measured.annotation.history, finding.label)
    terminology = select_terminology(finding.label.name, imported)
    runs = [run for run in measured.annotation.runs.list_runs() if run.class_id == finding.label.id]
    model = None
    if runs and finding.source in (FindingSource.MODEL, FindingSource.EDITED):
        model = sr.AlgorithmIdentification(runs[-1].model, runs[-1].model_version)
    uid = generate_uid(entropy_srcs=[measures.volume.fingerprint, finding.lesion.key])
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(uid, strip_control_characters(finding.name)),
        finding_category=to_dicom_code(terminology.category),
        finding_type=to_dicom_code(terminology.type),
        finding_sites=_build_finding_sites(terminology),
        algorithm_id=model,
        measurements=items,
    )
    group[0].ContentSequence.extend(_build_comment_items(wording.format_finding_source(finding)))
    return group


def _build_finding_sites(terminology: Terminology) -> list[Any] | None:
    """TID 1500 states laterality only on a finding site, so a sided organ is its own site."""
    site, side = terminology.region, terminology.region_modifier
    if site is None and terminology.type_modifier:
        is_finding = terminology.category == snomed_codes.ABNORMAL_STRUCTURE
        site = snomed_codes.TISSUE if is_finding else terminology.type
        side = terminology.type_modifier
    if site is None:
        return None
    if side and side.value not in _LATERALITY_VALUES:
        return [sr.FindingSite(to_dicom_code(site), topographical_modifier=to_dicom_code(side))]
    return [sr.FindingSite(to_dicom_code(site), laterality=side and to_dicom_code(side))]


def _get_quantity(volume: Volume) -> tuple[Code, Code]:
    """The concept and the unit of the volume's values."""
    if volume.is_hounsfield:
        return codes.DCM.AttenuationCoefficient, codes.UCUM.HounsfieldUnit
    if volume.unit and volume.unit.ucum_code:
        return _IMAGE_VALUE, Code(volume.unit.ucum_code, "UCUM", to_long_string(volume.unit.symbol))
    if volume.modality == "MR":
        return codes.DCM.MRSignalIntensity, codes.UCUM.ArbitraryUnit
    return _IMAGE_VALUE, codes.UCUM.ArbitraryUnit


def _build_intensity_items(measures: VolumeMeasures, finding: Finding) -> list[Any]:
    values, quantity = finding.intensity, _get_quantity(measures.volume)
    if values is None:
        return []
    statistics = {
        "Mean": values.mean,
        "StandardDeviation": values.sd,
        "Minimum": values.min,
        "Median": values.median,
        "Maximum": values.max,
    }
    return [
        _build_measurement(quantity[0], value, quantity[1], derivation=getattr(codes.SCT, keyword))
        for keyword, value in statistics.items()
    ]


def _build_measurement(name: Code, value: float | None, unit: Code, **more: Any) -> Any:
    return sr.Measurement(name, float(f"{value:.6g}"), unit, **more)


def _build_line_coordinates(
    measures: VolumeMeasures, ends_zyx: Array, references: Sequence[Dataset], context: Dataset
) -> Any:
    """Use image coordinates, which viewers draw, or LPS if the line crosses source images."""
    if measures.axis != 0:
        assert measures.volume.geometry is not None
        points = measures.volume.geometry.index_to_lps(ends_zyx)
        return sr.CoordinatesForMeasurement3D("POLYLINE", points, context.FrameOfReferenceUID)
    reference = references[int(ends_zyx[0, 0])]
    number = reference.get("ReferencedFrameNumber")
    image = sr.SourceImageForRegion(
        reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID, number and [number]
    )
    # DICOM counts column, then row, from the first pixel's corner.
    return sr.CoordinatesForMeasurement("POLYLINE", ends_zyx[:, :0:-1] + 0.5, image)


def _build_empty_group() -> Any:
    """Build an empty measurement group, because TID 1500 requires at least one."""
    return sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(generate_uid(None), "Nothing is outlined")
    )


def _build_observation_context(measured: MeasuredVolume) -> Any:
    uid = generate_uid(entropy_srcs=[MANUFACTURER])
    device = sr.DeviceObserverIdentifyingAttributes(uid, f"{MANUFACTURER} {__version__}")
    name = to_long_string(measured.annotation.history.author.replace("^", " ").replace("=", " "))
    person = sr.ObserverContext(codes.DCM.Person, sr.PersonObserverIdentifyingAttributes(name))
    return sr.ObservationContext(
        observer_person_context=None if measured.mask_file else person,
        observer_device_context=sr.ObserverContext(codes.DCM.Device, device),
    )


def _build_comment_items(*texts: str) -> list[Any]:
    cleaned = ("\n".join(map(strip_control_characters, text.splitlines())) for text in texts)
    return [
        sr.TextContentItem(codes.DCM.Comment, text, "CONTAINS") for text in cleaned if text.strip()
    ]


def _build_evidence(context: Dataset, reference: Dataset) -> Dataset:
    image = deepcopy(context)
    image.SOPClassUID = reference.ReferencedSOPClassUID
    image.SOPInstanceUID = reference.ReferencedSOPInstanceUID
    return image
