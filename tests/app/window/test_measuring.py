import numpy as np
import pytest
import shapely
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from delineo_engine.storage.report_comment import get_comment
from measured_shapes import create_half_glass_slide, create_study, run_lattice

LEFT_BUTTON = Qt.MouseButton.LeftButton


def wait_until(user, condition):
    user.qtbot.waitUntil(lambda: bool(condition()), timeout=60_000)


def click_row(view, row, keys=Qt.KeyboardModifier.NoModifier):
    QTest.mouseClick(
        view.viewport(), LEFT_BUTTON, keys, view.visualRect(view.model().index(row, 0)).center()
    )


def get_column_texts(table, column_index):
    return [table.item(row, column_index).text() for row in range(table.rowCount())]


def test_slide_measurements_follow_edits_and_rows_navigate_to_nuclei(user, tmp_path):
    window = user.window
    prepared = create_half_glass_slide(window.session.project, tmp_path / "half.tif")
    run_lattice(prepared, prepared.whole_area)
    user.open_paths(tmp_path / "half.tif")
    assert window.measurement_panel.section is None
    window.show_tab("Measure")
    part = window.measurement_panel.section
    wait_until(user, lambda: part.summary.text().startswith("400 nuclei: 2,"))
    assert "nobody has reviewed" in part.warnings_label.text()
    user.press_keys("P")
    user.drag_mouse(user.view.canvas, *shapely.get_coordinates(shapely.box(900, 100, 1000, 180)))
    wait_until(user, lambda: part.summary.text().startswith("401 nuclei"))

    part.open_table_action.trigger()
    dialog = part.dialog
    wait_until(
        user, lambda: dialog.model.rowCount() == 401 and not dialog.heat_map_label.pixmap().isNull()
    )
    click_row(dialog.nuclei, 0)
    assert user.view.canvas.viewport.centre_xy == pytest.approx((950, 140), abs=2)
    assert dialog.model.index(0, 7).data() == "drawn or corrected by hand"
    dialog.nuclei.horizontalHeader().setSortIndicator(1, Qt.SortOrder.AscendingOrder)
    wait_until(user, lambda: dialog.nuclei.currentIndex().row() == 400)
    dialog.delete_action.trigger()
    wait_until(user, lambda: dialog.model.rowCount() == 400)
    assert not len(user.editor.annotation.nuclei.query_bounds((900, 100, 1000, 180)))
    user.answer_dialog(tmp_path / "objects.csv")
    dialog.save_action.trigger()
    user.wait_until_idle()
    assert len((tmp_path / "objects.csv").read_text(encoding="utf-8").splitlines()) == 401

    dialog.close()
    window.show_tab("Outline")
    user.press_keys("Ctrl+Z")
    assert part.measures.whole_slide.total.count == 400 and not part.worker.is_busy
    window.show_tab("Measure")
    wait_until(user, lambda: part.measures.whole_slide.total.count == 401)


def test_callipers_lesion_pairs_and_comment_are_editable_and_reported(user, tmp_path):
    window, project = user.window, user.window.session.project
    create_study(project, tmp_path / "before", [((7, 18, 20), 8), ((7, 60, 15), 4)])
    create_study(
        project, tmp_path / "now", [((7, 19, 22), 12), ((4, 50, 80), 5)], StudyDate="20240301"
    )
    user.open_paths(tmp_path / "now")
    window.show_tab("Measure")
    part, axial = window.measurement_panel.section, user.view.planes["Axial"]
    wait_until(user, lambda: "100 ± 0 HU" in part.details.text())
    click_row(part.findings, 1)
    assert user.editor.display.crosshair == (4, 50, 80)
    click_row(part.findings, 0)
    automatic = part.selected_finding.longest_diameter
    start, end = (
        axial.plane.convert_voxel_to_world(each)
        for each in part.selected_finding.callipers.ends_zyx[:2]
    )
    user.drag_mouse(axial.canvas, end)
    assert user.editor.annotation.history.peek_step(undone=False)[1] == "paint"
    user.drag_mouse(axial.canvas, end, start + (end - start) * 30 / np.hypot(*(end - start)))
    wait_until(user, lambda: get_column_texts(part.findings, 1)[0].startswith("30.0 ×"))
    assert "callipers set by hand" in part.details.text()
    user.press_keys("Ctrl+Z")
    wait_until(user, lambda: part.selected_finding.longest_diameter == automatic)

    part.actions_by_id["compare"].trigger()
    dialog = part.dialog
    wait_until(user, lambda: all(not each.pixmap().isNull() for each in dialog.image_labels))
    assert get_column_texts(dialog.changes, 2) == ["Unconfirmed pair", "New", "Vanished"]
    dialog.confirm_pair_action.trigger()
    wait_until(user, lambda: get_column_texts(dialog.changes, 2)[0] == "Confirmed pair")
    click_row(dialog.changes, 1)
    dialog.confirm_pair_action.trigger()
    assert "Ctrl-click" in user.pop_error()
    click_row(dialog.changes, 2, Qt.KeyboardModifier.ControlModifier)
    dialog.confirm_pair_action.trigger()
    wait_until(user, lambda: get_column_texts(dialog.changes, 2) == ["Confirmed pair"] * 2)
    dialog.close()

    QTest.keyClicks(window.report_panel.comment, "Larger than before")
    user.answer_dialog(tmp_path / "report.pdf")
    user.press_keys("Ctrl+P")
    assert (tmp_path / "report.pdf").read_bytes().startswith(b"%PDF")
    assert get_comment(user.editor.annotation.history) == "Larger than before"
    QTest.keyClicks(window.report_panel.comment, ", clearly")
    user.open_paths(tmp_path / "before")
    assert window.report_panel.comment.toPlainText() == ""
    window.measurement_panel.section.actions_by_id["compare"].trigger()
    assert "No earlier study" in user.pop_error()
    user.open_paths(tmp_path / "now")
    assert window.report_panel.comment.toPlainText() == "Larger than before, clearly"
