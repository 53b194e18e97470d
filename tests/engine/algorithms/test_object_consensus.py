"""Nuclei merged a band at a time."""

from dataclasses import asdict

import numpy as np
import pytest
import shapely

from delineo_engine.algorithms.consensus.objects import MergedNuclei, RaterNuclei
from delineo_engine.algorithms.consensus.overlap import compute_intersection_areas
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.spool import NucleiBands

CLASSES = {n: LabelClass(n, "nucleus", name, "#000000") for n, name in enumerate("abc")}


def create_rater(rank, geometries, class_ids=0):
    drawn, nuclei = RaterNuclei(rank), Nuclei.from_geometries(geometries, class_id=class_ids)
    for part in np.array_split(np.arange(len(nuclei)), 3):
        drawn.add_batch(nuclei.select_by_index(part), CLASSES)
    return drawn


def create_crowded_raters(seed):
    """Overlapping cells of all sizes, a third of them centred on or ending at a band's border."""
    rng, count = np.random.default_rng(seed), 150
    centres = rng.uniform(0, (120, 6 * NucleiBands.HEIGHT_PX), (count, 2)).round()
    radii = rng.choice([5, 8, 12, 20, 150], count, p=[0.3, 0.3, 0.3, 0.08, 0.02])
    borders = (centres[:50, 1] / NucleiBands.HEIGHT_PX).round() * NucleiBands.HEIGHT_PX
    centres[:50, 1] = borders + rng.integers(-1, 2, 50) * radii[:50]
    raters = []
    for rank in range(2 + seed % 4):
        moved = centres + rng.integers(-4, 5, (count, 2)) * (rng.random((count, 1)) < 0.6)
        cells = shapely.buffer(shapely.points(moved), radii, quad_segs=3)
        cells[::9] = shapely.difference(cells[::9], shapely.buffer(shapely.points(moved[::9]), 2))
        indices = rng.permutation(count)[:130]
        raters.append(
            create_rater(rank, cells[indices], np.where(rng.random(130) < 0.2, 2, indices % 2))
        )
    raters[-1].unreviewed_area = shapely.box(0, 100, 60, 300)
    return raters


def collect_results(merged):
    nuclei = Nuclei.concatenate_batches(merged.outlines)
    outlines = zip(shapely.to_wkt(nuclei.to_geometries()), nuclei.records["class_id"], strict=True)
    disputes = [
        pair
        for areas, tied in merged.iterate_disputes()
        for pair in zip(map(str, areas), tied, strict=True)
    ]
    raters = range(merged.scores[0].votes.shape[1])
    return (
        sorted(outlines),
        sorted(disputes),
        [asdict(each.summarize_raters(raters)) for each in merged.scores],
    )


@pytest.mark.parametrize("seed", range(8))
def test_result_is_independent_of_batch_size(seed):
    raters = create_crowded_raters(seed)
    whole, banded = (MergedNuclei(raters, batch_size=batch) for batch in (10**9, 1))
    assert len(whole.outlines) == 1 < len(banded.outlines)
    assert collect_results(banded) == collect_results(whole)
    nuclei = Nuclei.concatenate_batches(banded.outlines)
    assert shapely.is_valid(nuclei.select_by_mask(nuclei.ring_counts == 1).to_ring_polygons()).all()
    shapes = nuclei.to_geometries()
    assert shapely.union_all(shapes).area == pytest.approx(shapely.area(shapes).sum(), rel=1e-3)


def test_overlap_chain_is_matched_by_descending_iou_across_bands():
    steps = np.linspace(11, 8, 101)
    tops = np.cumsum(steps).round(2)
    boxes = shapely.box(0, tops, 20, tops + 20)
    merged = MergedNuclei([create_rater(0, boxes[::2]), create_rater(1, boxes[1::2])], batch_size=1)
    assert [each.bounds for areas, _ in merged.iterate_disputes() for each in areas] == [
        boxes[0].bounds
    ]


@pytest.mark.parametrize("count", [3, 4, 5])
def test_outline_is_majority_area_with_seniority_tie_break(count):
    rng = np.random.default_rng(count)
    corners = np.mgrid[0:400:40, 0:400:40].reshape(2, -1).T
    votes, raters = np.zeros((400, 400)), []
    for rank in range(count):
        boxes = np.hstack([corners, corners + 24]) + rng.integers(0, 6, (len(corners), 4))
        raters.append(create_rater(rank, shapely.box(*boxes.T)))
        for x0, y0, x1, y1 in boxes:
            votes[y0:y1, x0:x1] += 1 + 0.5 * (rank == 0)
    actual = shapely.union_all(
        Nuclei.concatenate_batches(MergedNuclei(raters, batch_size=1).outlines).to_geometries()
    )
    y, x = np.indices(votes.shape) + 0.5
    assert np.array_equal(shapely.contains_xy(actual, x, y), votes > count / 2)


@pytest.mark.parametrize("seed", range(3))
def test_intersection_areas_match_shapely(seed):
    """Of stars and pixel staircases far from the origin, turning either way, some with holes."""
    rng, angles = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, 14, endpoint=False)
    rays = np.column_stack([np.cos(angles), np.sin(angles)])
    stars = [rng.uniform(3, 14, (14, 1)) * rays[:: rng.choice([1, -1])] for _ in range(30)]
    shapes = [shapely.Polygon(star + rng.uniform(0, 25, 2) + 90_000) for star in stars]
    for corners in rng.integers(90_000, 90_012, (30, 6, 2)):
        shapes.append(shapely.union_all(shapely.box(*corners.T, *(corners + 4).T)))
    nuclei = Nuclei.from_geometries(shapes)
    first, second = np.indices((60, 60)).reshape(2, -1)
    expected = shapely.area(shapely.intersection(*nuclei.to_geometries(np.array([first, second]))))
    assert compute_intersection_areas(nuclei, first, second) == pytest.approx(expected, abs=1e-4)


def test_self_intersecting_outline_matches_its_copy():
    bow = shapely.Polygon([(0, 0), (20, 12), (20, 0), (0, 10)])
    merged = MergedNuclei([create_rater(rank, [bow]) for rank in range(3)])
    assert sum(map(len, merged.outlines)) == 1
