"""The Gleason score of each core. Nothing is computed while the panel is hidden."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QHideEvent, QPainter, QShowEvent
from PySide6.QtWidgets import QInputDialog, QMenu, QSizePolicy, QToolButton, QVBoxLayout, QWidget

from delineo_engine.core.numbers import parse_decimal
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.services.grading import (
    PATTERNS,
    CoreGrade,
    GradeAnnotationRequest,
    Grading,
    GradingRecord,
    Specimen,
    ensure_pattern_class,
    get_grading_record,
    get_pattern_colours,
    grade_annotation,
    set_specimen,
)
from delineo_plugins.panels import widgets
from delineo_plugins.panels.gleason_override_dialog import OverrideDialog
from delineo_plugins.session import AnyEditor, Session
from delineo_plugins.tools.settings import Tool
from delineo_plugins.tools.slide_editor import SlideEditor
from delineo_plugins.viewers.canvas import Canvas
from delineo_plugins.viewers.slides.gleason_overlay import draw_core
from delineo_plugins.viewers.slides.view import SlideView
from delineo_plugins.workers import LatestRequestWorker

_SPECIMEN_TITLES = {
    None: "Choose the specimen type",
    Specimen.BIOPSY: "Needle biopsy",
    Specimen.PROSTATECTOMY: "Prostatectomy",
    Specimen.TMA: "Microarray cores",
}
_MAX_ROW_COUNT = 5
_FINEST_MPP = 0.5


class GleasonPanel(QWidget):
    def __init__(self, session: Session, get_view: Callable[[], object]) -> None:
        """The callable returns the view of the open case."""
        super().__init__()
        self._session, self._workspace, self._get_view = session, session.workspace, get_view
        self.worker = LatestRequestWorker(self._workspace.jobs)
        self.grading: Grading | None = None
        self._canvas: Canvas | None = None
        self._selected_key = ""
        self.specimen = widgets.create_combo_box()
        self.specimen.addItems(list(_SPECIMEN_TITLES.values()))
        self.specimen.activated.connect(self._choose_specimen)
        self.cores = widgets.create_short_list()
        self.cores.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.cores.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.cores.clicked.connect(lambda index: self._select_core(index.row()))
        self.details, self.rule = widgets.create_label(role=""), widgets.create_label()
        self.warnings = widgets.create_label(role="notice")
        self.actions_by_id = self._create_actions()
        self._body = widgets.create_column(
            self._create_pattern_buttons(),
            self.cores,
            self.details,
            self.warnings,
            self._create_core_buttons(),
            self.rule,
        )
        self._body.hide()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for widget in (widgets.create_label("Gleason grade", "heading"), self.specimen, self._body):
            layout.addWidget(widget)
        session.opened.connect(self._on_case_opened)
        session.closing.connect(self._on_case_closing)
        self._workspace.classes_changed.connect(self._request_grading)
        self.setEnabled(False)

    @property
    def selected_core(self) -> CoreGrade:
        """The selected core, or else the core with the highest grade."""
        assert self.grading is not None
        matches = (core for core in self.grading.cores if core.key == self._selected_key)
        return next(matches, self.grading.highest_core)

    def showEvent(self, event: QShowEvent) -> None:
        self._request_grading()

    def hideEvent(self, event: QHideEvent) -> None:
        self.worker.discard_requests()
        if self._canvas:
            self._canvas.overlay.update()

    def _create_actions(self) -> dict[str, QAction]:
        entries: dict[str, tuple[str, str, Callable[[], None]]] = {
            "add": ("Add core", "Groups the tissue in the lasso into a core", self._add_core),
            "focus": ("Focus", "Goes to the focus that decides the score", self._show_focus),
            "override": ("Override…", "Records another score, and why", self._prompt_override),
            "rename": ("Rename the core…", "", self._rename_core),
            "remove": ("Ungroup the core", "", self._remove_core),
            "withdraw": ("Withdraw the override", "", self._withdraw_override),
            "least": ("Least focus…", "", self._prompt_min_focus),
        }
        actions = {}
        for name, (text, tooltip, command) in entries.items():
            actions[name] = QAction(text, self, toolTip=tooltip)
            actions[name].triggered.connect(partial(self._run_guarded, command))
        return actions

    def _create_pattern_buttons(self) -> QWidget:
        buttons = []
        for pattern in PATTERNS:
            tooltip = f"Draws pattern {pattern}"
            action = self.actions_by_id[str(pattern)] = QAction(
                f"Draw {pattern}", self, toolTip=tooltip
            )
            action.triggered.connect(
                partial(self._run_guarded, partial(self._activate_pattern, pattern))
            )
            buttons.append(widgets.create_button(action))
            buttons[-1].setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        return widgets.create_row(*buttons)

    def _create_core_buttons(self) -> QWidget:
        menu = QMenu(self)
        menu.addActions(
            [self.actions_by_id[name] for name in ("rename", "remove", "withdraw", "least")]
        )
        more = widgets.create_button(QAction("More", self))
        more.setMenu(menu)
        more.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        buttons = (
            widgets.create_button(self.actions_by_id[name]) for name in ("add", "focus", "override")
        )
        return widgets.create_row(*buttons, more)

    def _run_guarded(self, command: Callable[[], None], checked: bool = False) -> None:
        self._workspace.jobs.run_guarded(command)

    @property
    def _editor(self) -> SlideEditor:
        assert isinstance(self._session.editor, SlideEditor)
        return self._session.editor

    def _on_case_opened(self, editor: AnyEditor) -> None:
        self.setHidden(not isinstance(editor, SlideEditor))
        if isinstance(view := self._get_view(), SlideView):
            if view.canvas is not self._canvas:
                self._canvas = view.canvas
                view.canvas.overlay.paint_callbacks.append(self._paint_overlay)
            self.setEnabled(True)
            editor.saved.connect(self._request_grading)
            self._request_grading()

    def _on_case_closing(self) -> None:
        self.worker.discard_requests()
        self._selected_key = ""
        self._show_grading(None)
        self.setEnabled(False)

    def _request_grading(self) -> None:
        if self.isVisible() and isinstance(editor := self._session.editor, SlideEditor):
            request = GradeAnnotationRequest(editor.annotation)
            self.worker.submit_request(partial(grade_annotation, request), self._show_grading)

    def _show_grading(self, grading: Grading | None) -> None:
        previous_keys = {core.key for core in self.grading.cores} if self.grading else None
        self.grading = grading
        self.specimen.setCurrentIndex(
            list(_SPECIMEN_TITLES).index(grading.specimen if grading else None)
        )
        self._body.setVisible(grading is not None)
        if grading:
            for core in grading.cores:
                if (
                    previous_keys is not None
                    and core.key not in previous_keys
                    and core.area is not None
                ):
                    self._selected_key = core.key
            for pattern, colour in get_pattern_colours(self._editor.annotation).items():
                self.actions_by_id[str(pattern)].setIcon(widgets.create_swatch_icon(colour))
            self.cores.clear()
            self.cores.addItems([f"{core.name}:  {core.summary}" for core in grading.cores])
            rows = min(len(grading.cores), _MAX_ROW_COUNT)
            self.cores.setFixedHeight(rows * self.cores.sizeHintForRow(0) + 6)
            self.rule.setText(grading.rule_text)
            warnings = list(grading.warnings)
            if (
                grading.unaccepted_region_count and len(grading.cores) > 1
            ):  # A single core's notes say it.
                warnings.insert(
                    0, f"Model regions left out in all: {grading.unaccepted_region_count:,}."
                )
            self.warnings.setText("\n".join(warnings))
            self.warnings.setVisible(bool(warnings))
            self._show_core(grading)
        if self._canvas:
            self._canvas.overlay.update()

    def _show_core(self, grading: Grading) -> None:
        core = self.selected_core
        self.cores.setCurrentRow([each.key for each in grading.cores].index(core.key))
        advice = "No pattern is outlined here."
        self.details.setText("\n".join(core.format_details()) or advice)
        self.actions_by_id["focus"].setEnabled(
            bool(core.deciding_focus or core.excluded_foci or core.off_tissue_foci)
        )
        self.actions_by_id["withdraw"].setEnabled(core.override is not None)
        for name in ("rename", "remove"):
            self.actions_by_id[name].setEnabled(core.area is not None)

    def _paint_overlay(self, painter: QPainter) -> None:
        is_visible = self.isVisible() and self._workspace.settings.show_masks
        if is_visible and self.grading and self._canvas:
            selected_core = self.selected_core
            for core in self.grading.cores:
                draw_core(painter, self._canvas.viewport, core, core is selected_core)

    def _choose_specimen(self, index: int) -> None:
        annotation = self._editor.annotation

        def store_specimen() -> None:
            set_specimen(annotation, list(_SPECIMEN_TITLES)[index])
            self._workspace.classes_changed.emit()

        self._editor.run_edit_in_background("Saving", store_specimen)

    def _activate_pattern(self, pattern: int) -> None:
        label = ensure_pattern_class(self._editor.annotation, pattern)
        self._workspace.classes_changed.emit()
        self._editor.clear_selection()
        if self._workspace.settings.tool in (Tool.MOVE, Tool.SELECT):
            self._workspace.update_settings(tool=Tool.POLYGON)
        self._editor.choose_class(label)

    def _select_core(self, row: int) -> None:
        if self.grading:
            self._selected_key = self.grading.cores[row].key
            self._show_core(self.grading)
            self._zoom_to_area(self.selected_core.area, 1.15)

    def _show_focus(self) -> None:
        self._workspace.update_settings(show_masks=True, show_regions=True)
        core = self.selected_core
        self._zoom_to_area(
            (core.deciding_focus or (core.off_tissue_foci or core.excluded_foci)[-1]).outline, 1.6
        )

    def _zoom_to_area(self, area: Geometry | None, margin_factor: float) -> None:
        if canvas := self._canvas:
            if area is not None:
                fitted = canvas.viewport.fit_to_extent(area.bounds)
                finest = _FINEST_MPP / (self._editor.annotation.slide.mpp_xy or (_FINEST_MPP,))[0]
                step = max(fitted.step * margin_factor, finest)
                canvas.set_viewport(replace(fitted, step=step))
            canvas.overlay.update()

    def _edit_record(self, change: Callable[[GradingRecord], object]) -> None:
        record = get_grading_record(self._editor.annotation)
        self._editor.run_edit_in_background("Saving", lambda: change(record))

    def _add_core(self) -> None:
        annotation, selection = self._editor.annotation, self._editor.selection
        if not selection:
            self._workspace.update_settings(tool=Tool.SELECT)
            self._workspace.message.emit(
                "Draw a lasso around the core, with Shift for more pieces. Then press Add core."
            )
            return
        self._edit_record(lambda record: record.add_core(selection.get_area(annotation)))
        self._editor.clear_selection()

    def _rename_core(self) -> None:
        core = self.selected_core
        name, ok = QInputDialog.getText(self, "Rename core", "Name:", text=core.name)
        if ok:
            self._edit_record(lambda record: record.rename_core(core.key, name))

    def _remove_core(self) -> None:
        self._edit_record(partial(GradingRecord.remove_core, key=self.selected_core.key))

    def _prompt_override(self) -> None:
        assert self.grading is not None
        core, editor = self.selected_core, self._editor
        dialog = OverrideDialog(self, core, editor.annotation.history.author, self.grading.specimen)

        def store_override() -> None:
            score, reason = dialog.score, dialog.reason.text()
            if self._session.editor is editor:
                self._edit_record(
                    lambda record: record.set_override(
                        core.key, score, reason, core.computed_score_text
                    )
                )

        dialog.accepted.connect(store_override)
        dialog.open()

    def _withdraw_override(self) -> None:
        self._edit_record(partial(GradingRecord.remove_override, key=self.selected_core.key))

    def _prompt_min_focus(self) -> None:
        current = get_grading_record(self._editor.annotation).min_focus_mm2
        question = "A model's pattern counts on this slide if it has\none focus of at least (mm²):"
        input_text, ok = QInputDialog.getText(self, "Least focus", question, text=f"{current:g}")
        if ok:
            mm2 = parse_decimal(input_text, "The least focus")
            self._edit_record(lambda record: record.set_min_focus(mm2))
