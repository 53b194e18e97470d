"""The dialog in which the user pairs the open study's lesions with an earlier study's."""

from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QDialog, QHBoxLayout, QLabel, QTableWidget, QWidget

from delineo_engine.core.errors import InvalidStateError
from delineo_engine.services.follow_up import (
    ComparisonResult,
    Figure,
    FollowUp,
    KeyImageRequest,
    LesionChange,
    StudyComparison,
)
from delineo_engine.services.measurement import Table
from delineo_engine.services.measurement_views import VolumeMeasures
from delineo_engine.services.projects import Case
from delineo_plugins.panels import widgets
from delineo_plugins.panels.measurement import widgets as parts
from delineo_plugins.session import Session
from delineo_plugins.tools.volume_editor import VolumeEditor
from delineo_plugins.workers import LatestRequestWorker

_IMAGE_SIZE_PX = 210


class FollowUpDialog(QDialog):
    finding_activated = Signal(object)
    """A finding of the open study."""

    def __init__(self, parent: QWidget, session: Session, editor: VolumeEditor) -> None:
        super().__init__(parent)
        self.setWindowTitle("Change from an earlier study")
        self._editor = editor
        self._follow_up = FollowUp(session.project, editor.annotation, session.open_image)
        self._cases: list[Case] = []
        self.comparison: StudyComparison | None = None
        self.worker, self.render_worker = (
            LatestRequestWorker(editor.jobs),
            LatestRequestWorker(editor.jobs),
        )
        self.studies = widgets.create_combo_box()
        self.studies.setMinimumContentsLength(30)
        self.studies.activated.connect(self._choose_study)
        self.changes = QTableWidget()
        parts.configure_row_selection(self.changes)
        self.changes.setSelectionMode(QTableWidget.SelectionMode.ExtendedSelection)
        self.changes.itemSelectionChanged.connect(self._request_key_images)
        self.changes.cellClicked.connect(self._go_to_row)
        self.summary, self.warnings_label = (
            widgets.create_label(role=""),
            widgets.create_label(role="notice"),
        )
        self.warnings_label.hide()
        create_action = partial(parts.create_action, self, editor.jobs)
        self.confirm_pair_action = create_action(
            "Same lesion",
            partial(self._decide_pairs, True),
            "Confirms the chosen pairs. Ctrl-click a new and a vanished lesion to pair them",
        )
        self.reject_pair_action = create_action("Not the same", partial(self._decide_pairs, False))
        buttons = widgets.create_row(
            self.studies,
            widgets.create_button(self.confirm_pair_action, "primary"),
            widgets.create_button(self.reject_pair_action),
        )
        self.image_labels = [QLabel(alignment=Qt.AlignmentFlag.AlignCenter) for _ in range(2)]
        self.captions = [widgets.create_label() for _ in range(2)]
        layout = QHBoxLayout(self)
        layout.setContentsMargins(8, 6, 8, 6)
        layout.addWidget(
            widgets.create_column(buttons, self.changes, self.summary, self.warnings_label), 1
        )
        for image_label, caption in zip(self.image_labels, self.captions, strict=True):
            image_label.setFixedSize(_IMAGE_SIZE_PX, _IMAGE_SIZE_PX)
            caption.setFixedWidth(_IMAGE_SIZE_PX)
            layout.addWidget(
                widgets.create_column(image_label, caption), 0, Qt.AlignmentFlag.AlignTop
            )
        self.resize(1068, 290)

    def start_comparison(self) -> None:
        """List the earlier studies. The default is the stored selection, or else the latest."""
        self._cases = self._follow_up.start_comparison()
        self.studies.clear()
        self.studies.addItems([f"{case.study}  {case.name}".strip() for case in self._cases])
        self.studies.addItem("No comparison")

    def show_measures(self, measures: VolumeMeasures) -> None:
        case = self._follow_up.get_earlier_case()
        ids = [each.id for each in self._cases]
        self.studies.setCurrentIndex(ids.index(case.id) if case and case.id in ids else len(ids))
        self.worker.submit_request(
            lambda: self._follow_up.compare_studies(case, measures) if case else None,
            self._show_comparison,
        )

    def done(self, result: int) -> None:
        self.worker.discard_requests()
        self.render_worker.discard_requests()
        self._follow_up.release_voxels()
        super().done(result)

    @property
    def _selected_changes(self) -> list[LesionChange]:
        rows = sorted(index.row() for index in self.changes.selectionModel().selectedRows())
        changes = self.comparison.changes if self.comparison else []
        return [changes[row] for row in rows if row < len(changes)]

    def _choose_study(self, index: int) -> None:
        case = self._cases[index] if index < len(self._cases) else None
        self._editor.jobs.run_guarded(lambda: self._follow_up.select_earlier_case(case))

    def _show_comparison(self, result: ComparisonResult | None) -> None:
        """Display `result`, and select the next unconfirmed pair."""
        self.comparison = result.comparison if result else None
        self.changes.clearSelection()
        parts.fill_table(self.changes, result.table if result else Table([], []))
        self.summary.setText(result.summary if result else "")
        parts.show_notes(self.warnings_label, list(result.warnings) if result else [])
        if result and result.table.rows:
            self.changes.selectRow(result.next_row)

    def _go_to_row(self, row: int) -> None:
        if self.comparison and (finding := self.comparison.changes[row].current):
            self.finding_activated.emit(finding)

    def _decide_pairs(self, is_same: bool) -> None:
        comparison = self.comparison
        if not (
            comparison and self._follow_up.decide_pairs(comparison, self._selected_changes, is_same)
        ):
            raise InvalidStateError("Choose a pair, or Ctrl-click one new and one vanished lesion.")

    def _request_key_images(self) -> None:
        comparison, display, request = self.comparison, self._editor.display, None
        if comparison and display.is_loaded:
            is_shown = display.displayed_volume is comparison.current.measures.volume
            window_wl = display.window_wl if is_shown else None
            request = KeyImageRequest(
                comparison, self._selected_changes, display.require_voxels(), window_wl
            )

        def render_images() -> list[Figure | None]:
            return self._follow_up.render_key_images(request) if request else [None, None]

        self.render_worker.submit_request(render_images, self._show_key_images)

    def _show_key_images(self, figures: list[Figure | None]) -> None:
        slots = zip(("Earlier", "Now"), figures, self.image_labels, self.captions, strict=True)
        for time_point, figure, image_label, caption in slots:
            image_label.clear()
            caption.setText(f"{time_point}: {figure.title}. {figure.caption}" if figure else "")
            if figure:
                image_label.setPixmap(
                    parts.to_pixmap(figure.picture, _IMAGE_SIZE_PX, self.devicePixelRatioF())
                )
