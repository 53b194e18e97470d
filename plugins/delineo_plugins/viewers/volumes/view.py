"""The three-plane view, the window's central widget for a volume."""

from functools import partial
from typing import Any

from PySide6.QtWidgets import QGridLayout, QWidget

from delineo_engine.core.volumes.plane import PLANES
from delineo_plugins.tools.volume_editor import VolumeEditor
from delineo_plugins.viewers.volumes.plane_view import PlaneView
from delineo_plugins.workspace import Workspace


class VolumeView(QWidget):
    editor: VolumeEditor

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.planes = {name: PlaneView(workspace, name) for name in PLANES}
        self.canvases = [view.canvas for view in self.planes.values()]
        self.gesture_recognizers = [view.gesture_recognizer for view in self.planes.values()]
        self._is_enlarged = False
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(3)
        for view in self.planes.values():
            self._grid.addWidget(view)
            view.enlarge_requested.connect(partial(self._toggle_enlarged, view))

    def attach_editor(self, editor: VolumeEditor, state: dict[str, Any]) -> None:
        """Display the volume of `editor`, with the acquisition plane as the largest."""
        self.editor = editor
        for view in self.planes.values():
            view.attach_editor(editor)
        editor.last_plane = self._acquisition_view.plane
        self._arrange_planes(self._acquisition_view if self._is_flat else None)

    def get_state(self) -> dict[str, Any]:
        return self.editor.display.get_state()

    def detach_editor(self) -> None:
        for view in self.planes.values():
            view.detach_editor()
        del self.editor

    def on_arrow_key(self, right: int, down: int) -> None:
        """Scroll the plane under the mouse, or else the last active plane."""
        last = self.planes[self.editor.last_plane.name]
        view = next((view for view in self.planes.values() if view.underMouse()), last)
        view.scroll_by((right - down) * view.plane.slice_direction)

    def zoom_by(self, factor: float) -> None:
        for view in self.planes.values():
            view.zoom_by(factor)

    @property
    def is_loaded(self) -> bool:
        return self.editor.display.is_loaded

    @property
    def _is_flat(self) -> bool:
        """Whether the volume has one slice or no geometry, so that reformats are meaningless."""
        volume = self.editor.annotation.volume
        return volume.geometry is None or volume.shape[0] == 1

    @property
    def _acquisition_view(self) -> PlaneView:
        return next(view for view in self.planes.values() if view.plane.axis == 0)

    def _toggle_enlarged(self, view: PlaneView) -> None:
        if not self._is_flat:
            self._arrange_planes(None if self._is_enlarged else view)

    def _arrange_planes(self, enlarged_view: PlaneView | None) -> None:
        self._is_enlarged = enlarged_view is not None
        large = enlarged_view or self._acquisition_view
        self._grid.addWidget(large, 0, 0, 2, 1)
        for row, view in enumerate(view for view in self.planes.values() if view is not large):
            self._grid.addWidget(view, row, 1)
        for view in self.planes.values():
            view.setVisible(view is large or enlarged_view is None)
        self._grid.setColumnStretch(0, 5)
        self._grid.setColumnStretch(1, 0 if enlarged_view else 3)
