"""One rater works on two studies in one project."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.io.images.opening import open_image
from delineo_engine.review.assignments import open_assignment, write_assignment
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from phantoms import make_geometry, make_noise, write_nifti


@pytest.fixture
def assign(tmp_path):
    """Return a function that writes a study's assignment of one scan, and returns both paths."""

    def write(study, *, blind, image_name=None, has_study_id=True):
        image_path = tmp_path / f"{image_name or study}.nii"
        if not image_path.exists():
            write_nifti(
                image_path,
                (make_noise((4, 9, 9)) + ord(study[0])).astype(np.int16),
                make_geometry(4),
            )
        path = tmp_path / f"{study}.delineo-assignment"
        with Project(tmp_path / study) as lead:
            create_annotation(lead, open_image(image_path)).classes.get_or_create_class(
                "volume", f"{study} lesion"
            )
            rater = lead.raters.update_rater(
                replace(lead.raters.get_or_create_rater("Ann"), blind=blind)
            )
            write_assignment(lead, rater, path, True)
        if not has_study_id:
            path.write_text(json.dumps(json.loads(path.read_text()) | {"study_id": None}))
        return path, image_path

    return write


def get_class_names(project, rater, image):
    case = project.add_case(image)
    class_ids = project.label_sets.add_assigned_classes(case.id, rater)
    classes = project.label_sets.open_for_case(case.id).get_classes_by_id()
    return {classes[class_id].name for class_id in class_ids} - {"Tumour", "Liver"}


@pytest.mark.parametrize("has_study_id", [True, False])
def test_submission_holds_one_assignment(assign, delineo, tmp_path, has_study_id):
    directory, paths = tmp_path / "rater", {}
    for study in ("kidney", "lung"):
        paths[study], image_path = assign(study, blind=False, has_study_id=has_study_id)
        assert delineo("raters", "open", paths[study], "--project", directory).exit_code == 0
        with Project(directory) as project:
            annotation = create_annotation(project, open_image(image_path))
            class_id = annotation.classes.get_or_create_class("volume", f"{study} lesion").id
            annotation.paint_voxels(
                "paint", class_id, np.s_[0:1, 0:2, 0:2], np.ones((1, 2, 2), bool)
            )
            annotation.apply_verdict(Verdict.ACCEPTED)
    for study, other, options in (
        ("lung", "kidney", ()),
        ("kidney", "lung", ("--assignment", paths["kidney"])),
    ):
        out = tmp_path / f"{study}.delineo-submission"
        result = delineo("raters", "submit", "--out", out, "--project", directory, *options)
        assert f"1 cases of {paths[study].name}" in result.stdout
        with zipfile.ZipFile(out) as archive:
            contents = b"".join(map(archive.read, archive.namelist()))
        assert f"{study} lesion".encode() in contents
        assert other.encode() not in contents
        assert delineo("raters", "import", out, "--project", tmp_path / study).exit_code == 0


@pytest.mark.parametrize("is_format_2", [False, True])
@pytest.mark.parametrize("is_first_blind", [True, False])
def test_each_assignment_keeps_its_blinding_and_classes(
    assign, project, is_first_blind, is_format_2
):
    first, first_image = assign("kidney", blind=is_first_blind)
    second, second_image = assign("lung", blind=not is_first_blind)
    rater = open_assignment(project, first)
    if is_format_2:
        project.raters.assignments.store_assignments(rater.id, [])
    rater = open_assignment(project, second)
    for study, path, is_blind in (
        ("kidney", first_image, is_first_blind),
        ("lung", second_image, not is_first_blind),
    ):
        image = open_image(path)
        assert project.raters.apply_assignment(rater, image.fingerprint).blind == is_blind
        assert get_class_names(project, rater, image) == {f"{study} lesion"}


def test_no_model_runs_on_the_blind_study(assign, delineo, tmp_path):
    first, image_path = assign("kidney", blind=True)
    for path in (first, assign("lung", blind=False)[0]):
        delineo("raters", "open", path)
    arguments = image_path, "--model", "liver-ct", "--out", tmp_path / "mask.nii.gz"
    assert "No model runs" in delineo("segment", *arguments).error_message


@pytest.mark.parametrize("has_study_id", [True, False])
def test_image_of_another_study_is_refused(assign, project, has_study_id):
    first, _ = assign("kidney", blind=True, has_study_id=has_study_id)
    rater = open_assignment(project, first)
    second, _ = assign("lung", blind=False, image_name="kidney", has_study_id=has_study_id)
    with pytest.raises(DelineoError, match="another study"):
        open_assignment(project, second)
    assert project.raters.require_rater("Ann") == rater == open_assignment(project, first)


def test_the_same_lead_can_end_the_blinding(assign, project):
    assert open_assignment(project, assign("kidney", blind=True)[0]).blind
    assert not open_assignment(project, assign("kidney", blind=False)[0]).blind
