"""The slider under a plane, with a mark wherever a slice has mask."""

import numpy as np
from PySide6.QtCore import QRectF, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from delineo_engine.core.arrays import Array


class SliceSlider(QWidget):
    slice_selected = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.slice_count, self.slice_index = 1, 0
        self.marks: list[tuple[Array, str]] = []
        """For each class, a boolean array of the slices that contain it, and its colour."""
        self.preview: Array | None = None
        """Whether each slice would change if the preview were accepted."""
        self.is_reversed = False
        """The highest index is at the left, so that slice numbers rise to the right."""
        self.setFixedHeight(14)
        self.setToolTip("Drag to change slice (wheel or arrows). Colours mark outlined slices.")

    def paintEvent(self, event: QPaintEvent) -> None:
        width = self.width() / self.slice_count
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor("#22262e"))
            if self.is_reversed:
                painter.translate(self.width(), 0)
                painter.scale(-1, 1)
            marks = self.marks if self.preview is None else [*self.marks, (self.preview, "#c8ced8")]
            for mark_index, (present, colour) in enumerate(marks):
                height = max(8 / len(marks), 2)
                for start, stop in np.flatnonzero(
                    np.diff(present, prepend=False, append=False)
                ).reshape(-1, 2):
                    span = QRectF(
                        start * width,
                        3 + mark_index * height % 8,
                        max((stop - start) * width, 2),
                        height,
                    )
                    painter.fillRect(span, QColor(colour))
            painter.fillRect(
                QRectF((self.slice_index + 0.5) * width - 2, 0, 4, self.height()), QColor("white")
            )

    def mousePressEvent(self, event: QMouseEvent) -> None:
        index = int(
            np.clip(event.position().x() / self.width() * self.slice_count, 0, self.slice_count - 1)
        )
        self.slice_selected.emit(self.slice_count - 1 - index if self.is_reversed else index)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)
