"""The worklist, the banner and each verdict refer to the case that is on screen."""

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from delineo_app import verdict_guard
from phantoms import make_geometry, make_noise, write_dicom_series, write_nifti


def write_scans(directory, *relative_paths):
    paths = [directory / each for each in relative_paths]
    for seed, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_nifti(path, make_noise((4, 20, 20), seed), make_geometry(4))
    return paths


def get_rows(worklist):
    def collect_children(item):
        children = [item.child(index) for index in range(item.childCount())]
        return {child.text(0).splitlines()[0]: collect_children(child) for child in children}

    return collect_children(worklist.invisibleRootItem())


def get_statuses(user):
    return [case.status for case in user.window.worklist.list_cases()]


def test_only_opening_a_case_moves_the_highlight(user, tmp_path):
    user.open_paths(*write_scans(tmp_path, "a.nii", "b.nii", "c.nii"))
    worklist = user.window.worklist
    items = [worklist.topLevelItem(index) for index in range(3)]
    centres = [worklist.visualItemRect(item).center() for item in items]
    for button in (Qt.MouseButton.RightButton, Qt.MouseButton.MiddleButton):
        QTest.mousePress(worklist.viewport(), button, pos=centres[1])
        assert worklist.selectedItems() == [items[0]]
        QTest.mouseRelease(worklist.viewport(), button, pos=centres[1])
    QTest.mousePress(worklist.viewport(), Qt.MouseButton.LeftButton, pos=centres[1])
    QTest.mouseRelease(worklist.viewport(), Qt.MouseButton.LeftButton, pos=centres[2])
    assert (worklist.selectedItems(), user.window.central_widget.banner.text()) == (
        [items[0]],
        "a.nii",
    )
    QTest.mouseClick(worklist.viewport(), Qt.MouseButton.LeftButton, pos=centres[2])
    user.wait_until_idle()
    assert (worklist.selectedItems(), user.window.central_widget.banner.text()) == (
        [items[2]],
        "c.nii",
    )


def test_a_repeated_accept_does_not_reach_the_next_case(user, tmp_path, monkeypatch):
    monkeypatch.setattr(verdict_guard, "MIN_DISPLAY_SECONDS", 3600)
    user.open_paths(*write_scans(tmp_path, "a.nii", "b.nii", "c.nii"))
    accept = user.window.action_registry["accept"]
    user.window.session.opened.connect(lambda *_: accept.trigger())  # Before its first frame.
    accept.trigger()
    user.wait_until_idle()
    assert "only just opened" in user.pop_error()
    accept.trigger()
    assert "only just opened" in user.pop_error()
    assert get_statuses(user) == ["accepted", "new", "new"]
    monkeypatch.setattr(verdict_guard, "MIN_DISPLAY_SECONDS", 0)
    accept.trigger()
    user.wait_until_idle()
    assert "only just opened" in user.pop_error()
    assert get_statuses(user) == ["accepted", "accepted", "new"]


def test_same_named_files_have_distinct_names_and_correct_patient_groups(user, tmp_path):
    write_dicom_series(tmp_path / "dicom", make_noise((4, 9, 9)), make_geometry(4))
    paths = write_scans(tmp_path, "p1/mr/t1.nii", "p2/mr/t1.nii", "p2/mr/t2.nii")
    user.open_paths(tmp_path / "dicom")
    user.open_paths(*paths)
    worklist, central_widget = user.window.worklist, user.window.central_widget
    assert list(get_rows(worklist)["No patient stated"]) == [
        "p1/mr/t1.nii",
        "p2/mr/t1.nii",
        "t2.nii",
    ]
    assert central_widget.banner.text() == "p1/mr/t1.nii"

    (table := tmp_path / "patients.csv").write_text("file,patient\np1/mr/t1.nii,A\np2/mr/t1,B")
    user.answer_dialog(table)
    user.window.action_registry["patients"].trigger()
    user.wait_until_idle()
    assert list(get_rows(worklist).items())[1:] == [
        ("A", {"p1/mr/t1.nii": {}}),
        ("B", {"p2/mr/t1.nii": {}}),
        ("No patient stated", {"t2.nii": {}}),
    ]
    assert central_widget.banner.text() == "A   p1/mr/t1.nii"
    assert [item.parent().text(0) for item in worklist.selectedItems()] == ["A"]


def test_the_banner_names_the_series_on_screen(user, tmp_path):
    study = {"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"}
    for number in (1, 2):
        voxels = np.full((4, 20, 20), number) + make_noise((4, 20, 20))
        tags = {"SeriesNumber": number, "SeriesDescription": f"T{number}", **study}
        write_dicom_series(tmp_path / f"study/{number}", voxels, make_geometry(4), "MR", **tags)
    user.open_paths(tmp_path / "study")
    central_widget = user.window.central_widget
    for index, notice in [(1, "Showing MR T2 (4), with the contours of MR T1 (4)."), (0, "")]:
        central_widget.sequences.activated.emit(index)
        user.wait_until_idle()
        assert central_widget.banner.text().endswith(f"  MR T{index + 1} (4)")
        assert central_widget.notice.text() == notice
        assert central_widget.sequences.currentIndex() == index
