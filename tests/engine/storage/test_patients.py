from pathlib import Path

import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.storage.display_names import get_display_names
from delineo_engine.storage.patients import import_patients


@pytest.fixture
def assign_patient(project, tmp_path):
    """Imports one row, and returns the directories of the cases that it set, and the warnings."""
    for directory in ("site/p1", "site/p2", "other/site/p1"):
        project.add_placeholder_case(directory, "volume", tmp_path / directory / "t1.nii.gz", None)
    project.add_placeholder_case("site/p3", "volume", tmp_path / "site/p3/flair.nii.gz", None)

    def import_row(file, patient="A"):
        (table := tmp_path / "patients.csv").write_text(f"file,patient\n{file},{patient}\n")
        _, warnings = import_patients(project, table)
        return [
            case.fingerprint for case in project.list_cases() if case.patient_key == "A"
        ], warnings

    return import_row


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("p2/t1.nii.gz", "site/p2"),
        ("P2\\t1", "site/p2"),
        ("site/p1/t1.nii.gz", "site/p1"),
        ("./other/../site/p1/t1.nii.gz", "site/p1"),
        ("other/site/p1/t1.nii.gz", "other/site/p1"),
        ("D:\\copy\\other\\site\\p1\\t1.nii.gz", "other/site/p1"),
        ("flair", "site/p3"),
    ],
)
def test_a_row_matches_by_its_directory(assign_patient, file, expected):
    assert assign_patient(file) == ([expected], [])


@pytest.mark.parametrize("file", ["p4/flair.nii.gz", "/data/p4/flair.nii.gz", "x/p3/flair"])
def test_a_file_of_that_name_in_another_directory_is_not_a_match(assign_patient, file):
    assert assign_patient(file) == ([], [f"There is no case for '{file}'."])


@pytest.mark.parametrize("file", ["t1.nii.gz", "p1/t1.nii.gz"])
def test_ambiguous_row_is_rejected(assign_patient, file):
    with pytest.raises(DelineoError, match="Several files match"):
        assign_patient(file)


def test_a_row_without_a_patient_is_counted(assign_patient):
    assert assign_patient("flair", "") == ([], ["Rows with no patient, which changed nothing: 1."])


def test_display_names_use_the_shortest_distinct_suffix(project):
    paths = ["/a/x/t1.nii", "/b/x/t1.nii", "/b/y/t1.nii", "/b/y/t2.nii", "/b/y/t2.nii"]
    cases = [
        project.add_placeholder_case(str(n), "volume", Path(path), None)
        for n, path in enumerate(paths)
    ]
    names = get_display_names(cases)
    expected = ["a/x/t1.nii", "b/x/t1.nii", "y/t1.nii", "t2.nii #1", "t2.nii #2"]
    assert [names[case.id] for case in cases] == expected
