"""The formats of a report."""

from dataclasses import dataclass
from pathlib import Path

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.names import format_alternatives


@dataclass(frozen=True)
class ReportFormat:
    name: str
    suffixes: tuple[str, ...]
    requires_dicom: bool = False


PDF = ReportFormat("PDF", (".pdf",))
HTML = ReportFormat("Web page", (".html", ".htm"))
CSV = ReportFormat("Table", (".csv",))
DICOM_SR = ReportFormat("DICOM SR", (".dcm",), requires_dicom=True)
FORMATS = HTML, PDF, CSV, DICOM_SR


def select_format(path: Path) -> ReportFormat:
    for report_format in FORMATS:
        if path.suffix.lower() in report_format.suffixes:
            return report_format
    suffixes = format_alternatives([each.suffixes[0] for each in FORMATS])
    raise DelineoError(f"Cannot write a report as {path.name}. End the name with {suffixes}.")
