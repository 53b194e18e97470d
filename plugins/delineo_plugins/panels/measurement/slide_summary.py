"""A slide's counts and densities by class, in the side panel."""

from PySide6.QtWidgets import QTableWidget, QWidget

from delineo_engine.core.errors import Cancelled
from delineo_engine.services.measurement_views import (
    SlideMeasures,
    SlideOverview,
    SlideOverviewBuilder,
)
from delineo_plugins.panels import widgets
from delineo_plugins.panels.measurement import widgets as parts
from delineo_plugins.panels.measurement.summary import MeasurementSummaryPanel
from delineo_plugins.panels.measurement.table_dialog import PathChooser, TableDialog
from delineo_plugins.tools.slide_editor import SlideEditor
from delineo_plugins.workers import LatestRequestWorker

_MAX_ROW_COUNT = 5


class SlideMeasurementSection(QWidget):
    def __init__(self, editor: SlideEditor, ask_path: PathChooser) -> None:
        super().__init__()
        self._editor, self._ask_path = editor, ask_path
        self._builder = SlideOverviewBuilder(editor.annotation)
        self._is_requested = False
        self.worker = LatestRequestWorker(editor.jobs)
        self.measures: SlideMeasures | None = None
        self.dialog: TableDialog | None = None
        self.panel = MeasurementSummaryPanel(max_row_count=_MAX_ROW_COUNT)
        self.panel.show_summary("Measuring…")
        self.panel.tables[0].setSelectionMode(QTableWidget.SelectionMode.NoSelection)
        self.summary, self.warnings_label = self.panel.text, self.panel.warnings
        self.open_table_action = parts.create_action(
            self, editor.jobs, "Tables and heat map…", self._open_table, "A row leads to its object"
        )
        widgets.set_column_layout(self, self.panel, widgets.create_button(self.open_table_action))
        editor.saved.connect(self.refresh_measurements)
        editor.workspace.classes_changed.connect(self.refresh_measurements)

    def refresh_measurements(self) -> None:
        if self.isVisible() or self._is_dialog_open:
            self._is_requested = True
            self.worker.submit_request(self._build_overview, self._show_overview)

    def suspend_updates(self) -> None:
        if not self._is_dialog_open:
            self._is_requested = False
            self.worker.discard_requests()

    def stop_updates(self) -> None:
        if self.dialog:
            self.dialog.reject()
        self.suspend_updates()
        self._builder.close()

    @property
    def _is_dialog_open(self) -> bool:
        return self.dialog is not None and self.dialog.isVisible()

    def _build_overview(self) -> SlideOverview | None:
        def check_cancelled(done: float) -> None:
            if not self._is_requested:
                raise Cancelled

        try:
            return self._builder.build_overview(check_cancelled)
        except Cancelled:
            return None

    def _show_overview(self, overview: SlideOverview | None) -> None:
        if overview is None:
            return
        measures = self.measures = overview.result.measures
        tables = [overview.class_table] if len(overview.class_table.rows) > 1 else []
        self.panel.show_summary(
            overview.text, tables, overview.class_colours, measures.warnings, measures.notes
        )
        if self.dialog and self.dialog.isVisible():
            self.dialog.show_overview(overview)

    def _open_table(self) -> None:
        self.dialog = self.dialog or TableDialog(self, self._editor, self._ask_path)
        parts.show_at_window_bottom(self.dialog, self)
        self.refresh_measurements()
