import numpy as np
import pytest
import shapely
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QToolButton

from delineo_app.key_list import KeyListDialog
from delineo_engine.services.editing import AreaRequest
from delineo_plugins.actions import ActionSpec
from delineo_plugins.tools.registry import GestureShape, ToolSpec, register_tool
from phantoms import make_geometry, make_noise, write_dicom_series


def write_rectangle(context, gesture):
    area = shapely.box(*gesture.path[0], *gesture.path[-1])
    context.editor.submit_edit(AreaRequest(context.target, area, gesture.is_erasing))


def build_rectangle_tool():
    return ToolSpec(
        ActionSpec("rectangle", "Rectangle", keys="Shift+B", icon="icons:polygon.svg"),
        GestureShape.BOX,
        on_slide=write_rectangle,
        on_volume=write_rectangle,
        cursor=Qt.CursorShape.PointingHandCursor,
    )


@pytest.fixture
def series(tmp_path):
    write_dicom_series(tmp_path / "ct", make_noise((6, 40, 40)), make_geometry(6))
    return tmp_path / "ct"


@pytest.fixture
def rectangle_tool():
    unregister = register_tool(build_rectangle_tool())
    yield
    unregister()


def test_one_registration_gives_a_tool_its_button_key_cursor_and_gesture(
    rectangle_tool, user, slide_path, series
):
    user.open_paths(slide_path)
    window, action = user.window, user.window.action_registry["rectangle"]
    (button,) = (
        each
        for each in window.correction_panel.findChildren(QToolButton)
        if each.defaultAction() is action
    )
    assert button.isVisible()
    assert KeyListDialog(window, window.action_registry).rows["Tools"]["Shift+B"] == "Rectangle"
    assert "rectangle" in [spec.id for spec in window.action_registry.list_palette_specs()]
    user.editor.choose_class(window.workspace.list_available_classes("region")[0])
    user.press_keys("Shift+B")
    assert button.isChecked()
    assert user.view.canvas.overlay.cursor().shape() == Qt.CursorShape.PointingHandCursor
    user.drag_mouse(user.view.canvas, (100, 100), (300, 200))
    (shape,) = user.editor.annotation.shapes.query_bounds(user.editor.image.bounds).values()
    assert shape.geometry.bounds == pytest.approx((100, 100, 300, 200), abs=0.1)

    user.open_paths(series)
    canvas = user.view.planes["Axial"].canvas
    centre_xy = np.array(canvas.viewport.centre_xy)
    user.drag_mouse(canvas, centre_xy - 4, centre_xy + 4)
    annotation = user.editor.annotation
    mask = annotation.masks.read_mask(user.editor.label_class.id, annotation.whole_box)
    indices = np.argwhere(mask)
    size_voxels = np.ptp(indices, axis=0) + 1
    assert size_voxels[0] == 1 and len(indices) == size_voxels.prod()
    assert size_voxels[1:] == pytest.approx(8 / np.array(user.editor.frame.spacing[1:]), abs=1)


def test_a_tool_without_a_handler_for_the_image_is_hidden_and_deactivated(user, slide_path, series):
    user.open_paths(series)
    user.press_keys("F")
    assert user.window.workspace.settings.tool == "fill"
    user.open_paths(slide_path)
    assert not user.window.action_registry["fill"].isVisible()
    assert user.window.workspace.settings.tool == "move"


def test_a_duplicate_tool_id_is_rejected(rectangle_tool):
    with pytest.raises(ValueError, match="rectangle"):
        register_tool(build_rectangle_tool())
