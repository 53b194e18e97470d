"""Cores and the deciding focus, drawn over the slide."""

import numpy as np
import shapely
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.core.viewport import Viewport
from delineo_engine.services.grading import CoreGrade
from delineo_plugins.viewers.decorations import Align, draw_label

_FOCUS_MARGIN_PX = 7
_LABEL_HEIGHT_PX = 26


def draw_core(painter: QPainter, viewport: Viewport, core: CoreGrade, is_selected: bool) -> None:
    """Only the chosen core shows its deciding focus."""
    if core.area is not None:
        colour = "white" if is_selected else "#b8c0cc"
        _draw_outline(painter, viewport, core.area, QPen(QColor(colour), 1.5, Qt.PenStyle.DashLine))
        _draw_name(painter, viewport, core.area, f"{core.name}: {core.score or core.summary}", True)
    if is_selected and (focus := core.deciding_focus):
        margin = _FOCUS_MARGIN_PX * viewport.step * np.array([-1, -1, 1, 1])
        frame = shapely.box(*(focus.outline.bounds + margin))
        _draw_outline(painter, viewport, frame, QPen(QColor("white"), 2))
        _draw_name(painter, viewport, frame, f"Deciding focus: {focus}", False)


def _draw_outline(painter: QPainter, viewport: Viewport, area: Geometry, pen: QPen) -> None:
    """Clip to the viewport first, because Qt computes dashes for off-screen segments too."""
    for line in shapely.get_parts(shapely.clip_by_rect(area.boundary, *viewport.bounds)):
        points = [QPointF(*xy) for xy in viewport.to_screen(shapely.get_coordinates(line))]
        for stroke_pen in (QPen(QColor(12, 13, 16, 200), pen.widthF() + 2), pen):
            painter.setPen(stroke_pen)
            painter.drawPolyline(points)


def _draw_name(
    painter: QPainter, viewport: Viewport, area: Geometry, text: str, is_above: bool
) -> None:
    """Draw `text` above or below the visible part of `area`, clamped to the viewport."""
    if (visible_area := shapely.clip_by_rect(area, *viewport.bounds)).is_empty:
        return
    (left, top), (_, bottom) = viewport.to_screen(np.reshape(visible_area.bounds, (2, 2)))
    width, height = viewport.size_wh
    x = min(left - 5, width - painter.fontMetrics().horizontalAdvance(text) - 18)
    y = min(top - _LABEL_HEIGHT_PX if is_above else bottom - 2, height - 2.5 * _LABEL_HEIGHT_PX)
    label_rect = QRectF(max(x, 0), max(y, 0), width, height)
    draw_label(painter, label_rect, Align.AlignLeft | Align.AlignTop, text)
