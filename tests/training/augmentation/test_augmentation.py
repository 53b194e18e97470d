import colorsys

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from delineo_engine.models.card import NucleiTask
from delineo_engine.models.inference.rgb_input import denoise_rgb
from delineo_training.augmentation import paper_transforms as paper_augment
from delineo_training.augmentation import transforms as augment
from delineo_training.datasets.batches import BatchSampler
from delineo_training.datasets.examples import find_examples
from delineo_training.datasets.image_crops import PictureCrops, create_target_maps
from delineo_training.datasets.images import passes_screening
from delineo_training.datasets.volume_crops import RegionCropSampler, VolumeCropSampler
from delineo_training.recipe import Augmentation, DataSet, Recipe
from tiny_models import (
    LESION_TASK,
    NUCLEI_TASK,
    REGION_TASK,
    make_recipe_table,
    make_tiny_card,
    write_tissue,
)

PINK = (220, 150, 190)


def correlation(crops, channel):
    """Of an input channel with the mask, over crops that hold some of both kinds."""
    pairs = [(x[channel].ravel(), y[0].ravel()) for x, y in crops if 0.03 < y[0].mean() < 0.9]
    return np.median([np.corrcoef(*pair)[0, 1] for pair in pairs])


@pytest.mark.parametrize("pipeline", ["scanners", "mspinet", "resize-mirror", "none"])
def test_image_target_stays_aligned_under_augmentation(tmp_path, pipeline):
    (example,) = find_examples(write_tissue(tmp_path, ["train"]), DataSet())
    source, rng = (
        PictureCrops(
            example, make_tiny_card(task=NUCLEI_TASK).task, Augmentation(pipeline=pipeline)
        ),
        np.random.default_rng(0),
    )
    crops = [source.sample_crop(rng, 64) for _ in range(40)]
    assert {(x.shape, y.shape, x.dtype.name) for x, y in crops} == {
        ((3, 64, 64), (2, 64, 64), "float32")
    }
    unfilled = [(x, y) for x, y in crops if (x[0] > x.min()).mean() > 0.95]
    assert correlation(unfilled, 0) < -0.75


@pytest.mark.parametrize("augmented", [True, False])
@pytest.mark.parametrize("task", [LESION_TASK, REGION_TASK])
def test_volume_target_stays_aligned_under_rotation_and_noise(scans, task, augmented):
    settings = {"quarter_turns": True, "noise_shuffle": 0.5}
    recipe = Recipe.model_validate(
        make_recipe_table(task=task, augmentation=settings, schedule={"batch_size": 40})
    )
    example, task = find_examples(scans, DataSet())[0], recipe.card.task
    if task.needs_region:
        source = RegionCropSampler(example, recipe.card, augmented)
    else:
        source = VolumeCropSampler(example, recipe.card, augmented)
    batches = BatchSampler([source], np.ones(1), recipe)
    assert correlation(zip(*batches.sample_batch(3), strict=True), 1) > 0.6
    assert np.array_equal(batches.sample_batch(3)[0], batches.sample_batch(3)[0])
    assert not np.array_equal(batches.sample_batch(3)[0], batches.sample_batch(3, rank=1)[0])


def test_negative_example_has_an_empty_target(scans):
    source = VolumeCropSampler(find_examples(scans, DataSet(decoy=True))[0], make_tiny_card())
    assert not any(
        source.sample_crop(np.random.default_rng(seed), 32)[1].any() for seed in range(10)
    )


def test_depth_decreases_between_touching_nuclei():
    instances = np.pad(np.repeat([[1, 2]], 9, axis=1).repeat(9, axis=0), 2)
    mask, depth = create_target_maps(instances).transpose(2, 0, 1)
    assert (ndimage.label(mask)[1], ndimage.label(depth > 127)[1]) == (1, 2)


@pytest.mark.parametrize("seed", range(8))
def test_colour_changes_match_colorsys_with_hue_wrapping(seed):
    rng = np.random.default_rng(seed)
    rgb, hue = (
        np.uint8([[[200, 40, 50] if seed < 4 else rng.integers(30, 220, 3)]]),
        rng.uniform(5, 18),
    )
    h, light, s = colorsys.rgb_to_hls(*(rgb[0, 0] + 20.0) / 255)
    expected = np.multiply(colorsys.hls_to_rgb((h + hue / 360) % 1, light, 0.7 * s), 255 * 0.9)
    assert paper_augment.adjust_colour(rgb, 20, 0.7, hue, 0.9)[0, 0] == pytest.approx(
        expected, abs=1
    )


def test_paper_transforms_each_apply_with_probability_one_half():
    rng, rgb = np.random.default_rng(0), np.full((32, 32, 3), PINK, np.uint8)
    drawn = [
        paper_augment.augment_mspinet(rng, rgb, np.full((32, 32, 1), 255, np.uint8), 32)
        for _ in range(800)
    ]
    unmoved = [image for image, maps in drawn if maps.all()]
    assert len(unmoved) / len(drawn) == pytest.approx(1 / 4, abs=0.05)
    assert np.mean([(image == rgb).all() for image in unmoved]) == pytest.approx(17 / 32, abs=0.1)


def test_tissue_crop_prefers_tissue_and_terminates_on_background():
    rng, rgb = np.random.default_rng(0), np.full((32, 96, 3), 245, np.uint8)
    assert paper_augment.crop_tissue(rng, rgb, rgb, 48)[0].shape == (48, 48, 3)
    rgb[:, :56] = PINK
    fractions = [
        (paper_augment.crop_tissue(rng, rgb, rgb, 32)[0][..., 1] < 200).mean() for _ in range(50)
    ]
    assert min(fractions) >= 0.7


@pytest.mark.parametrize("spoiler", [(245, 245, 245), (5, 5, 5), (30, 160, 90), (20, 60, 200)])
@pytest.mark.parametrize(("rows", "passes"), [(89, True), (91, False)])
def test_tile_over_70_percent_glass_dirt_or_ink_is_dropped(tmp_path, spoiler, rows, passes):
    (example,) = find_examples(write_tissue(tmp_path, ["train"]), DataSet())
    rgb = np.full((128, 128, 3), PINK, np.uint8)
    rgb[:rows] = spoiler
    Image.fromarray(rgb).save(example.image)
    assert passes_screening(example) == passes


def test_denoising_removes_noise_and_keeps_an_edge():
    clean = np.full((40, 40, 3), PINK)
    clean[:, 20:] = (80, 40, 120)
    noisy = (clean + np.random.default_rng(0).normal(0, 5, clean.shape)).astype(np.uint8)
    task = NucleiTask(kind="nuclei", modality="H&E", mpp=0.5, denoise=True)
    assert (denoise_rgb(noisy, task) - clean).std() < (noisy - clean).std() / 2


def test_noise_shuffle_permutes_residuals_within_intensity_bins():
    rng = np.random.default_rng(0)
    plane = np.hstack([rng.normal(0, 0.01, (40, 20)), rng.normal(50, 1, (40, 20))]).astype(
        np.float32
    )
    shuffled, clean = (
        paper_augment.shuffle_noise(rng, plane),
        ndimage.median_filter(plane, 3, mode="nearest"),
    )
    np.testing.assert_allclose(
        np.sort(shuffled - clean, None), np.sort(plane - clean, None), atol=1e-4
    )
    assert shuffled[:, :20].std() < 0.02
    assert abs(np.corrcoef((shuffled - clean).ravel(), (plane - clean).ravel())[0, 1]) < 0.2


@pytest.mark.parametrize("seed", range(5))
def test_warp_preserves_centre_and_scanner_simulation_preserves_range(seed):
    rng = np.random.default_rng(seed)
    matrix = augment.sample_affine_matrix(rng, np.array([40.0, 9.0]), 33, 2.0, 180, True)
    assert matrix @ [16, 16, 1] == pytest.approx([40, 9])
    signal = rng.uniform(0, 3, (3, 16, 16)).astype(np.float32)
    for change, highest in ((augment.simulate_ct_scanner, 3), (augment.simulate_mr_scanner, 4.5)):
        changed = change(rng, signal)
        assert 0 <= changed.min() < changed.max() <= highest
