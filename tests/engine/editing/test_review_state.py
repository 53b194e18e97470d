"""Neither the CRF nor a bulk change is a review."""

import numpy as np
import pytest
import shapely

from delineo_engine.core.progress import ignore_progress
from delineo_engine.core.provenance import CRF
from delineo_engine.core.slides.origin import Origin
from delineo_engine.editing import slide_changes
from delineo_engine.editing.cleanup import CleanupOperation
from delineo_engine.editing.slide_runs import run_slide_model
from delineo_engine.editing.slide_selection import Selection
from delineo_engine.io.annotations.slides.files import read_slide_labels, write_slide_labels
from delineo_engine.io.images.opening import open_image
from delineo_engine.services.refinement import FileRefinementRequest, refine_file
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.runs import Verdict

VIEW = (0, 0, 200, 200)


@pytest.fixture
def annotation(project, slide_path, nuclei_model):
    annotation = create_annotation(project, open_image(slide_path))
    list(run_slide_model(annotation, *nuclei_model, shapely.box(*VIEW)).nuclei)
    return annotation


def get_origins(batches):
    return set(np.concatenate([batch.records["origin"] for batch in batches]).tolist())


@pytest.mark.parametrize("was_accepted_before_rerun", [False, True])
@pytest.mark.parametrize("operation", ["refine", "grow"])
def test_nuclei_stay_unreviewed(annotation, nuclei_model, operation, was_accepted_before_rerun):
    if was_accepted_before_rerun:
        annotation.apply_verdict(Verdict.ACCEPTED)
        list(run_slide_model(annotation, *nuclei_model, shapely.box(0, 0, 210, 210)).nuclei)
    arguments = (
        annotation,
        Selection(),
        VIEW,
        annotation.classes.get_or_create_class("nucleus", "Nucleus"),
    )
    if operation == "refine":
        slide_changes.refine_outlines(*arguments, ignore_progress).apply(annotation)
    else:
        slide_changes.clean_up_outlines(*arguments, CleanupOperation.GROW, 1).apply(annotation)
    assert annotation.nuclei.has_manual_edits()
    assert get_origins(annotation.nuclei.iter_batches()) == {Origin.MODEL}
    annotation.apply_verdict(Verdict.ACCEPTED)
    assert get_origins(annotation.nuclei.iter_batches()) == {Origin.REVIEWED_MODEL}


def test_refined_file_is_a_new_proposal(annotation, tmp_path):
    annotation.apply_verdict(Verdict.ACCEPTED)
    source, out, slide = tmp_path / "a.geojson", tmp_path / "b.geojson", annotation.slide
    write_slide_labels(source, annotation.read_labels(), slide, overwrite=False)
    refine_file(FileRefinementRequest(slide, source, out))
    labels, _ = read_slide_labels(out, slide)
    assert get_origins(labels.nuclei) == {Origin.MODEL}
    assert labels.provenance.models == (*annotation.get_provenance().models, CRF)
    assert (labels.provenance.verdict, labels.provenance.has_unreviewed_output) == (None, True)
