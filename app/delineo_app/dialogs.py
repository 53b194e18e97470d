"""The window's input and message dialogs."""

from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QInputDialog, QMessageBox, QWidget

from delineo_engine import __version__
from delineo_engine.core.numbers import parse_decimal
from delineo_engine.services.annotation_export import LabelSubset
from delineo_engine.services.formats import list_export_formats

if TYPE_CHECKING:
    from delineo_app.file_chooser import FileChooser


def ask_export_path(
    file_chooser: FileChooser, kind: str, name: str, is_dicom: bool
) -> tuple[Path, LabelSubset | None] | None:
    title, formats = (
        "Export annotations",
        {file_format.name: file_format for file_format in list_export_formats(kind, is_dicom)},
    )
    suffixes_by_name = {
        file_format.name: file_format.suffixes[0]
        for file_format in formats.values()
        if file_format.is_offered
    }
    suffixes = [suffix for file_format in formats.values() for suffix in file_format.suffixes]
    path = file_chooser.choose_output_file(title, name, suffixes_by_name, suffixes)
    return (path, formats[file_chooser.last_formats[title]].only) if path else None


def ask_pixel_size(parent: QWidget, current_mpp: float | None) -> float | None:
    """Return microns per pixel, or None. An unknown size has no default to accept by mistake."""
    question = (
        "Microns per pixel, as the scanner gives it\n(about 0.25 at 40× and 0.5 at 20×; "
        "0.14 mm on a radiograph is 140):"
    )
    text, is_accepted = QInputDialog.getText(
        parent, "Pixel size", question, text=f"{current_mpp:g}" if current_mpp else ""
    )
    return parse_decimal(text, "The pixel size") if is_accepted else None


def ask_confirmation(parent: QWidget | None, question: str) -> bool:
    buttons = QMessageBox.StandardButton
    box = QMessageBox(
        QMessageBox.Icon.Question, "Delineo", question, buttons.Yes | buttons.No, parent
    )
    box.setTextFormat(Qt.TextFormat.PlainText)
    return box.exec() == buttons.Yes


def show_notice(parent: QWidget, text: str) -> QMessageBox:
    """Show a message box that stays until dismissed, without blocking the caller."""
    box = QMessageBox(QMessageBox.Icon.Information, "Delineo", text, parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.show()
    return box


def show_about(parent: QWidget, project_directory: Path | None) -> None:
    QMessageBox.about(
        parent,
        "About Delineo",
        f"Delineo {__version__}\n\nResearch software, not a certified medical device.\n\n"
        f"Your work is kept in:\n{project_directory}",
    )
