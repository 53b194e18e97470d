from collections import Counter
from threading import Event

import numpy as np
import pytest
import tifffile
from PySide6.QtGui import QColor
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QColorDialog, QMenu

from delineo_app.actions.panels import list_offered_actions
from delineo_app.key_list import KeyListDialog
from delineo_plugins.workers import JobRole
from phantoms import make_geometry, make_noise, write_dicom_series, write_nifti


@pytest.mark.parametrize("kind", ["slide", "volume"])
def test_the_palette_lists_every_command_and_no_key_is_bound_twice(
    user, slide_path, tmp_path, kind
):
    write_dicom_series(tmp_path / "ct", make_noise((6, 40, 40)), make_geometry(6))
    user.open_paths(slide_path if kind == "slide" else tmp_path / "ct")
    window, registry = user.window, user.window.action_registry
    window.show_tab("Measure")
    user.wait_until_idle()
    window.correction_panel.classes.menu.aboutToShow.emit()
    getters = window.panel_actions.getters
    in_palette = [
        getters[spec.id]() if spec.id in getters else registry[spec.id]
        for spec in registry.list_palette_specs()
    ]
    panels = [window.central_widget, window.tabs]
    visible_actions = [action for each in panels for action in list_offered_actions(each, True)]
    visible_actions += [
        action for menu in window.menuBar().findChildren(QMenu) for action in menu.actions()
    ]
    for_other_kind = list_offered_actions(window.gleason_panel, True) if kind == "volume" else []
    missing = [
        action.text()
        for action in visible_actions
        if action.isVisible() and action.text() and not action.menu()
        if action not in in_palette + for_other_kind
    ]
    assert len(visible_actions) > 100 and missing == ["Find a command…"]
    keys = Counter(key.toString() for action in registry.values() for key in action.shortcuts())
    assert "" not in keys and max(keys.values()) == 1
    rows = KeyListDialog(window, registry).rows
    assert rows["Raters"]["F2 to F10"] == "Take that rater's version there"
    assert rows["Tools"].get("F") == ("Fill" if kind == "volume" else None)


def test_a_panel_command_runs_from_the_palette_while_its_tab_is_hidden(user, slide_path):
    user.open_paths(slide_path)
    user.press_keys("Ctrl+K")
    QTest.keyClicks(QApplication.activeModalWidget().search, "heat map\r")
    user.qtbot.waitUntil(
        lambda: user.window.measurement_panel.section.dialog is not None, timeout=60_000
    )
    user.window.measurement_panel.section.dialog.reject()
    user.window.action_registry["gleason_override"].trigger()
    user.qtbot.waitUntil(
        lambda: "does not apply" in user.window.central_widget.message.text(), timeout=60_000
    )


def run_from_palette(user, query):
    """Run the only command that matches `query`, and return the window's message."""
    user.window.action_registry["find"].trigger()
    palette = QApplication.activeModalWidget()
    QTest.keyClicks(palette.search, query)
    assert len(palette.specs) == 1
    QTest.keyClicks(palette.search, "\r")
    return user.window.central_widget.message.text()


def test_the_palette_sets_the_selected_channels_contrast_and_colour(user, tmp_path, monkeypatch):
    planes = np.zeros((2, 100, 100), np.uint16)
    planes[:, 50:] = 3000
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "CD8"]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", planes, metadata=metadata)
    user.open_paths(tmp_path / "a.ome.tif")
    bar = user.view.channel_bar
    first_channel = bar.channels[0]
    user.click_row(bar.channel_list, 1)
    bar.limit_boxes[1].setValue(15_000)
    assert bar.channels[1].contrast_limits == (0, 15_000)
    monkeypatch.setattr(QColorDialog, "getColor", lambda *_: QColor("#123456"))
    for query in ("channel automatic contrast", "channel colour"):
        run_from_palette(user, query)
        user.wait_until_idle()
    assert (bar.channels[1].contrast_limits, bar.channels[1].colour) == ((0, 3000), "#123456")
    assert bar.channels[0] == first_channel


def test_an_inapplicable_command_reports_the_cause(user, slide_path):
    user.open_paths(slide_path)
    assert "only to fluorescence" in run_from_palette(user, "channel automatic contrast")
    assert "no named channels" in run_from_palette(user, "channel colour")
    assert "Merge the raters first" in run_from_palette(user, "show each rater's outlines")
    assert run_from_palette(user, "cancel running task") == "No task is running."


def test_the_palette_toggles_the_raters_outlines(user, delineo, tmp_path):
    geometry, mask = make_geometry(4), np.zeros((4, 20, 20), np.uint8)
    mask[1:3, 5:15, 5:15] = 1
    image_path = write_nifti(tmp_path / "a.nii", make_noise(mask.shape).astype(np.int16), geometry)
    mask_path = write_nifti(tmp_path / "mask.nii", mask, geometry)
    for name in ("Ann", "Bob"):
        options = "--rater", name, "--name", "1=Tumour", "--project", user.directory
        assert delineo("raters", "import-mask", image_path, mask_path, *options).exit_code == 0
    user.open_paths(image_path)
    user.press_keys("Ctrl+M")
    for is_expected_checked in (False, True):
        run_from_palette(user, "show each rater's outlines")
        assert user.window.raters_panel.outlines.isChecked() == is_expected_checked


@pytest.mark.parametrize(("role", "can_cancel"), [(JobRole.WORK, True), (JobRole.WRITING, False)])
def test_the_palette_cancels_only_a_cancellable_job(user, slide_path, role, can_cancel):
    user.open_paths(slide_path)
    stop_event = Event()
    job = user.window.workspace.jobs.start_job("Waiting", lambda _: stop_event.wait(60), role=role)
    message = run_from_palette(user, "cancel running task")
    stop_event.set()
    user.wait_until_idle()
    assert job.is_cancelled == can_cancel
    assert message == ("Cancelled: Waiting." if can_cancel else "'Waiting' cannot be cancelled.")
