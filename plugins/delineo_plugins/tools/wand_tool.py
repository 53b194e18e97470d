"""Wand: grow an area of similar colour."""

from delineo_engine.services.editing import WandRequest
from delineo_plugins.actions import ActionSpec
from delineo_plugins.tools.gestures import Gesture
from delineo_plugins.tools.registry import AnyContext, GestureShape, ToolSpec, register_tool
from delineo_plugins.tools.settings import Tool


def grow_area(context: AnyContext, gesture: Gesture) -> None:
    surface, path = context.get_snapshot().surface, gesture.point_or_line
    request = WandRequest(context.target, surface, path, gesture.step, gesture.is_erasing)
    context.editor.submit_edit(request, is_large=True, title="Following the colour")


register_tool(
    ToolSpec(
        ActionSpec(
            Tool.WAND,
            "Wand",
            keys="W",
            icon="icons:wand.svg",
            tooltip="Click, and it follows the colour. Alt erases",
        ),
        GestureShape.LINE,
        on_slide=grow_area,
        on_volume=grow_area,
        order=70,
    )
)
