"""A volume's lesions and organs with their sizes, in the side panel."""

from functools import partial

import numpy as np
from PySide6.QtWidgets import QMenu, QWidget

from delineo_engine.core.errors import InvalidStateError
from delineo_engine.services import measurement_views as views
from delineo_engine.services.measurement_views import Finding, VolumeMeasures, VolumeOverview
from delineo_plugins.panels import widgets
from delineo_plugins.panels.measurement import widgets as parts
from delineo_plugins.panels.measurement.follow_up_dialog import FollowUpDialog
from delineo_plugins.panels.measurement.summary import MeasurementSummaryPanel
from delineo_plugins.panels.menu_button import create_menu_button
from delineo_plugins.session import Session
from delineo_plugins.tools.settings import Tool
from delineo_plugins.tools.volume_editor import VolumeEditor
from delineo_plugins.viewers.volumes.callipers import CalliperOverlay
from delineo_plugins.workers import LatestRequestWorker


class VolumeMeasurementSection(QWidget):
    def __init__(self, session: Session, editor: VolumeEditor) -> None:
        super().__init__()
        self._session, self._editor = session, editor
        self._callipers = CalliperOverlay.get_or_create(editor)
        self._has_voxels = False
        self.worker = LatestRequestWorker(editor.jobs)
        self.measures: VolumeMeasures | None = None
        self.selected_finding: Finding | None = None
        self.dialog: FollowUpDialog | None = None
        self.details = widgets.create_label("Measuring…", role="")
        create_action = partial(parts.create_action, self, editor.jobs)
        self.actions_by_id = {
            "compare": create_action(
                "Compare…", self._open_follow_up_dialog, "With an earlier study of this patient"
            ),
            "slice": create_action("Measure it on this slice", self._measure_on_current_slice),
            "back": create_action("Reset to the automatic diameters", self._reset_callipers),
            "organ": create_action(
                "This class is an organ: give its volume only", self._toggle_organ
            ),
            "specks": create_action(
                "Count specks as lesions", partial(views.toggle_specks, editor.annotation)
            ),
            "separate": create_action(
                "Count each class separately",
                partial(views.toggle_separate_classes, editor.annotation),
            ),
        }
        for name in ("organ", "specks", "separate"):
            self.actions_by_id[name].setCheckable(True)
        menu = QMenu(self)
        menu.addActions([self.actions_by_id[name] for name in ("slice", "back", "organ")])
        menu.addSeparator()
        menu.addActions([self.actions_by_id["specks"], self.actions_by_id["separate"]])
        more = create_menu_button("Callipers", menu, "Change how the chosen lesion is measured")
        buttons = widgets.create_row(more, widgets.create_button(self.actions_by_id["compare"]))
        self.panel = MeasurementSummaryPanel(self.details, buttons)
        self.findings = self.panel.tables[0]
        self.findings.cellClicked.connect(self._select_row)
        widgets.set_column_layout(self, self.panel)
        editor.lesions_changed.connect(self.refresh_measurements)
        editor.display.changed.connect(self._on_display_changed)
        editor.workspace.classes_changed.connect(self.refresh_measurements)
        self._callipers.moved.connect(self._set_selected_finding)

    def refresh_measurements(self) -> None:
        if self.isVisible() or self._is_dialog_open:
            editor = self._editor
            self._has_voxels = editor.display.is_loaded
            voxels = editor.display.require_voxels() if self._has_voxels else None
            request = views.VolumeOverviewRequest(editor.annotation, voxels, editor.lesions)
            self.worker.submit_request(
                partial(views.build_volume_overview, request), self._show_overview
            )

    def suspend_updates(self) -> None:
        if not self._is_dialog_open:
            self.worker.discard_requests()
        self._callipers.set_findings([])

    def stop_updates(self) -> None:
        if self.dialog:
            self.dialog.reject()
        self.suspend_updates()

    @property
    def _is_dialog_open(self) -> bool:
        return self.dialog is not None and self.dialog.isVisible()

    @property
    def _selected_lesion(self) -> Finding:
        if self.selected_finding is None or self.selected_finding.callipers is None:
            raise InvalidStateError("Choose a lesion in the list first.")
        return self.selected_finding

    def _on_display_changed(self) -> None:
        if self._editor.display.is_loaded and not self._has_voxels:
            self.refresh_measurements()

    def _show_overview(self, overview: VolumeOverview) -> None:
        measures = self.measures = overview.measures
        listed, rules = overview.listed_findings, overview.counting_rules
        colours = [each.label.colour for each in listed]
        unlisted = len(measures.findings) - len(listed)
        self.actions_by_id["specks"].setChecked(not rules.min_lesion_mm)
        self.actions_by_id["separate"].setChecked(rules.separate_classes)
        hints = [
            *overview.notes,
            f"Diameters are {measures.plane}. Drag an end with the Move tool (M).",
            *[f"{unlisted:,} more are in the report."] * bool(unlisted),
        ]
        notes = hints if measures.lesions else []
        self.panel.show_summary("", [overview.table], colours, measures.warnings, notes)
        self._callipers.set_findings(measures.findings if self.isVisible() else [])
        selected = next(
            (each for each in listed if each.lesion in self._editor.selected_lesions), None
        )
        self._set_selected_finding(
            selected
            or _find_matching_finding(self.selected_finding, listed)
            or next(iter(listed), None)
        )
        if self.dialog and self.dialog.isVisible():
            self.dialog.show_measures(measures)

    def _set_selected_finding(self, finding: Finding | None) -> None:
        self.selected_finding, measures = finding, self.measures
        callipers = finding and finding.callipers
        self.actions_by_id["slice"].setEnabled(bool(callipers))
        self.actions_by_id["back"].setEnabled(bool(callipers and callipers.is_manual))
        self.actions_by_id["organ"].setEnabled(bool(finding))
        self.actions_by_id["organ"].setChecked(bool(finding and not callipers))
        if finding is None or measures is None:
            self.details.setText("Nothing to measure yet. Segment (R), or draw (B).")
            return
        if finding in measures.findings:
            self.findings.selectRow(measures.findings.index(finding))
        self.details.setText("\n".join(views.describe_finding(measures, finding)))

    def _select_row(self, row: int) -> None:
        assert self.measures is not None
        self._go_to_finding(self.measures.findings[row])

    def _go_to_finding(self, finding: Finding) -> None:
        self._set_selected_finding(finding)
        self._editor.select_lesions([finding.lesion] if finding.callipers else [])
        voxel = np.array(finding.lesion.centre_zyx)
        if finding.callipers:
            voxel = np.rint(finding.callipers.ends_zyx[:2].mean(axis=0)).astype(int)
        k, row, column = voxel.clip(0, np.subtract(self._editor.frame.shape, 1)).tolist()
        self._editor.display.go_to_voxel((k, row, column))
        self._editor.workspace.update_settings(show_masks=True)

    def _measure_on_current_slice(self) -> None:
        store, lesion = self._callipers.store, self._selected_lesion.lesion
        store.save_callipers(
            lesion, store.measure_on_slice(lesion, self._editor.display.crosshair[store.axis])
        )
        self._editor.workspace.update_settings(tool=Tool.MOVE)

    def _reset_callipers(self) -> None:
        self._callipers.store.reset_callipers(self._selected_lesion.lesion)

    def _toggle_organ(self) -> None:
        if self.selected_finding:
            if self.selected_finding.subregions:
                self.actions_by_id["organ"].setChecked(False)
            views.toggle_organ(self._editor.annotation, self.selected_finding)

    def _open_follow_up_dialog(self) -> None:
        if self.dialog is None:
            self.dialog = FollowUpDialog(self, self._session, self._editor)
            self.dialog.finding_activated.connect(self._go_to_finding)
        self.dialog.start_comparison()
        parts.show_at_window_bottom(self.dialog, self)
        self.refresh_measurements()


def _find_matching_finding(previous: Finding | None, findings: list[Finding]) -> Finding | None:
    """Return the finding that has the previous finding's class and contains its centre voxel."""
    same_class = [
        each for each in findings if previous and previous.label.id in each.lesion.grouped_class_ids
    ]
    return next(
        (
            each
            for each in same_class
            if previous and each.lesion.contains_voxel(previous.lesion.centre_zyx)
        ),
        None,
    )
