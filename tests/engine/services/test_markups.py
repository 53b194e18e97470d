import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.markup import Markup, MarkupKind, MarkupSpace
from delineo_engine.core.provenance import IMPORTED, Verdict
from delineo_engine.measurement.callipers import CalliperStore
from delineo_engine.measurement.volume import measure_volume
from delineo_engine.review.submissions import import_submission, submit_cases, write_submission
from delineo_engine.services.markups import MarkupRequest, delete_markup, save_markup
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.project import Project
from measured_shapes import create_study

RULER = Markup(MarkupKind.RULER, MarkupSpace.SLIDE_PX, ((1.5, 2), (40, 2)), 2, "Margin")
NOTE = Markup(MarkupKind.NOTE, MarkupSpace.SLIDE_PX, ((5, 5),), text="Fold, à revoir")


def save(annotation, markup):
    return save_markup(MarkupRequest(annotation, markup))


def test_each_change_is_one_undo_step_and_keeps_the_id(annotation):
    added = save(annotation, replace(RULER, provenance=IMPORTED))
    moved = save(annotation, replace(added, points=((0, 0), (3, 4))))
    assert (moved.id, moved.provenance) == (added.id, replace(IMPORTED, is_edited=True))
    assert [shape.geometry.length for shape in annotation.shapes.list_shapes()] == [5]
    delete_markup(MarkupRequest(annotation, moved))
    for expected in ([], [moved], [added]):
        assert annotation.markups.list_markups() == expected
        assert len(annotation.shapes) == len(expected)
        assert annotation.history.undo()
    assert not annotation.history.undo()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"points": ((1, 2),)}, "needs 2 points"),
        ({"points": ((1, 2), (3, float("nan")))}, "not a number"),
        ({"kind": MarkupKind.NOTE, "points": ((1, 2),), "text": " "}, "needs a text"),
        ({"space": MarkupSpace.PATIENT_LPS_MM, "points": ((1, 2, 3),) * 2}, "'slide px'"),
        ({"class_id": 99}, "no class"),
        ({"id": "absent"}, "no markup"),
    ],
)
def test_invalid_markup_is_refused(annotation, changes, message):
    with pytest.raises(DelineoError, match=message):
        save(annotation, replace(RULER, **changes))
    assert not annotation.history.undo()


def test_markups_are_frozen_in_a_version_and_travel_in_its_submission(
    annotation, project, tmp_path
):
    scan = create_study(project, tmp_path / "ct", [((7, 35, 50), 10)])
    store, (finding,) = (
        CalliperStore(scan.history, scan.volume),
        measure_volume(scan, None).findings,
    )
    store.save_callipers(
        finding.lesion,
        store.move_endpoint(finding.lesion, finding.callipers, 0, np.array([7, 35, 45])),
    )
    expected_length = measure_volume(scan, None).findings[0].longest_diameter
    assert expected_length != finding.longest_diameter
    point = save(scan, Markup(MarkupKind.POINT, MarkupSpace.PATIENT_LPS_MM, ((1, -2, 3.25),)))
    _, note = save(annotation, RULER), save(annotation, NOTE)
    for each in (annotation, scan):
        each.apply_verdict(Verdict.ACCEPTED)
    submit_cases(project, project.rater)
    delete_markup(MarkupRequest(scan, point))
    write_submission(project, project.rater, path := tmp_path / "submission.zip", False)
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("submission.json"))["format_version"] == 2

    with Project(None) as lead:
        lead.label_sets.defaults.remove_class(
            lead.label_sets.defaults.find_by_name("volume", "Tumour")
        )
        cases = [lead.add_case(each.image) for each in (annotation, scan)]
        assert import_submission(lead, path).problems == []
        slide, volume = (
            create_annotation(
                lead,
                each.image,
                lead.versions.open_history(lead.versions.list_versions(case.id)[0]),
            )
            for each, case in zip((annotation, scan), cases, strict=True)
        )
        assert note in slide.markups.list_markups()
        assert [(s.name, s.geometry.length) for s in slide.shapes.list_shapes()] == [
            ("Margin", 38.5)
        ]
        assert point in volume.markups.list_markups()
        assert measure_volume(volume, None).findings[0].longest_diameter == expected_length
