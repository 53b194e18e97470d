import numpy as np
import pytest
import shapely

from delineo_engine.core.errors import Cancelled, DelineoError
from delineo_engine.core.slides.nuclei import Nuclei, Origin
from delineo_engine.editing import slide_nuclei_edits as edits
from delineo_engine.editing.slide_runs import run_slide_model
from delineo_engine.editing.slide_selection import Selection
from delineo_engine.models.registry import Model
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.slide_annotation import SlideAnnotation

NUCLEUS = 1


def read_all_nuclei(annotation):
    return Nuclei.concatenate_batches(list(annotation.nuclei.iter_batches()))


def read_outlines(annotation):
    return sorted(shapely.to_wkb(read_all_nuclei(annotation).to_geometries()))


def run_model(annotation, model, runner, area=None, **options):
    return sum(map(len, run_slide_model(annotation, model, runner, area, **options).nuclei))


def select_nuclei_at(annotation, xy):
    return Selection((shapely.Point(xy),)).get_nuclei(annotation)


def create_model_variant(model):
    """The same network drawing slightly larger nuclei, so no id or outline matches."""
    task = model.card.task.model_copy(update={"threshold": model.card.task.threshold * 0.7})
    return Model(model.directory, model.card.model_copy(update={"task": task}))


def test_hand_edits_survive_a_rerun_with_another_model(annotation, nuclei_model):
    model, runner = nuclei_model
    run_model(annotation, model, runner)
    deleted, grown = read_all_nuclei(annotation).centres[[5, 60]]
    edits.delete_nuclei(annotation, select_nuclei_at(annotation, deleted))
    edits.paint_nucleus(annotation, shapely.Point(grown).buffer(14), shapely.Point(grown), NUCLEUS)
    edits.add_nucleus(annotation, shapely.Point(20, 20).buffer(8), NUCLEUS)
    corrected = select_nuclei_at(annotation, grown).to_geometries()[0]
    nucleus_count = run_model(annotation, create_model_variant(model), runner)
    assert len(select_nuclei_at(annotation, deleted)) == 0
    assert select_nuclei_at(annotation, grown).to_geometries().tolist() == [corrected]
    assert select_nuclei_at(annotation, (20, 20)).records["origin"].tolist() == [Origin.HAND]
    assert (
        len(read_all_nuclei(annotation))
        == annotation.nuclei.compute_density().sum()
        == nucleus_count
    )


def test_overlapping_runs_create_no_duplicates(annotation, nuclei_model):
    run_model(annotation, *nuclei_model)
    expected = read_outlines(annotation)
    run_model(annotation, *nuclei_model, shapely.box(100, 100, 600, 500))
    run_model(annotation, *nuclei_model, shapely.Point(450, 350).buffer(220))
    assert read_outlines(annotation) == expected
    assert annotation.nuclei.compute_density().sum() == len(expected)


def test_a_run_is_one_undo_step_even_after_a_restart(annotation, nuclei_model, project):
    edits.add_nucleus(annotation, shapely.Point(20, 20).buffer(8), NUCLEUS)
    run_model(annotation, *nuclei_model)
    before = read_outlines(annotation)
    with Project(project.directory) as again:
        reopened = SlideAnnotation(again, annotation.slide)
        assert read_outlines(reopened) == before
        assert reopened.history.undo() == "run nuclei"
        assert len(read_outlines(reopened)) == 1
        reopened.history.redo()
        assert read_outlines(reopened) == before


def test_cancelled_run_is_incomplete_and_resumes(annotation, nuclei_model):
    def cancel_run(done):
        raise Cancelled

    with pytest.raises(Cancelled):
        run_model(annotation, *nuclei_model, on_progress=cancel_run)
    part = read_outlines(annotation)
    assert not annotation.read_labels().provenance.is_complete
    assert 0 < annotation.nuclei.compute_analysed_area().area < annotation.whole_area.area
    total = run_model(annotation, *nuclei_model)
    assert set(part) < set(read_outlines(annotation))
    assert len(read_outlines(annotation)) == total
    assert len(annotation.runs.list_runs()) == 1
    assert annotation.read_labels().provenance.is_complete


def test_undo_cancels_run_and_next_edit_deletes_its_chunks(annotation, nuclei_model, project):
    with pytest.raises(Cancelled):
        run_model(annotation, *nuclei_model, on_progress=lambda _: annotation.history.undo())
    edits.add_nucleus(annotation, shapely.Point(20, 20).buffer(8), NUCLEUS)
    assert project.database.execute("SELECT layer FROM chunks") == [("nuclei",), ("revisions",)]


def test_accepting_covers_only_the_chosen_area_and_no_later_run(annotation, nuclei_model):
    model, runner = nuclei_model
    run_model(annotation, model, runner)
    annotation.apply_verdict(Verdict.ACCEPTED, shapely.box(0, 0, 450, 700))
    nucleus_count = read_all_nuclei(annotation)
    assert np.array_equal(
        nucleus_count.records["origin"] == Origin.REVIEWED_MODEL, nucleus_count.centres[:, 0] <= 450
    )
    assert annotation.runs.get_verdict() is None
    annotation.apply_verdict(Verdict.ACCEPTED)
    run_model(annotation, create_model_variant(model), runner)
    assert (read_all_nuclei(annotation).records["origin"] == Origin.MODEL).all()
    assert annotation.runs.get_verdict() is None


def test_region_outside_slide_is_rejected_and_stores_no_run(annotation, nuclei_model):
    with pytest.raises(DelineoError, match="outside"):
        run_model(annotation, *nuclei_model, shapely.box(2000, 0, 2100, 50))
    assert annotation.runs.list_runs() == []
