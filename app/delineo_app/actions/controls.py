"""Actions for the controls of the channel bar, the Raters tab and the status bar."""

from typing import TYPE_CHECKING

from PySide6.QtWidgets import QAbstractButton

from delineo_plugins.actions import ALWAYS_ENABLED, ActionSpec
from delineo_plugins.viewers.slides.view import SlideView

if TYPE_CHECKING:
    from delineo_app.window import MainWindow


class ControlActions:
    def __init__(self, window: MainWindow) -> None:
        self._window = window
        window.action_registry.register_handlers(self)

    @ActionSpec("channel_auto", "Automatic contrast", kind="slide", category="Channel")
    def apply_automatic_contrast(self) -> None:
        if isinstance(view := self._window.central_widget.require_view(), SlideView):
            self._click_if_visible(
                view.channel_bar.auto_button,
                "Automatic contrast applies only to fluorescence and grey images.",
            )

    @ActionSpec("channel_colour", "Choose the colour…", kind="slide", category="Channel")
    def choose_channel_colour(self) -> None:
        if isinstance(view := self._window.central_widget.require_view(), SlideView):
            self._click_if_visible(
                view.channel_bar.colour_button, "This image has no named channels to colour."
            )

    @ActionSpec("rater_outlines", "Show each rater's outlines", category="Raters")
    def toggle_rater_outlines(self) -> None:
        if self._window.adjudicator.adjudication is None:
            self._window.central_widget.show_message(
                "Each rater's outlines are shown on a consensus. Merge the raters first."
            )
        else:
            self._window.raters_panel.outlines.toggle()

    @ActionSpec(
        "cancel_job", "Cancel the running task", enablement=ALWAYS_ENABLED, category="Tasks"
    )
    def cancel_latest_job(self) -> None:
        self._window.status_bar.cancel_latest_job()

    def _click_if_visible(self, button: QAbstractButton, unavailable_message: str) -> None:
        if button.isVisible():
            button.click()
        else:
            self._window.central_widget.show_message(unavailable_message)
