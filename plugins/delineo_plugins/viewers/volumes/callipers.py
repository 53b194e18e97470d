"""Each lesion's diameters, drawn on its slice with ends that the move tool can drag."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtCore import QLineF, QObject, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QPainter

from delineo_engine.core.arrays import Array
from delineo_engine.core.viewport import Viewport
from delineo_engine.core.volumes.plane import ViewPlane
from delineo_plugins.tools.gestures import DragHandler, create_outline_pens
from delineo_plugins.tools.volume_editor import VolumeEditor
from delineo_plugins.viewers.decorations import Align, draw_label

if TYPE_CHECKING:
    from delineo_engine.services.measurement_views import Callipers, CalliperStore, Finding

_HIT_RADIUS_PX, _HANDLE_RADIUS_PX = 8, 3
_AUTOMATIC_COLOUR, _MANUAL_COLOUR = "white", "#7fe3ff"


class CalliperOverlay(QObject):
    """One instance per editor, shared by its plane views and the measurement panel."""

    changed = Signal()
    moved = Signal(object)
    """The finding whose calliper endpoint was just released."""

    def __init__(self, editor: VolumeEditor) -> None:
        super().__init__(editor)
        self._editor = editor
        self._callipers_by_finding: dict[Finding, Callipers] = {}

    @classmethod
    def get_or_create(cls, editor: VolumeEditor) -> CalliperOverlay:
        return editor.findChild(cls) or cls(editor)

    @property
    def store(self) -> CalliperStore:
        from delineo_engine.services.measurement_views import get_calliper_store

        return get_calliper_store(self._editor.annotation)

    def set_findings(self, findings: list[Finding]) -> None:
        self._callipers_by_finding = {each: each.callipers for each in findings if each.callipers}
        self.changed.emit()

    def find_drag_handler(self, plane: ViewPlane, xy: Array, step: float) -> DragHandler | None:
        ends = [
            (float(np.hypot(*(plane.convert_voxel_to_world(voxel) - xy))), end, finding)
            for finding, callipers in self._get_visible_callipers(plane).items()
            for end, voxel in enumerate(callipers.ends_zyx)
        ]
        if not ends:
            return None
        distance, end, finding = min(ends, key=lambda each: each[:2])
        drag_handler = partial(
            self._drag_endpoint, plane, finding, self._callipers_by_finding[finding], end
        )
        return drag_handler if distance <= _HIT_RADIUS_PX * step else None

    def draw_callipers(self, painter: QPainter, plane: ViewPlane, viewport: Viewport) -> None:
        for callipers in self._get_visible_callipers(plane).values():
            screen = viewport.to_screen(
                np.array([plane.convert_voxel_to_world(v) for v in callipers.ends_zyx])
            )
            points = [QPointF(x, y) for x, y in screen.tolist()]
            colour = _MANUAL_COLOUR if callipers.is_manual else _AUTOMATIC_COLOUR
            painter.setBrush(Qt.BrushStyle.NoBrush)
            for pen in create_outline_pens(colour):
                painter.setPen(pen)
                painter.drawLines([QLineF(*points[:2]), QLineF(*points[2:])])
                for point in points:
                    painter.drawEllipse(point, _HANDLE_RADIUS_PX, _HANDLE_RADIUS_PX)
            diameters = callipers.diameters
            text = (
                f"{diameters.longest:.1f} × {diameters.perpendicular:.1f} {self._editor.size_unit}"
            )
            label_rect = QRectF(screen[:, 0].mean() - 150, screen[:, 1].max() + 4, 300, 60)
            alignment = Align.AlignHCenter | Align.AlignTop
            draw_label(
                painter, label_rect, alignment, text + ", by hand" * callipers.is_manual, colour
            )

    def _get_visible_callipers(self, plane: ViewPlane) -> dict[Finding, Callipers]:
        if not self._editor.workspace.settings.show_masks:
            return {}
        current_slice = plane.axis, self._editor.display.crosshair[plane.axis]
        return {
            f: c
            for f, c in self._callipers_by_finding.items()
            if (c.axis, c.diameters.index) == current_slice
        }

    def _drag_endpoint(
        self,
        plane: ViewPlane,
        finding: Finding,
        initial: Callipers,
        endpoint_index: int,
        xy: Array,
        is_done: bool,
    ) -> None:
        editor, store = self._editor, self.store
        if not editor.display.is_open:
            return
        k, row, column = np.rint(initial.ends_zyx[0]).astype(int).tolist()
        point_mm = plane.create_section((k, row, column)).to_frame_mm(
            *plane.convert_path_to_section(xy)
        )
        moved = store.move_endpoint(
            finding.lesion, initial, endpoint_index, np.array(editor.frame.to_index(point_mm))
        )
        if finding in self._callipers_by_finding:
            self._callipers_by_finding[finding] = moved
            self.changed.emit()
        if is_done:
            editor.jobs.run_guarded(lambda: store.save_callipers(finding.lesion, moved))
            self.moved.emit(finding)
