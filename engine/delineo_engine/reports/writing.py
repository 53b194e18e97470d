"""Writing of a case's report in the format of the file extension."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from delineo_engine import __version__
from delineo_engine.io.files import write_atomically
from delineo_engine.io.images.opening import Image
from delineo_engine.measurement import records
from delineo_engine.measurement.case import MeasuredCase
from delineo_engine.reports.contents import ReportContent, get_content
from delineo_engine.reports.formats import CSV, DICOM_SR, PDF, select_format
from delineo_engine.reports.html_page import Report, Section
from delineo_engine.reports.provenance import describe_provenance
from delineo_engine.storage.report_comment import get_comment

PdfWriter = Callable[[Path, Report], None]
"""Printing needs Qt, which the engine does without: `delineo_plugins.pdf` has one."""


def check_format(path: Path, image: Image) -> None:
    """Validate the format of `path` before any measurement starts."""
    if select_format(path) is DICOM_SR:
        from delineo_engine.reports.dicom_sr import check_target

        check_target(path, image)


def write_measured_case(
    path: Path,
    measured: MeasuredCase,
    *,
    overwrite: bool,
    write_pdf: PdfWriter,
    comment: str | None = None,
) -> list[str]:
    """Return the report's warnings. `check_format` has accepted `path` for this image.

    `comment` replaces the annotation's own.
    """
    content, report_format = get_content(measured), select_format(path)
    comment = get_comment(measured.annotation.history) if comment is None else comment
    with write_atomically(path, overwrite) as draft:
        if report_format is CSV:
            records.write_records(draft, content.list_records(), content.list_warnings(), overwrite)
        elif report_format is DICOM_SR:
            from delineo_engine.reports.dicom_sr import write_structured_report

            assert measured.kind == "volume"
            write_structured_report(draft, measured, comment)
        elif report_format is PDF:
            write_pdf(draft, build_report(content, comment))
        else:
            html = build_report(content, comment).render_html()
            draft.write_text(html, encoding="utf-8", errors="replace")
    return content.list_warnings()


def build_report(content: ReportContent, comment: str = "") -> Report:
    case, sections = content.measured.case, content.build_sections()
    patient = case.patient or (case.patient_key if case.patient_key != case.fingerprint else "")
    facts = {
        "Patient": patient,
        "Study": case.study,
        "Image": f"{case.name}; {content.describe_image()}",
        **describe_provenance(content),
        "Written": f"{datetime.now():%Y-%m-%d at %H:%M}, by Delineo {__version__}",
    }
    return Report(
        content.title,
        " · ".join(filter(None, (patient, case.study, case.name))),
        {name: text for name, text in facts.items() if text},
        content.list_warnings(),
        [Section("Comment", lead=[comment]), *sections] if comment.strip() else sections,
    )
