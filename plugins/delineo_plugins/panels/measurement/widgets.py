"""Widget helpers for the measurement panels and dialogs."""

from collections.abc import Callable

from PIL.Image import Image
from qtpy.QtCore import QObject, Qt
from qtpy.QtGui import QAction, QImage, QPixmap
from qtpy.QtWidgets import (
    QDialog,
    QHeaderView,
    QLabel,
    QTableView,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from delineo_engine.services.measurement import Table
from delineo_plugins.panels import widgets
from delineo_plugins.workers import JobRunner

ALIGN_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_ROW_HEIGHT_PX = 21


def create_action(
    parent: QObject, jobs: JobRunner, text: str, command: Callable[[], object], tooltip: str = ""
) -> QAction:
    """Create an action that runs `command`, and displays any `DelineoError`."""
    result = QAction(text, parent, toolTip=tooltip, iconText=text)
    result.triggered.connect(lambda: jobs.run_guarded(command))
    return result


def configure_row_selection(view: QTableView) -> None:
    """Make `view` read-only, with single-row selection."""
    view.setEditTriggers(QTableView.EditTrigger.NoEditTriggers)
    view.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
    view.setSelectionMode(QTableView.SelectionMode.SingleSelection)
    view.setShowGrid(False)
    view.setWordWrap(False)
    view.verticalHeader().hide()
    view.verticalHeader().setMinimumSectionSize(_ROW_HEIGHT_PX)
    view.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT_PX)
    # To highlight a column's heading, Qt queries the selection state of every row.
    view.horizontalHeader().setHighlightSections(False)


def fill_table(view: QTableWidget, table: Table) -> None:
    view.setRowCount(len(table.rows))
    view.setColumnCount(len(table.header))
    view.setHorizontalHeaderLabels(table.header)
    for row, cells in enumerate(table.rows):
        for column, text in enumerate(cells):
            view.setItem(row, column, item := QTableWidgetItem(text))
            if column not in table.words:
                item.setTextAlignment(ALIGN_RIGHT)
    view.resizeColumnsToContents()


def create_side_table() -> QTableWidget:
    """Create a table for the side panel. It never takes the keyboard focus."""
    view = QTableWidget()
    configure_row_selection(view)
    view.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    view.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    return view


def fill_side_table(
    view: QTableWidget, table: Table, colours: list[str], max_row_count: int
) -> None:
    """Fill `view`, add a swatch of `colours` to each row, and fit its height to the rows."""
    fill_table(view, table.drop_empty_columns())
    for row, colour in enumerate(colours):
        if item := view.item(row, 0):
            item.setIcon(widgets.create_swatch_icon(colour))
    heading = view.horizontalHeader()
    if colours:
        heading.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
    height_px = (
        heading.sizeHint().height() + min(len(table.rows), max_row_count) * _ROW_HEIGHT_PX + 4
    )
    if not colours:  # A table without swatches has every column, and may be wider than the panel.
        view.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAsNeeded)
        height_px += view.horizontalScrollBar().sizeHint().height()
    view.setFixedHeight(height_px)


def show_notes(label: QLabel, notes: list[str]) -> None:
    label.setText(" ".join(notes))
    label.setVisible(bool(notes))


def to_pixmap(source_image: Image, side_px: int, device_pixel_ratio: float) -> QPixmap:
    """Convert an RGB image, scaled to fit a square of `side_px` device-independent pixels."""
    image = QImage(
        source_image.tobytes(),
        *source_image.size,
        3 * source_image.width,
        QImage.Format.Format_RGB888,
    )
    side, smooth = round(side_px * device_pixel_ratio), Qt.TransformationMode.SmoothTransformation
    result = QPixmap.fromImage(
        image.copy().scaled(side, side, Qt.AspectRatioMode.KeepAspectRatio, smooth)
    )
    result.setDevicePixelRatio(device_pixel_ratio)
    return result


def show_at_window_bottom(dialog: QDialog, anchor: QWidget) -> None:
    """Show `dialog`, initially at the bottom of the window so that the view's centre is visible."""
    if not dialog.testAttribute(Qt.WidgetAttribute.WA_Moved):
        window = anchor.window().geometry()
        dialog.move(window.left() + 4, max(window.bottom() - dialog.height() - 32, window.top()))
    dialog.show()
    dialog.raise_()
