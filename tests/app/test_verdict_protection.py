"""A command that runs a model leaves a reviewed case unchanged unless it is told otherwise."""

import pytest

from delineo_engine.io.images.opening import open_image
from delineo_engine.io.images.synthetic_slide import MPP, generate_tissue, write_pyramid
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.runs import Verdict


@pytest.fixture
def small_slide(tmp_path):
    (tmp_path / "in").mkdir()
    write_pyramid(path := tmp_path / "in/a.tif", generate_tissue((256, 256), 0)[0], MPP)
    return path


@pytest.mark.parametrize("verdict", list(Verdict))
def test_batch_skips_a_reviewed_case_until_it_is_reopened(delineo, project, small_slide, verdict):
    annotation = create_annotation(project, open_image(small_slide))
    annotation.apply_verdict(verdict)
    command = "batch", small_slide.parent, "-m", "nuclei", "--project", project.directory, "--json"
    (row,) = delineo(*command).json["cases"]
    if verdict != Verdict.REJECTED:
        assert (row["status"], row["review"]) == ("skipped", verdict)
        assert row["problem"].endswith("Pass --reopen.")
        assert (annotation.runs.get_verdict(), annotation.runs.list_runs()) == (verdict, [])
        (row,) = delineo(*command, "--reopen").json["cases"]
    assert (row["status"], annotation.runs.get_verdict()) == ("segmented", None)
    assert f"was marked as {verdict}" in row["warnings"]


def test_segment_writes_its_file_and_keeps_an_accepted_case(
    delineo, project, small_slide, tmp_path
):
    annotation = create_annotation(project, open_image(small_slide))
    annotation.apply_verdict(Verdict.ACCEPTED)
    options = (
        "--project",
        project.directory,
        "--out",
        tmp_path / "a.geojson",
        "--overwrite",
        "--json",
    )
    command = "segment", small_slide, "-m", "nuclei", *options
    result = delineo(*command).json
    assert result["nuclei"] > 0
    assert "left unchanged" in result["warnings"][-1]
    assert result["warnings"][-1].endswith("Pass --reopen.")
    assert (annotation.runs.get_verdict(), annotation.runs.list_runs()) == (Verdict.ACCEPTED, [])
    assert "needs review again" in delineo(*command, "--reopen").json["warnings"][-1]
    assert (annotation.runs.get_verdict(), len(annotation.runs.list_runs())) == (None, 1)
