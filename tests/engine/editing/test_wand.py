import numpy as np
import pytest
from skimage.segmentation import flood

from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.core.errors import DelineoError
from delineo_engine.editing.wand import grow_region


@pytest.mark.parametrize("modality", ["he", "ct", "mr"])
def test_only_the_seeded_component_is_selected(create_ball_mask, create_noisy_image, modality):
    clicked, twin = (create_ball_mask((60, 90), (30, x), 11) for x in (30, 58))
    assert (
        compute_dice(
            grow_region(create_noisy_image(clicked | twin, modality), (27, 33), 45), clicked
        )
        > 0.95
    )


def test_air_within_radius_does_not_widen_the_tolerance(create_ball_mask, create_noisy_image):
    organ = create_ball_mask((80, 80), (40, 45), 14)
    image = create_noisy_image(organ)
    image[:, :22] = -1000
    assert compute_dice(grow_region(image, (40, 45), 38), organ) > 0.9


@pytest.mark.parametrize("seed", [(30, 30), (0, 59)])
def test_an_even_noisy_area_fills_the_radius_even_from_an_outlier(
    create_ball_mask, create_noisy_image, seed
):
    image = create_noisy_image(np.zeros((60, 60), bool))
    image[seed] = 3000
    reach, actual = create_ball_mask((60, 60), seed, 15), grow_region(image, seed, 15)
    assert not actual[~reach].any()
    assert actual[reach].mean() > 0.95


def test_a_given_tolerance_is_in_the_values_of_the_image():
    ramp = np.tile(np.arange(50.0) * 10, (20, 1))
    expected = flood(ramp, (10, 25), tolerance=42)
    assert np.array_equal(grow_region(ramp, (10, 25), 100, 42), expected)


def test_noise_free_image_is_segmented(create_ball_mask):
    disc = create_ball_mask((40, 40), (20, 20), 9)
    assert compute_dice(grow_region(disc * 200, (20, 20), 18), disc) > 0.98
    assert grow_region(np.zeros((9, 9)), (4, 4), 20).all()


def test_a_click_outside_is_refused():
    with pytest.raises(DelineoError, match="outside"):
        grow_region(np.zeros((9, 9)), (-1, 4), 5)
