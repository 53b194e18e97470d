"""Fill: flood a closed contour on one slice."""

from delineo_engine.services.editing import FillRequest
from delineo_plugins.actions import ActionSpec
from delineo_plugins.tools.gestures import Gesture
from delineo_plugins.tools.registry import GestureShape, ToolSpec, VolumeContext, register_tool
from delineo_plugins.tools.settings import Tool


def fill_contour(context: VolumeContext, gesture: Gesture) -> None:
    context.editor.submit_edit(FillRequest(context.target, gesture.path[-1], gesture.is_erasing))


register_tool(
    ToolSpec(
        ActionSpec(
            Tool.FILL,
            "Fill",
            keys="F",
            icon="icons:fill.svg",
            tooltip="Click inside a closed outline. Alt takes a piece away",
        ),
        GestureShape.LINE,
        on_slide=None,
        on_volume=fill_contour,
        order=60,
    )
)
