"""The old model's scores beside the new one's."""

from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QWidget

from delineo_plugins.panels import widgets

if TYPE_CHECKING:
    from delineo_training.services.finetuning import Comparison

_MAX_ROW_COUNT = 3


class ComparisonView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.verdict, self._footnote = widgets.create_label(role="title"), widgets.create_label()
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 4)
        grid.setHorizontalSpacing(16)
        grid.setColumnStretch(0, 1)
        grid.addWidget(self.verdict, 0, 0, 1, 3)
        self._cells = [
            [widgets.create_label(role="" if row else "quiet", wrap=False) for _ in range(3)]
            for row in range(1 + _MAX_ROW_COUNT)
        ]
        for row, cells in enumerate(self._cells, 1):
            for column, cell in enumerate(cells):
                alignment = Qt.AlignmentFlag.AlignRight if column else Qt.AlignmentFlag.AlignLeft
                grid.addWidget(cell, row, column, alignment)
        grid.addWidget(self._footnote, 2 + _MAX_ROW_COUNT, 0, 1, 3)

    def show_scores(self, comparison: Comparison) -> None:
        self.verdict.setText(comparison.verdict)
        rows = [("1 is perfect", "Old", "New")] + [
            (title, "–" if old is None else f"{old:.3f}", f"{new:.3f}")
            for title, old, new in comparison.rows
        ]
        for row_index, cells in enumerate(self._cells):
            for column, cell in enumerate(cells):
                cell.setVisible(row_index < len(rows))
                cell.setText(rows[row_index][column] if row_index < len(rows) else "")
        retention_note = f"The old model, {comparison.old_name}, stays whichever you choose."
        self._footnote.setText(" ".join([*comparison.warnings, *comparison.notes, retention_note]))
