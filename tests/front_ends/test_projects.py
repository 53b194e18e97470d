"""The command line and the window store the same calibration, and write the same backup."""

import pytest

from delineo_engine.services.projects import open_project


def calibrate_by_command(front_ends, image_path):
    directory, parent = front_ends.directory / "project", front_ends.directory / "backups"
    front_ends.run_command("calibrate", image_path, "--mpp", 0.4, "--project", directory)
    front_ends.run_command("backup", "--project", directory, "-o", parent / "copy")
    return parent


def calibrate_in_window(front_ends, image_path):
    user, parent = front_ends.user, front_ends.directory / "backups"
    parent.mkdir()
    user.open_paths(image_path)
    user.window.session.set_pixel_size(0.4)
    user.wait_until_idle()
    user.answer_dialog(parent)
    user.window.action_registry["backup"].trigger()
    user.wait_until_idle()
    return parent


@pytest.mark.parametrize("run_front_end", [calibrate_by_command, calibrate_in_window])
def test_backup_holds_the_calibrated_case(front_ends, small_slide_path, run_front_end):
    (directory,) = run_front_end(front_ends, small_slide_path).iterdir()
    assert front_ends.run_command("doctor", "--project", directory)["ok"]
    with open_project(directory) as project:
        (case,) = project.list_cases()
    assert (case.name, case.mpp) == (small_slide_path.name, 0.4)
