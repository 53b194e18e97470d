import numpy as np
import pytest
import shapely
from scipy import ndimage

from delineo_engine.algorithms.rasterization import rasterize_outlines
from delineo_engine.algorithms.tracing import (
    trace_mask,
    trace_pixel_outlines,
    trace_regions,
    trace_subpixel_outlines,
)
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.shapes import smooth_pixel_outline


def create_random_labels(seed):
    """Holes, islands, single pixels and corners that touch."""
    rng = np.random.default_rng(seed)
    return rng.integers(0, rng.integers(2, 5), rng.integers(1, 22, 2))


@pytest.mark.parametrize("seed", range(30))
def test_trace_and_rasterize_round_trip(seed):
    labels = create_random_labels(seed)
    outlines = Nuclei.from_bytes(trace_pixel_outlines(labels).to_bytes())
    rasterized = np.zeros_like(labels)
    rasterize_outlines(rasterized, outlines, outlines.records["id"], (0, 0))
    assert np.array_equal(rasterized, labels)
    geometries = outlines.to_geometries()
    assert shapely.is_valid(geometries).all()
    assert shapely.area(geometries).tolist() == [
        (labels == v).sum() for v in outlines.records["id"]
    ]


@pytest.mark.parametrize("seed", range(30))
def test_regions_contain_exactly_their_pixel_centres(seed):
    labels = create_random_labels(seed)
    y, x = np.indices(labels.shape) + 0.5
    rasterized = np.zeros_like(labels)
    for value, polygon in trace_regions(labels):
        assert polygon.is_valid
        rasterized[shapely.contains_xy(polygon, x, y)] += value
    assert np.array_equal(rasterized, labels)


@pytest.mark.parametrize("seed", range(20))
def test_filling_agrees_with_shapely(seed):
    points = np.random.default_rng(seed).uniform(-10, 50, (6, 2))
    area = shapely.LineString(points).buffer(2.5)
    outline = Nuclei.from_geometries([area])
    canvas = np.zeros((35, 40), np.uint8)
    rasterize_outlines(canvas, outline, np.ones(1), (2, -3), 1.25)
    y, x = (np.indices(canvas.shape) + 0.5) * 1.25
    assert (canvas != shapely.contains_xy(outline.to_geometries()[0], x + 2, y - 3)).sum() <= 1


@pytest.mark.parametrize("seed", range(10))
def test_subpixel_outlines_do_not_self_intersect(seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(150, 150)), 1.2)
    strength = np.pad((128 + 200 * field).clip(0, 255).astype(np.uint8), 1)
    labels = ndimage.label(strength > 140.5)[0]
    xy, counts, owners = trace_subpixel_outlines(labels, strength, 140.5)
    assert sorted(owners) == list(range(1, labels.max() + 1))
    for ring in np.split(xy.round(2), np.cumsum(counts)[:-1]):
        assert shapely.Polygon(ring).is_valid


def test_smoothing_a_staircase_keeps_the_area_and_shortens_the_edge():
    y, x = np.indices((40, 40)) - 19.5
    stairs = trace_mask(np.hypot(x, y) < 12, (0, 0), 2)
    smooth = smooth_pixel_outline(stairs, 2)
    assert smooth.area == pytest.approx(stairs.area, rel=0.02)
    assert smooth.length == pytest.approx(2 * np.pi * 24, rel=0.05)
