import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage.measure import label, regionprops

from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.algorithms.morphology import (
    fill_holes,
    grow_mask,
    interpolate_slices,
    remove_islands,
    smooth_mask,
)
from delineo_engine.core.errors import DelineoError


@pytest.fixture(params=range(8))
def mask_and_spacing(request):
    """A random mask, 2D or 3D, that touches some borders and not others, and its spacing."""
    rng = np.random.default_rng(request.param)
    shape = (7, 9, 10) if request.param % 2 else (22, 25)
    mask = ndimage.gaussian_filter(rng.normal(size=shape), 0.7) > rng.uniform(-0.25, 0.25)
    return np.pad(mask, rng.choice([0, 3], (len(shape), 2))), rng.uniform(0.5, 2, len(shape))


def test_fill_holes_matches_scipy(mask_and_spacing):
    assert np.array_equal(
        fill_holes(mask_and_spacing[0]), ndimage.binary_fill_holes(mask_and_spacing[0])
    )


def test_remove_islands_matches_region_areas(mask_and_spacing):
    mask, spacing = mask_and_spacing
    components = label(mask)
    large = [
        component.label
        for component in regionprops(components, spacing=spacing)
        if component.area >= 9
    ]
    assert np.array_equal(remove_islands(mask, 9, spacing), np.isin(components, large))


@pytest.mark.parametrize("distance", [0, 1.1, 2.7])
def test_grow_and_shrink_match_all_distances(mask_and_spacing, distance):
    mask, spacing = mask_and_spacing
    positions = np.argwhere(np.ones_like(mask)) * spacing
    to_mask, to_rest = (cdist(positions, positions[m.ravel()]).min(1) for m in (mask, ~mask))
    assert np.array_equal(grow_mask(mask, distance, spacing).ravel(), to_mask <= distance)
    assert np.array_equal(grow_mask(mask, -distance, spacing).ravel(), to_rest > distance)


def test_growing_by_whole_steps_is_not_lost_to_rounding():
    assert grow_mask(np.arange(9)[None] == 4, 0.3, (0.1, 0.1)).sum() == 7


@pytest.mark.parametrize("value", [False, True])
def test_empty_and_full_masks_are_unchanged(value):
    mask = np.full((4, 5, 6), value)
    results = fill_holes(mask), remove_islands(mask, 3), smooth_mask(mask, 2), grow_mask(mask, 2)
    for result in (*results, grow_mask(mask, -2), interpolate_slices(mask, 1)):
        assert np.array_equal(result, mask)


def test_smoothing_removes_spikes_and_preserves_area(create_ball_mask):
    disc = create_ball_mask((60, 60), (30, 30), 12)
    spiky = disc.copy()
    spiky[30, 30:55], spiky[18:26, 30] = True, False
    smoothed = smooth_mask(spiky, 1.5, (0.5, 0.5))
    assert compute_dice(smoothed, disc) > 0.97
    assert smooth_mask(disc, 3).sum() == pytest.approx(disc.sum(), rel=0.03)
    assert np.array_equal(smooth_mask(spiky, 0), spiky)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_interpolation_makes_a_cone(create_ball_mask, axis):
    cone = np.stack([create_ball_mask((50, 50), (25, 25), 6 + 2 * k) for k in range(9)])
    drawn = cone * np.isin(np.arange(9), (1, 7))[:, None, None]
    actual = np.moveaxis(interpolate_slices(np.moveaxis(drawn, 0, axis), axis), axis, 0)
    assert compute_dice(actual[1:8], cone[1:8]) > 0.98
    assert np.array_equal(actual[[0, 1, 7, 8]], drawn[[0, 1, 7, 8]])


@pytest.mark.parametrize("offsets", [(0, 1, 5, 10), (20, 18, 10, 0)])
def test_disjoint_outlines_translate_by_slice_offset(create_ball_mask, offsets):
    truth = np.stack([create_ball_mask((30, 70), (15, x), 6) for x in (10, 15, 35, 60)])
    drawn = truth.copy()
    drawn[1:3] = False
    assert np.array_equal(interpolate_slices(drawn, 0, offsets), truth)


def test_components_are_interpolated_independently(create_ball_mask):
    ring = create_ball_mask((40, 90), (20, 20), 14) & ~create_ball_mask((40, 90), (20, 20), 7)
    ending = create_ball_mask((40, 90), (20, 70), 10)
    middle = interpolate_slices(np.stack([ring | ending, ring & False, ring]), 0)[1]
    assert np.array_equal(middle & ~ending, ring)
    assert 0.1 < middle[ending].mean() < 0.5


@pytest.mark.parametrize(
    "call",
    [
        lambda mask: smooth_mask(mask, -1),
        lambda mask: grow_mask(mask, np.nan),
        lambda mask: grow_mask(mask, 1, (1, 1)),
        lambda mask: interpolate_slices(mask[0], 0),
        lambda mask: interpolate_slices(mask, 0, (0, 2, 1)),
    ],
)
def test_invalid_input_is_rejected(call):
    with pytest.raises(DelineoError, match="Expected"):
        call(np.ones((3, 3, 3), bool))
