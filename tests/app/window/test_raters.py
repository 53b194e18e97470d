import numpy as np
import shapely
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QApplication, QToolButton

from delineo_engine.review.submissions import submit_cases
from delineo_engine.services.adjudication import merge_project
from delineo_engine.storage.raters import CONSENSUS
from delineo_engine.storage.runs import Verdict
from delineo_plugins.panels.external_mask_dialog import ExternalMaskDialog
from delineo_plugins.panels.raters import RatersPanel
from delineo_plugins.panels.team_dialog import TeamDialog
from phantoms import make_geometry, make_noise, write_dicom_series, write_nifti


def make_square_path(x, y, side):
    return (x, y), (x + side, y), (x + side, y + side), (x, y + side), (x, y)


def switch_rater(user, name):
    user.window.session.switch_rater(user.window.session.project.raters.get_or_create_rater(name))
    user.wait_until_idle()


def get_region_union(user):
    return shapely.union_all(
        [shape.geometry for shape in user.editor.annotation.shapes.list_shapes()]
    )


def test_two_raters_submit_and_the_lead_adjudicates(user, slide_path, tmp_path):
    user.open_paths(slide_path)
    for name, squares in (("Ann", [(100, 100, 200)]), ("Bob", [(100, 100, 200), (500, 100, 90)])):
        switch_rater(user, name)
        assert get_region_union(user).is_empty
        user.press_keys("2", "P")
        for each in squares:
            user.drag_mouse(user.view.canvas, *make_square_path(*each))
        user.press_keys("Q")
        user.drag_mouse(user.view.canvas, *make_square_path(50, 50, 600))
        user.press_keys("V")
        user.window.action_registry["submit"].trigger()
        user.wait_until_idle()
    user.press_keys("F2")
    assert "Merge the raters" in user.pop_error()
    for name in ("merge", "merge_all", "agreement"):
        user.window.action_registry[name].trigger()
        assert "only the lead" in user.pop_error()
    assert user.window.windowTitle().endswith("Bob")
    switch_rater(user, lead_name := user.window.session.project.raters.get_lead().name)
    user.press_keys("Ctrl+M")
    assert user.window.windowTitle().endswith("Consensus")
    assert get_region_union(user).bounds[2] < 400
    user.press_keys("N")
    user.qtbot.waitUntil(
        lambda: user.window.adjudicator.rater_descriptions == ["nothing", "Tumour 100%"]
    )
    assert np.allclose(user.view.canvas.viewport.centre_xy, (545, 145), atol=2)
    user.press_keys("F3", "N")
    assert get_region_union(user).bounds[2] > 580
    assert "Every disagreement is settled" in user.window.central_widget.message.text()
    user.press_keys("R")
    assert "No model runs" in user.pop_error()
    user.window.action_registry["agreement"].trigger()
    user.wait_until_idle()
    (dialog,) = [w for w in QApplication.topLevelWidgets() if "Agreement" in w.windowTitle()]
    assert dialog.tabs.count() == 3
    dialog.close()
    user.press_keys("Ctrl+Z", "Ctrl+Z")
    assert get_region_union(user).is_empty
    assert user.window.adjudicator.adjudication is None
    user.restart_window()
    assert (user.window.session.project.rater.name, user.editor.comparison) == (lead_name, None)


def test_volume_assignment_round_trips_as_a_submission(user, tmp_path, delineo):
    write_dicom_series(tmp_path / "series", make_noise((8, 40, 40)), make_geometry(8))
    lead = "--project", tmp_path / "lead"
    assignment_path, submission_path = (
        tmp_path / "Ann.delineo-assignment",
        tmp_path / "Ann.delineo-submission",
    )
    delineo("raters", "assign", "Ann", tmp_path / "series", "--out", assignment_path, *lead)
    user.open_paths(assignment_path)
    annotation, project = user.editor.annotation, user.window.session.project
    assert project.rater.name == "Ann"
    annotation.paint_voxels(
        "paint", user.editor.label_class.id, np.s_[1:3, 4:9, 4:9], np.ones((2, 5, 5), bool)
    )
    user.press_keys("Ctrl+Return")
    user.answer_dialog(tmp_path / "Ann")
    user.window.action_registry["submit_file"].trigger()
    user.wait_until_idle()
    assert delineo("raters", "import", submission_path, *lead, "--json").json["added"] == 1
    switch_rater(user, "Bob")
    user.editor.annotation.apply_verdict(Verdict.NO_LESION)
    submit_cases(project, project.rater)
    switch_rater(user, project.raters.get_lead().name)
    user.press_keys("Ctrl+M", "N")
    assert user.editor.display.crosshair == (1, 6, 6)
    assert user.editor.annotation.masks.list_class_ids()
    user.press_keys("F3")
    assert user.editor.annotation.masks.list_class_ids() == []


def handle_next_dialog(kind, callback):
    """Call `callback` with the next modal dialog of type `kind`."""

    def poll_dialog():
        if isinstance(dialog := QApplication.activeModalWidget(), kind):
            callback(dialog)
        else:
            QTimer.singleShot(20, poll_dialog)

    QTimer.singleShot(20, poll_dialog)


def write_box_mask(path, value=1, side=6):
    voxels = np.zeros((8, 40, 40), np.uint8)
    voxels[2:5, 10 : 10 + side, 10:16] = value
    return write_nifti(path, voxels, make_geometry(8))


def write_scans(directory, *names):
    directory.mkdir()
    for number, name in enumerate(names):
        write_nifti(
            directory / name, (make_noise((8, 40, 40)) + number).astype(np.int16), make_geometry(8)
        )
    return directory


def test_external_masks_import_as_raters_and_all_cases_merge(user, tmp_path):
    user.open_paths(write_scans(tmp_path / "scans", "a.nii", "b.nii"))
    project, defaults = user.window.session.project, []

    def import_rater_mask(rater, mask):
        def fill_dialog(dialog):
            defaults.append(
                (dialog.rater.currentText(), dialog.class_names, dialog.ok_button.isEnabled())
            )
            dialog.rater.setCurrentText(rater)
            for choice in dialog.classes.values():
                choice.setCurrentText("Liver")
            dialog.ok_button.click()

        user.answer_dialog(mask)
        handle_next_dialog(ExternalMaskDialog, fill_dialog)
        user.window.action_registry["import_rater"].trigger()
        user.wait_until_idle()

    for side in (6, 12):
        import_rater_mask("Ann", write_box_mask(tmp_path / "ann.nii"))
        import_rater_mask("Bob", write_box_mask(tmp_path / "bob.nii", 2, side))
        user.press_keys("PgDown")
    assert defaults[:2] == [("", {"Label 1": ""}, False), ("Ann", {"Label 2": ""}, False)]
    import_rater_mask("Bob", tmp_path / "bob.nii")
    assert defaults[-1] == ("Bob", {"Label 2": "Liver"}, True)
    assert "already imported" in user.window.central_widget.message.text()

    user.window.action_registry["merge_all"].trigger()
    user.wait_until_idle()
    assert user.window.central_widget.message.text().startswith(
        "Merged 2 cases, with 1 disagreement"
    )
    assert project.rater == CONSENSUS and user.window.raters_panel.isVisible()
    user.press_keys("N", "F3")
    assert [(s.name, s.mask.sum()) for s in user.editor.annotation.read_segments()] == [
        ("Liver", 216)
    ]
    user.window.action_registry["merge_all"].trigger()
    user.wait_until_idle()
    assert "2 had no new version" in user.window.central_widget.message.text()
    user.press_keys("PgUp")
    assert [each.mask.sum() for each in user.editor.annotation.read_segments()] == [108]


def test_patients_are_set_manually_and_from_a_table(user, tmp_path):
    user.open_paths(write_scans(tmp_path / "scans", "a.nii", "b.nii", "c.nii"))
    project, worklist = user.window.session.project, user.window.worklist
    worklist.customContextMenuRequested.emit(
        worklist.visualItemRect(worklist.currentItem()).center()
    )
    menu = QApplication.activePopupWidget()
    menu.hide()
    user.answer_dialog("P-1")
    next(each for each in menu.actions() if "patient" in each.text()).trigger()
    assert [case.patient_key == "P-1" for case in project.list_cases()] == [True, False, False]

    for rows in ("b;P-1\nc.nii;P-2\nd;P-3", "a;X\na;Y"):
        (tmp_path / "patients.csv").write_text(f"File;Patient\n{rows}", encoding="utf-8-sig")
        user.answer_dialog(tmp_path / "patients.csv")
        user.window.action_registry["patients"].trigger()
        assert [case.patient_key for case in project.list_cases()] == ["P-1", "P-1", "P-2"]
    assert "two patients" in user.pop_error()


def test_opening_an_assignment_reports_missing_images(user, tmp_path):
    directory = write_scans(tmp_path / "scans", "a.nii", "b.nii", "c.nii")
    user.open_paths(directory)

    def assign_queue(dialog):
        user.answer_dialog("Mei")
        dialog.add_button.click()
        for row in (0, 2):
            dialog.queue.item(row).setCheckState(Qt.CheckState.Checked)
        user.answer_dialog(tmp_path / "Mei")
        dialog.export_button.click()
        dialog.accept()

    handle_next_dialog(TeamDialog, assign_queue)
    user.window.action_registry["raters"].trigger()
    user.wait_until_idle()
    (directory / "c.nii").rename(tmp_path / "late.nii")
    user.directory = tmp_path / "her project"
    user.restart_window()
    user.answer_dialog(directory)
    user.open_paths(tmp_path / "Mei.delineo-assignment")
    assert "on 2 cases. No image was found for 1" in user.pop_error()
    user.window.show_tab("Raters")
    shown = {b.text() for b in user.window.raters_panel.findChildren(QToolButton) if b.isVisible()}
    assert "Submit as a file…" in shown and not {"Submit", "All cases"} & shown
    user.open_paths(tmp_path / "late.nii")
    assert [case.name for case in user.window.worklist.list_cases()] == ["a.nii", "late.nii"]


def test_merge_reports_unsubmitted_work_and_equal_seniority(user, tmp_path):
    user.open_paths(write_scans(tmp_path / "scans", "a.nii"))
    project, panel = user.window.session.project, user.window.findChild(RatersPanel)
    lead = project.rater
    user.editor.annotation.paint_voxels(
        "paint", user.editor.label_class.id, np.s_[1:3, 4:9, 4:9], np.ones((2, 5, 5), bool)
    )
    user.editor.annotation.apply_verdict(Verdict.ACCEPTED)
    switch_rater(user, "Bob")
    user.editor.annotation.apply_verdict(Verdict.NO_LESION)
    submit_cases(project, project.rater)
    switch_rater(user, lead.name)
    user.window.show_tab("Raters")
    assert f"Not yet submitted: {lead.name}." in panel.submitted.text()
    user.answer_dialog("No")
    user.press_keys("Ctrl+M")
    assert project.rater == lead
    assert f"{lead.name} is not submitted" in merge_project(project).warnings[0]
    submit_cases(project, lead)
    user.press_keys("Ctrl+M", "N")
    assert "Not yet" not in panel.submitted.text()
    assert "List order broke a tie" in panel.dispute.text()
