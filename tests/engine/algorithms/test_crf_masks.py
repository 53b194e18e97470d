import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label

from delineo_engine.algorithms.crf import refinement as crf
from delineo_engine.algorithms.crf.postprocessing import find_significant_components
from delineo_engine.algorithms.crf.refinement import refine_instances, refine_mask
from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.algorithms.neighbourhood_filters import find_nearest_nonzero
from delineo_engine.core.errors import Cancelled, DelineoError


@pytest.mark.parametrize("modality", ["he", "ct", "mr"])
@pytest.mark.parametrize(
    ("radius", "shift", "extra"), [(8, 2, 1), (8, 0, 3), (20, 0, -4), (20, 0, 5), (45, 6, 0)]
)
def test_offset_outline_converges_to_image_edge(
    create_ball_mask, create_noisy_image, modality, radius, shift, extra
):
    truth = create_ball_mask((128, 128), (64, 64), radius)
    rough = create_ball_mask((128, 128), (64, 64 + shift), radius + extra)
    image = create_noisy_image(truth, modality)
    assert np.sum(refine_mask(image, rough) != truth) < 0.2 * np.sum(rough != truth)
    assert compute_dice(refine_mask(image, truth), truth) > 0.99


def test_offset_volume_mask_converges_to_image_edge(create_ball_mask, create_noisy_image, method):
    shape, spacing = (18, 56, 56), (3, 1, 1)
    truth, rough = (
        create_ball_mask(shape, (9, 28, 28), 16, spacing),
        create_ball_mask(shape, (9, 31, 28), 18, spacing),
    )
    assert (
        compute_dice(
            refine_mask(create_noisy_image(truth), rough, spacing=spacing, method=method), truth
        )
        > 0.97
    )


def test_low_contrast_edge_is_detected_beside_air(create_ball_mask, create_noisy_image):
    truth = create_ball_mask((96, 96), (48, 48), 20)
    image = create_noisy_image(truth)
    image[:, :20] = -1000
    assert compute_dice(refine_mask(image, create_ball_mask((96, 96), (48, 52), 21)), truth) > 0.97


def test_outline_is_unchanged_without_image_edge(create_ball_mask, create_noisy_image):
    drawn = create_ball_mask((80, 80), (40, 40), 22)
    assert compute_dice(refine_mask(create_noisy_image(np.zeros_like(drawn)), drawn), drawn) > 0.98


def test_non_adjacent_slices_are_refined_independently(create_ball_mask, create_noisy_image):
    truth = np.stack([create_ball_mask((48, 48), (24, 24), 12)] * 7)
    rough = np.zeros_like(truth)
    rough[[1, 5]] = create_ball_mask((48, 48), (24, 27), 13)
    actual = refine_mask(create_noisy_image(truth), rough)
    assert np.flatnonzero(actual.any(axis=(1, 2))).tolist() == [1, 5]
    assert compute_dice(actual[1], truth[1]) > 0.97


@pytest.mark.parametrize("values", [(0, 255, 7), (3, 4, 5), (0, -2, 70_000)])
def test_many_classes_keep_their_values(create_ball_mask, values):
    def classes(shift):
        return sum(
            create_ball_mask((96, 96), (48, 48 + shift), radius).astype(int) for radius in (34, 14)
        )

    image = np.random.default_rng(0).normal(classes(0) * 60, 8)
    values = np.array(values, np.int32)
    actual = refine_mask(image, values[classes(3)])
    assert actual.dtype == np.int32
    assert set(np.unique(actual)) == set(values)
    assert np.mean(actual == values[classes(0)]) > 0.995


def test_noise_components_are_removed_and_small_lesions_retained(
    create_ball_mask, create_noisy_image
):
    shape = (96, 96)
    visible = create_ball_mask(shape, (30, 30), 18) | create_ball_mask(shape, (80, 80), 1.5)
    faint = create_ball_mask(shape, (80, 20), 3)
    drawn = visible | faint
    drawn[10, 80] = drawn[50:53, 70:73] = True
    drawn[29:31, 29:31] = False
    actual = refine_mask(create_noisy_image(visible), drawn)
    assert ndimage.label(actual)[1] == 3
    assert actual[[80, 80, 30], [80, 20, 30]].all()


@pytest.mark.parametrize("refine", [refine_mask, refine_instances])
@pytest.mark.parametrize("drawn", [np.s_[:0], np.s_[:], np.s_[5, 5], np.s_[7]])
def test_degenerate_masks_are_unchanged(refine, drawn):
    mask = np.zeros((16, 16), np.uint8)
    mask[drawn] = 255
    assert np.array_equal(refine(np.zeros(mask.shape), mask), mask)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("refine", [refine_mask, refine_instances])
def test_fixed_pixels_and_label_values_are_preserved(refine, method, seed):
    rng = np.random.default_rng(seed)
    shape = (6, 14, 15) if seed % 2 else (30, 33)
    labels = ndimage.gaussian_filter(rng.normal(size=(2 + seed, *shape)), 1.2).argmax(0) * 3
    fixed, original = rng.random(shape) < 0.1, labels.copy()
    actual = refine(rng.normal(size=shape), labels, fixed=fixed, method=method)
    assert np.array_equal(actual[fixed], labels[fixed])
    assert set(np.unique(actual)) == set(np.unique(labels))
    assert np.array_equal(labels, original)


def test_the_band_limits_how_far_an_outline_moves(create_ball_mask, create_noisy_image):
    image, rough = (
        create_noisy_image(create_ball_mask((80, 80), (40, 40), 20)),
        create_ball_mask((80, 80), (40, 40), 25),
    )
    assert refine_mask(image, rough, band_px=2)[create_ball_mask((80, 80), (40, 40), 22.5)].all()
    with pytest.raises(DelineoError, match="band"):
        refine_mask(image, rough, band_px=0)


def test_touching_nuclei_keep_their_ids(create_ball_mask, create_noisy_image, method):
    def create_nuclei(radius):
        left, right = (create_ball_mask((48, 64), (24, x), radius) for x in (23, 40))
        return np.where(left | right, np.where(np.arange(64) < 32, 70_000, 4_000_000_000), 0)

    truth = create_nuclei(10).astype(np.uint32)
    actual = refine_instances(
        create_noisy_image(truth > 0, "he"), create_nuclei(8).astype(np.uint32), method=method
    )
    assert min(compute_dice(actual == i, truth == i) for i in (70_000, 4_000_000_000)) > 0.97


def test_probabilities_neither_restore_nor_delete_instances(create_ball_mask, create_noisy_image):
    retained, deleted, added = (create_ball_mask((40, 100), (20, x), 8) for x in (15, 35, 80))
    likely = retained | deleted
    instances = 5 * create_ball_mask((40, 100), (20, 15), 6) + 9 * added
    actual = refine_instances(
        create_noisy_image(likely, "he"), instances, probability=0.1 + 0.8 * likely
    )
    assert compute_dice(actual == 5, retained) > 0.97
    assert np.array_equal(actual == 9, added)
    assert not actual[deleted].any()


@pytest.mark.parametrize("classes", [2, 3])
def test_blockwise_refinement_matches_whole_volume(
    create_ball_mask, create_noisy_image, monkeypatch, classes
):
    def create_organs(shift):
        first, second = (
            create_ball_mask(shape, (10, 60 + shift, x), 26, spacing) for x in (35, 95)
        )
        return (first + (classes - 1) * second).astype(np.uint8)

    shape, spacing = (20, 120, 130), (3, 1, 1)
    image, rough = create_noisy_image(create_organs(0) > 0), create_organs(4)
    whole, fractions = refine_mask(image, rough, spacing=spacing), []
    monkeypatch.setattr(crf, "_BLOCK_PX", 50_000)
    in_blocks = refine_mask(image, rough, spacing=spacing, on_progress=fractions.append)
    assert np.sum(in_blocks != whole) < 0.01 * np.sum(rough != whole)
    assert len(fractions) > 6
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_a_progress_callback_can_cancel(create_ball_mask, create_noisy_image, monkeypatch):
    def cancel_midway(done):
        if 0 < done < 1:
            raise Cancelled

    monkeypatch.setattr(crf, "_BLOCK_PX", 2000)
    drawn = create_ball_mask((80, 80), (40, 40), 25)
    with pytest.raises(Cancelled):
        refine_mask(create_noisy_image(drawn), drawn, on_progress=cancel_midway)


@pytest.mark.parametrize("seed", range(8))
def test_bounded_distance_transform_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 90 if seed % 2 else 30, 2 if seed % 2 else 3)
    values = (rng.integers(1, 256, shape) * (rng.random(shape) < 0.004)).astype(np.uint8)
    values.flat[0], step, reach = 1, rng.uniform(1, 3, len(shape)), rng.uniform(2, 30)
    exact, index = ndimage.distance_transform_edt(values == 0, step, return_indices=True)
    distances, actual = find_nearest_nonzero(values, step, reach)
    assert distances == pytest.approx(exact.clip(max=reach), abs=1e-3)
    assert np.mean(actual == values[*index] * (exact < reach)) > 0.95  # The rest are ties.


@pytest.mark.parametrize("shape", [(40, 37), (1, 30), (30, 1), (9, 12, 11)])
def test_components_match_scikit_image(shape):
    classes = np.random.default_rng(0).integers(0, 2 * len(shape) ** 2 - 4, shape)
    components, _ = find_significant_components(np.zeros((*shape, 1)), classes)
    assert np.array_equal(components, label(classes + 1))
