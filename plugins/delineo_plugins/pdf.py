"""Renders a report's HTML as PDF with Qt's text layout. No display is required."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QBuffer, QMarginsF, QRectF, QSizeF, Qt
from PySide6.QtGui import (
    QAbstractTextDocumentLayout,
    QColor,
    QFont,
    QGuiApplication,
    QPageLayout,
    QPageSize,
    QPainter,
    QPdfWriter,
    QTextCursor,
    QTextDocument,
    QTextFormat,
    QTextOption,
    QTextTable,
)

from delineo_engine.core.errors import DelineoError

if TYPE_CHECKING:
    from delineo_engine.services.reporting import Report

_FOOTER_HEIGHT_PX, _FIRST_ROWS_PX, _MAX_UNSPLIT_ROW_COUNT = 26, 100, 12
_PAGE_BREAK = QTextFormat.PageBreakFlag.PageBreak_AlwaysBefore


def write_pdf(path: Path, report: Report) -> None:
    """May be called on any thread of a running application, or where there is none."""
    with _ensure_application():
        pages = QBuffer()  # With a path, QPdfWriter ignores write errors such as a full disk.
        pages.open(QBuffer.OpenModeFlag.WriteOnly)
        writer = QPdfWriter(pages)
        writer.setResolution(96)
        writer.setPageSize(QPageSize(QPageSize.PageSizeId.A4))
        writer.setPageMargins(QMarginsF(14, 14, 14, 10), QPageLayout.Unit.Millimeter)
        writer.setTitle(report.title)
        writer.setCreator("Delineo")
        _print_report(writer, report)
        path.write_bytes(pages.data().data())


@contextmanager
def _ensure_application() -> Iterator[None]:
    """Provide the QGuiApplication that fonts need. Offscreen finds fonts only on Linux."""
    if QGuiApplication.instance():
        yield
        return
    platform = ["-platform", "offscreen"] if sys.platform == "linux" else []
    application = QGuiApplication(["delineo", *platform])
    try:
        yield
    finally:
        application.shutdown()


def _print_report(writer: QPdfWriter, report: Report) -> None:
    width, height = writer.width(), writer.height() - _FOOTER_HEIGHT_PX
    document = QTextDocument()
    document.documentLayout().setPaintDevice(writer)
    document.setUseDesignMetrics(True)
    document.setDocumentMargin(0)
    document.setHtml(report.render_html(in_browser=False))
    wrapping = document.defaultTextOption()
    wrapping.setWrapMode(QTextOption.WrapMode.WordWrap)
    document.setDefaultTextOption(wrapping)
    document.setPageSize(QSizeF(width, height))
    _insert_page_breaks(document, height)
    painter = QPainter()
    if not painter.begin(writer):
        raise DelineoError("The PDF cannot be made. Write .html, and print that from a browser.")
    pages = document.pageCount()
    for page in range(pages):
        if page:
            writer.newPage()
        painter.save()
        painter.translate(0, -page * height)
        context = QAbstractTextDocumentLayout.PaintContext()
        context.clip = QRectF(0, page * height, width, height)
        painter.setClipRect(context.clip)
        document.documentLayout().draw(painter, context)
        painter.restore()
        _draw_footer(
            painter, QRectF(0, height, width, _FOOTER_HEIGHT_PX), report, f"{page + 1} / {pages}"
        )
    painter.end()


def _insert_page_breaks(document: QTextDocument, page_height_px: int) -> None:
    """Insert page breaks so that an image stays with its caption, and a heading with its table."""
    layout, previous_end = document.documentLayout(), 0
    for table in document.rootFrame().childFrames():
        box, block = layout.frameBoundingRect(table), document.findBlock(table.firstPosition() - 1)
        while block.position() > previous_end and not block.blockFormat().headingLevel():
            block = block.previous()
        has_heading, previous_end = block.blockFormat().headingLevel() > 0, table.lastPosition() + 1
        top = layout.blockBoundingRect(block).top() if has_heading else box.top()
        may_split = isinstance(table, QTextTable) and table.rows() > _MAX_UNSPLIT_ROW_COUNT
        required_bottom = box.top() + _FIRST_ROWS_PX if may_split else box.bottom()
        if (
            top // page_height_px == required_bottom // page_height_px
            or required_bottom - top > page_height_px
        ):
            continue
        if has_heading:
            block_format = block.blockFormat()
            block_format.setPageBreakPolicy(_PAGE_BREAK)
            QTextCursor(block).setBlockFormat(block_format)
        else:
            frame_format = table.frameFormat()
            frame_format.setPageBreakPolicy(_PAGE_BREAK)
            table.setFrameFormat(frame_format)


def _draw_footer(painter: QPainter, area: QRectF, report: Report, page_label: str) -> None:
    """Draw the subject, the page number and a reference to any warnings, on every page."""
    font = QFont()
    font.setPixelSize(9)
    painter.setFont(font)
    painter.setPen(QColor("#566173"))
    align = Qt.AlignmentFlag
    right = f"See the cautions on page 1.   {page_label}" if report.cautions else page_label
    available_width = int(area.width()) - painter.fontMetrics().horizontalAdvance(right) - 20
    subject = painter.fontMetrics().elidedText(
        report.subject, Qt.TextElideMode.ElideRight, available_width
    )
    painter.drawText(area, align.AlignLeft | align.AlignBottom, subject)
    painter.drawText(area, align.AlignRight | align.AlignBottom, right)
