"""Recognizes gestures from a canvas's mouse events, for slides and volumes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import shapely
from PySide6.QtCore import QEvent, QObject, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPen, QPolygonF, QWheelEvent

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.shapes import Geometry, make_valid_area
from delineo_plugins.tools.registry import GestureShape, ToolSpec, get_tool
from delineo_plugins.tools.settings import Settings, Tool
from delineo_plugins.viewers.canvas import Canvas

_CLICK_TOLERANCE_PX = 4
_CLOSING_TOLERANCE_PX = 9
_WIDE_GESTURE_EXTENT = 1500
Button = Qt.MouseButton
Modifier = Qt.KeyboardModifier


@dataclass(frozen=True, eq=False)
class Gesture:
    """A mouse gesture. `path` is (n, 2) in (x, y) order; it and `radius` are in world units."""

    tool: str
    path: Array
    step: float
    """World units per screen pixel at the time of the gesture."""
    radius: float
    is_erasing: bool
    is_adding: bool

    @property
    def is_click(self) -> bool:
        return bool(np.ptp(self.path, axis=0).max() < _CLICK_TOLERANCE_PX * self.step)

    @property
    def is_wide(self) -> bool:
        """Whether the extent exceeds `_WIDE_GESTURE_EXTENT`, so that it may cross thousands of
        nuclei.
        """
        return bool(np.ptp(self.path, axis=0).max() + 2 * self.radius > _WIDE_GESTURE_EXTENT)

    @property
    def line(self) -> Geometry:
        return shapely.LineString(self.path[[0, *range(len(self.path))]]).simplify(self.step / 2)

    @property
    def point_or_line(self) -> Geometry:
        return shapely.Point(self.path[0]) if self.is_click else self.line

    @property
    def enclosed_area(self) -> Geometry:
        return make_valid_area(
            shapely.Polygon(self.path[[0, 0, *range(len(self.path))]]).simplify(self.step / 3)
        )


class GestureHandler(Protocol):
    """The mouse callbacks of a view. `xy` is in world coordinates."""

    def get_brush_radius(self) -> float: ...
    def get_brush_colour(self) -> str: ...
    def on_gesture_finished(self, gesture: Gesture) -> None: ...
    def on_hover(self, xy: Array) -> None: ...
    def on_wheel(self, notches: float, xy: Array, with_control: bool) -> None: ...
    def on_drag(self, button: Button, xy: Array, delta_px: Array) -> None:
        """Handle a left-button drag of the move tool, or a right-button drag."""

    def on_double_click(self, xy: Array) -> None: ...


DragHandler = Callable[[Array, bool], None]
"""Drags a handle. It receives the world position, and whether the button was released."""


class GestureRecognizer(QObject):
    def __init__(
        self, canvas: Canvas, handler: GestureHandler, get_settings: Callable[[], Settings]
    ) -> None:
        super().__init__(canvas)
        self._canvas, self._handler, self._get_settings = canvas, handler, get_settings
        self.find_drag_handler: Callable[[Array], DragHandler | None] = lambda xy: None
        """Returns the handler of a draggable item at a position, which overrides the tool."""
        self.drag_tools: set[str] = {Tool.MOVE}
        """The tools that consult `find_drag_handler`."""
        self._drag_handler: DragHandler | None = None
        self._path: list[Array] = []
        self._tool = get_tool(Tool.MOVE)
        self._is_erasing = self._is_adding = False
        self._pressed_button: Button | None = None
        self._point_count_at_press, self._dragged_px = 0, 0.0
        self._mouse_px: Array | None = None
        self._pending_stroke: Gesture | None = None
        """The last stroke, painted until a rendered image includes it."""
        canvas.overlay.installEventFilter(self)
        canvas.overlay.paint_callbacks.append(self._paint_overlay)
        canvas.rendered.connect(self._clear_pending_stroke)

    @property
    def _active_tool(self) -> ToolSpec:
        """`_tool` differs from it while a gesture that began with another tool is unfinished."""
        return get_tool(self._get_settings().tool)

    def close_polygon(self) -> bool:
        """Close the polygon being drawn. False if there is none."""
        if self._tool.shape != GestureShape.POLYGON or len(self._path) < 3:
            return False
        self._finish_gesture()
        return True

    def cancel_gesture(self) -> bool:
        had_path, self._path, self._pending_stroke = bool(self._path), [], None
        self._canvas.overlay.update()
        return had_path

    def update_cursor(self) -> None:
        tool, is_panning = self._active_tool, self._get_settings().space_held
        self._canvas.overlay.setCursor(Qt.CursorShape.OpenHandCursor if is_panning else tool.cursor)
        if tool is not self._tool and self._pressed_button is None and not self.close_polygon():
            self._path = []
        self._canvas.overlay.update()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QWheelEvent):
            notches = (event.angleDelta().y() or event.angleDelta().x()) / 120
            xy = self._canvas.viewport.to_world(np.array(event.position().toTuple()))
            self._handler.on_wheel(notches, xy, Modifier.ControlModifier in event.modifiers())
        elif isinstance(event, QMouseEvent):
            self._on_mouse(event)
        elif event.type() == QEvent.Type.Leave:
            self._mouse_px = None
        else:
            return False
        if self._path or self._active_tool.shape == GestureShape.STROKE:
            self._canvas.overlay.update()
        return True

    def _on_mouse(self, event: QMouseEvent) -> None:
        px = np.array(event.position().toTuple())
        by_px, self._mouse_px = px - (px if self._mouse_px is None else self._mouse_px), px
        xy = self._canvas.viewport.to_world(px)
        match event.type():
            case QEvent.Type.MouseButtonDblClick if self.close_polygon():
                pass
            case QEvent.Type.MouseButtonDblClick if self._active_tool.shape == GestureShape.POINTER:
                self._handler.on_double_click(xy)
            case QEvent.Type.MouseButtonPress | QEvent.Type.MouseButtonDblClick if (
                self._pressed_button is None
            ):
                self._on_press(event, xy)
            case QEvent.Type.MouseMove:
                self._on_move(xy, by_px)
            case QEvent.Type.MouseButtonRelease if not event.buttons():
                self._on_release(xy)

    def _on_press(self, event: QMouseEvent, xy: Array) -> None:
        settings = self._get_settings()
        self._pressed_button = Button.MiddleButton if settings.space_held else event.button()
        if self._pressed_button != Button.LeftButton:
            return
        if settings.tool in self.drag_tools and (drag_handler := self.find_drag_handler(xy)):
            self._drag_handler, self._dragged_px = drag_handler, 0.0
            return
        if self._active_tool.shape != GestureShape.POLYGON or not self._path:
            self._path, self._tool = [], self._active_tool
            self._is_erasing = self._tool.always_erases or Modifier.AltModifier in event.modifiers()
            self._is_adding = Modifier.ShiftModifier in event.modifiers()
        self._path.append(xy)
        self._point_count_at_press, self._dragged_px = len(self._path), 0.0

    def _on_move(self, xy: Array, delta_px: Array) -> None:
        viewport = self._canvas.viewport
        if self._pressed_button == Button.MiddleButton:
            self._canvas.set_viewport(
                viewport.centre_on(viewport.centre_xy - delta_px * viewport.step)
            )
        elif self._drag_handler:
            self._dragged_px += float(np.hypot(*delta_px))
            self._drag_handler(xy, False)
        elif self._pressed_button == Button.LeftButton and self._path:
            self._dragged_px += float(np.hypot(*delta_px))
            if self._tool.shape == GestureShape.POINTER:
                self._handler.on_drag(self._pressed_button, xy, delta_px)
            elif self._tool.shape != GestureShape.POLYGON or self._dragged_px > _CLICK_TOLERANCE_PX:
                self._path.append(xy)
        elif self._pressed_button == Button.RightButton:
            self._handler.on_drag(self._pressed_button, xy, delta_px)
        elif self._get_settings().tool in self.drag_tools and not self._get_settings().space_held:
            cursor = (
                Qt.CursorShape.SizeAllCursor
                if self.find_drag_handler(xy)
                else self._active_tool.cursor
            )
            self._canvas.overlay.setCursor(cursor)
        self._handler.on_hover(xy)

    def _on_release(self, xy: Array) -> None:
        button, drag_handler, self._pressed_button, self._drag_handler = (
            self._pressed_button,
            self._drag_handler,
            None,
            None,
        )
        if drag_handler and self._dragged_px:
            drag_handler(xy, True)
        if button != Button.LeftButton or not self._path:
            return
        if self._tool.shape == GestureShape.POINTER and self._dragged_px > _CLICK_TOLERANCE_PX:
            self._path = []
        elif self._tool.shape == GestureShape.POLYGON:
            freehand = (
                self._point_count_at_press == 1 and self._dragged_px > 4 * _CLOSING_TOLERANCE_PX
            )
            if (
                freehand
                or np.hypot(*(xy - self._path[0]))
                < _CLOSING_TOLERANCE_PX * self._canvas.viewport.step
            ):
                self.close_polygon()
        else:
            self._path.append(xy)
            self._finish_gesture()

    def _build_gesture(self, path: list[Array]) -> Gesture:
        step, radius = self._canvas.viewport.step, self._handler.get_brush_radius()
        return Gesture(
            self._tool.action.id, np.array(path), step, radius, self._is_erasing, self._is_adding
        )

    def _finish_gesture(self) -> None:
        gesture, self._path = self._build_gesture(self._path), []
        self._handler.on_gesture_finished(gesture)
        self._pending_stroke = (
            gesture if self._canvas.is_busy and self._tool.shape == GestureShape.STROKE else None
        )
        self._canvas.overlay.update()

    def _clear_pending_stroke(self) -> None:
        if self._pending_stroke:
            self._pending_stroke = None
            self._canvas.overlay.update()

    def _paint_overlay(self, painter: QPainter) -> None:
        viewport = self._canvas.viewport
        path = list(self._path)
        if path and self._tool.shape == GestureShape.POLYGON and self._mouse_px is not None:
            path.append(viewport.to_world(self._mouse_px))
        if gesture := self._build_gesture(path) if path else self._pending_stroke:
            points = [QPointF(x, y) for x, y in viewport.to_screen(gesture.path).tolist()]
            _draw_gesture(painter, gesture, points, self._handler.get_brush_colour())
        if self._mouse_px is not None and self._active_tool.shape == GestureShape.STROKE:
            radius = self._handler.get_brush_radius() / viewport.step
            for pen in create_outline_pens("white"):
                painter.setPen(pen)
                painter.drawEllipse(QPointF(*self._mouse_px), radius, radius)


def _draw_gesture(painter: QPainter, gesture: Gesture, points: list[QPointF], colour: str) -> None:
    shape = get_tool(gesture.tool).shape
    if shape == GestureShape.STROKE:
        paint = QColor("white" if gesture.is_erasing else colour)
        paint.setAlpha(130)
        width = 2 * gesture.radius / gesture.step
        painter.setPen(QPen(paint, width, c=Qt.PenCapStyle.RoundCap, j=Qt.PenJoinStyle.RoundJoin))
        painter.drawPolyline(QPolygonF([points[0] + QPointF(0.01, 0), *points]))
        return
    for pen in create_outline_pens(
        colour if shape == GestureShape.POLYGON and not gesture.is_erasing else "white"
    ):
        painter.setPen(pen)
        if shape == GestureShape.BOX:
            painter.drawRect(QRectF(points[0], points[-1]))
        elif shape in (GestureShape.LASSO, GestureShape.POLYGON):
            painter.drawPolygon(QPolygonF(points))
        elif shape == GestureShape.LINE:
            painter.drawPolyline(QPolygonF(points))


def create_outline_pens(colour: str) -> tuple[QPen, QPen]:
    return QPen(QColor(0, 0, 0, 170), 3), QPen(QColor(colour), 1.4)
