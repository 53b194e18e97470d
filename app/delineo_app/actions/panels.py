"""Palette entries for commands that work on a panel's own state, such as the chosen core.

Such a panel computes its state only while it is visible, so an entry shows the panel's tab, waits
for that state, and then triggers the panel's button.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from PySide6.QtCore import QTimer
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QToolButton, QWidget

from delineo_plugins.actions import ActionSpec

if TYPE_CHECKING:
    from delineo_app.window import MainWindow

_POLL_INTERVAL_MS, _MAX_POLL_COUNT = 50, 100
_GLEASON_TITLES = {
    **{str(pattern): f"Draw pattern {pattern}" for pattern in (3, 4, 5)},
    "add": "Add core",
    "focus": "Go to the deciding focus",
    "override": "Override the score…",
    "rename": "Rename the core…",
    "remove": "Ungroup the core",
    "withdraw": "Withdraw the override",
    "least": "Least focus…",
}
_LESION_TITLES = {
    "compare": "Compare with an earlier study…",
    "slice": "Measure the lesion on this slice",
    "back": "Reset to the automatic diameters",
    "organ": "This class is an organ: give its volume only",
    "specks": "Count specks as lesions",
    "separate": "Count each class separately",
}
_TRAINING_TITLES = {
    "improve": "Improve model",
    "cancel": "Cancel the training",
    "keep": "Keep the new model",
    "discard": "Discard the new model",
    "export": "Export training data…",
}


class PanelActions:
    def __init__(self, window: MainWindow) -> None:
        self._window = window
        self.getters: dict[str, Callable[[], QAction]] = {}
        """By action id, a function that returns the panel's own action."""
        measure: Any = window.measurement_panel  # The type of its `part` follows the open image.

        def get_lesion_action(name: str) -> Any:
            return measure.section.actions_by_id[name]

        for name, title in _GLEASON_TITLES.items():
            getter = partial(window.gleason_panel.actions_by_id.__getitem__, name)
            self._register_action("Gleason", name, title, "slide", window.gleason_panel, getter)
        for name, title in _LESION_TITLES.items():
            getter = partial(get_lesion_action, name)
            self._register_action("Measure", name, title, "volume", measure, getter)
        self._register_action(
            "Measure",
            "table",
            "Tables and heat map…",
            "slide",
            measure,
            lambda: measure.section.open_table_action,
        )
        for name, title in _TRAINING_TITLES.items():
            getter = getattr(window.finetuning_panel, name).defaultAction
            self._register_action("Train", name, title, None, window.finetuning_panel, getter)

    def _register_action(
        self,
        category: str,
        name: str,
        title: str,
        kind: Literal["slide", "volume"] | None,
        panel: QWidget,
        getter: Callable[[], QAction],
    ) -> None:
        spec = ActionSpec(f"{category.lower()}_{name}", title, kind=kind, category=category)
        self.getters[spec.id] = getter
        self._window.action_registry.register_action(
            spec, partial(self._show_and_trigger, spec, panel)
        )

    def _show_and_trigger(self, spec: ActionSpec, panel: QWidget) -> None:
        window, editor = self._window, self._window.session.editor
        for index in range(window.tabs.count()):
            if (page := window.tabs.widget(index)) and page.isAncestorOf(panel):
                window.tabs.setCurrentIndex(index)

        def trigger_when_idle(poll_count: int) -> None:
            if editor is not window.session.editor or not panel.isVisible():
                return
            if not window.workspace.jobs.is_idle and poll_count < _MAX_POLL_COUNT:
                QTimer.singleShot(
                    _POLL_INTERVAL_MS, window, lambda: trigger_when_idle(poll_count + 1)
                )
            elif (action := self.getters[spec.id]()) in list_offered_actions(
                panel
            ) and action.isEnabled():
                action.trigger()
            else:
                window.central_widget.show_message(
                    f"'{spec.title}' does not apply now. See the panel on the right."
                )

        trigger_when_idle(0)


def list_offered_actions(panel: QWidget, include_hidden: bool = False) -> list[QAction]:
    """The actions of the buttons in `panel`, and of the menus that they open."""
    actions: list[QAction] = []
    for button in panel.findChildren(QToolButton):
        if include_hidden or (button.isVisible() and button.isEnabled()):
            menu: QMenu | None = button.menu()
            actions += menu.actions() if menu else button.actions()
    return [action for action in actions if not action.isSeparator()]
