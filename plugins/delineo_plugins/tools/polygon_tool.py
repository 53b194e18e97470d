"""Polygon: add or erase an enclosed area."""

from delineo_engine.services.editing import AreaRequest
from delineo_plugins.actions import ActionSpec
from delineo_plugins.tools.gestures import Gesture
from delineo_plugins.tools.registry import AnyContext, GestureShape, ToolSpec, register_tool
from delineo_plugins.tools.settings import Tool


def write_polygon(context: AnyContext, gesture: Gesture) -> None:
    if not (area := gesture.enclosed_area).is_empty:
        request = AreaRequest(context.target, area, gesture.is_erasing)
        context.editor.submit_edit(request, is_large=gesture.is_wide)


register_tool(
    ToolSpec(
        ActionSpec(
            Tool.POLYGON,
            "Polygon",
            keys="P",
            icon="icons:polygon.svg",
            tooltip="Click corners and press Enter, or drag a loop. Alt erases",
        ),
        GestureShape.POLYGON,
        on_slide=write_polygon,
        on_volume=write_polygon,
        order=50,
    )
)
