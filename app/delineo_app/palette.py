"""The command palette: the actions for the open image kind, filtered by a text query."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QKeyEvent
from PySide6.QtWidgets import (
    QDialog,
    QHeaderView,
    QLineEdit,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from delineo_plugins.actions import ActionRegistry, ActionSpec
from delineo_plugins.panels import widgets


class CommandPalette(QDialog):
    def __init__(
        self, parent: QWidget, actions: ActionRegistry, run_action: Callable[[str], None]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Find a command")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._actions, self._run_action = actions, run_action
        self.specs: list[ActionSpec] = []
        """One for each row of `list`."""
        self.search = QLineEdit(placeholderText="Type what you want to do")
        self.list = QTreeWidget(columnCount=2)
        self.list.setHeaderHidden(True)
        self.list.setRootIsDecorated(False)
        self.list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.list.header().setStretchLastSection(False)
        self.list.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self._no_match_label = widgets.create_label(
            "No command for this image has those words. Try fewer."
        )
        layout = QVBoxLayout(self)
        layout.addWidget(self.search)
        layout.addWidget(self.list)
        layout.addWidget(self._no_match_label)
        self.resize(480, 420)
        self.search.textChanged.connect(self._filter_commands)
        self.search.returnPressed.connect(self._run_selected_command)
        self.list.clicked.connect(self._run_selected_command)
        self._filter_commands("")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down) and self.specs:
            row = self.list.currentIndex().row() + (1 if event.key() == Qt.Key.Key_Down else -1)
            self.list.setCurrentIndex(self.list.model().index(row % len(self.specs), 0))
        else:
            super().keyPressEvent(event)

    def _filter_commands(self, query: str) -> None:
        words = query.casefold().split()
        actions = self._actions
        matches = [
            spec
            for spec in actions.list_palette_specs()
            if all(word in _get_search_text(spec) for word in words)
        ]
        self.specs = sorted(
            matches,
            key=lambda spec: (
                not actions[spec.id].isEnabled(),
                not spec.title.casefold().startswith(query.casefold()),
            ),
        )
        self.list.clear()
        self._no_match_label.setHidden(bool(matches))
        for spec in self.specs:
            title = f"{spec.category}: {spec.title}" if spec.category else spec.title
            item = QTreeWidgetItem(self.list, [title, actions.format_shortcut(spec.id)])
            if not actions[spec.id].isEnabled():
                item.setForeground(0, QColor("#98a2b3"))
        self.list.setCurrentIndex(self.list.model().index(0, 0))

    def _run_selected_command(self) -> None:
        if self.specs:
            spec = self.specs[self.list.currentIndex().row()]
            self.accept()
            self._run_action(spec.id)


def _get_search_text(spec: ActionSpec) -> str:
    return f"{spec.heading} {spec.title} {spec.short_title} {spec.tooltip}".casefold()
