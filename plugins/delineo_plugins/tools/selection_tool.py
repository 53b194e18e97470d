"""Move and Lasso, which change no contour."""

import shapely
from PySide6.QtCore import Qt

from delineo_engine.services.editing import Selection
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


def select_on_slide(context: SlideContext, gesture: Gesture) -> None:
    geometry = shapely.Point(gesture.path[0]) if gesture.is_click else gesture.enclosed_area
    previous = context.editor.selection.geometries if gesture.is_adding else ()
    context.editor.set_selection(
        Selection(previous if geometry.is_empty else (*previous, geometry))
    )


def move_crosshair(context: VolumeContext, gesture: Gesture) -> None:
    context.editor.display.go_to_voxel(context.target.find_voxel(gesture.path[-1]))


def select_roi(context: VolumeContext, gesture: Gesture) -> None:
    """A lasso sets the box's two axes in that view, and a click removes the box."""
    target = context.target
    if gesture.is_click:
        context.editor.set_roi(None)
    else:
        context.editor.fit_roi(target.section, target.plane.convert_path_to_section(gesture.path))


register_tool(
    ToolSpec(
        ActionSpec(
            Tool.MOVE,
            "Move",
            keys="M",
            icon="icons:move.svg",
            tooltip="Pans and selects on a slide, and sets the crosshair on a scan",
        ),
        GestureShape.POINTER,
        on_slide=select_on_slide,
        on_volume=move_crosshair,
        order=10,
        cursor=Qt.CursorShape.ArrowCursor,
        edits=False,
    )
)
register_tool(
    ToolSpec(
        ActionSpec(
            Tool.SELECT,
            "Lasso",
            keys="Q",
            icon="icons:select.svg",
            tooltip="Draw around many nuclei, or around the region for a model",
        ),
        GestureShape.LASSO,
        on_slide=select_on_slide,
        on_volume=select_roi,
        order=20,
        edits=False,
    )
)
