"""The lead's dialog: who the raters are, and which cases each has."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QCheckBox,
    QDialog,
    QFormLayout,
    QHBoxLayout,
    QInputDialog,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QPushButton,
    QSpinBox,
    QWidget,
)

from delineo_engine.services.cases import list_worklist
from delineo_engine.services.raters import Rater
from delineo_plugins.panels import widgets
from delineo_plugins.session import Session

_CHECK_STATES = {True: Qt.CheckState.Checked, False: Qt.CheckState.Unchecked}


class TeamDialog(QDialog):
    """Each change is saved as it is made."""

    def __init__(
        self, parent: QWidget, session: Session, export_assignment: Callable[[Rater], object]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Raters")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._project, self._run_guarded = session.project, session.workspace.jobs.run_guarded
        entries = list_worklist(self._project, all_raters=True)
        self._cases = [entry.case for entry in entries]
        self._raters: list[Rater] = []
        self.rater_list, self.queue = QListWidget(), QListWidget()
        self.queue.setToolTip(
            "Select several (Shift-click, or Ctrl+A), and tick one to tick them all"
        )
        self.queue.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        for entry in entries:
            parts = entry.case.patient, entry.case.study, entry.display_name
            QListWidgetItem("  ".join(filter(None, parts)), self.queue)
        self.name, self.years = QLineEdit(), QSpinBox(maximum=80, suffix=" years of experience")
        self.years.setButtonSymbols(QSpinBox.ButtonSymbols.NoButtons)
        self.years.setToolTip("A tie goes to the most senior rater")
        self.blind = QCheckBox("Labels without a model's proposals")
        self.blind.setToolTip("They start from nothing and cannot run a model. Set it first")
        self.add_button, self.export_button, done = (
            QPushButton(text, autoDefault=False)
            for text in ("Add a rater…", "Save an assignment to send…", "Done")
        )
        details = QWidget()
        form = QFormLayout(details)
        form.setContentsMargins(6, 0, 0, 0)
        form.addRow("Name", self.name)
        form.addRow("Seniority", self.years)
        form.addRow("", self.blind)
        form.addRow(widgets.create_label("Their queue. With none ticked, they see every case."))
        form.addRow(self.queue)
        form.addRow(widgets.create_row(self.export_button, done))
        layout = QHBoxLayout(self)
        layout.addWidget(widgets.create_column(self.rater_list, self.add_button), 1)
        layout.addWidget(details, 2)
        self.resize(680, 480)
        self.rater_list.currentRowChanged.connect(self._show_rater)
        self.queue.itemChanged.connect(
            lambda item: self._run_guarded(lambda: self._save_queue(item))
        )
        for signal in (self.name.editingFinished, self.years.editingFinished, self.blind.clicked):
            signal.connect(lambda *_: self._run_guarded(self._save_rater))
        self.add_button.clicked.connect(lambda: self._run_guarded(self._add_rater))
        self.export_button.clicked.connect(
            lambda: self._run_guarded(lambda: export_assignment(self._rater))
        )
        done.clicked.connect(self.accept)
        self._list_raters(self._project.rater.id)

    @property
    def _rater(self) -> Rater:
        return self._raters[self.rater_list.currentRow()]

    def _list_raters(self, selected_id: int) -> None:
        self._raters = sorted(self._project.raters.list_raters(), key=lambda each: each.id)
        self.rater_list.clear()
        self.rater_list.addItems([each.name for each in self._raters])
        ids = [each.id for each in self._raters]
        self.rater_list.setCurrentRow(ids.index(selected_id) if selected_id in ids else 0)

    def _show_rater(self, row: int) -> None:
        if row >= 0:
            rater, queue = self._rater, self._project.raters.get_queue(self._rater)
            self.name.setText(rater.name)
            self.years.setValue(round(rater.seniority))
            self.blind.setChecked(rater.blind)
            self._set_checked_rows({n: case.id in queue for n, case in enumerate(self._cases)})

    def _set_checked_rows(self, rows: dict[int, bool]) -> None:
        self.queue.blockSignals(True)
        for row, is_checked in rows.items():
            self.queue.item(row).setCheckState(_CHECK_STATES[is_checked])
        self.queue.blockSignals(False)

    def _add_rater(self) -> None:
        name, ok = QInputDialog.getText(self, "New rater", "Name:")
        if ok:
            self._list_raters(self._project.raters.get_or_create_rater(name).id)

    def _save_rater(self) -> None:
        row = self.rater_list.currentRow()
        values = self.name.text(), self.years.value(), self.blind.isChecked()
        changed = replace(self._rater, name=values[0], seniority=values[1], blind=values[2])
        self._raters[row] = self._project.raters.update_rater(changed)
        self.rater_list.item(row).setText(self._rater.name)

    def _save_queue(self, changed: QListWidgetItem) -> None:
        """Ticking one of several selected rows ticks them all."""
        if changed.isSelected():
            is_checked = changed.checkState() == _CHECK_STATES[True]
            self._set_checked_rows(
                {index.row(): is_checked for index in self.queue.selectedIndexes()}
            )
        states = (self.queue.item(row).checkState() for row in range(len(self._cases)))
        ids = [
            c.id
            for c, state in zip(self._cases, states, strict=True)
            if state == _CHECK_STATES[True]
        ]
        self._project.raters.set_queue(self._rater, ids)
