import numpy as np
import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.storage.run_settings import RunSettings
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from phantoms import make_geometry, make_noise, write_nifti

SHAPE = (37, 90, 70)
TUMOUR, LIVER = 5, 6


@pytest.fixture
def volume(tmp_path):
    return open_volumes(
        write_nifti(tmp_path / "a.nii", make_noise(SHAPE), make_geometry(SHAPE[0]))
    )[0]


def create_random_block(rng):
    box = tuple(slice(*sorted(rng.choice(side + 1, 2, replace=False).tolist())) for side in SHAPE)
    return box, rng.random([span.stop - span.start for span in box]) < 0.7


def store_proposal(annotation, class_id, box, mask):
    """Store a run as `segment` does, without a network."""
    settings = {"box": [(0, side) for side in SHAPE], "kind": "lesion"}
    with annotation.history.record_step("run"):
        run = annotation.runs.start_run("model", "1", class_id, RunSettings(**settings))
        annotation.runs.add_results(
            run, annotation.masks.encode_run_chunks(class_id, box, mask), complete=True
        )


def test_classes_overlap_and_an_import_keeps_names_colours_and_values(project, volume):
    annotation = VolumeAnnotation(project, volume)
    rng = np.random.default_rng(0)
    expected = [
        Segment(name, "#123456", *create_random_block(rng), value)
        for name, value in [("Cyst", 7), ("cyst", 9)]
    ]
    annotation.add_segments(expected)
    actual = annotation.read_segments()
    assert [(each.name, each.colour, each.value) for each in actual] == [
        ("Cyst", "#123456", 7),
        ("cyst (2)", "#123456", 9),
    ]
    for before, after in zip(expected, actual, strict=True):
        assert np.array_equal(before.to_dense_mask(SHAPE), after.to_dense_mask(SHAPE))
    annotation.history.undo()
    assert annotation.read_segments() == []


def test_no_lesion_removes_model_output_but_not_manual_edits(project, volume):
    annotation = VolumeAnnotation(project, volume)
    box, mask = create_random_block(np.random.default_rng(0))
    store_proposal(annotation, TUMOUR, box, mask)
    annotation.paint_voxels("paint", LIVER, box, mask)
    annotation.apply_verdict(Verdict.NO_LESION)
    assert annotation.masks.list_class_ids() == [LIVER]
    assert project.list_cases()[0].status == "no lesion"
    assert annotation.get_provenance().is_reviewed
    annotation.paint_voxels("paint", TUMOUR, box, mask)
    assert project.list_cases()[0].status == "in progress"
    with pytest.raises(DelineoError, match="drawn by hand"):
        annotation.apply_verdict(Verdict.NO_LESION)
    assert annotation.masks.list_class_ids() == [TUMOUR, LIVER]
