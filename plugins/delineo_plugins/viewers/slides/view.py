"""The slide view, the window's central widget for a slide."""

from typing import Any

import numpy as np
from PySide6.QtCore import QRectF, Qt, QTimer
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QVBoxLayout, QWidget

from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.resampling import read_overview
from delineo_engine.core.slides.slide import PLAUSIBLE_MPP_RANGE
from delineo_engine.services.viewing import SlidePixelCache, SlideScene
from delineo_plugins.tools.gestures import Gesture, GestureRecognizer
from delineo_plugins.tools.slide_editor import SlideEditor
from delineo_plugins.viewers.canvas import Canvas
from delineo_plugins.viewers.decorations import Align, draw_label, draw_scale_bar
from delineo_plugins.viewers.slides.channel_bar import ChannelBar
from delineo_plugins.viewers.slides.overview_map import OverviewMap
from delineo_plugins.workers import LatestRequestWorker
from delineo_plugins.workspace import Workspace

_MPP_AT_1X = 10
"""By the scanners' convention that 0.25 microns a pixel is 40x."""


class SlideView(QWidget):
    editor: SlideEditor
    is_loaded = True
    _pixel_cache: SlidePixelCache

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._is_open = False
        self.canvas = Canvas(workspace.jobs)
        self.canvases = [self.canvas]
        self.canvas.overlay.paint_callbacks.append(self._paint_overlay)
        self.gesture_recognizers = [
            GestureRecognizer(self.canvas, self, lambda: workspace.settings)
        ]
        self.overview_map = OverviewMap(self.canvas)
        self._overview_worker = LatestRequestWorker(workspace.jobs)
        self._settle_timer = QTimer(self, singleShot=True, interval=400)
        self._settle_timer.timeout.connect(self._prepare_tool)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addWidget(self.canvas, 1)
        self.channel_bar = ChannelBar(workspace.jobs)
        layout.addWidget(self.channel_bar)
        self.channel_bar.changed.connect(self._render_slide)
        self.canvas.moved.connect(self._on_moved)
        self.canvas.rendered.connect(self.canvas.overlay.update)
        workspace.settings_changed.connect(self._request_render)
        workspace.classes_changed.connect(self._request_render)

    def attach_editor(self, editor: SlideEditor, state: dict[str, Any]) -> None:
        slide = editor.annotation.slide
        self.editor, self._is_open = editor, True
        self.channel_bar.set_slide(slide, state.get("channels"))
        self.canvas.reset_view(slide.bounds)
        if "centre_xy" in state:
            self.canvas.set_viewport(
                self.canvas.viewport.centre_on(state["centre_xy"], state["step"])
            )
        editor.changed.connect(self._request_render)
        editor.point_view_requested.connect(self._zoom_to_point)
        editor.bounds_view_requested.connect(self._zoom_to_bounds)
        self._render_slide()

    def get_state(self) -> dict[str, Any]:
        """Return the viewport and the channel settings, which `attach_editor` restores."""
        field = {"centre_xy": self.canvas.viewport.centre_xy, "step": self.canvas.viewport.step}
        return field | self.channel_bar.get_state()

    def detach_editor(self) -> None:
        self._is_open = False
        self._overview_worker.discard_requests()
        self.channel_bar.set_slide(None)
        self.overview_map.set_image(None)
        self.canvas.reset_view()
        del self.editor, self._pixel_cache

    def zoom_by(self, factor: float) -> None:
        self.canvas.zoom_by(factor)

    def set_magnification(self, magnification: float) -> None:
        if (mpp_xy := self.editor.annotation.slide.mpp_xy) is None:
            raise DelineoError(
                "The pixel size is unknown, and so is the magnification. Set it first."
            )
        viewport = self.canvas.viewport
        self.canvas.set_viewport(
            viewport.centre_on(np.array(viewport.centre_xy), _MPP_AT_1X / magnification / mpp_xy[0])
        )

    def on_arrow_key(self, right: int, down: int) -> None:
        viewport = self.canvas.viewport
        offset_xy = np.multiply((right, down), viewport.size_wh) * viewport.step * 0.4
        self.canvas.set_viewport(viewport.centre_on(viewport.centre_xy + offset_xy))

    def get_brush_radius(self) -> float:
        return self._workspace.settings.brush_px / 2 * self.canvas.viewport.step

    def get_brush_colour(self) -> str:
        return self.editor.label_class.colour

    def on_gesture_finished(self, gesture: Gesture) -> None:
        self._workspace.jobs.run_guarded(lambda: self.editor.apply_gesture(gesture))

    def on_hover(self, xy: Array) -> None:
        x, y = np.floor(xy).astype(int)
        inside = 0 <= x < self.canvas.extent[2] and 0 <= y < self.canvas.extent[3]
        self._workspace.readout.emit(f"x {x:,}   y {y:,}" if inside else "")

    def on_wheel(self, notches: float, xy: Array, with_control: bool) -> None:
        self.canvas.zoom_by(1.3**notches, xy)

    def on_drag(self, button: Qt.MouseButton, xy: Array, delta_px: Array) -> None:
        viewport = self.canvas.viewport
        self.canvas.set_viewport(viewport.centre_on(viewport.centre_xy - delta_px * viewport.step))

    def on_double_click(self, xy: Array) -> None:
        self.canvas.zoom_by(2, xy)

    def _render_slide(self) -> None:
        """Discards the cached pixels, which depend on the channel settings."""
        slide, channels = self.editor.annotation.slide, self.channel_bar.channels
        self._pixel_cache = SlidePixelCache(self.editor.annotation, channels)
        self._overview_worker.discard_requests()
        self._overview_worker.submit_request(
            lambda: read_overview(slide, 1024, for_display=True, channels=channels),
            self._show_overview,
        )
        self._request_render()

    def _request_render(self) -> None:
        if self._is_open:
            editor = self.editor
            self.canvas.request_render(
                SlideScene(
                    self._pixel_cache,
                    editor.annotation,
                    self._workspace.settings,
                    editor.selection,
                    editor.proposal,
                    editor.comparison,
                )
            )
            self.gesture_recognizers[0].update_cursor()
            self._settle_timer.start()

    def _on_moved(self) -> None:
        if self._is_open:
            self.editor.view_bounds = self.canvas.viewport.bounds
            self._settle_timer.start()

    def _prepare_tool(self) -> None:
        if self._is_open:
            self.editor.prepare_tool()

    def _show_overview(self, rgb: Array) -> None:
        self._pixel_cache.overview = rgb
        self.canvas.set_coarse_image(rgb)
        self.overview_map.set_image(rgb)

    def _zoom_to_point(self, xy: Array) -> None:
        mpp = (self.editor.annotation.slide.mpp_xy or (0.25,))[0]
        self.canvas.set_viewport(
            self.canvas.viewport.centre_on(xy, min(self.canvas.viewport.step, 0.2 / mpp))
        )

    def _zoom_to_bounds(self, bounds: Bounds) -> None:
        """Fit `bounds` with a margin, at no less than 0.07 µm per screen pixel."""
        viewport = self.canvas.viewport.fit_to_extent(bounds)
        mpp = (self.editor.annotation.slide.mpp_xy or (1,))[0]
        step = max(1.6 * viewport.step, 0.07 / mpp)
        self.canvas.set_viewport(viewport.centre_on(np.array(viewport.centre_xy), step))

    def _paint_overlay(self, painter: QPainter) -> None:
        if not self._is_open:
            return
        area, step = QRectF(self.canvas.rect()), self.canvas.viewport.step
        mpp_xy = self.editor.annotation.slide.mpp_xy
        draw_scale_bar(painter, area, step * (mpp_xy or (1,))[0], self.editor.size_unit)
        power = f"{1 / step:.0%}"
        if mpp_xy:
            objective_power = float(f"{_MPP_AT_1X / step / mpp_xy[0]:.2g}")
            source = "as you set it" if self.editor.annotation.slide.user_mpp else "from the file"
            power = f"{mpp_xy[0]:.3g} µm a pixel, {source}"
            if mpp_xy[0] <= PLAUSIBLE_MPP_RANGE[1]:  # A radiograph has no objective.
                power += f"    {objective_power:g}×"
        draw_label(painter, area, Align.AlignRight | Align.AlignBottom, power)
        settings = self._workspace.settings
        visibility = {"Nuclei": settings.show_nuclei, "Regions": settings.show_regions}
        hidden = (
            " and ".join(name for name in visibility if not visibility[name])
            if settings.show_masks
            else "Outlines"
        )
        note = hidden and f"{hidden.capitalize()} hidden"
        if not note and self._pixel_cache.shows_density:
            note = "Nuclei are shown as density, from blue to yellow. Zoom in for outlines."
        draw_label(painter, area, Align.AlignLeft | Align.AlignTop, note, "#ffd666")
