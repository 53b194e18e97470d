"""The Help menu."""

from typing import TYPE_CHECKING

from delineo_app import dialogs
from delineo_app.key_list import KeyListDialog
from delineo_app.palette import CommandPalette
from delineo_plugins.actions import ALWAYS_ENABLED, ActionSpec

if TYPE_CHECKING:
    from delineo_app.window import MainWindow


class HelpActions:
    def __init__(self, window: MainWindow) -> None:
        self._window = window
        window.action_registry.register_handlers(self)

    @ActionSpec(
        "find", "Find a command…", "Help", "Ctrl+K /", enablement=ALWAYS_ENABLED, palette=False
    )
    def show_palette(self) -> None:
        CommandPalette(self._window, self._window.action_registry, self._window.run_action).open()

    @ActionSpec("keys", "Keys", "Help", "F1 ?", enablement=ALWAYS_ENABLED)
    def show_key_list(self) -> None:
        KeyListDialog(self._window, self._window.action_registry).show()

    @ActionSpec("about", "About Delineo", "Help", enablement=ALWAYS_ENABLED)
    def show_about(self) -> None:
        dialogs.show_about(self._window, self._window.session.project.directory)
