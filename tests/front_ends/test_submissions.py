"""A rater's annotation reaches the lead unchanged, whichever front ends submit and import it."""

import numpy as np
import pytest

from annotation_snapshots import snapshot_file
from phantoms import make_geometry, make_noise, write_nifti


def submit_by_command(front_ends, submission_path):
    options = "--project", front_ends.user.directory, "--out", submission_path
    assert front_ends.run_command("raters", "submit", *options)["cases"] == 1


def submit_in_window(front_ends, submission_path):
    user = front_ends.user
    user.answer_dialog(submission_path)
    user.window.action_registry["submit_file"].trigger()
    user.wait_until_idle()


def import_by_command(front_ends, submission_path, project_directory):
    options = submission_path, "--project", project_directory
    assert front_ends.run_command("raters", "import", *options)["added"] == 1


def import_in_window(front_ends, submission_path, project_directory):
    user = front_ends.user
    user.directory = project_directory
    user.restart_window()
    user.open_paths(submission_path)


def export_annotation(front_ends, image_path, project_directory):
    suffix = ".geojson" if image_path.suffix == ".tif" else ".seg.nrrd"
    output_path = front_ends.directory / f"{project_directory.name}{suffix}"
    options = "--project", project_directory, "--rater", "Ann", "-o", output_path
    front_ends.run_command("export", image_path, *options)
    return snapshot_file(output_path, image_path)


@pytest.mark.parametrize(
    ("submit_cases", "import_submission"),
    [(submit_by_command, import_in_window), (submit_in_window, import_by_command)],
)
@pytest.mark.parametrize("kind", ["slide", "volume"])
def test_lead_receives_the_submitted_annotation(
    front_ends, small_slide_path, kind, submit_cases, import_submission
):
    directory, user = front_ends.directory, front_ends.user
    if kind == "slide":  # Beside the assignment, so that the window does not prompt for it.
        image_path = small_slide_path.copy_into(directory)
    else:
        voxels = make_noise((4, 40, 40)).astype(np.int16)
        image_path = write_nifti(directory / "scan.nii", voxels, make_geometry(4))
    lead_directory, assignment_path = directory / "lead", directory / "Ann.delineo-assignment"
    options = "--out", assignment_path, "--project", lead_directory
    front_ends.run_command("raters", "assign", "Ann", image_path, *options)
    user.open_paths(assignment_path)
    if kind == "slide":
        user.press_keys("Shift+R")
    else:
        user.editor.annotation.paint_voxels(
            "paint", user.editor.label_class.id, np.s_[1:3, 4:9, 4:9], np.ones((2, 5, 5), bool)
        )
    user.press_keys("Ctrl+Return")
    expected = export_annotation(front_ends, image_path, user.directory)
    assert expected.pixel_counts and bool(expected.provenance.models) == (kind == "slide")
    submit_cases(front_ends, submission_path := directory / "Ann.delineo-submission")
    import_submission(front_ends, submission_path, lead_directory)
    assert export_annotation(front_ends, image_path, lead_directory) == expected
