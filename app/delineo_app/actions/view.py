"""The View menu."""

from typing import TYPE_CHECKING

from delineo_app.central_widget import MAGNIFICATIONS
from delineo_plugins.actions import ActionSpec, require_editor
from delineo_plugins.tools.volume_editor import VolumeEditor
from delineo_plugins.viewers.slides.view import SlideView
from delineo_resources.window_presets import WINDOW_PRESETS

if TYPE_CHECKING:
    from delineo_app.window import MainWindow

_OVERLAYS, _ZOOM, _PRESETS = "View/1_overlays", "View/2_zoom", "View/3_presets"
_ARROW_DIRECTIONS_XY = {"Left": (-1, 0), "Right": (1, 0), "Up": (0, -1), "Down": (0, 1)}


class ViewActions:
    def __init__(self, window: MainWindow) -> None:
        self._window, register = window, window.action_registry.register_action
        window.action_registry.register_handlers(self)
        for number, power in enumerate(MAGNIFICATIONS, 1):
            spec = ActionSpec(
                f"power_{power}", f"{power}×", _ZOOM, f"Ctrl+{number}", kind="slide", args=(power,)
            )
            register(spec, self.set_magnification)
        for number, name in enumerate(WINDOW_PRESETS, 1):
            spec = ActionSpec(
                f"window_{name}",
                f"{name} window",
                _PRESETS,
                str(number),
                kind="volume",
                args=(name,),
            )
            register(spec, self.apply_window_preset)
        spec = ActionSpec("window_auto", "Automatic window", _PRESETS, "0", kind="volume")
        register(spec, self.apply_automatic_window)
        for key, direction_xy in _ARROW_DIRECTIONS_XY.items():
            spec = ActionSpec(
                key, key, keys=key, auto_repeat=True, palette=False, args=direction_xy
            )
            register(spec, self.move_view)

    @ActionSpec(
        "masks",
        "Show outlines",
        _OVERLAYS,
        "H",
        "G S H",
        toggled="show_masks",
        short_title="Outlines",
        args=("show_masks",),
    )
    @ActionSpec(
        "nuclei",
        "Show nuclei",
        _OVERLAYS,
        "D",
        kind="slide",
        toggled="show_nuclei",
        args=("show_nuclei",),
    )
    @ActionSpec(
        "regions",
        "Show regions",
        _OVERLAYS,
        "A",
        kind="slide",
        toggled="show_regions",
        args=("show_regions",),
    )
    @ActionSpec(
        "filled",
        "Fill outlines",
        _OVERLAYS,
        "F",
        "Shift+F",
        toggled="filled",
        short_title="Filled",
        args=("filled",),
    )
    def toggle_setting(self, name: str) -> None:
        workspace = self._window.workspace
        workspace.update_settings(**{name: not getattr(workspace.settings, name)})

    @ActionSpec("fit", "Fit to the window", _ZOOM, "Ctrl+0", short_title="Fit")
    def fit_view(self) -> None:
        for canvas in self._window.central_widget.require_view().canvases:
            canvas.fit_to_extent()

    @ActionSpec("zoom_in", "Zoom in", _ZOOM, "+ =", auto_repeat=True, args=(1.5,))
    @ActionSpec("zoom_out", "Zoom out", _ZOOM, "-", auto_repeat=True, args=(1 / 1.5,))
    def zoom_view(self, factor: float) -> None:
        self._window.central_widget.require_view().zoom_by(factor)

    def set_magnification(self, power: float) -> None:
        if isinstance(view := self._window.central_widget.require_view(), SlideView):
            view.set_magnification(power)

    def apply_window_preset(self, name: str) -> None:
        require_editor(self._window.session, VolumeEditor).display.apply_window_preset(name)

    def apply_automatic_window(self) -> None:
        require_editor(self._window.session, VolumeEditor).display.apply_auto_window()

    def move_view(self, right: int, down: int) -> None:
        self._window.central_widget.require_view().on_arrow_key(right, down)
