from dataclasses import replace

import numpy as np
import pytest
import shapely
from shapely import LineString, Point, box

from delineo_engine.algorithms.tracing import trace_mask
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.nuclei import Origin
from delineo_engine.editing import slide_changes
from delineo_engine.editing import slide_nuclei_edits as nuclei
from delineo_engine.editing import slide_region_edits as regions
from delineo_engine.editing.cleanup import CleanupOperation
from delineo_engine.editing.slide_runs import run_slide_model
from delineo_engine.editing.slide_selection import Selection

NUCLEUS, TUMOUR, STROMA = 1, 2, 3
VIEW = (0, 0, 900, 700)


def read_nuclei(annotation):
    return annotation.nuclei.query_bounds(VIEW)


def get_areas(annotation):
    return sorted(shapely.area(read_nuclei(annotation).to_geometries()).round().tolist())


def get_class_union(annotation, class_id):
    return shapely.union_all(
        [s.geometry for s in annotation.shapes.list_shapes() if s.class_id == class_id]
    )


def lock_class(annotation, class_id):
    annotation.classes.update_class(
        replace(annotation.classes.get_classes_by_id()[class_id], locked=True)
    )


def apply_cleanup(annotation, class_id, operation, size):
    label = annotation.classes.get_classes_by_id()[class_id]
    slide_changes.clean_up_outlines(annotation, Selection(), VIEW, label, operation, size).apply(
        annotation
    )


def test_split_and_merge_across_a_storage_tile_edge_are_one_step_each(annotation):
    nuclei.add_nucleus(annotation, box(500, 500, 530, 520), NUCLEUS)
    nuclei.split_nuclei(annotation, LineString([(510, 490), (510, 530)]))
    assert get_areas(annotation) == [200, 400]
    nuclei.merge_nuclei(
        annotation, Selection((Point(505, 510), Point(520, 510))).get_nuclei(annotation)
    )
    assert get_areas(annotation) == [600]
    for expected in ([200, 400], [600], []):
        annotation.history.undo()
        assert get_areas(annotation) == expected


def test_split_that_crosses_no_nucleus_raises_and_adds_no_step(annotation):
    nuclei.add_nucleus(annotation, box(10, 10, 40, 30), NUCLEUS)
    with pytest.raises(DelineoError, match="right across"):
        nuclei.split_nuclei(annotation, LineString([(0, 20), (20, 20)]))
    assert annotation.history.undo() == "add nucleus"


def test_the_brush_extends_the_nucleus_it_starts_on_and_keeps_out_of_the_next(annotation):
    for x in (10, 40):
        nuclei.add_nucleus(annotation, box(x, 10, x + 20, 30), NUCLEUS)
    nuclei.paint_nucleus(annotation, box(20, 15, 70, 25), Point(22, 20), NUCLEUS)
    assert get_areas(annotation) == [400, 500]
    nuclei.erase_nuclei(annotation, box(48, 0, 52, 40))
    assert get_areas(annotation) == [160, 160, 500]


def test_a_polygon_over_a_nucleus_replaces_it(annotation):
    nuclei.add_nucleus(annotation, box(10, 10, 30, 30), NUCLEUS)
    nuclei.add_nucleus(annotation, box(12, 12, 35, 32), NUCLEUS)
    assert get_areas(annotation) == [460]
    with pytest.raises(DelineoError, match="too large"):
        nuclei.add_nucleus(annotation, box(0, 0, 800, 600), NUCLEUS)


def test_a_lasso_reclassifies_and_deletes_many_but_spares_a_locked_class(annotation, nuclei_model):
    total = sum(map(len, run_slide_model(annotation, *nuclei_model).nuclei))
    lymphocyte = annotation.classes.get_or_create_class("nucleus", "Lymphocyte").id
    left = Selection((box(0, 0, 450, 700),)).get_nuclei(annotation)
    nuclei.reclassify_nuclei(annotation, left, lymphocyte)
    assert len(read_nuclei(annotation)) == total > len(left) > 20
    lock_class(annotation, lymphocyte)
    nuclei.delete_nuclei(annotation, read_nuclei(annotation))
    assert read_nuclei(annotation).records["class_id"].tolist() == [lymphocyte] * len(left)
    assert annotation.nuclei.compute_density().sum() == len(left)


def test_grown_nuclei_do_not_overlap(annotation):
    for x in (10, 32):
        nuclei.add_nucleus(annotation, box(x, 10, x + 20, 30), NUCLEUS)
    apply_cleanup(annotation, NUCLEUS, CleanupOperation.GROW, 4)
    first, second = read_nuclei(annotation).to_geometries()
    assert (first & second).area < 0.5
    assert first.covers(box(11, 11, 29, 29)) != second.covers(box(11, 11, 29, 29))
    assert min(first.area, second.area) > 600


def test_lowest_confidence_nucleus_is_listed_first(annotation, nuclei_model):
    list(run_slide_model(annotation, *nuclei_model).nuclei)
    actual = read_nuclei(annotation)
    first = Selection(
        (Point(nuclei.find_least_confident(annotation, 5)[0]).buffer(0.1),)
    ).get_nuclei(annotation)
    assert first.records["confidence"].tolist() == [actual.records["confidence"].min()]


@pytest.mark.parametrize("seed", range(5))
def test_random_strokes_of_regions_match_a_plain_array(annotation, seed):
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[3:700:7, 3:900:7] + 0.37
    expected = {TUMOUR: np.zeros(x.shape, bool), STROMA: np.zeros(x.shape, bool)}
    for _ in range(25):
        stroke = LineString(rng.uniform(-50, 900, (3, 2))).buffer(rng.uniform(3, 80))
        class_id = int(rng.choice([0, TUMOUR, STROMA]))
        regions.paint_region(annotation, stroke, class_id) if class_id else regions.erase_regions(
            annotation, stroke
        )
        for changed_id in [class_id] if class_id else expected:
            expected[changed_id][shapely.contains_xy(stroke, x, y)] = bool(class_id)
    for class_id in (TUMOUR, STROMA):
        assert np.array_equal(
            shapely.contains_xy(get_class_union(annotation, class_id), x, y), expected[class_id]
        )


def test_a_locked_region_is_neither_painted_over_nor_erased(annotation):
    regions.paint_region(annotation, box(0, 0, 100, 100), TUMOUR)
    lock_class(annotation, TUMOUR)
    regions.paint_region(annotation, box(50, 0, 150, 100), STROMA)
    regions.erase_regions(annotation, box(0, 0, 150, 50))
    assert (get_class_union(annotation, TUMOUR).area, get_class_union(annotation, STROMA).area) == (
        10_000,
        2500,
    )
    with pytest.raises(DelineoError, match="locked"):
        regions.paint_region(annotation, box(200, 0, 210, 10), TUMOUR)


def test_cleanup_operations_on_regions(annotation):
    regions.paint_region(annotation, box(100, 100, 200, 200) - box(140, 140, 160, 160), TUMOUR)
    regions.paint_region(annotation, box(300, 300, 303, 303), TUMOUR)
    for operation, size, area in [
        (CleanupOperation.FILL_HOLES, 0, 10_009),
        (CleanupOperation.REMOVE_ISLANDS, 5, 10_000),
        (CleanupOperation.SHRINK, 10, 6400),
        (CleanupOperation.SMOOTH, 10, 6400 - 100 * (4 - np.pi)),
        (CleanupOperation.GROW, 10, 10_000 - 400 * (4 - np.pi)),
    ]:
        apply_cleanup(annotation, TUMOUR, operation, size)
        assert get_class_union(annotation, TUMOUR).area == pytest.approx(area, rel=0.005)
    assert annotation.history.undo() == "grow"


def test_crf_aligns_a_rough_region_with_the_image_edge(annotation, tissue):
    lumen = trace_mask(tissue[0].min(axis=2) > 225, (0, 0), 1)
    lumen = max((p for p in lumen.geoms if box(50, 50, 850, 650).covers(p)), key=lambda p: p.area)
    regions.paint_region(annotation, shapely.affinity.translate(lumen, 4, -3), TUMOUR)
    before = (get_class_union(annotation, TUMOUR) ^ lumen).area
    label = annotation.classes.get_classes_by_id()[TUMOUR]
    slide_changes.refine_outlines(annotation, Selection(), VIEW, label, lambda _: None).apply(
        annotation
    )
    assert (get_class_union(annotation, TUMOUR) ^ lumen).area < before / 2
    assert annotation.history.undo() == "refine"


def test_crf_preserves_nucleus_count_and_manual_edits(annotation, nuclei_model):
    list(run_slide_model(annotation, *nuclei_model, box(300, 250, 600, 450)).nuclei)
    nuclei.add_nucleus(annotation, drawn := box(440, 340, 460, 360), NUCLEUS)
    before = read_nuclei(annotation)
    label = annotation.classes.get_classes_by_id()[NUCLEUS]
    slide_changes.refine_outlines(annotation, Selection(), VIEW, label, lambda _: None).apply(
        annotation
    )
    after = read_nuclei(annotation)
    assert len(after) == len(before)
    by_hand = [
        each.select_by_mask(each.records["origin"] == Origin.HAND).to_geometries()
        for each in (before, after)
    ]
    assert by_hand[0].tolist() == by_hand[1].tolist()
    assert drawn.covers(by_hand[1][0])
    assert shapely.union_all(after.to_geometries()).area == pytest.approx(
        shapely.area(after.to_geometries()).sum(), rel=1e-3
    )
