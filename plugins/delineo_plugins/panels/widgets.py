"""Widget factories for the panels. No widget takes the focus, so keys reach the image view."""

import html
from collections.abc import Mapping, Sequence

from qtpy.QtCore import Qt
from qtpy.QtGui import QAction, QColor, QIcon, QPainter, QPixmap
from qtpy.QtWidgets import (
    QComboBox,
    QHBoxLayout,
    QLabel,
    QListWidget,
    QScrollArea,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

Actions = Mapping[str, QAction]


class ScrollPage(QScrollArea):
    """A scrollable column of panels, optionally with a stretch at the bottom."""

    def __init__(self, *panels: QWidget, add_stretch: bool = False) -> None:
        super().__init__(widgetResizable=True)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.column_layout = QVBoxLayout()
        self.setWidget(_create_container(self.column_layout, panels))
        self.column_layout.setContentsMargins(10, 2, 10, 8)
        if add_stretch:
            self.column_layout.addStretch()


def create_label(text: str = "", role: str = "quiet", wrap: bool = True) -> QLabel:
    """Create a plain-text label, because names from files may resemble markup."""
    widget = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    widget.setProperty("role", role)
    return widget


def escape_tooltip(text: str) -> str:
    """Escape `text`, because Qt parses tooltips as rich text."""
    return f"<span>{html.escape(text)}</span>"


def create_button(action: QAction, role: str = "") -> QToolButton:
    widget = QToolButton()
    widget.setDefaultAction(action)
    widget.setProperty("role", role)
    widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    widget.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    widget.setToolButtonStyle(
        Qt.ToolButtonStyle.ToolButtonTextOnly
        if action.icon().isNull()
        else Qt.ToolButtonStyle.ToolButtonTextUnderIcon
    )
    if not action.isVisible():
        widget.hide()
    action.visibleChanged.connect(lambda: widget.setHidden(not action.isVisible()))
    return widget


def create_buttons(actions: Actions, *action_ids: str, primary_id: str = "") -> list[QToolButton]:
    """Create a button for each of `action_ids` that is in `actions`."""
    return [
        create_button(actions[action_id], "primary" * (action_id == primary_id))
        for action_id in action_ids
        if action_id in actions
    ]


def create_combo_box() -> QComboBox:
    widget = QComboBox()
    widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    widget.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    widget.setMinimumContentsLength(12)
    return widget


def create_short_list() -> QListWidget:
    configure_short_list(widget := QListWidget())
    return widget


def configure_short_list(widget: QListWidget) -> None:
    widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    widget.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
    widget.setMinimumHeight(44)


def create_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> QTableWidget:
    """Create a read-only table of strings."""
    widget = QTableWidget(len(rows), len(header))
    widget.setHorizontalHeaderLabels(header)
    widget.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
    widget.verticalHeader().hide()
    for row_index, cells in enumerate(rows):
        for column_index, text in enumerate(cells):
            widget.setItem(row_index, column_index, QTableWidgetItem(text))
    widget.resizeColumnsToContents()
    return widget


def create_row(*widgets: QWidget) -> QWidget:
    return _create_container(QHBoxLayout(), widgets)


def create_column(*widgets: QWidget) -> QWidget:
    return _create_container(QVBoxLayout(), widgets)


def set_column_layout(parent: QWidget, *widgets: QWidget) -> QVBoxLayout:
    layout = QVBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def create_swatch_icon(colour: str) -> QIcon:
    pixmap = QPixmap(24, 24)
    pixmap.fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        painter.fillRect(3, 3, 18, 18, QColor(colour))
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)
    return icon


def _create_container(layout: QHBoxLayout | QVBoxLayout, widgets: tuple[QWidget, ...]) -> QWidget:
    container = QWidget()
    container.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return container
