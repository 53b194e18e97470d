import numpy as np
import pytest

from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.core.errors import Cancelled, DelineoError
from delineo_engine.models.prompting.propagation import apply_window, propagate_mask
from delineo_engine.models.prompting.sam import PromptSegmenter


@pytest.fixture(scope="module")
def prompter(prompt_model_directory):
    return PromptSegmenter(prompt_model_directory)


def test_boxes_and_clicks_pick_one_object_of_two(prompter, create_ball_mask, create_noisy_image):
    left, right = (
        create_ball_mask((150, 260), (50, 60), 30),
        create_ball_mask((150, 260), (100, 190), 22),
    )
    embedding = prompter.embed_image(create_noisy_image(left | right, "he"))
    assert compute_dice(prompter.predict_mask(embedding, (30, 20, 91, 81)), left) > 0.95
    assert compute_dice(prompter.predict_mask(embedding, (213, 123, 168, 78)), right) > 0.95
    assert compute_dice(prompter.predict_mask(embedding, points_xy=[(190, 100)]), right) > 0.95
    clicks = {"points_xy": [(60, 50)], "negative_xy": [(190, 100)]}
    assert compute_dice(prompter.predict_mask(embedding, **clicks), left) > 0.95
    assert compute_dice(prompter.predict_mask(embedding, (25, 15, 220, 130), **clicks), left) > 0.9
    for prompt, words in [
        ({}, "Give a box"),
        ({"box_xyxy": (300, 0, 400, 50)}, "outside"),
        ({"box_xyxy": (5, 5, 5, 50)}, "empty"),
        ({"points_xy": [(10, 150)]}, "outside"),
    ]:
        with pytest.raises(DelineoError, match=words):
            prompter.predict_mask(embedding, **prompt)


def test_a_small_lesion_on_a_whole_scan_is_followed_to_its_ends(
    prompter, create_ball_mask, create_noisy_image
):
    shape, spacing = (14, 512, 512), (3, 0.8, 0.8)
    lesion, beyond = (
        create_ball_mask(shape, (k, 200, 330), r, spacing) for k, r in ((4, 10), (12, 5))
    )
    voxels = create_noisy_image(lesion | beyond)
    voxels[:, :100] = -1000
    outline = prompter.predict_mask(
        prompter.embed_image(apply_window(voxels[4])), (318, 188, 343, 213)
    )
    fractions = []
    actual = propagate_mask(prompter, voxels, 4, outline, spacing, fractions.append)
    assert compute_dice(actual, lesion) > 0.9
    assert not actual[beyond].any()
    assert np.array_equal(actual[4], outline)
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_thin_slices_are_skipped_and_filled_up_to_the_last(
    prompter, create_ball_mask, create_noisy_image
):
    rod = np.stack([create_ball_mask((64, 64), (32, 32), 14)] * 12)
    fractions = []
    actual = propagate_mask(
        prompter, create_noisy_image(rod), 0, rod[0], (0.5, 1, 1), fractions.append
    )
    assert compute_dice(actual, rod) > 0.95
    assert actual[-1].any()
    assert len(fractions) < 8


def test_propagation_can_be_cancelled_and_needs_an_outline(
    prompter, create_ball_mask, create_noisy_image
):
    def cancel(fraction):
        if fraction > 0:
            raise Cancelled

    rod = np.stack([create_ball_mask((40, 40), (20, 20), 9)] * 5)
    with pytest.raises(Cancelled):
        propagate_mask(prompter, create_noisy_image(rod), 2, rod[2], (3, 1, 1), cancel)
    with pytest.raises(DelineoError, match="Outline the structure"):
        propagate_mask(prompter, create_noisy_image(rod), 2, rod[2] & False, (3, 1, 1), cancel)


def test_slices_are_windowed_to_8_bits():
    hounsfield = np.repeat([[-1000, -160, 140, 240, 1500]], 9, axis=0)
    assert apply_window(hounsfield)[0].tolist() == [0, 0, 191, 255, 255]
    assert apply_window(hounsfield, (1000, 1750))[0].tolist() == [0, 0, 0, 0, 64]
    ramp = np.linspace(0, 1e-3, 400).reshape(20, 20)
    assert np.ptp(apply_window(ramp)) == 255
    assert np.ptp(apply_window(np.full((4, 4), np.nan))) == 0
