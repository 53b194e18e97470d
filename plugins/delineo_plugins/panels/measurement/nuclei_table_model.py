"""A table model of nuclei that formats only visible cells, so it scales to millions of rows."""

from typing import Any

import numpy as np
from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.origin import ORIGIN_DESCRIPTIONS, Origin
from delineo_engine.services.measurement_views import SlideMeasures
from delineo_plugins.panels.measurement.widgets import ALIGN_RIGHT

Index = QModelIndex | QPersistentModelIndex

COLUMNS = {
    "class_id": ("Class", ""),
    "area": ("Area ({area})", ",.1f"),
    "perimeter": ("Perimeter ({length})", ",.1f"),
    "major_axis": ("Long ({length})", ",.1f"),
    "minor_axis": ("Short ({length})", ",.1f"),
    "circularity": ("Circularity", ".2f"),
    "eccentricity": ("Eccentricity", ".2f"),
    "origin": ("Source", ""),
}
"""The heading and the number format of each field. An empty format marks a text column."""

_FIELDS = list(COLUMNS)
_NO_PARENT = QModelIndex()


class NucleiTableModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self._measures: SlideMeasures | None = None
        self.row_order: Array = np.zeros(0, int)

    def set_measures(self, measures: SlideMeasures, order: Array) -> None:
        """`order` holds indices into `measures.rows`."""
        self.beginResetModel()
        self._measures, self.row_order = measures, order
        self.endResetModel()

    def has_measures(self, measures: SlideMeasures) -> bool:
        return measures is self._measures

    def get_nucleus(self, row: int) -> Any:
        assert self._measures is not None
        return self._measures.rows[self.row_order[row]]

    def rowCount(self, parent: Index = _NO_PARENT) -> int:
        return 0 if parent.isValid() else len(self.row_order)

    def columnCount(self, parent: Index = _NO_PARENT) -> int:
        return 0 if parent.isValid() else len(COLUMNS)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        field = _FIELDS[index.column()]
        style = COLUMNS[field][1]
        if role == Qt.ItemDataRole.TextAlignmentRole and style:
            return ALIGN_RIGHT
        if role != Qt.ItemDataRole.DisplayRole or self._measures is None:
            return None
        value = self.get_nucleus(index.row())[field].item()
        if style:
            return format(value, style)
        return (
            ORIGIN_DESCRIPTIONS[Origin(value)]
            if field == "origin"
            else self._measures.get_class_name(value)
        )

    def headerData(
        self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole
    ) -> Any:
        if role != Qt.ItemDataRole.DisplayRole or orientation != Qt.Orientation.Horizontal:
            return None
        length = self._measures.length_unit if self._measures else "µm"
        area = "µm²" if length == "µm" else length
        return COLUMNS[_FIELDS[section]][0].format(length=length, area=area)
