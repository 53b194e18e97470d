import numpy as np
import pytest
from PySide6.QtCore import Qt

from delineo_engine.storage.runs import Verdict
from delineo_plugins.panels.gleason_override_dialog import OverrideDialog


def make_rectangle_path(x0, y0, x1, y1):
    return (x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0 + 20)


def get_core_rows(user):
    panel = user.window.gleason_panel
    user.wait_until_idle()
    user.qtbot.waitUntil(lambda: not panel.worker.is_busy)
    return [panel.cores.item(row).text() for row in range(panel.cores.count())]


def show_panel(user):
    tabs, panel = user.window.tabs, user.window.gleason_panel
    pages = (tabs.widget(index) for index in range(tabs.count()))
    tabs.setCurrentWidget(next(page for page in pages if page.isAncestorOf(panel)))
    return panel


def test_patterns_are_drawn_grouped_into_cores_and_overridden(user, slide_path):
    user.open_paths(slide_path)
    panel, canvas = show_panel(user), user.view.canvas
    assert not panel.cores.isVisible()
    panel.specimen.activated.emit(1)
    assert get_core_rows(user) == ["Whole slide:  not graded"]
    for pattern, box in (("3", (50, 50, 400, 300)), ("4", (550, 50, 800, 300))):
        panel.actions_by_id[pattern].trigger()
        user.drag_mouse(canvas, *make_rectangle_path(*box))
    assert get_core_rows(user) == ["Whole slide:  3+4=7, grade group 2"]
    assert "Needle biopsy" in panel.rule.text()

    panel.actions_by_id["add"].trigger()
    user.drag_mouse(canvas, *make_rectangle_path(500, 20, 850, 150))
    user.drag_mouse(
        canvas, *make_rectangle_path(500, 140, 850, 350), keys=Qt.KeyboardModifier.ShiftModifier
    )
    panel.actions_by_id["add"].trigger()
    grouped = ["Core 1:  4+4=8, grade group 4", "Outside the cores:  3+3=6, grade group 1"]
    assert get_core_rows(user) == grouped
    panel.actions_by_id["focus"].trigger()
    assert np.allclose(canvas.viewport.centre_xy, (675, 175), atol=2)

    panel.actions_by_id["override"].trigger()
    dialog = panel.findChild(OverrideDialog)
    dialog.score_combo.setCurrentText("4+5=9, grade group 5")
    assert not dialog.ok_button.isEnabled()
    dialog.reason.setText("<b>Necrosis</b>")
    dialog.ok_button.click()
    assert get_core_rows(user)[0] == "Core 1:  4+5=9, grade group 5 (override)"
    assert "<b>Necrosis</b>" in panel.details.text()
    user.window.action_registry["undo"].trigger()
    assert get_core_rows(user) == grouped

    user.window.tabs.setCurrentIndex(0)
    user.window.action_registry["undo"].trigger()
    assert get_core_rows(user) == grouped, "a hidden panel must not recompute"
    show_panel(user)
    assert get_core_rows(user) == ["Whole slide:  3+4=7, grade group 2"]


def test_choosing_a_class_changes_no_region_until_reclassify(user, slide_path):
    user.open_paths(slide_path)
    panel, canvas = show_panel(user), user.view.canvas
    panel.specimen.activated.emit(1)
    get_core_rows(user)
    panel.actions_by_id["3"].trigger()
    user.drag_mouse(canvas, *make_rectangle_path(200, 200, 400, 400))
    for choose_class in (panel.actions_by_id["5"].trigger, lambda: user.press_keys("2")):
        user.press_keys("Q")
        user.drag_mouse(canvas, *make_rectangle_path(150, 150, 450, 450))
        choose_class()
        assert get_core_rows(user) == ["Whole slide:  3+3=6, grade group 1"]
    panel.actions_by_id["5"].trigger()
    user.press_keys("Q")
    user.drag_mouse(canvas, *make_rectangle_path(150, 150, 450, 450))
    user.press_keys("Y")
    assert get_core_rows(user) == ["Whole slide:  5+5=10, grade group 5"]


def test_demo_model_is_not_the_default_and_is_graded_only_once_accepted(user, slide_path):
    pytest.importorskip("torch")
    user.open_paths(slide_path)
    segment, panel = user.window.segment_panel, show_panel(user)
    assert not segment.model.card.demonstration
    segment.model_combo.setCurrentText("Gleason patterns (demonstration only)")
    panel.specimen.activated.emit(1)
    user.window.action_registry["run_all"].trigger()
    assert get_core_rows(user) == ["Whole slide:  not graded"]
    assert f"until accepted: {len(user.editor.annotation.shapes)}." in panel.details.text()
    assert "demonstration" in panel.warnings.text()
    user.editor.apply_verdict(Verdict.ACCEPTED)
    assert "grade group" in get_core_rows(user)[0]
