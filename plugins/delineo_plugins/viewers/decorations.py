"""Text and the scale bar, drawn over an image."""

import math

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

Align = Qt.AlignmentFlag


def draw_label(
    painter: QPainter, area: QRectF, alignment: Align, text: str, colour: str = "white"
) -> None:
    """Draw `text` on a dark background, so that it is legible on any image."""
    if text:
        text_rect = painter.boundingRect(area.adjusted(9, 7, -9, -7), alignment, text)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(12, 13, 16, 190))
        painter.drawRoundedRect(text_rect.adjusted(-4, -2, 4, 2), 3, 3)
        painter.setPen(QColor(colour))
        painter.drawText(text_rect, alignment, text)


def draw_scale_bar(painter: QPainter, area: QRectF, units_per_pixel: float, unit: str) -> None:
    """Draw a bar of a round length, at most 110 screen pixels, at the bottom left."""
    max_length = min(110, area.width() / 4) * units_per_pixel
    power = 10 ** math.floor(math.log10(max_length))
    length = max(factor * power for factor in (1, 2, 5) if factor * power <= max_length * 1.001)
    text = f"{length / 1000:g} mm" if unit == "µm" and length >= 1000 else f"{length:g} {unit}"
    start = area.bottomLeft() + QPointF(8, -32)
    for pen in (QPen(QColor(12, 13, 16), 6), QPen(QColor("white"), 3, c=Qt.PenCapStyle.FlatCap)):
        painter.setPen(pen)
        painter.drawLine(start, start + QPointF(length / units_per_pixel, 0))
    draw_label(painter, area, Align.AlignLeft | Align.AlignBottom, text)
