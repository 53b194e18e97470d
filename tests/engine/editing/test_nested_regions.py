"""Regions of different classes inside each other, through every step that reads them."""

import numpy as np
import pytest
import shapely
import tifffile
from shapely import box

from delineo_engine.algorithms.consensus.regions import RaterRegions, merge_regions
from delineo_engine.clinical.gleason.rules import Specimen
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import Shape
from delineo_engine.editing import slide_region_edits as edits
from delineo_engine.editing.exchange import export_file, import_file
from delineo_engine.measurement.slide import measure_slide
from delineo_engine.measurement.slide_grading import grade_slide
from delineo_engine.storage.project import Project
from delineo_engine.storage.slide_annotation import SlideAnnotation
from measured_shapes import create_half_glass_slide, run_lattice

OUTER, INNER = box(0, 0, 400, 400), box(120, 120, 240, 240)


@pytest.fixture
def annotation(project, tmp_path):
    return create_half_glass_slide(project, tmp_path / "half.tif")


def get_class_id(annotation, name):
    return annotation.classes.get_or_create_class("region", name).id


def draw_region(annotation, *regions, **options):
    for name, area in regions:
        edits.paint_region(annotation, area, get_class_id(annotation, name), **options)


def propose_region(annotation, *regions):
    shapes = [Shape(a, get_class_id(annotation, n), origin=Origin.MODEL) for n, a in regions]
    with annotation.history.record_step("run"):
        edits.propose_regions(annotation, annotation.whole_area, shapes)


def get_areas(annotation):
    classes, areas = annotation.classes.get_classes_by_id(), {}
    for shape in annotation.shapes.list_shapes():
        name = classes[shape.class_id].name
        areas[name] = areas.get(name, 0) + shape.geometry.area
    return areas


@pytest.mark.parametrize("order", [1, -1])
def test_nested_regions_keep_their_areas_and_counts(annotation, order):
    draw_region(annotation, *[("Tumour", OUTER), ("Necrosis", INNER)][::order])
    assert get_areas(annotation) == {"Tumour": OUTER.area, "Necrosis": INNER.area}
    run_lattice(annotation, OUTER)
    counts = {group.name: group.total.count for group in measure_slide(annotation).groups}
    assert counts == {"Whole slide": 100, "Tumour": 100, "Necrosis": 9}


def test_editing_the_inner_region_preserves_the_outer(annotation):
    draw_region(annotation, ("Tumour", OUTER), ("Necrosis", INNER))
    inner = {
        k: s
        for k, s in annotation.shapes.query_bounds(INNER.bounds).items()
        if s.geometry.area < 1e5
    }
    with annotation.history.record_step("grow"):
        edits.replace_outlines(annotation, inner, [box(100, 100, 300, 300)])
    edits.erase_regions(annotation, box(0, 0, 200, 400), get_class_id(annotation, "Necrosis"))
    assert get_areas(annotation) == {"Tumour": OUTER.area, "Necrosis": 100 * 200}


@pytest.mark.parametrize("order", [1, -1])
def test_patterns_exclude_each_other_and_an_enclosed_focus_survives(annotation, tmp_path, order):
    draw_region(annotation, *[("Gleason 3", OUTER), ("Gleason 5", INNER)][::order])
    assert get_areas(annotation) == {"Gleason 3": OUTER.area - INNER.area, "Gleason 5": INNER.area}
    export_file(annotation, tmp_path / "out.tif", False)
    assert (tifffile.imread(tmp_path / "out.tif") == 5).sum() == INNER.area
    draw_region(annotation, ("Tumour", OUTER), ("Necrosis", box(150, 150, 200, 200)))
    assert grade_slide(annotation, Specimen.BIOPSY).highest_core.pattern_fractions[
        5
    ] == pytest.approx(0.09)
    draw_region(annotation, ("Gleason 3", OUTER), keep_enclosed=False)
    assert "Gleason 5" not in get_areas(annotation)


def test_a_model_proposes_inside_a_drawn_region_and_painting_corrects_it(annotation):
    draw_region(annotation, ("Tumour", OUTER))
    propose_region(annotation, ("Glands", INNER), ("Muscle", box(0, 0, 50, 50)))
    draw_region(annotation, ("Muscle", box(120, 120, 180, 240)), ("Nerve", box(200, 200, 210, 210)))
    assert get_areas(annotation) == {
        "Tumour": OUTER.area,
        "Glands": 60 * 120,
        "Muscle": 60 * 120 + 50 * 50,
        "Nerve": 100,
    }


def test_exports_keep_nested_regions_or_refuse(annotation, tmp_path):
    draw_region(annotation, ("Tumour", OUTER), ("Necrosis", INNER))
    for name in ("out.geojson", "out.xml"):
        export_file(annotation, tmp_path / name, False)
        with Project(None) as other:
            import_file(copy := SlideAnnotation(other, annotation.slide), tmp_path / name)
            assert get_areas(copy) == get_areas(annotation)
    with pytest.raises(DelineoError, match="overlap"):
        export_file(annotation, tmp_path / "out.tif", False)
    assert not (tmp_path / "out.tif").exists()


def test_merging_keeps_both_levels():
    nested = RaterRegions(np.array([OUTER, INNER]), ["Tumour", "Necrosis"], shapely.Polygon())
    plain = RaterRegions(np.array([OUTER]), ["Tumour"], shapely.Polygon())
    merged = merge_regions([plain, nested, nested])
    assert {name: area.area for area, name in merged.outlines} == {
        "Tumour": OUTER.area,
        "Necrosis": INNER.area,
    }
