"""The data model's migration, on a project that the last release of format 2 wrote."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from delineo_engine.measurement.volume import measure_volume
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.project import Project
from delineo_engine.storage.verification import verify_project
from phantoms import make_geometry, write_dicom_series
from released_files import LAST_FORMAT_2_COMMIT, extract_commit


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    directory, source = (tmp_path_factory.mktemp(name) for name in ("study", "source"))
    extract_commit(LAST_FORMAT_2_COMMIT, source)
    for name in ("Arterial", "Venous"):
        write_dicom_series(
            directory / "study" / name,
            np.zeros((5, 24, 24)),
            make_geometry(5),
            SeriesDescription=name,
            StudyDate="20240229",
            StudyInstanceUID="1.2.3",
            FrameOfReferenceUID="1.2.4",
        )
    Image.new("RGB", (40, 40), "pink").save(directory / "slide.png")
    search_path = os.pathsep.join(str(source / name) for name in ("engine", "resources"))
    subprocess.run(
        [sys.executable, Path(__file__).with_name("generate_linked_study.py"), directory],
        env=os.environ | {"PYTHONPATH": search_path, "DELINEO_HOME": str(directory / "home")},
        check=True,
    )
    with Project(directory / "project") as project:
        yield project, json.loads((directory / "expected.json").read_text("utf-8"))


def open_annotation(project, case):
    return create_annotation(project, project.open_image(case)[0], project.open_history(case))


def test_cases_keep_their_patient_and_study_and_are_linked(migrated):
    project, expected = migrated
    first, second, _ = cases = project.list_cases()
    actual = [[c.name, c.patient, c.study, c.patient_key, c.status] for c in cases]
    assert actual == expected["cases"]
    assert first.study_record == second.study_record
    assert [link.case for link in project.list_linked_images(first)] == [second]
    assert verify_project(project.directory).problems == []


def test_classes_take_their_category_from_their_runs(migrated):
    classes = open_annotation(migrated[0], migrated[0].list_cases()[0]).classes.list_by_kind(
        "volume"
    )
    actual = {each.name: each.category for each in classes}
    assert actual == {"Tumour": None, "Liver": None, "Structure": "organ", "Kidney": "lesion"}


def test_callipers_become_a_markup_in_every_undo_state(migrated):
    project, expected = migrated
    annotation = open_annotation(project, project.list_cases()[0])
    (markup,) = annotation.markups.list_markups()
    assert annotation.history.redo()
    assert [(each.id, each.kind) for each in annotation.markups.list_markups()] == [
        (markup.id, "callipers")
    ]
    actual = [measure_volume(annotation, None).lesions[0].longest_diameter]
    for _ in range(2):
        annotation.history.undo()
        actual.insert(0, measure_volume(annotation, None).lesions[0].longest_diameter)
    assert actual == expected["lengths"] and len(set(actual)) == 3
    assert annotation.markups.list_markups() == []


def test_lines_and_points_become_markups_where_nothing_is_lost(migrated):
    project, expected = migrated
    annotation = open_annotation(project, project.list_cases()[2])
    ruler, point = ("ruler", "Margin", "imported"), ("point", "Mitosis", "imported")
    for shapes, markups in (
        (expected["shapes"][1:], [ruler]),
        (expected["shapes"], [point, ruler]),
        ([], []),
    ):
        actual = [
            [s.geometry.wkt, s.class_id, s.name, s.extra_properties]
            for s in annotation.shapes.list_shapes()
        ]
        assert actual == shapes
        stored = annotation.markups.list_markups()
        assert [(each.kind, each.text, each.provenance.source) for each in stored] == markups
        annotation.history.undo()
