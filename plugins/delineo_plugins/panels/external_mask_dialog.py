"""The dialog that assigns a rater to an imported mask, and a class to each unnamed value."""

from collections.abc import Mapping, Sequence

from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QFormLayout,
    QVBoxLayout,
    QWidget,
)

from delineo_plugins.panels import widgets


class ExternalMaskDialog(QDialog):
    """Fields are empty until `set_defaults` supplies earlier input: a guess would go unread."""

    def __init__(
        self, parent: QWidget, raters: Sequence[str], classes: Sequence[str], values: Sequence[str]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Import a mask as a rater")
        self.rater = _create_editable_combo(raters, "Choose, or type a new name")
        self.classes = {
            value: _create_editable_combo(classes, "Choose, or type a new class")
            for value in values
        }
        form_widget = QWidget()
        form = QFormLayout(form_widget)
        form.addRow("Drawn by", self.rater)
        if values:
            form.addRow(widgets.create_label("The file does not name these. Which class is each?"))
        for value, choice in self.classes.items():
            form.addRow(widgets.create_label(value, "", wrap=False), choice)
        kinds = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(kinds.Ok | kinds.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.ok_button = buttons.button(kinds.Ok)
        layout = QVBoxLayout(self)
        layout.addWidget(widgets.ScrollPage(form_widget, add_stretch=True))
        layout.addWidget(buttons)
        self.resize(420, min(form_widget.sizeHint().height() + 90, 560))
        for choice in (self.rater, *self.classes.values()):
            choice.currentTextChanged.connect(self._update_ok_button)
        self._update_ok_button()
        self.rater.setFocus()

    @property
    def class_names(self) -> dict[str, str]:
        return {value: choice.currentText().strip() for value, choice in self.classes.items()}

    def set_defaults(self, rater: str, names: Mapping[str, str]) -> None:
        self.rater.setCurrentText(rater)
        for value, choice in self.classes.items():
            choice.setCurrentText(names.get(value, ""))

    def _update_ok_button(self) -> None:
        self.ok_button.setEnabled(
            all([self.rater.currentText().strip(), *self.class_names.values()])
        )


def _create_editable_combo(options: Sequence[str], placeholder: str) -> QComboBox:
    choice = QComboBox(editable=True)
    choice.addItems(options)
    choice.setCurrentIndex(-1)
    if field := choice.lineEdit():
        field.setPlaceholderText(placeholder)
    return choice
