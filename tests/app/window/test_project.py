import sqlite3
from contextlib import closing

import pytest
from PySide6.QtWidgets import QMessageBox

from delineo_app.project_switcher import ProjectSwitcher
from delineo_engine.io.images.synthetic_slide import MPP
from delineo_engine.storage.connection import DATABASE_FILE
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from released_files import FORMAT_1_COMMIT


def trigger_action(user, name):
    user.window.action_registry[name].trigger()
    user.wait_until_idle()


def execute_without_checksums(directory, statement):
    with closing(sqlite3.connect(directory / DATABASE_FILE)) as connection, connection:
        connection.execute(statement)


def test_a_calibration_is_stored_and_reversible_and_an_override_is_neither(user, slide_path):
    user.window.open_paths([slide_path], mpp=0.3)
    user.wait_until_idle()
    assert user.editor.annotation.slide.mpp_xy == (0.3, 0.3)
    user.restart_window()
    assert user.editor.annotation.slide.mpp_xy == pytest.approx((MPP, MPP))
    user.answer_dialog("0.25")
    trigger_action(user, "pixel_size")
    user.restart_window()
    assert user.editor.annotation.slide.mpp_xy == (0.25, 0.25)
    trigger_action(user, "reset_pixel_size")
    assert user.editor.annotation.slide.mpp_xy == pytest.approx((MPP, MPP))
    assert user.window.session.project.list_cases()[0].mpp is None


def test_backup_verification_and_recovery_of_a_corrupt_project(user, slide_path, tmp_path):
    user.open_paths(slide_path)
    user.editor.annotation.apply_verdict(Verdict.ACCEPTED)
    (parent := tmp_path / "stick").mkdir()
    user.answer_dialog(parent)
    trigger_action(user, "backup")
    (backup_directory,) = parent.iterdir()
    assert str(backup_directory) in user.window.central_widget.message.text()
    with Project(backup_directory) as copy:
        assert [case.status for case in copy.list_cases()] == ["accepted"]
    trigger_action(user, "verify_project")
    assert "Nothing in the project is damaged" in user.window.central_widget.message.text()

    execute_without_checksums(user.directory, "DELETE FROM chunks WHERE layer = 'marks'")
    user.restart_window()
    assert "Other cases still open" in user.pop_error()
    assert "Damaged" in user.window.worklist.topLevelItem(0).text(0)
    chosen = []
    user.window.projects_menu.project_selected.connect(chosen.append)
    user.answer_dialog("Yes")
    user.window.action_registry["verify_project"].trigger()
    user.wait_until_idle()
    (notice,) = [box for box in user.window.findChildren(QMessageBox) if box.isVisible()]
    assert "part of its work was lost" in notice.text()
    notice.accept()
    with Project(chosen[0]) as recovered:
        assert [case.status for case in recovered.list_cases()] == ["flagged"]


def test_opening_reports_an_upgrade_and_offers_recovery(user, copy_released_project):
    directory, _ = copy_released_project(FORMAT_1_COMMIT)

    def open_and_read_notice():
        window = ProjectSwitcher().open_window(directory)
        notice = window.findChild(QMessageBox)
        text = notice.text()
        notice.close()
        window.close()
        window.session.project.database.close()
        window.deleteLater()
        return text

    assert str(directory / "backups") in open_and_read_notice()
    execute_without_checksums(directory, "UPDATE raters SET seniority = 2")
    user.answer_dialog("Yes")
    assert "raters may be wrong" in open_and_read_notice()
