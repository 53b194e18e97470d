"""A napari canvas for images rendered off the GUI thread, under an overlay that handles the mouse.

napari transforms the previous image while the next is rendered. Its layers are created once and
never removed, and it receives no key, mouse or drop events, so its shortcuts cannot fire.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image
from napari.qt import QtViewer
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QWidget

from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.overlay import BACKDROP_RGB
from delineo_engine.core.viewport import Viewport
from delineo_engine.services.viewing import Scene
from delineo_plugins.workers import JobRunner, LatestRequestWorker

_MAX_PIXEL_COUNT = 4e6


class OverlayWidget(QWidget):
    """A transparent widget on which `paint_callbacks` paint, in screen pixels."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.paint_callbacks: list[Callable[[QPainter], None]] = []
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setStyleSheet("background: transparent")

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for paint in self.paint_callbacks:
                painter.save()
                paint(painter)
                painter.restore()


class Canvas(QWidget):
    moved = Signal()
    rendered = Signal()

    def __init__(self, jobs: JobRunner) -> None:
        super().__init__()
        self.viewport = Viewport()
        self.extent: Bounds = (0, 0, 1, 1)
        self._finest_step = 1.0
        self._is_fitted = True
        self._scene: Scene | None = None
        self._worker = LatestRequestWorker(jobs)
        self._viewer = ViewerModel()
        self._viewer.canvas.background_color_override = np.divide(BACKDROP_RGB, 255)
        self._qt_viewer = QtViewer(self._viewer)
        self._qt_viewer.setParent(self)
        self._qt_viewer.setAcceptDrops(False)
        self._qt_viewer.setEnabled(False)
        self._qt_viewer.widget(0).layout().setContentsMargins(0, 0, 0, 0)
        self._qt_viewer.dims.hide()
        self._coarse_layer, self._fine_layer = (
            self._viewer.add_image(
                np.zeros((2, 2, 3), np.uint8), rgb=True, visible=False, interpolation2d="linear"
            )
            for _ in range(2)
        )
        self.overlay = OverlayWidget(self)
        self.setMinimumSize(120, 120)

    @property
    def is_busy(self) -> bool:
        return self._worker.is_busy

    @property
    def rendered_image(self) -> Array:
        """The most recently rendered RGB image."""
        return np.asarray(self._fine_layer.data)

    def reset_view(self, extent: Bounds = (0, 0, 1, 1), finest_step: float = 1) -> None:
        """Prepare for a new image: hide both layers, and discard pending renders."""
        self._worker.discard_requests()
        self._scene = None
        for layer in (self._coarse_layer, self._fine_layer):
            if layer.visible:
                layer.visible = False
        self.extent, self._finest_step = extent, finest_step
        self.fit_to_extent()

    def set_coarse_image(self, rgb: Array) -> None:
        """Set a low-resolution image of the whole extent, visible outside the rendered viewport."""
        _set_layer_image(self._coarse_layer, rgb, self.extent)
        self._update_camera()

    def request_render(self, scene: Scene | None = None) -> None:
        """Render `scene`, or the previous scene, on the worker thread."""
        scene = self._scene = scene or self._scene
        if scene is None or not self.isVisible():
            return
        max_pixel_ratio = (_MAX_PIXEL_COUNT / np.prod(self.viewport.size_wh)) ** 0.5
        viewport = self.viewport.scale_resolution(
            min(self.devicePixelRatioF(), max(max_pixel_ratio, 1))
        )
        self._worker.submit_request(
            lambda: scene.render(viewport), lambda rgb: self._on_rendered(rgb, viewport)
        )

    def set_viewport(self, viewport: Viewport) -> None:
        self._is_fitted = False
        max_step = 2 * viewport.fit_to_extent(self.extent).step
        step = float(
            np.clip(
                viewport.step,
                min(self._finest_step / 16, max_step),
                max(max_step, self._finest_step),
            )
        )
        self._apply_viewport(
            viewport.centre_on(np.clip(viewport.centre_xy, self.extent[:2], self.extent[2:]), step)
        )

    def zoom_by(self, factor: float, anchor_xy: Array | None = None) -> None:
        anchor = np.array(self.viewport.centre_xy) if anchor_xy is None else anchor_xy
        step = self.viewport.step / factor
        if step >= self._finest_step / 16 or factor < 1:
            self.set_viewport(self.viewport.zoom_about(step, anchor))

    def fit_to_extent(self) -> None:
        self._is_fitted = True
        self._apply_viewport(self.viewport.fit_to_extent(self.extent))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._qt_viewer.setGeometry(self.rect())
        self.overlay.setGeometry(self.rect())
        resized = replace(self.viewport, size_wh=(max(self.width(), 1), max(self.height(), 1)))
        self._apply_viewport(resized.fit_to_extent(self.extent) if self._is_fitted else resized)

    def showEvent(self, event: object) -> None:
        self.request_render()

    def _apply_viewport(self, viewport: Viewport) -> None:
        self.viewport = viewport
        if self._coarse_layer.visible or self._fine_layer.visible:
            self._update_camera()
        self.request_render()
        self.overlay.update()
        self.moved.emit()

    def _update_camera(self) -> None:
        camera = self._viewer.scene.camera
        camera.center, camera.zoom = (0, *self.viewport.centre_xy[::-1]), 1 / self.viewport.step

    def _on_rendered(self, rgb: Array, viewport: Viewport) -> None:
        _set_layer_image(self._fine_layer, rgb, viewport.bounds)
        self._update_camera()  # napari handles a resize late, and then changes its zoom.
        self.rendered.emit()


def _set_layer_image(layer: Image, rgb: Array, bounds: Bounds) -> None:
    x0, y0, x1, y1 = bounds
    dy, dx = (y1 - y0) / rgb.shape[0], (x1 - x0) / rgb.shape[1]
    matrix = np.array([[dy, 0, y0 + dy / 2], [0, dx, x0 + dx / 2], [0, 0, 1]])
    if not np.array_equal(layer.data, rgb):
        layer.data = rgb
    if not np.array_equal(layer.affine.affine_matrix, matrix):
        layer.affine = matrix
    if not layer.visible:
        layer.visible = True
