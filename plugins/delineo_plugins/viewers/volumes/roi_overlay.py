"""The box ROI in one plane: its four edges, each with a handle that moves that face."""

from functools import partial
from typing import NamedTuple

import numpy as np
import shapely
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter

from delineo_engine.core.arrays import Array, Box3
from delineo_engine.core.viewport import Viewport
from delineo_engine.core.volumes.plane import ViewPlane
from delineo_engine.core.volumes.slice_numbers import format_slice_range
from delineo_plugins.tools.gestures import DragHandler, create_outline_pens
from delineo_plugins.tools.volume_editor import VolumeEditor
from delineo_plugins.viewers.decorations import Align, draw_label

_HIT_RADIUS_PX, _HANDLE_RADIUS_PX = 8, 4
_SET_COLOUR, _ESTIMATED_COLOUR = "white", "#ff9d2e"


class _Edge(NamedTuple):
    axis: int
    is_upper: bool
    ends_px: Array


def draw_roi(painter: QPainter, editor: VolumeEditor, plane: ViewPlane, viewport: Viewport) -> None:
    """Dotted where the displayed slice lies outside the box."""
    if (roi := editor.roi) is None:
        return
    span = roi.box[plane.axis]
    is_inside = span.start <= editor.display.crosshair[plane.axis] < span.stop
    for edge in _list_edges(roi.box, plane, viewport):
        colour = _ESTIMATED_COLOUR if edge.axis == roi.estimated_axis else _SET_COLOUR
        shadow, line = create_outline_pens(colour)
        line.setStyle(Qt.PenStyle.SolidLine if is_inside else Qt.PenStyle.DotLine)
        for pen in (shadow, line):
            painter.setPen(pen)
            painter.drawLine(QLineF(*edge.ends_px.ravel().tolist()))
        centre = QPointF(*edge.ends_px.mean(axis=0).tolist())
        corner = QPointF(_HANDLE_RADIUS_PX, _HANDLE_RADIUS_PX)
        painter.fillRect(QRectF(centre - corner, centre + corner), QColor(colour))
    painter.setBrush(Qt.BrushStyle.NoBrush)
    text = f"Box: {format_slice_range(editor.annotation.volume, plane.axis, span)}"
    colour = _ESTIMATED_COLOUR if plane.axis == roi.estimated_axis else _SET_COLOUR
    area = QRectF(0, 0, *viewport.size_wh)
    draw_label(painter, area, Align.AlignRight | Align.AlignTop, text, colour)
    painter.setBrush(Qt.BrushStyle.NoBrush)


def find_roi_drag_handler(
    editor: VolumeEditor, plane: ViewPlane, viewport: Viewport, xy: Array, handles_only: bool
) -> DragHandler | None:
    """The face under `xy`. With `handles_only`, the rest of an edge is free to start a lasso."""
    if editor.roi is None:
        return None
    pointer = shapely.Point(viewport.to_screen(xy))

    def measure_distance_px(edge: _Edge) -> float:
        line = shapely.LineString(edge.ends_px)
        return float(pointer.distance(line.centroid if handles_only else line))

    edge = min(_list_edges(editor.roi.box, plane, viewport), key=measure_distance_px)
    if measure_distance_px(edge) > _HIT_RADIUS_PX:
        return None
    return partial(_drag_face, editor, plane, edge)


def _list_edges(box: Box3, plane: ViewPlane, viewport: Viewport) -> list[_Edge]:
    bounds_zyx, edges = np.array([(span.start, span.stop) for span in box]).T - 0.5, []
    for axis in plane.axes_xy:
        for is_upper in (False, True):
            ends_zyx = bounds_zyx.copy()
            ends_zyx[:, plane.axis] = bounds_zyx[:, plane.axis].mean()
            ends_zyx[:, axis] = bounds_zyx[int(is_upper), axis]
            ends_px = viewport.to_screen(
                np.array([plane.convert_voxel_to_world(end) for end in ends_zyx])
            )
            edges.append(_Edge(axis, is_upper, ends_px))
    return edges


def _drag_face(
    editor: VolumeEditor, plane: ViewPlane, edge: _Edge, xy: Array, is_done: bool
) -> None:
    if editor.roi is None or not editor.display.is_open:
        return
    centre_zyx = [(span.start + span.stop - 1) / 2 for span in editor.roi.box]
    point_mm = editor.frame.to_mm(centre_zyx)
    for axis, value in zip(sorted(plane.axes_xy), plane.convert_path_to_section(xy), strict=True):
        point_mm[axis] = value
    position = float(editor.frame.to_index(point_mm)[edge.axis])
    roi = editor.roi.move_face(edge.axis, edge.is_upper, position, editor.frame.shape[edge.axis])
    if roi != editor.roi:
        editor.set_roi(roi)
