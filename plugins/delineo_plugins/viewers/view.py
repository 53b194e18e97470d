"""The interface that the slide view and the volume view share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from delineo_plugins.tools.gestures import GestureRecognizer
    from delineo_plugins.viewers.canvas import Canvas


class ImageView(Protocol):
    @property
    def canvases(self) -> Sequence[Canvas]: ...

    @property
    def gesture_recognizers(self) -> Sequence[GestureRecognizer]: ...

    @property
    def is_loaded(self) -> bool:
        """Whether every part of the image can be displayed."""

    def attach_editor(self, editor: Any, state: dict[str, Any]) -> None:
        """Display the image of `editor`, and restore a result of `state`."""

    def get_state(self) -> dict[str, Any]: ...

    def detach_editor(self) -> None: ...

    def zoom_by(self, factor: float) -> None: ...

    def on_arrow_key(self, right: int, down: int) -> None: ...
