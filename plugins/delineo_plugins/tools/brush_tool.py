"""Brush and Eraser."""

from delineo_engine.services.editing import BrushRequest
from delineo_plugins.actions import ActionSpec
from delineo_plugins.tools.gestures import Gesture
from delineo_plugins.tools.registry import (
    GestureShape,
    SlideContext,
    ToolSpec,
    VolumeContext,
    register_tool,
)
from delineo_plugins.tools.settings import Tool


def paint_on_slide(context: SlideContext, gesture: Gesture) -> None:
    request = BrushRequest(
        context.target, gesture.point_or_line, gesture.radius, gesture.is_erasing
    )
    context.editor.submit_edit(request, is_large=gesture.is_wide)


def paint_on_volume(context: VolumeContext, gesture: Gesture) -> None:
    context.editor.submit_edit(
        BrushRequest(context.target, gesture.line, gesture.radius, gesture.is_erasing)
    )


register_tool(
    ToolSpec(
        ActionSpec(
            Tool.BRUSH,
            "Brush",
            keys="B",
            icon="icons:brush.svg",
            tooltip="Start on a nucleus to extend it. Alt erases",
        ),
        GestureShape.STROKE,
        on_slide=paint_on_slide,
        on_volume=paint_on_volume,
        order=30,
    )
)
register_tool(
    ToolSpec(
        ActionSpec(Tool.ERASER, "Eraser", keys="E", icon="icons:eraser.svg"),
        GestureShape.STROKE,
        on_slide=paint_on_slide,
        on_volume=paint_on_volume,
        order=40,
        always_erases=True,
    )
)
