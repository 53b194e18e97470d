import importlib.util
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.special import expit, logit, softmax

from delineo_engine.algorithms.crf import refinement as crf
from delineo_engine.algorithms.crf.refinement import (
    fit_weights,
    refine_logits,
    refine_probabilities,
)
from delineo_engine.algorithms.crf.weights import CrfWeights
from delineo_engine.algorithms.grid import compute_signed_distance
from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.core.errors import DelineoError
from shared_data import DATA, needs_shared


def stack_probabilities(inside):
    return np.stack([1 - inside, inside])


def create_noisy_probabilities(truth):
    noise = np.random.default_rng(1).normal(0, 1, truth.shape)
    return stack_probabilities(expit(2.0 * truth - 1 + noise))


def compute_all_pairs_mean_field(image, probabilities, spacing, weights):
    """The textbook update, with no band, cut-off, sampling or rounding."""
    positions = np.indices(image.shape[:-1]).reshape(len(spacing), -1).T * spacing / min(spacing)
    colours = image.reshape(-1, 3).astype(float)
    spatial_distances, colour_distances = (
        ((x[:, None] - x) ** 2).sum(-1) / 2 for x in (positions, colours)
    )
    appearance = np.exp(
        -spatial_distances / weights.appearance_sigma_px**2
        - colour_distances / weights.colour_sigma**2
    )
    smoothness = np.exp(-spatial_distances / weights.smoothness_sigma_px**2)
    links = weights.appearance * appearance / appearance.sum(0)
    links += weights.smoothness * smoothness / smoothness.sum(0)
    beliefs = priors = probabilities.reshape(len(probabilities), -1)
    for _ in range(weights.iterations):
        beliefs = softmax(np.log(priors) + beliefs @ links, axis=0)
    return beliefs.argmax(0).reshape(image.shape[:-1])


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    ("shape", "spacing"), [((30, 34), (1, 1)), ((9, 11, 12), (1, 1, 1)), ((6, 13, 14), (5, 2, 2))]
)
def test_local_matches_all_pairs(shape, spacing, classes):
    rng = np.random.default_rng(classes)
    field = ndimage.gaussian_filter(rng.normal(size=(classes, *shape)), (0, *[2] * len(shape)))
    truth = field.argmax(0)
    image = (rng.integers(60, 200, (classes, 3))[truth] + rng.normal(0, 6, (*shape, 3))).astype(
        "u1"
    )
    probabilities = softmax(field / field.std() + rng.normal(size=field.shape), axis=0)
    expected = compute_all_pairs_mean_field(image, probabilities, np.array(spacing), CrfWeights())
    assert np.mean(probabilities.argmax(0) == expected) < 0.9
    assert np.mean(refine_probabilities(image, probabilities, spacing=spacing) == expected) > 0.96


@needs_shared
def test_local_agrees_with_dense_on_real_nuclei():
    pytest.importorskip("pydensecrf")
    directory, name = DATA / "nuclei" / "monuseg", "TCGA-21-5784-01Z-00-DX1"
    image = np.asarray(Image.open(directory / "images" / f"{name}.jpg"))[:300, :300]
    truth = np.asarray(Image.open(directory / "instances" / f"{name}.png"))[:300, :300] > 0
    noise = np.random.default_rng(0).normal(0, 1.5, truth.shape)
    probabilities = stack_probabilities(
        expit(compute_signed_distance(truth, np.ones(2)).clip(-3, 3) + noise)
    )
    dense = refine_probabilities(image, probabilities, method="dense")
    assert np.mean(probabilities.argmax(0) == dense) < 0.97
    assert np.mean(refine_probabilities(image, probabilities) == dense) >= 0.99


@pytest.mark.parametrize("modality", ["he", "ct", "mr"])
@pytest.mark.parametrize(("shape", "spacing"), [((48, 56), None), ((12, 36, 40), (3, 1, 1))])
def test_crf_denoises_each_modality(
    create_ball_mask, create_noisy_image, method, modality, shape, spacing
):
    truth = create_ball_mask(shape, np.array(shape) / 2, 14, spacing or 1)
    probabilities = create_noisy_probabilities(truth)
    actual = refine_probabilities(
        create_noisy_image(truth, modality), probabilities, spacing=spacing, method=method
    )
    assert compute_dice(probabilities[1] > 0.5, truth) < 0.8
    assert compute_dice(actual == 1, truth) > 0.96


def test_result_is_invariant_to_intensity_scale(create_ball_mask, create_noisy_image):
    truth = create_ball_mask((40, 40), (20, 20), 11)
    image, probabilities = create_noisy_image(truth), create_noisy_probabilities(truth)
    rescaled = image * 64.0 - 1024
    assert np.array_equal(
        refine_probabilities(image, probabilities), refine_probabilities(rescaled, probabilities)
    )


def test_blockwise_logits_match_whole_volume_probabilities(
    create_ball_mask, create_noisy_image, monkeypatch
):
    truth = create_ball_mask((12, 60, 64), (6, 30, 32), 22, (3, 1, 1))
    image, probabilities = create_noisy_image(truth), create_noisy_probabilities(truth)
    whole = refine_probabilities(image, probabilities, spacing=(3, 1, 1))
    monkeypatch.setattr(crf, "_BLOCK_PX", 8000)
    actual = refine_logits(image, logit(probabilities[1]), spacing=(3, 1, 1), weights=CrfWeights())
    assert np.mean(actual == whole) > 0.999


def test_large_slice_spacing_decouples_slices():
    inside = np.full((5, 12, 12), 0.3)
    inside[2] = 0.7
    image = np.zeros(inside.shape)
    assert refine_probabilities(image, stack_probabilities(inside), spacing=(8, 1, 1))[2].all()
    assert not refine_probabilities(image, stack_probabilities(inside), spacing=(1, 1, 1)).any()


def test_fixed_pixels_override_probabilities(method):
    rng = np.random.default_rng(0)
    probabilities = np.moveaxis(rng.dirichlet([0.1] * 3, (20, 20)), -1, 0).round(2)
    fixed = np.where(rng.random((20, 20)) < 0.2, rng.integers(0, 3, (20, 20)), -1)
    original = probabilities.copy()
    actual = refine_probabilities(rng.random((20, 20)), probabilities, fixed=fixed, method=method)
    assert np.array_equal(actual[fixed >= 0], fixed[fixed >= 0])
    assert np.array_equal(probabilities, original)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (1, 5, 3), (3, 3, 3)])
def test_tiny_and_blank_images(method, shape):
    probabilities = stack_probabilities(np.full(shape, 0.7))
    assert refine_probabilities(np.full(shape, np.nan), probabilities, method=method).all()


@pytest.mark.parametrize(
    ("image_shape", "options", "message"),
    [
        ((8, 9), {}, "grey or RGB"),
        ((8, 8), {"method": "sparse"}, "'local' or 'dense'"),
        ((8, 8), {"spacing": (1, 0)}, "positive"),
        ((8, 8), {"spacing": (1, 1, 1)}, "Expected 2"),
        ((8, 8), {"fixed": np.full((8, 8), 2)}, "below 2"),
        ((8, 8), {"fixed": np.zeros((4, 4), int)}, "shape"),
    ],
)
def test_invalid_input_is_rejected(image_shape, options, message):
    with pytest.raises(DelineoError, match=message):
        refine_probabilities(np.zeros(image_shape), np.full((2, 8, 8), 0.5), **options)


def test_dense_names_its_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(DelineoError, match=r"\[densecrf\]"):
        refine_probabilities(np.zeros((4, 4)), np.full((2, 4, 4), 0.5), method="dense")


def test_fitting_reports_the_dice_that_its_weights_give(create_ball_mask, create_noisy_image):
    truth = create_ball_mask((40, 40), (20, 20), 11)
    image, probabilities = create_noisy_image(truth), create_noisy_probabilities(truth)
    fit = fit_weights([(image, probabilities, truth, None)])
    assert fit.dice_without == compute_dice(probabilities[1] > 0.5, truth) < fit.dice_with
    assert fit.dice_with == compute_dice(
        refine_probabilities(image, probabilities, weights=fit.weights) > 0, truth
    )


def test_fitting_returns_zero_weights_without_dice_gain():
    truth = np.random.default_rng(0).random((24, 24)) < 0.3
    fit = fit_weights(
        [(np.zeros(truth.shape), stack_probabilities(0.49 + 0.02 * truth), truth, None)]
    )
    assert (fit.weights.appearance, fit.weights.smoothness, fit.dice_with) == (0, 0, 1)


def test_importing_loads_no_extra():
    code = (
        "import sys, delineo_engine.algorithms.crf.refinement, delineo_engine.editing.wand;"
        "import delineo_engine.models.prompting.propagation;"
        "print({'torch', 'transformers', 'pydensecrf', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
