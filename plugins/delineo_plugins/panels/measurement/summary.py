"""A case's measurements, in the window and in a plain napari."""

from collections.abc import Sequence
from itertools import zip_longest

from qtpy.QtWidgets import QWidget

from delineo_engine.services.measurement import Table
from delineo_plugins.panels import widgets
from delineo_plugins.panels.measurement.widgets import (
    create_side_table,
    fill_side_table,
    show_notes,
)


class MeasurementSummaryPanel(QWidget):
    """Text, up to two tables, warnings and notes. Each is hidden while it is empty."""

    def __init__(self, *controls: QWidget, max_row_count: int = 10) -> None:
        """`controls` are the host's own widgets, which go below the tables."""
        super().__init__()
        self._max_row_count = max_row_count
        self.text, self.tables = (
            widgets.create_label(role=""),
            (create_side_table(), create_side_table()),
        )
        self.warnings, self.notes = widgets.create_label(role="notice"), widgets.create_label()
        widgets.set_column_layout(
            self, self.text, *self.tables, *controls, self.warnings, self.notes
        )
        self.show_summary("")

    def show_summary(
        self,
        text: str,
        tables: Sequence[Table] = (),
        colours: Sequence[str] = (),
        warnings: Sequence[str] = (),
        notes: Sequence[str] = (),
    ) -> None:
        """`colours` are the swatches of a table's rows."""
        show_notes(self.text, [text] if text else [])
        for view, table in zip_longest(self.tables, tables):
            if table:
                fill_side_table(view, table, list(colours), self._max_row_count)
            view.setVisible(bool(table and table.rows))
        show_notes(self.warnings, list(warnings))
        show_notes(self.notes, list(notes))
