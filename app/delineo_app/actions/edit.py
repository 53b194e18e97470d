"""The Edit menu."""

from functools import partial
from typing import TYPE_CHECKING

from delineo_app import dialogs
from delineo_plugins.actions import ActionSpec, require_editor
from delineo_plugins.tools.prompt_tool import ensure_prompt_model
from delineo_plugins.tools.registry import register_tool_actions
from delineo_plugins.tools.slide_editor import SlideEditor
from delineo_plugins.tools.volume_editor import VolumeEditor

if TYPE_CHECKING:
    from delineo_app.window import MainWindow

_HISTORY, _SELECTION, _REFINEMENT = "Edit/1_history", "Edit/2_selection", "Edit/3_refinement"


class EditActions:
    def __init__(self, window: MainWindow) -> None:
        self._window, self._session = window, window.session
        window.action_registry.register_handlers(self)
        self._confirm = partial(dialogs.ask_confirmation, window)
        register_tool_actions(window.action_registry, self._session, self._confirm)

    @ActionSpec("undo", "Undo", _HISTORY, "Ctrl+Z", auto_repeat=True)
    @ActionSpec("redo", "Redo", _HISTORY, "Ctrl+Shift+Z Ctrl+Y", auto_repeat=True, args=(True,))
    def undo_edit(self, redo: bool = False) -> None:
        self._session.require_editor().undo_edit(redo)

    @ActionSpec(
        "confirm",
        "Close the polygon, or keep the refinement",
        _SELECTION,
        "Enter Return",
        short_title="Keep (Enter)",
    )
    def confirm_pending(self) -> None:
        if not any(
            gestures.close_polygon()
            for gestures in self._window.central_widget.require_view().gesture_recognizers
        ):
            self._session.require_editor().accept_proposal()

    @ActionSpec(
        "dismiss",
        "Drop the polygon, refinement or selection",
        _SELECTION,
        "Esc",
        short_title="Discard (Esc)",
    )
    def dismiss_pending(self) -> None:
        stage, editor = self._window.central_widget, self._session.require_editor()
        stage.message.hide()
        had_gesture = any(
            gestures.cancel_gesture() for gestures in stage.require_view().gesture_recognizers
        )
        if not had_gesture and not editor.reject_proposal():
            editor.clear_selection()

    @ActionSpec(
        "delete_nuclei",
        "Delete the selection",
        _SELECTION,
        "Del Backspace",
        kind="slide",
        short_title="Delete",
    )
    @ActionSpec(
        "delete_lesion",
        "Delete the selected lesions",
        _SELECTION,
        "Del Backspace",
        kind="volume",
        short_title="Delete lesion",
    )
    def delete_selection(self) -> None:
        self._session.require_editor().delete_selected()

    @ActionSpec(
        "merge_nuclei",
        "Merge the selected nuclei",
        _SELECTION,
        "J",
        kind="slide",
        short_title="Merge",
    )
    @ActionSpec(
        "join_lesions",
        "Count the selected lesions as one",
        _SELECTION,
        "J",
        kind="volume",
        short_title="Join lesions",
    )
    def merge_selection(self) -> None:
        self._session.require_editor().merge_selected()

    @ActionSpec(
        "reclassify", "Give the chosen class to the selection", _SELECTION, "Y", kind="slide"
    )
    def reclassify_selection(self) -> None:
        require_editor(self._session, SlideEditor).reclassify_selected()

    @ActionSpec(
        "refine",
        "Refine outlines to the image's edges",
        _REFINEMENT,
        "K",
        short_title="Refine",
        tooltip="A CRF moves them, and shows a preview first",
    )
    def refine_contours(self) -> None:
        self._session.require_editor().start_refinement()

    @ActionSpec(
        "interpolate",
        "Interpolate between drawn slices",
        _REFINEMENT,
        "I",
        kind="volume",
        short_title="Interpolate",
        tooltip="Draw one structure on every few slices first. Shows a preview",
    )
    def interpolate_slices(self) -> None:
        require_editor(self._session, VolumeEditor).start_interpolation()

    @ActionSpec(
        "propagate",
        "Propagate the outline through the slices",
        _REFINEMENT,
        "T",
        kind="volume",
        short_title="Propagate",
        tooltip="Follows this slice's outline until the lesion ends",
    )
    def propagate_contour(self) -> None:
        ensure_prompt_model(
            self._session,
            self._confirm,
            require_editor(self._session, VolumeEditor).start_propagation,
        )
