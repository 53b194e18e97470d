"""Writing a case's report. The window imports this at start-up, so the writers load on use."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from delineo_engine.core.arrays import Array
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.io.files import check_output
from delineo_engine.io.images.opening import Image
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.project import Project
from delineo_engine.storage.report_comment import get_comment, set_comment

if TYPE_CHECKING:
    from delineo_engine.measurement.case import LabelOptions, MeasuredCase
    from delineo_engine.reports.html_page import Report
    from delineo_engine.reports.writing import PdfWriter

__all__ = [
    "FileReportRequest",
    "Report",
    "ReportOutput",
    "ReportRequest",
    "ReportResult",
    "list_report_formats",
    "read_comment",
    "write_comment",
    "write_file_report",
    "write_report",
]


@dataclass(frozen=True)
class ReportOutput:
    path: Path
    """Its suffix selects the format."""
    write_pdf: "PdfWriter"
    overwrite: bool = False
    comment: str | None = None
    """Replaces the annotation's own comment."""


@dataclass(frozen=True)
class ReportRequest:
    project: Project
    annotation: Annotation
    output: ReportOutput
    voxels: Array | None = None
    """A volume's, if the caller has already read them."""


@dataclass(frozen=True)
class FileReportRequest:
    image: Image
    mask_path: Path
    options: "LabelOptions"
    output: ReportOutput


@dataclass(frozen=True)
class ReportResult:
    path: Path
    warnings: tuple[str, ...]
    """Those that the report prints."""


def list_report_formats(is_dicom_series: bool) -> dict[str, str]:
    """Return each format's default suffix by its name. The first, PDF, is the default."""
    from delineo_engine.reports.formats import FORMATS, PDF

    return {
        each.name: each.suffixes[0]
        for each in (PDF, *FORMATS)
        if is_dicom_series or not each.requires_dicom
    }


def write_report(
    request: ReportRequest, on_progress: ProgressCallback = ignore_progress
) -> ReportResult:
    """Measure a project's annotation, and write its report."""
    from delineo_engine.measurement.case import measure_case

    _check_output(request.output, request.annotation.image)
    measured = measure_case(request.project, request.annotation, request.voxels, on_progress)
    return _write_output(request.output, measured)


def write_file_report(
    request: FileReportRequest, on_progress: ProgressCallback = ignore_progress
) -> ReportResult:
    """Measure an annotation file, and write its report. No project changes."""
    from delineo_engine.measurement.case import get_measurer

    image, output, measurer = request.image, request.output, get_measurer(request.image)
    check_output(output.path, output.overwrite, request.mask_path)
    _check_output(output, image)
    labels, warnings = measurer.read_labels(image, request.mask_path, None)
    with Project(None) as scratch:
        measured = measurer.measure_as_case(scratch, image, labels, request.options, on_progress)
        input_warnings = (*measured.input_warnings, *warnings)
        return _write_output(
            output, replace(measured, mask_file=request.mask_path, input_warnings=input_warnings)
        )


def read_comment(annotation: Annotation) -> str:
    return get_comment(annotation.history)


def write_comment(annotation: Annotation, text: str) -> None:
    """Store the rater's comment for the report, as one undo step."""
    set_comment(annotation.history, text)


def _check_output(output: ReportOutput, image: Image) -> None:
    from delineo_engine.reports.writing import check_format

    check_output(output.path, output.overwrite, image.source)
    check_format(output.path, image)


def _write_output(output: ReportOutput, measured: "MeasuredCase") -> ReportResult:
    from delineo_engine.reports.writing import write_measured_case

    warnings = write_measured_case(
        output.path,
        measured,
        overwrite=output.overwrite,
        write_pdf=output.write_pdf,
        comment=output.comment,
    )
    return ReportResult(output.path, tuple(warnings))
