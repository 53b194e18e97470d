import json
import sqlite3
from dataclasses import replace

import numpy as np
import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.io.images.opening import open_image
from delineo_engine.review import assignments
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.project import Project
from delineo_engine.storage.schema import MIGRATIONS
from phantoms import make_geometry, make_noise, write_nifti

BOX = np.s_[1:2, 2:4, 2:4]


@pytest.fixture
def open_scan(project, tmp_path):
    def open_by_seed(seed):
        write_nifti(path := tmp_path / f"{seed}.nii", make_noise((4, 9, 9), seed), make_geometry(4))
        return create_annotation(project, open_image(path))

    return open_by_seed


def get_names(classes):
    return [each.name for each in classes.list_by_kind("nucleus", "region", "volume")]


def import_segment(annotation, name, colour=None):
    annotation.add_segments([Segment(name, colour, BOX, np.ones((1, 2, 2), bool))])
    return annotation.classes.find_by_name("volume", name)


def test_classes_and_their_changes_stay_in_their_case(open_scan):
    first, second = open_scan(1), open_scan(2)
    import_segment(first, "GTV_Smith")
    tumour = first.classes.find_by_name("volume", "Tumour")
    first.classes.update_class(replace(tumour, name="Cyst", locked=True))
    assert get_names(first.classes) == ["Cyst", "Liver", "GTV_Smith"]
    for other in (second, open_scan(3)):
        assert get_names(other.classes) == ["Tumour", "Liver"]
        assert other.classes.list_locked_ids() == []
    assert (
        import_segment(second, "Kidney").id
        == first.classes.get_or_create_class("volume", "GTV_Smith").id
    )
    assert [each.name for each in first.read_segments()] == ["GTV_Smith"]


def test_one_name_has_one_spelling_and_colour_in_all_cases(open_scan):
    first = import_segment(open_scan(1), "Left kidney", "#123456")
    second = open_scan(2).classes.get_or_create_class("volume", "LEFT KIDNEY")
    assert (second.name, second.colour) == (first.name, first.colour)


def test_a_class_is_shared_renamed_and_removed_on_request(project, open_scan, annotation):
    first, second = open_scan(1), open_scan(2)
    label_sets, slide_names = project.label_sets, get_names(annotation.classes)
    label_sets.add_to_all_cases(label := import_segment(first, "Edema"))
    label_sets.rename_in_all_cases(label, "Oedema")
    for each in (first, second, open_scan(3)):
        assert get_names(each.classes) == ["Tumour", "Liver", "Oedema"]
    assert get_names(annotation.classes) == slide_names

    label = replace(label, name="Oedema")
    second.classes.get_or_create_class("volume", "Cyst")
    with pytest.raises(DelineoError, match="has both"):
        label_sets.rename_in_all_cases(label, "cyst")
    assert [each.name for each in first.read_segments()] == ["Oedema"]

    assert label_sets.remove_from_all_cases(label) == 1
    has_class = ["Oedema" in get_names(each.classes) for each in (first, second, open_scan(4))]
    assert has_class == [True, False, False]


def test_an_assignment_lists_only_the_classes_of_its_cases(project, open_scan, tmp_path):
    import_segment(open_scan(1), "Kidney")
    import_segment(open_scan(2), "Other study")
    rater = project.raters.get_or_create_rater("Ann")
    project.raters.set_queue(rater, {project.list_all_cases()[0].id})
    assignments.write_assignment(project, rater, path := tmp_path / "a.delineo-assignment", False)
    names = [each["name"] for each in json.loads(path.read_text())["classes"]]
    assert names == ["Tumour", "Liver", "Kidney"]
    with Project(tmp_path / "remote") as remote:
        assignments.open_assignment(remote, path)
        own_case = remote.add_placeholder_case("own", "volume", tmp_path / "own.nii", None)
        assert get_names(remote.label_sets.open_for_case(own_case.id)) == ["Tumour", "Liver"]


def test_cases_of_a_format_2_project_keep_their_classes(tmp_path):
    connection = sqlite3.connect(tmp_path / "project.sqlite")
    for (script,) in MIGRATIONS[:2]:
        connection.executescript(script)
    connection.executescript("""
        PRAGMA user_version = 2;
        INSERT INTO classes VALUES (9, 'volume', 'GTV', '#123456', 1, 1),
            (10, 'volume', 'Prepared', '#ffffff', 0, 0), (11, 'region', 'Gland', '#ffffff', 0, 1);
        INSERT INTO cases (fingerprint, kind, path, name, patient, study, frame) VALUES
            ('a', 'volume', 'a', 'a', '', '', ''), ('b', 'slide', 'b', 'b', '', '', '');
        INSERT INTO raters (id, name) VALUES (1, 'Ann');
        INSERT INTO annotations (case_id, rater) VALUES (1, 1);
    """)
    connection.close()
    with Project(tmp_path) as project:
        scan, slide = (project.label_sets.open_for_case(case_id) for case_id in (1, 2))
        assert get_names(scan) == ["Tumour", "Liver", "GTV", "Prepared"]
        assert (scan.get_classes_by_id()[9].colour, scan.list_locked_ids(), scan.is_used(9)) == (
            "#123456",
            [9],
            True,
        )
        assert get_names(slide) == ["Nucleus", "Tumour", "Stroma", "Necrosis", "Gland"]
        new_case = project.add_placeholder_case("c", "volume", tmp_path / "c.nii", None)
        new_names = get_names(project.label_sets.open_for_case(new_case.id))
        assert new_names == ["Tumour", "Liver", "Prepared"]
