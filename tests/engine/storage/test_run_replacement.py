from dataclasses import replace

import numpy as np
import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.editing.exchange import export_file, import_file
from delineo_engine.io.images.opening import open_image
from delineo_engine.measurement.volume import measure_volume
from delineo_engine.models.inference.volume import VolumeResult
from delineo_engine.models.registry import load_model
from delineo_engine.storage.class_roles import set_organ
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from measured_shapes import add_model_run, paint_mask
from phantoms import make_geometry, make_noise, write_nifti

SHAPE = (40, 30, 90)
LONG, SHORT = np.s_[0:40, 5:20, 5:20], np.s_[10:20, 5:20, 5:20]
SECOND, THIRD = np.s_[10:20, 5:20, 35:50], np.s_[10:20, 5:20, 60:80]


@pytest.fixture
def annotation(project, tmp_path):
    path = write_nifti(tmp_path / "a.nii", make_noise(SHAPE), make_geometry(SHAPE[0]))
    return VolumeAnnotation(project, open_image(path))


def create_filled_mask(*boxes):
    mask = np.zeros(SHAPE, bool)
    for box in boxes:
        mask[box] = True
    return mask


def run_model(annotation, region, name="sarcoma-mri"):
    """Store a result that fills `region`."""
    result = VolumeResult([Segment.from_dense_mask("Tumour", None, create_filled_mask(region))], [])
    annotation.store_run(load_model(name), result, region, False)


def read_mask(annotation):
    (segment,) = annotation.read_segments()
    return segment.to_dense_mask(SHAPE)


def test_a_rerun_in_a_smaller_box_replaces_the_earlier_output_and_undo_restores_it(annotation):
    run_model(annotation, LONG)
    run_model(annotation, SHORT)
    assert np.array_equal(read_mask(annotation), create_filled_mask(SHORT))
    annotation.history.undo()
    assert np.array_equal(read_mask(annotation), create_filled_mask(LONG))
    run_model(annotation, SECOND)
    run_model(annotation, LONG)
    assert np.array_equal(read_mask(annotation), create_filled_mask(LONG))


@pytest.mark.parametrize("accept_case", [True, False])
def test_reviewed_output_survives_every_later_rerun(annotation, accept_case):
    run_model(annotation, SHORT)
    if accept_case:
        annotation.apply_verdict(Verdict.ACCEPTED)
    else:
        annotation.mark_reviewed(SHORT)
    run_model(annotation, SECOND)
    run_model(annotation, THIRD)
    assert np.array_equal(read_mask(annotation), create_filled_mask(SHORT, THIRD))
    annotation.apply_verdict(Verdict.REJECTED)
    run_model(annotation, SECOND)
    assert np.array_equal(read_mask(annotation), create_filled_mask(SECOND))


def test_a_corrected_lesion_survives_a_run_elsewhere_but_not_its_own_rerun(annotation):
    addition = np.s_[30:31, 20:23, 5:20]
    run_model(annotation, LONG)
    paint_mask(annotation, create_filled_mask(addition))
    run_model(annotation, SECOND)
    assert np.array_equal(read_mask(annotation), create_filled_mask(LONG, addition, SECOND))
    run_model(annotation, SHORT)
    assert np.array_equal(read_mask(annotation), create_filled_mask(SHORT, addition))


def test_another_models_output_is_replaced_only_inside_the_box(annotation):
    run_model(annotation, LONG, "glioma-mri")
    run_model(annotation, SECOND)
    assert np.array_equal(read_mask(annotation), create_filled_mask(LONG, SECOND))


@pytest.mark.parametrize(("name", "kind"), [("Liver", "organ"), ("Glioma", "lesion")])
@pytest.mark.parametrize("is_imported", [False, True])
def test_no_lesion_leaves_no_model_output(annotation, tmp_path, name, kind, is_imported):
    add_model_run(annotation, create_filled_mask(SHORT), name, kind)
    if is_imported:
        export_file(annotation, tmp_path / "proposal.seg.nrrd", False)
        annotation.history.undo()
        import_file(annotation, tmp_path / "proposal.seg.nrrd")
    annotation.apply_verdict(Verdict.NO_LESION)
    assert annotation.read_segments() == measure_volume(annotation, None).findings == []
    export_file(annotation, tmp_path / "out.nii.gz", False)
    assert not open_image(tmp_path / "out.nii.gz").voxels.read_all().any()
    annotation.history.undo()
    assert np.array_equal(read_mask(annotation), create_filled_mask(SHORT))


def test_no_lesion_does_not_claim_that_a_withdrawn_organ_is_absent(annotation):
    add_model_run(annotation, create_filled_mask(SHORT), "Liver", "organ")
    annotation.apply_verdict(Verdict.NO_LESION)
    assert annotation.runs.list_runs() == []
    add_model_run(annotation, create_filled_mask(SHORT), "Liver", "organ")
    assert np.array_equal(read_mask(annotation), create_filled_mask(SHORT))


@pytest.mark.parametrize("is_corrected", [False, True])
def test_no_lesion_keeps_an_organ_that_was_accepted_or_corrected(annotation, is_corrected):
    add_model_run(annotation, create_filled_mask(SHORT), "Liver", "organ")
    if is_corrected:
        paint_mask(annotation, create_filled_mask(np.s_[10, 5, 5]), "Liver", erase=True)
    else:
        annotation.apply_verdict(Verdict.ACCEPTED)
    annotation.apply_verdict(Verdict.NO_LESION)
    (finding,) = measure_volume(annotation, None).findings
    set_organ(annotation, finding.label, False)
    assert annotation.runs.get_verdict() is None


def test_no_lesion_is_rejected_while_any_manual_lesion_exists(annotation):
    segment = Segment.from_dense_mask("Metastasis", None, create_filled_mask(SHORT))
    annotation.add_segments([replace(segment, value=3)])
    with pytest.raises(DelineoError, match="'Metastasis' was imported"):
        annotation.apply_verdict(Verdict.NO_LESION)
    annotation.history.undo()
    paint_mask(annotation, create_filled_mask(SHORT), "Cyst")
    with pytest.raises(DelineoError, match="'Cyst' was drawn by hand"):
        annotation.apply_verdict(Verdict.NO_LESION)
    assert annotation.runs.get_verdict() is None
