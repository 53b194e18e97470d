"""Every front end gives the same masks, class names and provenance for one model and image."""

from functools import cache

import pytest

import delineo
from annotation_snapshots import snapshot_file, snapshot_outlines
from delineo_engine.services.projects import open_project
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.runs import Verdict
from shared_data import DATA, needs_shared


@pytest.fixture(scope="session")
def small_ct_path(tmp_path_factory):
    import SimpleITK as sitk

    path = tmp_path_factory.mktemp("front_ends") / "ct.nrrd"
    whole = sitk.ReadImage(DATA / "ct/lits_hu/images/lits_041.nii.gz")
    sitk.WriteImage(sitk.DICOMOrient(whole, "LPS")[:, :, 20:23], path)
    return path


def get_output_path(front_ends, image_path):
    return front_ends.directory / ("out.geojson" if image_path.suffix == ".tif" else "out.seg.nrrd")


@cache
def run_api(image_path, model):
    return snapshot_outlines(delineo.segment(delineo.open(image_path), model))


def run_command(front_ends, image_path, model):
    output_path = get_output_path(front_ends, image_path)
    front_ends.run_command("segment", image_path, "-m", model, "-o", output_path)
    return snapshot_file(output_path, image_path)


def run_cohort(front_ends, image_path, model):
    suffix = get_output_path(front_ends, image_path).name.removeprefix("out.")
    arguments = "-m", model, "-o", front_ends.directory / "results", "--format", suffix
    (row,) = front_ends.run_command("batch", image_path, *arguments)["cases"]
    return snapshot_file(row["output"], image_path)


def run_window(front_ends, image_path, model):
    user, output_path = front_ends.user, get_output_path(front_ends, image_path)
    user.open_paths(image_path)
    chooser = user.window.segment_panel.model_combo
    chooser.setCurrentIndex(chooser.findText(delineo.models()[model].title))
    user.press_keys("Shift+R" if image_path.suffix == ".tif" else "R")
    front_ends.run_command("export", image_path, "--project", user.directory, "-o", output_path)
    return snapshot_file(output_path, image_path)


def run_napari(front_ends, image_path, model):
    panel, output_path = front_ends.create_panel("segment"), get_output_path(front_ends, image_path)
    front_ends.viewer.open(image_path, plugin="delineo")
    panel.image.reset_choices()
    panel.panel.model_combo.setCurrentText(delineo.models()[model].title)
    assert "Nobody has reviewed" in front_ends.run_panel(panel)
    assert front_ends.viewer.layers[-1].save(str(output_path), plugin="delineo")
    return snapshot_file(output_path, image_path)


@pytest.mark.parametrize("run_front_end", [run_command, run_cohort, run_window, run_napari])
@pytest.mark.parametrize(
    ("image_fixture", "model"),
    [
        ("small_slide_path", "nuclei-types"),
        pytest.param("small_ct_path", "liver-ct", marks=needs_shared),
    ],
)
def test_front_end_matches_api(request, front_ends, run_front_end, image_fixture, model):
    image_path = request.getfixturevalue(image_fixture)
    expected = run_api(image_path, model)
    assert expected.pixel_counts and expected.provenance.has_unreviewed_output
    assert [each.name for each in expected.provenance.models][:1] == [model]
    assert run_front_end(front_ends, image_path, model) == expected


def test_no_keep_applies_the_stored_calibration(front_ends, small_slide_path):
    out = front_ends.directory / "out.geojson"
    front_ends.run_command("calibrate", small_slide_path, "--mpp", 0.35)
    front_ends.run_command("segment", small_slide_path, "-m", "nuclei", "-o", out, "--no-keep")
    expected = snapshot_outlines(
        delineo.segment(delineo.open(small_slide_path, mpp=0.35), "nuclei")
    )
    assert snapshot_file(out, small_slide_path) == expected != run_api(small_slide_path, "nuclei")
    with open_project(None) as project:
        assert [case.status for case in project.list_cases()] == ["new"]


def test_api_leaves_a_reviewed_case_unchanged_unless_reopened(tmp_path, small_slide_path):
    image = delineo.open(small_slide_path)
    with open_project(tmp_path, create=True) as project:
        create_annotation(project, image.engine).apply_verdict(Verdict.ACCEPTED)
    for reopen, status, warning in [
        (False, "accepted", "Pass reopen=True."),
        (True, "in progress", "again"),
    ]:
        outlines = delineo.segment(image, "nuclei", project=tmp_path, reopen=reopen)
        assert len(outlines) and warning in outlines.warnings[-1]
        with open_project(tmp_path) as project:
            assert [case.status for case in project.list_cases()] == [status]
