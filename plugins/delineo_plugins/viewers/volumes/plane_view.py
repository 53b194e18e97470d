"""One of a volume's three planes."""

import numpy as np
from PySide6.QtCore import QEvent, QLineF, QPointF, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QPainter, QPen
from PySide6.QtWidgets import QVBoxLayout, QWidget

from delineo_engine.core.arrays import Array, Bounds, Box3
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.volumes.plane import ViewPlane
from delineo_engine.core.volumes.slice_numbers import format_slice_position, get_slice_numbers
from delineo_engine.services.viewing import PlaneScene
from delineo_plugins.tools.gestures import (
    DragHandler,
    Gesture,
    GestureRecognizer,
    create_outline_pens,
)
from delineo_plugins.tools.registry import ViewSnapshot
from delineo_plugins.tools.settings import Tool
from delineo_plugins.tools.volume_editor import VolumeEditor
from delineo_plugins.viewers.canvas import Canvas
from delineo_plugins.viewers.decorations import Align, draw_label, draw_scale_bar
from delineo_plugins.viewers.volumes.callipers import CalliperOverlay
from delineo_plugins.viewers.volumes.roi_overlay import draw_roi, find_roi_drag_handler
from delineo_plugins.viewers.volumes.slice_slider import SliceSlider
from delineo_plugins.workspace import Workspace

_EDGE_ALIGNMENTS = {
    (0, -1): Align.AlignLeft | Align.AlignVCenter,
    (0, 1): Align.AlignRight | Align.AlignVCenter,
    (1, -1): Align.AlignHCenter | Align.AlignTop,
    (1, 1): Align.AlignHCenter | Align.AlignBottom,
}


class PlaneView(QWidget):
    enlarge_requested = Signal()
    editor: VolumeEditor
    plane: ViewPlane

    def __init__(self, workspace: Workspace, name: str) -> None:
        super().__init__()
        self._workspace, self.name = workspace, name
        self._is_open = False
        self._drawn_at_mm: float | None = None
        self._wheel_remainder = 0.0
        self._hovered_xy: Array | None = None
        self.canvas = Canvas(workspace.jobs)
        self.canvas.overlay.paint_callbacks.append(self._paint_overlay)
        self.gesture_recognizer = GestureRecognizer(self.canvas, self, lambda: workspace.settings)
        self.gesture_recognizer.find_drag_handler = self._find_drag_handler
        self.gesture_recognizer.drag_tools.add(Tool.SELECT)
        self.slider = SliceSlider()
        self.slider.slice_selected.connect(lambda to: self.scroll_by(to - self.slider.slice_index))
        self._settle_timer = QTimer(self, singleShot=True, interval=400)
        self._settle_timer.timeout.connect(self._prepare_tool)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addWidget(self.canvas, 1)
        layout.addWidget(self.slider)
        self.canvas.moved.connect(self._settle_timer.start)
        workspace.settings_changed.connect(self._request_render)
        workspace.classes_changed.connect(self._request_render)

    def attach_editor(self, editor: VolumeEditor) -> None:
        self.editor, self.plane, self._is_open = (
            editor,
            ViewPlane.from_name(editor.frame, self.name),
            True,
        )
        self.canvas.reset_view(self.plane.extent, self.plane.finest_step)
        numbers = get_slice_numbers(editor.annotation.volume, self.plane.axis)
        self.slider.slice_count, self.slider.is_reversed = len(numbers), numbers[0] > numbers[-1]
        editor.changed.connect(self._request_render)
        editor.display.changed.connect(self._request_render)
        editor.display.moved.connect(self._on_crosshair_moved)
        editor.display.crosshair_placed.connect(self._reveal_crosshair)
        editor.lesions_changed.connect(self._update_slider_marks)
        editor.changed.connect(self._update_slider_preview)
        CalliperOverlay.get_or_create(editor).changed.connect(self.canvas.overlay.update)
        self._request_render()

    def detach_editor(self) -> None:
        self._is_open, self._drawn_at_mm, self.slider.marks = False, None, []
        self.slider.preview = None
        self._clear_hover()
        self.canvas.reset_view()
        del self.editor

    def leaveEvent(self, event: QEvent) -> None:
        self._clear_hover()

    def zoom_by(self, factor: float) -> None:
        """Zoom with the crosshair as the anchor."""
        self.canvas.zoom_by(factor, self._crosshair_xy)

    def scroll_by(self, slices: int) -> None:
        self.editor.last_plane = self.plane
        self.gesture_recognizer.close_polygon()
        self.editor.display.step_slice(self.plane.axis, slices)

    def get_brush_radius(self) -> float:
        return self._workspace.settings.brush_mm / 2

    def get_brush_colour(self) -> str:
        return self.editor.label_class.colour

    def on_gesture_finished(self, gesture: Gesture) -> None:
        self._workspace.jobs.run_guarded(
            lambda: self.editor.apply_gesture(gesture, self.plane, self._get_snapshot)
        )

    def on_hover(self, xy: Array) -> None:
        display, voxel = self.editor.display, self._find_voxel(xy)
        self._hovered_xy, text = xy, ""
        if (
            _contains_point(self.plane.extent, xy)
            and display.voxels is not None
            and display.can_show(self.plane.axis)
        ):
            unit = (
                f" {display.displayed_volume.unit.symbol}" if display.displayed_volume.unit else ""
            )
            number = get_slice_numbers(self.editor.annotation.volume)[voxel[0]]
            text = (
                f"{display.voxels[voxel]:.6g}{unit}     slice {number}     "
                f"voxel index {voxel[2]}, {voxel[1]}, {voxel[0]}"
            )
        self._workspace.readout.emit(text)

    def on_wheel(self, notches: float, xy: Array, with_control: bool) -> None:
        if with_control:
            self.canvas.zoom_by(1.2**notches, xy)
            return
        notch_count = int(self._wheel_remainder + notches)  # A touchpad sends fractions of a notch.
        self._wheel_remainder += notches - notch_count
        self.scroll_by(notch_count * self.plane.slice_direction)
        self.on_hover(xy)

    def on_drag(self, button: Qt.MouseButton, xy: Array, delta_px: Array) -> None:
        display = self.editor.display
        if button == Qt.MouseButton.RightButton:
            width, level = display.window_wl
            display.set_window(width * 1.006 ** delta_px[0], level + width * delta_px[1] / 300)
        elif _contains_point(self.canvas.viewport.bounds, xy):
            display.go_to_voxel(self._find_voxel(xy))

    def on_double_click(self, xy: Array) -> None:
        self.enlarge_requested.emit()

    @property
    def _crosshair_xy(self) -> Array:
        return self.plane.convert_voxel_to_world(self.editor.display.crosshair)

    def _clear_hover(self) -> None:
        self._hovered_xy = None
        self._workspace.readout.emit("")

    def _find_drag_handler(self, xy: Array) -> DragHandler | None:
        if not self._is_open:
            return None
        viewport = self.canvas.viewport
        if self._workspace.settings.tool == Tool.SELECT:
            return find_roi_drag_handler(self.editor, self.plane, viewport, xy, handles_only=True)
        drag_handler = CalliperOverlay.get_or_create(self.editor).find_drag_handler(
            self.plane, xy, viewport.step
        )
        return drag_handler or find_roi_drag_handler(
            self.editor, self.plane, viewport, xy, handles_only=False
        )

    def _find_voxel(self, xy: Array) -> tuple[int, int, int]:
        section = self.plane.create_section(self.editor.display.crosshair)
        return self.editor.frame.find_nearest_voxel(
            section.to_frame_mm(*self.plane.convert_path_to_section(xy))
        )

    def _build_scene(self) -> PlaneScene | None:
        editor, display = self.editor, self.editor.display
        if display.voxels is None or not display.can_show(self.plane.axis):
            return None
        return PlaneScene(
            editor.annotation,
            display.voxels,
            self.plane,
            self.plane.create_section(display.crosshair),
            display.window_wl,
            display.displayed_volume.is_inverted,
            self._workspace.settings,
            editor.proposal,
            editor.comparison,
            editor.selected_lesions,
        )

    def _get_snapshot(self) -> ViewSnapshot:
        if (scene := self._build_scene()) is None:
            raise InvalidStateError("This slice has not been read yet.")
        editor = self.editor
        key = (
            editor.annotation.volume.fingerprint,
            editor.display.displayed_volume.fingerprint,
            self.name,
        )
        state = (*key, scene.section.position_mm, scene.window_wl)
        return ViewSnapshot(state, scene.surface, self.canvas.viewport.bounds)

    def _prepare_tool(self) -> None:
        if (
            self._is_open
            and self.editor.last_plane.name == self.name
            and self.editor.display.is_loaded
        ):
            self.editor.prepare_tool(self._get_snapshot)

    def _request_render(self) -> None:
        if not self._is_open:
            return
        if scene := self._build_scene():
            self._drawn_at_mm = scene.section.position_mm
            self.canvas.request_render(scene)
        else:
            self._drawn_at_mm = None
            self.canvas.reset_view(self.plane.extent, self.plane.finest_step)
        self.slider.slice_index = self.editor.display.crosshair[self.plane.axis]
        self.slider.update()
        self.gesture_recognizer.update_cursor()
        if self._hovered_xy is not None:
            self.on_hover(self._hovered_xy)
        self._settle_timer.start()

    def _on_crosshair_moved(self) -> None:
        if (
            self.plane.create_section(self.editor.display.crosshair).position_mm
            != self._drawn_at_mm
        ):
            self._request_render()
        self.canvas.overlay.update()

    def _reveal_crosshair(self) -> None:
        viewport, xy = self.canvas.viewport, self._crosshair_xy
        if not _contains_point(viewport.bounds, xy):
            self.canvas.set_viewport(viewport.centre_on(xy))

    def _update_slider_marks(self) -> None:
        if not self._is_open:
            return
        masks, classes = (
            self.editor.annotation.masks,
            self.editor.annotation.classes.get_classes_by_id(),
        )
        self.slider.marks = [
            (masks.compute_slice_occupancy(each, self.plane.axis), classes[each].colour)
            for each in masks.list_class_ids()
        ]
        self.slider.update()

    def _update_slider_preview(self) -> None:
        if not self._is_open:
            return
        self.slider.preview = None
        if change := self.editor.proposal:
            changed = np.moveaxis(change.after != change.before, self.plane.axis, 0)
            self.slider.preview = np.zeros(self.slider.slice_count, bool)
            self.slider.preview[change.box[self.plane.axis]] = changed.any(axis=(1, 2))
        self.slider.update()

    def _paint_overlay(self, painter: QPainter) -> None:
        if not self._is_open:
            return
        editor, area, viewport = self.editor, QRectF(self.canvas.rect()), self.canvas.viewport
        x, y = viewport.to_screen(self._crosshair_xy).tolist()
        painter.setPen(QPen(QColor(91, 155, 230, 130), 1))
        for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            painter.drawLine(QLineF(x + 14 * dx, y + 14 * dy, x + 5000 * dx, y + 5000 * dy))
        draw_roi(painter, editor, self.plane, viewport)
        if editor.comparison and (box := editor.comparison.get_current_box()):
            self._draw_box(painter, box, Qt.PenStyle.SolidLine, 6)
        CalliperOverlay.get_or_create(editor).draw_callipers(painter, self.plane, viewport)
        geometry = editor.annotation.volume.geometry
        is_oriented = geometry is not None and geometry.is_oriented
        for (axis, sign), alignment in _EDGE_ALIGNMENTS.items() if is_oriented else ():
            draw_label(
                painter, area, alignment, self.plane.format_orientation_label(axis, sign), "#ffd666"
            )
        name = self.name if is_oriented else "Image"
        volume, index = editor.annotation.volume, self.slider.slice_index
        title = f"{name} {format_slice_position(volume, self.plane.axis, index)}"
        hidden = "" if self._workspace.settings.show_masks else "\nMasks hidden"
        draw_label(painter, area, Align.AlignLeft | Align.AlignTop, title + hidden)
        draw_scale_bar(painter, area, viewport.step, editor.size_unit)
        if self._drawn_at_mm is None:
            draw_label(painter, area, Align.AlignCenter, "Not read yet")
        else:
            width, level = editor.display.window_wl
            style = "z.0f" if width >= 20 else ".3g"
            text = f"W {width:{style}}  L {level:{style}}"
            draw_label(painter, area, Align.AlignRight | Align.AlignBottom, text)

    def _draw_box(self, painter: QPainter, box: Box3, style: Qt.PenStyle, margin_px: int) -> None:
        ends = np.array([(span.start, span.stop) for span in box]).T - 0.5
        first, last = (
            self.canvas.viewport.to_screen(self.plane.convert_voxel_to_world(end)) for end in ends
        )
        rectangle = QRectF(QPointF(*first), QPointF(*last)).normalized()
        shadow, line = create_outline_pens("white")
        line.setStyle(style)
        for pen in (shadow, line):
            painter.setPen(pen)
            painter.drawRect(rectangle.adjusted(-margin_px, -margin_px, margin_px, margin_px))


def _contains_point(bounds: Bounds, xy: Array) -> bool:
    x0, y0, x1, y1 = bounds
    return bool(x0 <= xy[0] < x1 and y0 <= xy[1] < y1)
