"""Split: divide a nucleus or a lesion along a line."""

from delineo_engine.services.editing import SplitRequest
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


def split_nuclei(context: SlideContext, gesture: Gesture) -> None:
    context.editor.submit_edit(SplitRequest(context.target, gesture.line), is_large=gesture.is_wide)


def split_lesion(context: VolumeContext, gesture: Gesture) -> None:
    context.editor.submit_edit(
        SplitRequest(context.target, gesture.line),
        is_large=True,
        title="Splitting",
        message="It now counts as two. Click one in the list to see it.",
    )


register_tool(
    ToolSpec(
        ActionSpec(
            Tool.SPLIT,
            "Split",
            keys="X",
            icon="icons:split.svg",
            tooltip="Draw a line across a nucleus or a lesion",
        ),
        GestureShape.LINE,
        on_slide=split_nuclei,
        on_volume=split_lesion,
        order=90,
    )
)
