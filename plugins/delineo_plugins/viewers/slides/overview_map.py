"""A slide's overview map. It marks the viewport, and a click centres the view."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from delineo_engine.core.arrays import Array
from delineo_plugins.viewers.canvas import Canvas

_MAX_SIDE_PX = 150


class OverviewMap(QWidget):
    def __init__(self, canvas: Canvas) -> None:
        super().__init__(canvas)
        self._canvas, self._image = canvas, QImage()
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.hide()
        canvas.moved.connect(self._on_canvas_moved)

    def set_image(self, rgb: Array | None) -> None:
        self.setVisible(rgb is not None)
        if rgb is not None:
            full_image = QImage(
                rgb.data, rgb.shape[1], rgb.shape[0], rgb.strides[0], QImage.Format.Format_RGB888
            )
            self._image = full_image.scaled(
                _MAX_SIDE_PX,
                _MAX_SIDE_PX,
                Qt.AspectRatioMode.KeepAspectRatio,
                Qt.TransformationMode.SmoothTransformation,
            ).copy()
            self.resize(self._image.size())
            self._on_canvas_moved()

    def paintEvent(self, event: QPaintEvent) -> None:
        x0, y0, x1, y1 = np.divide(self._canvas.viewport.bounds, self._downsample)
        viewport_rect = QRectF(QPointF(x0, y0), QPointF(x1, y1)).adjusted(-1, -1, 1, 1)
        border = QRectF(self.rect()).adjusted(0, 0, -1, -1)
        with QPainter(self) as painter:
            painter.drawImage(0, 0, self._image)
            painter.setPen(QColor("#101216"))
            painter.drawRect(border)
            painter.setPen(QPen(QColor("#0a62d0"), 2))
            painter.drawRect(viewport_rect & border.adjusted(1, 1, 0, 0))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        xy = np.array(event.position().toTuple()) * self._downsample
        self._canvas.set_viewport(self._canvas.viewport.centre_on(xy))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    @property
    def _downsample(self) -> float:
        return max(self._canvas.extent[2:]) / _MAX_SIDE_PX

    def _on_canvas_moved(self) -> None:
        self.move(self._canvas.width() - self.width() - 8, 8)
        self.update()
