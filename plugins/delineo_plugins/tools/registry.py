"""The tool registry. Buttons, keys, cursors and gestures all derive from it.

A tool is a module of this package whose name ends in `_tool`, and which calls `register_tool`.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt

from delineo_engine.core.arrays import Bounds
from delineo_engine.services.editing import PatchSource, PlaneTarget, SlideTarget
from delineo_plugins.actions import ActionRegistry, ActionSpec
from delineo_plugins.tools.settings import Tool

if TYPE_CHECKING:
    from delineo_plugins.session import AnyEditor, Session
    from delineo_plugins.tools.gestures import Gesture
    from delineo_plugins.tools.slide_editor import SlideEditor
    from delineo_plugins.tools.volume_editor import VolumeEditor


class GestureShape(Enum):
    POINTER = auto()
    """A click is a gesture. A drag goes to the view."""
    LINE = auto()
    STROKE = auto()
    """A line of the brush's diameter."""
    LASSO = auto()
    POLYGON = auto()
    """Clicked vertices, or a dragged loop."""
    BOX = auto()


@dataclass(frozen=True, eq=False)
class ViewSnapshot:
    """The pixels on screen, for tools that read the image on a worker thread."""

    key: Hashable
    """Identifies what `surface` shows."""
    surface: PatchSource
    bounds: Bounds


@dataclass(frozen=True)
class ToolContext[E, T]:
    editor: E
    target: T
    """The active class on the slide or plane of the gesture."""
    get_snapshot: Callable[[], ViewSnapshot]


type SlideContext = ToolContext[SlideEditor, SlideTarget]
type VolumeContext = ToolContext[VolumeEditor, PlaneTarget]
type AnyContext = SlideContext | VolumeContext
type Confirm = Callable[[str], bool]


@dataclass(frozen=True)
class ToolSpec:
    action: ActionSpec
    """The id, title, keys, tooltip and icon. The registry adds the menu and the checked state."""
    shape: GestureShape
    on_slide: Callable[[SlideContext, Gesture], None] | None
    on_volume: Callable[[VolumeContext, Gesture], None] | None
    """A tool is hidden on the kind of image for which its handler is None."""
    order: int = 100
    cursor: Qt.CursorShape = Qt.CursorShape.CrossCursor
    edits: bool = True
    """Whether a gesture changes contours, which are then made visible."""
    always_erases: bool = False
    ensure_ready: Callable[[Session, Confirm, Callable[[], object]], None] | None = None
    """Runs on activation, and calls its last argument once the tool can be used."""
    on_view_settled: Callable[[AnyEditor, ViewSnapshot], None] | None = None


_TOOLS: dict[str, ToolSpec] = {}


def register_tool(tool: ToolSpec) -> Callable[[], object]:
    """Return a function that unregisters it. Only windows that open later show the tool."""
    if tool.action.id in _TOOLS:
        raise ValueError(f"A tool with the id {tool.action.id!r} is already registered.")
    _TOOLS[tool.action.id] = tool
    return partial(_TOOLS.pop, tool.action.id)


def get_tool(tool_id: str) -> ToolSpec:
    _import_tool_modules()
    return _TOOLS[tool_id]


def list_tools() -> list[ToolSpec]:
    _import_tool_modules()
    return sorted(_TOOLS.values(), key=lambda tool: tool.order)


def register_tool_actions(actions: ActionRegistry, session: Session, confirm: Confirm) -> None:
    """`confirm` asks the user a yes-or-no question."""
    workspace = session.workspace

    def activate_tool(tool: ToolSpec) -> None:
        set_tool = partial(workspace.update_settings, tool=tool.action.id)
        if tool.ensure_ready:
            tool.ensure_ready(session, confirm, set_tool)
        else:
            set_tool()

    def leave_hidden_tool() -> None:
        if not actions[workspace.settings.tool].isVisible():
            workspace.update_settings(tool=Tool.MOVE)

    for tool in list_tools():
        spec = replace(
            tool.action,
            menu="Tools/1_tools",
            kind="volume" if not tool.on_slide else "slide" if not tool.on_volume else None,
            toggled=f"tool == '{tool.action.id}'",
        )
        actions.register_action(spec, partial(activate_tool, tool)).visibleChanged.connect(
            leave_hidden_tool
        )


@cache
def _import_tool_modules() -> None:
    for module in iter_modules([str(Path(__file__).parent)]):
        if module.name.endswith("_tool"):
            import_module(f"{__package__}.{module.name}")
