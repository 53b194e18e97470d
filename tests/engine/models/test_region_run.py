import json

import numpy as np
import pytest
import shapely
import tifffile
from shapely import box

from delineo_engine.clinical.gleason.rules import Specimen
from delineo_engine.core.errors import Cancelled, DelineoError
from delineo_engine.core.slides.origin import Origin
from delineo_engine.editing import slide_region_edits as edits
from delineo_engine.editing.exchange import export_file, import_file
from delineo_engine.editing.slide_runs import run_slide_model
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.io.images.synthetic_slide import write_pyramid
from delineo_engine.measurement.file_grading import grade_file
from delineo_engine.measurement.slide_grading import grade_slide
from delineo_engine.models.inference.slide_regions import RegionInference
from delineo_engine.models.registry import Model
from delineo_engine.storage.pattern_classes import ensure_pattern_classes
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.slide_annotation import SlideAnnotation
from tiny_models import GLEASON_TASK, make_tiny_card

COLOURS = np.uint8([[235, 215, 225], [200, 90, 160], [120, 60, 170], [60, 20, 80]])
AT_2_MICRONS = {**GLEASON_TASK, "short_side_px": None, "mpp": 2}
THREE = box(100, 100, 1200, 600) - box(300, 300, 400, 400)
FOUR = box(1200, 100, 1500, 400)


class ByColour:
    """A stub network, so that the expected mask is known exactly."""

    def announce_work(self, pixel_count):
        pass

    def predict_logits(self, batch):
        rgb = batch * 60 + 170
        return -abs(rgb[:, None] - COLOURS[:, :, None, None]).sum(axis=2) / 20


@pytest.fixture
def marked(tmp_path, project):
    x, y = np.meshgrid(np.arange(1600) + 0.5, np.arange(800) + 0.5)
    truth = shapely.contains_xy(THREE, x, y) + 2 * shapely.contains_xy(FOUR, x, y)
    texture = np.uint8(30 * (x // 16 % 2) * (truth == 1))  # A flat tile would pass for glass.
    write_pyramid(tmp_path / "slide.tif", COLOURS[truth] + texture[..., None], 1.0)
    return SlideAnnotation(project, open_slide(tmp_path / "slide.tif"))


@pytest.fixture
def run_model(marked, tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"")
    model = Model(tmp_path, make_tiny_card(task=AT_2_MICRONS, demonstration=True))
    return lambda *area, **options: run_slide_model(marked, model, ByColour(), *area, **options)


def get_areas(annotation):
    """By pattern and origin."""
    classes, actual = annotation.classes.get_classes_by_id(), {}
    for shape in annotation.shapes.list_shapes():
        key = classes[shape.class_id].name[-1], shape.origin
        actual[key] = actual.get(key, 0) + shape.geometry.area
    return actual


PROPOSED = {("3", Origin.MODEL): THREE.area, ("4", Origin.MODEL): FOUR.area}


@pytest.mark.parametrize("tile_px", [96, 512])
def test_regions_do_not_depend_on_the_tiles(marked, tile_px):
    job = RegionInference(
        marked.slide, make_tiny_card(task=AT_2_MICRONS), ByColour(), tile_px=tile_px
    )
    actual = job.segment_regions(marked.whole_area, lambda done: None)
    assert [len(actual[name]) for name in "345"] == [1, 1, 0]
    assert actual["3"][0].equals(THREE)
    assert actual["4"][0].equals(FOUR)


def test_a_run_is_one_step_that_a_rerun_replaces_and_a_cancel_leaves_out(marked, run_model):
    def cancel(done):
        raise Cancelled

    with pytest.raises(Cancelled):
        run_model(on_progress=cancel)
    assert marked.history.get_latest_step_id() == 0
    run_model()
    run_model(box(0, 0, 700, 800))
    assert get_areas(marked) == PROPOSED
    assert not marked.has_unfinished_run()
    assert marked.nuclei.compute_analysed_area().is_empty
    marked.history.undo()
    marked.history.undo()
    assert (get_areas(marked), marked.runs.list_runs()) == ({}, [])


def test_what_a_person_drew_erased_or_accepted_survives_a_rerun(marked, run_model):
    classes = ensure_pattern_classes(marked.classes)
    edits.paint_region(marked, box(500, 100, 600, 200), classes[5].id)
    run_model()
    edits.paint_region(marked, box(700, 100, 800, 200), classes[3].id)
    edits.erase_regions(marked, box(900, 100, 1000, 200))
    marked.apply_verdict(Verdict.ACCEPTED, box(1200, 0, 1300, 800))
    expected = {
        ("5", Origin.HAND): 10_000,
        ("3", Origin.HAND): 10_000,
        ("3", Origin.MODEL): THREE.area - 30_000,
        ("4", Origin.REVIEWED_MODEL): 30_000,
        ("4", Origin.MODEL): 60_000,
    }
    assert get_areas(marked) == expected
    run_model()
    assert get_areas(marked) == expected


def test_growing_a_proposal_neither_accepts_it_nor_covers_a_person(marked, run_model):
    edits.paint_region(
        marked, box(1500, 100, 1600, 200), ensure_pattern_classes(marked.classes)[5].id
    )
    run_model(box(1200, 0, 1600, 800))
    with marked.history.record_step("grow"):
        proposal = marked.shapes.filter_by_origin(Origin.MODEL)
        edits.replace_outlines(marked, proposal, [box(1200, 100, 1550, 400)])
    assert get_areas(marked) == {("5", Origin.HAND): 10_000, ("4", Origin.MODEL): 100_000}


def test_only_accepted_regions_are_graded_or_count_as_reviewed(marked, run_model):
    marked.apply_verdict(Verdict.ACCEPTED)
    run_model()
    grading = grade_slide(marked, Specimen.BIOPSY)
    assert (grading.highest_core.summary, grading.unaccepted_region_count) == ("not graded", 2)
    assert marked.runs.get_verdict() is None
    assert marked.compute_reviewed_area("region").equals(marked.whole_area - THREE - FOUR)
    marked.apply_verdict(Verdict.ACCEPTED)
    grading = grade_slide(marked, Specimen.BIOPSY)
    assert (str(grading.highest_core.score), grading.unaccepted_region_count) == ("3+4=7", 0)
    assert "demonstration" in grading.warnings[0]
    marked.apply_verdict(Verdict.REJECTED)
    assert get_areas(marked) == PROPOSED
    marked.apply_verdict(Verdict.NO_LESION)
    assert grade_slide(marked, Specimen.BIOPSY).highest_core.summary == "benign"


@pytest.mark.parametrize("suffix", [".geojson", ".xml", ".tif"])
def test_model_origin_survives_export_and_import(marked, run_model, tmp_path, suffix):
    run_model()
    path = tmp_path / f"out{suffix}"
    assert "demonstration" in export_file(marked, path, False)[-1]
    with Project(None) as other:
        copy = SlideAnnotation(other, marked.slide)
        import_file(copy, path)
        assert get_areas(copy) == PROPOSED
    warnings = " ".join(grade_file(path, Specimen.TMA, mpp=1).warnings)
    assert "nobody has reviewed" in warnings
    assert "demonstration" in warnings
    if suffix == ".tif":
        assert np.unique(tifffile.imread(path)).tolist() == [0, 3, 4]


def test_regions_stored_without_an_origin_are_manual(marked):
    header = json.dumps([2, "", {}, None]).encode()
    with marked.history.record_step("as in format 1"):
        marked.history.write_chunk("shapes", "1", header + b"\n" + FOUR.wkb)
    assert [shape.origin for shape in marked.shapes.list_shapes()] == [Origin.HAND]


def test_unknown_scale_is_rejected(marked):
    with pytest.raises(DelineoError, match="one microarray core"):
        RegionInference(marked.slide, make_tiny_card(task=GLEASON_TASK), ByColour())
    with pytest.raises(DelineoError, match="4 microns a pixel or finer"):
        RegionInference(marked.slide.with_mpp(4.1), make_tiny_card(task=AT_2_MICRONS), ByColour())
