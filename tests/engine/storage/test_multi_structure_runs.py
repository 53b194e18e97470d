"""A volume model with several structures: storage, roles, reruns and export."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.editing.exchange import export_file
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.lesions.grouping import list_lesions
from delineo_engine.models.card import Card
from delineo_engine.models.inference.volume import VolumeResult
from delineo_engine.models.registry import Model, load_model
from delineo_engine.review.submitted_runs import (
    describe_runs,
    list_volume_runs,
    read_proposals,
    store_volume_labels,
)
from delineo_engine.storage.class_roles import is_organ
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from phantoms import make_geometry, write_nifti

SHAPE = (12, 40, 40)
STRUCTURES = [
    {"name": "Spleen", "value": 1},
    {"name": "Gallbladder", "value": 4},
    {"name": "Liver", "value": 5},
    {"name": "Liver tumour", "value": 9, "kind": "lesion", "parent": "Liver"},
]
LABEL_MAP = np.zeros(SHAPE, np.uint8)
LABEL_MAP[2:6, 2:10, 30:38] = 1
LABEL_MAP[1:11, 12:38, 2:26] = 5
LABEL_MAP[4:8, 20:28, 10:18] = 9
MASKS = {
    "Spleen": LABEL_MAP == 1,
    "Gallbladder": LABEL_MAP == 4,
    "Liver": LABEL_MAP >= 5,
    "Liver tumour": LABEL_MAP == 9,
}


@pytest.fixture
def annotation(project, tmp_path):
    path = tmp_path / "ct.nii.gz"
    write_nifti(path, np.zeros(SHAPE, np.int16), make_geometry(SHAPE[0], spacing_xyz=(2, 2, 2)))
    return VolumeAnnotation(project, open_volumes(path)[0])


def store_run(annotation, region=None):
    liver = load_model("liver-ct")
    table = liver.card.model_dump()
    table |= {"name": "organs", "task": table["task"] | {"structures": STRUCTURES}}
    segments = [
        Segment.from_dense_mask(s["name"], None, MASKS[s["name"]], s["value"]) for s in STRUCTURES
    ]
    model = Model(liver.directory, Card.model_validate(table))
    return annotation.store_run(
        model, VolumeResult(segments, []), region or annotation.whole_box, False
    )


def read_voxel_counts(annotation):
    return {each.name: np.count_nonzero(each.mask) for each in annotation.read_segments()}


def test_all_structures_are_stored_as_one_undo_step(annotation):
    assert [each.value for each in store_run(annotation)] == [1, 4, 5, 9]
    store_run(annotation)
    assert len(annotation.runs.list_runs()) == len(STRUCTURES)
    assert read_voxel_counts(annotation).keys() == {"Spleen", "Liver", "Liver tumour"}
    for segment in annotation.read_segments():
        assert np.array_equal(segment.to_dense_mask(SHAPE), MASKS[segment.name])
        assert segment.provenance.has_unreviewed_output
    annotation.history.undo()
    assert annotation.read_segments() == annotation.runs.list_runs() == []


def test_only_the_tumour_is_a_lesion(annotation):
    store_run(annotation)
    organs = [c.name for c in annotation.classes.list_by_kind("volume") if is_organ(annotation, c)]
    assert set(organs) == {"Spleen", "Gallbladder", "Liver"}
    tumour_id = annotation.classes.get_or_create_class("volume", "Liver tumour").id
    (tumour,) = (each for each in list_lesions(annotation) if tumour_id in each.grouped_class_ids)
    assert list(tumour.grouped_class_ids) == [tumour_id]
    assert tumour.volume_ml == pytest.approx(MASKS["Liver tumour"].sum() * 0.008)


def test_nifti_export_has_the_values_of_the_card(annotation, tmp_path):
    store_run(annotation)
    export_file(annotation, tmp_path / "labels.nii.gz", False)
    assert np.array_equal(np.asarray(nibabel.load(tmp_path / "labels.nii.gz").dataobj).T, LABEL_MAP)


def test_a_rerun_in_a_box_keeps_only_the_corrected_structure_outside_it(annotation):
    store_run(annotation)
    spleen_id = annotation.classes.get_or_create_class("volume", "Spleen").id
    annotation.paint_voxels(
        "erase", spleen_id, np.s_[2:3, 2:3, 30:31], np.ones((1, 1, 1), bool), True
    )
    store_run(annotation, region := np.s_[0:12, 12:20, 0:26])
    assert read_voxel_counts(annotation) == {
        "Spleen": MASKS["Spleen"].sum() - 1,
        "Liver": MASKS["Liver"][region].sum(),
    }


def test_no_lesion_keeps_a_corrected_organ_and_removes_the_other_output(annotation):
    store_run(annotation)
    liver_id = annotation.classes.get_or_create_class("volume", "Liver").id
    annotation.paint_voxels(
        "erase", liver_id, np.s_[1:2, 12:13, 2:3], np.ones((1, 1, 1), bool), True
    )
    annotation.apply_verdict(Verdict.NO_LESION)
    assert read_voxel_counts(annotation) == {"Liver": MASKS["Liver"].sum() - 1}


def test_locked_structure_rejects_entire_run(annotation):
    annotation.classes.update_class(
        replace(annotation.classes.get_or_create_class("volume", "Liver"), locked=True)
    )
    with pytest.raises(DelineoError, match="'Liver' is locked"):
        store_run(annotation)
    assert annotation.runs.list_runs() == []


def test_a_submission_keeps_each_structure_with_its_value_and_kind(annotation, tmp_path):
    store_run(annotation)
    runs, proposals = (
        describe_runs(annotation, list_volume_runs(annotation)),
        read_proposals(annotation),
    )
    with Project(tmp_path / "lead") as project:
        received = VolumeAnnotation(project, annotation.volume)
        with received.history.record_step("receive"):
            store_volume_labels(received, runs, proposals, annotation.read_segments())
        assert {each.value for each in received.read_segments()} == {1, 5, 9}
        assert describe_runs(received, list_volume_runs(received)) == runs
