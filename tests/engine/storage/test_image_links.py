import sqlite3
from dataclasses import replace
from datetime import date
from pathlib import Path

import nibabel
import numpy as np
import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.volume import SeriesMetadata
from delineo_engine.io.images.opening import open_image
from delineo_engine.storage.connection import DATABASE_FILE
from delineo_engine.storage.image_links import LinkRole
from delineo_engine.storage.project import Project
from delineo_engine.storage.recovery import recover_project
from delineo_engine.storage.schema import MIGRATIONS


@pytest.fixture
def write_volume(tmp_path):
    random = np.random.default_rng(0)

    def write_file(name, spacing_mm=1.0):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        voxels = random.integers(0, 99, (6, 5, 4), np.int16)
        nibabel.save(nibabel.Nifti1Image(voxels, np.diag([spacing_mm, 1, 2, 1])), path)
        return open_image(path)

    return write_file


@pytest.fixture
def create_series(write_volume):
    def create_image(name, **changes):
        labelling = SeriesMetadata(
            "Doe^Jo", "7", "1.2", "20240229", "Brain", f"1.{name}", name, "1.9"
        )
        return replace(write_volume(f"series {name}.nii"), metadata=replace(labelling, **changes))

    return create_image


def describe_links(project, case):
    return [(link.role, link.sequence) for link in project.list_linked_images(case)]


def test_series_of_one_study_share_its_record_and_are_linked(project, create_series):
    first, second = (project.add_case(create_series(name)) for name in ("a", "b"))
    project.add_case(create_series("c", frame_of_reference_uid="1.8"))
    project.add_case(create_series("d", patient_id="8"))
    project.add_case(create_series("e", study_uid="1.3"))
    assert first.study_record == second.study_record
    assert (first.study_record.uid, first.study_record.date) == ("1.2", date(2024, 2, 29))
    assert (first.patient, first.study) == ("Doe Jo · 7", "2024-02-29 Brain")
    assert describe_links(project, first) == [("sequence", "b"), ("other study", "e")]
    assert describe_links(project, second) == [("sequence", "a"), ("other study", "e")]
    project.unlist_case(second)
    assert describe_links(project, first) == [("other study", "e")]


def test_series_assigned_to_different_patients_are_not_linked(project, create_series):
    for name in ("a", "b"):
        project.set_patient_key(project.add_case(create_series(name)), name)
    assert describe_links(project, project.list_cases()[0]) == []


def test_replaced_patient_names_are_deleted(project, create_series):
    series = create_series("a")
    project.set_patient_key(project.add_case(series), "P1")
    case = project.add_case(replace(series, metadata=replace(series.metadata, patient_name="Roe")))
    assert (case.patient, case.patient_key) == ("Roe · 7", "P1")
    project.set_patient_key(case, "")
    assert project.database.execute("SELECT key FROM patients") == [("Roe · 7",)]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["B_1_flair.nii.gz", "B_1_t1ce.nii.gz", "B_1_seg.nii.gz", "B_2_t2.nii.gz"], ["T1c"]),
        (["G-0-t1n.nii.gz", "G-0-t2f.nii.gz", "G-0-t2w.nii.gz"], ["FLAIR", "T2"]),
        (["a/t1.nii", "a/t2.nii", "b/flair.nii"], ["T2"]),
        (["case_7_0000.nii", "case_7_0001.nii", "case_8_0000.nii"], ["0001"]),
        (["imagesTr/ab_0000.nii", "imagesTr/ab_0001.nii"], ["0001"]),
        (["patient_0000.nii", "patient_0001.nii"], []),
        (["site2_0001.nii", "site2_0002.nii"], []),
    ],
)
def test_nifti_siblings_are_linked(project, write_volume, names, expected):
    first, *_ = [project.add_case(write_volume(name)) for name in names]
    assert [link.sequence for link in project.list_linked_images(first)] == expected


def test_siblings_on_different_grids_are_not_linked(project, write_volume):
    project.add_case(write_volume("x_t1.nii"))
    assert describe_links(project, project.add_case(write_volume("x_t2.nii", spacing_mm=1.5))) == []


def test_stored_transform_applies_in_both_directions_and_survives_adding(project, write_volume):
    volumes = [write_volume(name) for name in ("fixed.nii", "moving.nii")]
    fixed, moving = map(project.add_case, volumes)
    matrix = np.array([[0, -1, 0, 5], [1, 0, 0, -2], [0, 0, 1, 9], [0, 0, 0, 1.0]])
    project.links.link_image(fixed, moving, LinkRole.SEQUENCE, matrix)
    project.add_case(volumes[1])
    for case, volume, expected in zip(
        (fixed, moving), reversed(volumes), (matrix, np.linalg.inv(matrix)), strict=True
    ):
        (link,) = project.list_linked_images(case)
        actual = link.transform_volume(volume).geometry.xyz_to_lps
        np.testing.assert_allclose(actual, expected @ volume.geometry.xyz_to_lps, atol=1e-9)
    with pytest.raises(DelineoError, match="rigid"):
        project.links.link_image(fixed, moving, LinkRole.SEQUENCE, np.diag([2.0, 1, 1, 1]))


@pytest.mark.parametrize("role", [LinkRole.PART, LinkRole.SERIAL_SECTION])
def test_slides_link_only_within_a_patient(project, role):
    first, second = (project.add_placeholder_case(name, "slide", Path(name), None) for name in "ab")
    project.links.link_image(first, second, role)
    assert describe_links(project, second) == [(role, "")]
    with pytest.raises(DelineoError, match="two different volumes"):
        project.links.link_image(first, second, LinkRole.SEQUENCE)
    for case in (first, second):
        project.set_patient_key(case, case.name)
    with pytest.raises(DelineoError, match="different patients"):
        project.links.link_image(*project.list_cases(), role)


def test_migration_keeps_titles_patients_and_links(tmp_path, create_series):
    series = create_series("a")
    rows = [
        (series.fingerprint, "Doe Jo · 7", "2024-02-29 Brain", "1.9", ""),
        ("b", "Doe Jo · 7", "2024-02-29 Brain", "1.9", "P1"),
        ("c", "Roe", "2023-02-29 No such day", "1.9", "P1"),
        ("d", "Roe", "Undated study", "", ""),
        ("e", "Roe", "2020-01-01", "", ""),
        ("f", "Roe", "2020-01-01x", "", ""),
        ("g", "", "", "", "Roe"),
    ]
    connection = sqlite3.connect(tmp_path / DATABASE_FILE)
    connection.executescript(f"{MIGRATIONS[0][0]}; {MIGRATIONS[1][0]}; PRAGMA user_version = 2")
    connection.executemany(
        "INSERT INTO cases (kind, path, name, fingerprint, patient, study, frame, patient_key) "
        "VALUES ('volume', '', '', ?, ?, ?, ?, ?)",
        rows,
    )
    connection.commit()
    connection.close()
    with Project(tmp_path) as project:
        cases = project.list_cases()
        actual = [(c.fingerprint, c.patient, c.study, c.frame, c.patient_key) for c in cases]
        assert actual == [(*row[:4], row[4] or row[1]) for row in rows]
        assert describe_links(project, cases[0]) == [("sequence", "")]
        case = project.add_case(series)
        assert case.study_record == replace(cases[0].study_record, uid="1.2")
        assert describe_links(project, case) == [("sequence", "")]


def test_recovery_never_attaches_a_case_to_another_patient(tmp_path, create_series):
    with Project(tmp_path / "damaged") as project:
        project.add_case(create_series("a"))
    connection = sqlite3.connect(tmp_path / "damaged" / DATABASE_FILE, isolation_level=None)
    connection.execute("DELETE FROM patients")
    connection.close()
    assert "patients" in str(recover_project(tmp_path / "damaged", tmp_path / "recovered")[0])
    with Project(tmp_path / "recovered") as project:
        other = project.add_case(create_series("b", patient_name="Roe"))
        assert [case.patient for case in project.list_cases()] == ["", "Roe · 7"]
        assert describe_links(project, other) == []
