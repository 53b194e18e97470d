"""The dialog that overrides a core's computed score, and records the reason."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QFormLayout, QLineEdit, QWidget

from delineo_engine.services.grading import CoreGrade, Score, Specimen, list_override_scores
from delineo_plugins.panels import widgets


class OverrideDialog(QDialog):
    def __init__(self, parent: QWidget, core: CoreGrade, author: str, specimen: Specimen) -> None:
        super().__init__(parent)
        self.setWindowTitle("Override the score")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._scores = list_override_scores(specimen)
        self.score_combo = QComboBox(maxVisibleItems=len(self._scores))
        self.score_combo.addItems([score.description for score in self._scores])
        if core.score in self._scores:
            self.score_combo.setCurrentIndex(self._scores.index(core.score))
        self.reason = QLineEdit(core.override.reason if core.override else "")
        self.reason.setMinimumWidth(300)
        kinds = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(kinds.Ok | kinds.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.ok_button = buttons.button(kinds.Ok)
        self.ok_button.setEnabled(core.override is not None)
        self.reason.textChanged.connect(lambda text: self.ok_button.setEnabled(bool(text.strip())))
        form = QFormLayout(self)
        form.addRow(
            widgets.create_label(f"{core.name}: the rule gives {core.computed_score_text}.", "")
        )
        form.addRow("Score", self.score_combo)
        form.addRow("Reason", self.reason)
        form.addRow(widgets.create_label(f"It is recorded in the name of {author}."))
        form.addRow(buttons)

    @property
    def score(self) -> Score:
        return self._scores[self.score_combo.currentIndex()]
