"""What a released commit stored opens whole. That commit's code produced the expected values."""

import hashlib
import json

import numpy as np
import pytest

from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.io.images.opening import open_image
from delineo_engine.models.installation import validate_inference
from delineo_engine.models.nucleus_types.saved import load_classifier
from delineo_engine.models.registry import load_model
from delineo_engine.review.assignments import open_assignment
from delineo_engine.review.submissions import import_submission
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.project import Project
from delineo_engine.storage.schema import FORMAT_VERSION
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from released_files import FIRST_FORMAT_2_COMMIT, LAST_FORMAT_2_COMMIT, RELEASED_COMMITS


def describe_annotation(annotation):
    """The current code's counterpart of generate_files.describe_annotation."""
    classes = {
        each.id: [each.name, each.colour]
        for each in annotation.classes.get_classes_by_id().values()
    }
    state = {
        "verdict": annotation.runs.get_verdict(),
        "runs": [
            [run.model, run.model_version, annotation.runs.is_complete(run)]
            for run in annotation.runs.list_runs()
        ],
    }
    if isinstance(annotation, VolumeAnnotation):
        masks = [
            (each, each.to_dense_mask(annotation.volume.shape))
            for each in annotation.read_segments()
        ]
        return state | {
            "segments": sorted(
                [each.name, each.colour, hashlib.sha256(np.packbits(mask)).hexdigest()]
                for each, mask in masks
            )
        }
    nuclei = Nuclei.concatenate_batches(list(annotation.nuclei.iter_batches()))
    return state | {
        "nuclei": sorted(
            [geometry.wkb_hex, *classes[traits["class_id"]], int(traits["origin"])]
            for geometry, traits in zip(nuclei.to_geometries(), nuclei.records, strict=True)
        ),
        "regions": [
            [shape.geometry.wkb_hex, *classes[shape.class_id], shape.name, shape.extra_properties]
            for shape in annotation.shapes.list_shapes()
        ],
    }


def open_annotation(project, case, history=None):
    return create_annotation(project, project.open_image(case)[0], history)


def read_expected(directory):
    return json.loads((directory / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("commit", RELEASED_COMMITS)
def test_project_opens_with_every_annotation_and_undo_step(copy_released_project, commit):
    directory, expected = copy_released_project(commit)
    with Project(directory) as project:
        assert project.database.fetch_value("PRAGMA user_version") == FORMAT_VERSION
        assert project.database.execute("PRAGMA foreign_key_check") == []
        cases = project.list_cases()
        assert [[case.name, case.mpp, case.status] for case in cases] == expected["cases"]
        assert project.get_view(cases[0]) == {"zoom": 2.5}
        for case, states in zip(cases, expected["histories"], strict=True):
            annotation = open_annotation(project, case)
            assert describe_annotation(annotation) == states[1]
            assert annotation.history.redo()
            for state in states[:-1]:
                assert describe_annotation(annotation) == state
                assert annotation.history.undo()
            assert describe_annotation(annotation) == states[-1]
            assert not annotation.history.undo()


@pytest.mark.parametrize("commit", [FIRST_FORMAT_2_COMMIT, LAST_FORMAT_2_COMMIT])
def test_project_opens_with_every_rater_and_version(copy_released_project, commit):
    directory, expected = copy_released_project(commit)
    with Project(directory) as project:
        rater = project.raters.require_rater("Zoé")
        assert (project.rater.name, rater.seniority) == ("Ann", 12)
        (case,) = project.list_cases(rater)
        annotation = open_annotation(project, case, project.open_history(case, rater))
        assert describe_annotation(annotation) == expected["second_rater"]
        actual = [
            describe_annotation(
                open_annotation(project, case, project.versions.open_history(version))
            )
            for version in project.versions.list_versions(case.id)
            if version.rater.id == rater.id
        ]
        assert actual == expected["versions"]


def test_assignment_opens(get_released_directory, project):
    directory = get_released_directory(LAST_FORMAT_2_COMMIT)
    rater = open_assignment(project, directory / "assignment.json")
    assert (rater.name, rater.seniority, rater.blind) == ("Bo", 3, True)
    project.switch_rater(rater)
    cases = project.list_cases(rater)
    assert [(case.name, case.mpp) for case in cases] == [("slide.tif", 0.45), ("scan.nii", None)]
    classes = open_annotation(project, cases[0]).classes.get_classes_by_id().values()
    assert ("Mitose à vérifier", "#123456") in [(each.name, each.colour) for each in classes]


def test_submission_imports(get_released_directory, project):
    directory = get_released_directory(LAST_FORMAT_2_COMMIT)
    cases = [project.add_case(open_image(directory / name)) for name in ("slide.tif", "scan.nii")]
    received = import_submission(project, directory / "submission.zip")
    assert (received.rater, received.added, received.problems) == ("Ann", 2, [])
    for case, states in zip(cases, read_expected(directory)["histories"], strict=True):
        (version,) = project.versions.list_versions(case.id)
        annotation = open_annotation(project, case, project.versions.open_history(version))
        actual, expected = describe_annotation(annotation), states[1]
        assert actual["verdict"] == expected["verdict"]
        assert actual.get("segments") == expected.get("segments")
        for key in ("nuclei", "regions"):
            assert sorted(row[1] for row in actual.get(key, [])) == sorted(
                row[1] for row in expected.get(key, [])
            )


def test_saved_classifier_predicts_the_same_types(get_released_directory):
    directory = get_released_directory(LAST_FORMAT_2_COMMIT)
    expected = read_expected(directory)["classifier"]
    classifier = load_classifier(directory / "home" / "classifiers" / "Saved types.json")
    assert [each.name for each in classifier.types] == expected["types"]
    type_indices, _ = classifier.predict_types(np.array(expected["features"]))
    assert type_indices.tolist() == expected["type_indices"]


def test_model_cards_load_and_their_onnx_weights_run(get_released_directory):
    directories = sorted((get_released_directory(LAST_FORMAT_2_COMMIT) / "models").iterdir())
    assert len(directories) == 10
    for directory in directories:
        model = load_model(directory)
        assert model.card.name == directory.name
        if model.has_onnx:
            validate_inference(model)
