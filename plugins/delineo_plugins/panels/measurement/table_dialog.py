"""Tables of a slide's nuclei and regions, and its heat map. A click navigates to the object."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from PySide6.QtCore import QModelIndex, Qt, Signal
from PySide6.QtGui import QKeySequence, QMouseEvent
from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QHBoxLayout,
    QLabel,
    QTableView,
    QTableWidget,
    QTabWidget,
    QWidget,
)

from delineo_engine.core.arrays import Array
from delineo_engine.services.editing import Selection
from delineo_engine.services.measurement import WriteTableRequest, write_table
from delineo_engine.services.measurement_views import (
    HeatMapImage,
    NucleusGroup,
    SlideMeasures,
    SlideOverview,
    render_heat_map,
)
from delineo_plugins.panels import widgets
from delineo_plugins.panels.measurement import widgets as parts
from delineo_plugins.panels.measurement.nuclei_table_model import COLUMNS, NucleiTableModel
from delineo_plugins.tools.slide_editor import SlideEditor
from delineo_plugins.workers import LatestRequestWorker

PathChooser = Callable[[str, str, Mapping[str, str]], Path | None]
"""Asks where to save, given a title, a suggested name, and each format's suffix by its name."""

_HEAT_MAP_SIZE_PX = 215


class _HeatMapLabel(QLabel):
    clicked = Signal(object)
    """The click's (x, y) position, as a fraction of the pixmap's width."""

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if width := self.pixmap().deviceIndependentSize().width():
            self.clicked.emit(np.array(event.position().toTuple()) / width)


class TableDialog(QDialog):
    def __init__(self, parent: QWidget, editor: SlideEditor, ask_path: PathChooser) -> None:
        super().__init__(parent)
        self.setWindowTitle("Nuclei and regions")
        self._editor, self._ask_path = editor, ask_path
        self._overview: SlideOverview | None = None
        self._heat_map: HeatMapImage | None = None
        self._group_of_row: list[NucleusGroup] = []
        self._follows_current_row = True
        self.sort_worker, self.heat_map_worker = (
            LatestRequestWorker(editor.jobs),
            LatestRequestWorker(editor.jobs),
        )
        self.class_filter, self.region_filter = (
            widgets.create_combo_box(),
            widgets.create_combo_box(),
        )
        self.class_filter.activated.connect(self._request_heat_map)
        for chooser in (self.class_filter, self.region_filter):
            chooser.activated.connect(self._sort_rows)
        self.count_label, self.caption = widgets.create_label(wrap=False), widgets.create_label()
        self.model = NucleiTableModel()
        self.nuclei, self.groups = self._create_nuclei_view(), QTableWidget()
        parts.configure_row_selection(self.groups)
        self.groups.cellClicked.connect(self._go_to_group)
        self.heat_map_label = _HeatMapLabel(
            alignment=Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignTop
        )
        self.heat_map_label.setFixedWidth(_HEAT_MAP_SIZE_PX)
        self.heat_map_label.clicked.connect(self._go_to_position)
        self.caption.setFixedWidth(_HEAT_MAP_SIZE_PX)
        self.save_action = parts.create_action(self, editor.jobs, "Save as CSV…", self._save_table)
        self.delete_action = parts.create_action(
            self, editor.jobs, "Delete", editor.delete_selected
        )
        self.delete_action.setShortcuts([QKeySequence("Del"), QKeySequence("Backspace")])
        self.addAction(self.delete_action)
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.tabBar().setDrawBase(False)
        self.tabs.addTab(self.nuclei, "Each nucleus")
        self.tabs.addTab(self.groups, "By region and class")
        choices = (
            self.class_filter,
            self.region_filter,
            self.count_label,
            widgets.create_button(self.save_action),
        )
        layout = QHBoxLayout(self)
        layout.setContentsMargins(8, 4, 8, 6)
        layout.addWidget(widgets.create_column(self.tabs, widgets.create_row(*choices)), 1)
        layout.addWidget(
            widgets.create_column(self.heat_map_label, self.caption), 0, Qt.AlignmentFlag.AlignTop
        )
        self.resize(1050, 280)

    def show_overview(self, overview: SlideOverview) -> None:
        measures = overview.result.measures
        if self._measures is None and measures.regions.all and not measures.tiles:
            self.tabs.setCurrentWidget(self.groups)
        self._overview = overview
        classes = {measures.get_class_name(each): each for each in measures.whole_slide.by_class}
        _set_combo_items(self.class_filter, {"All classes": -1, **classes})
        groups = overview.listed_groups
        _set_combo_items(self.region_filter, {group.name: n for n, group in enumerate(groups)})
        table, self._group_of_row = overview.build_group_table()
        parts.fill_table(self.groups, table)
        self._sort_rows()
        self._request_heat_map()

    def done(self, result: int) -> None:
        self.sort_worker.discard_requests()
        self.heat_map_worker.discard_requests()
        super().done(result)

    @property
    def _measures(self) -> SlideMeasures | None:
        return self._overview.result.measures if self._overview else None

    @property
    def _class_id(self) -> int | None:
        return None if self.class_filter.currentIndex() <= 0 else self.class_filter.currentData()

    def _create_nuclei_view(self) -> QTableView:
        view = QTableView()
        parts.configure_row_selection(view)
        view.setModel(self.model)
        view.selectionModel().currentRowChanged.connect(self._go_to_nucleus)
        view.pressed.connect(self._go_to_nucleus)
        header = view.horizontalHeader()
        header.setDefaultSectionSize(92)
        header.resizeSection(2, 110)
        header.setStretchLastSection(True)
        header.setSortIndicator(1, Qt.SortOrder.DescendingOrder)
        header.setSortIndicatorShown(True)
        header.sortIndicatorChanged.connect(self._sort_rows)
        return view

    def _sort_rows(self) -> None:
        """Sort on the worker. Retain the selection, and after an edit the scroll position."""
        if (measures := self._measures) is None:
            return
        header, class_id = self.nuclei.horizontalHeader(), self._class_id
        column = list(COLUMNS)[header.sortIndicatorSection()]
        is_descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        region = measures.groups[self.region_filter.currentData() or 0].region
        current = self.nuclei.currentIndex()
        selected = self.model.get_nucleus(current.row())["id"] if current.isValid() else None

        def compute_order() -> tuple[Array, Array]:
            order = measures.sort_row_indices(column, is_descending, class_id, region)
            return order, np.flatnonzero(measures.rows["id"][order] == selected)

        def apply_order(result: tuple[Array, Array]) -> None:
            order, selected_rows = result
            scroll_position = self.nuclei.verticalScrollBar().value()
            is_edit, self._follows_current_row = not self.model.has_measures(measures), False
            self.model.set_measures(measures, order)
            if len(selected_rows):
                self.nuclei.setCurrentIndex(self.model.index(int(selected_rows[0]), 0))
            self.nuclei.verticalScrollBar().setValue(scroll_position if is_edit else 0)
            self._follows_current_row = True
            self.count_label.setText(f"{len(order):,} of {len(measures.rows):,} nuclei")

        self.sort_worker.submit_request(compute_order, apply_order)

    def _request_heat_map(self) -> None:
        if (measures := self._measures) is None:
            return

        def show_heat_map(result: HeatMapImage | None) -> None:
            self._heat_map = result
            if result is None:
                self.heat_map_label.clear()
                self.caption.setText(" ".join(["There is no heat map.", *measures.notes]))
                return
            heat, figure = result.heat_map, result.figure
            self.heat_map_label.setPixmap(
                parts.to_pixmap(figure.picture, _HEAT_MAP_SIZE_PX, self.devicePixelRatioF())
            )
            self.caption.setText(
                f"{figure.title}, up to {np.nanmax(heat.per_mm2):,.0f}, in squares of "
                f"{heat.side_um:g} µm. Click to go there."
            )

        self.heat_map_worker.submit_request(
            partial(render_heat_map, measures, self._class_id), show_heat_map
        )

    def _go_to_nucleus(self, index: QModelIndex) -> None:
        """Centre and select the nucleus, so that the main window's shortcuts apply to it."""
        if not index.isValid() or not self._follows_current_row:
            return
        row = self.model.get_nucleus(index.row())
        x, y = float(row["x"]), float(row["y"])
        near = self._editor.annotation.nuclei.query_bounds((x, y, x, y))
        outlines = near.select_by_mask(near.records["id"] == row["id"]).to_geometries()
        self._editor.selection = Selection(tuple(shapely.point_on_surface(outlines)))
        self._editor.workspace.update_settings(show_masks=True, show_nuclei=True)
        self._editor.point_view_requested.emit(np.array([x, y]))
        self._editor.changed.emit()

    def _go_to_group(self, row: int) -> None:
        region = self._group_of_row[row].region
        slide = self._editor.annotation.slide
        self._editor.bounds_view_requested.emit(region.geometry.bounds if region else slide.bounds)

    def _go_to_position(self, fractions_xy: Array) -> None:
        if self._heat_map and (xy := self._heat_map.map_to_slide(fractions_xy)) is not None:
            self._editor.point_view_requested.emit(xy)

    def _save_table(self) -> None:
        """Save every row of the current tab, ignoring the filters."""
        if self._overview is None:
            return
        result = self._overview.result
        is_nuclei_tab = self.tabs.currentWidget() is self.nuclei
        name = f"{result.source.stem} {'objects' if is_nuclei_tab else 'regions'}"
        if (path := self._ask_path("Save the table", name, {"Table": ".csv"})) is None:
            return

        def write_csv(_: object) -> None:
            write_table(
                WriteTableRequest(result, path, overwrite=True, is_summary=not is_nuclei_tab)
            )

        emit_message = self._editor.workspace.message.emit
        self._editor.jobs.start_job(
            "Saving the table", write_csv, lambda _: emit_message(f"Wrote {path.name}.")
        )


def _set_combo_items(chooser: QComboBox, choices: dict[str, int]) -> None:
    selected = chooser.currentText()
    chooser.clear()
    for name, value in choices.items():
        chooser.addItem(name, value)
    chooser.setCurrentIndex(max(chooser.findText(selected), 0))
