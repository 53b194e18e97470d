"""Choosing a model's CRF weights on validation data."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from delineo_engine.algorithms.colour_scaling import ensure_channel_axis
from delineo_engine.algorithms.crf.field import solve_crf
from delineo_engine.algorithms.crf.weights import CrfWeights
from delineo_engine.algorithms.grid import Spacing, normalize_spacing, require_shape
from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError

ValidationExample = tuple[Array, Array, Array, Spacing]
"""Image, classes-first probabilities, true classes and spacing."""

_CANDIDATES = {
    "appearance": (0.0, 1.5, 6.0),
    "smoothness": (0.0, 0.5, 2.5),
    "colour_sigma": (7.0, 30.0),
    "appearance_sigma_px": (1.0, 3.5),
}


@dataclass(frozen=True)
class CrfFit:
    weights: CrfWeights
    dice_with: float
    dice_without: float


def fit_weights(examples: Iterable[ValidationExample]) -> CrfFit:
    """Run one pass of coordinate search. Return zero weights if none improves the Dice.

    Dice is the mean over examples and over classes but the first.
    """
    cases = list(examples)
    if not cases:
        raise DelineoError("Fitting CRF weights needs at least one validation example.")
    zero_weights = CrfWeights(appearance=0, smoothness=0)
    baseline_dice = _compute_mean_dice(cases, zero_weights)
    best = CrfWeights()
    score = _compute_mean_dice(cases, best)
    for name, values in _CANDIDATES.items():
        for value in values:
            trial = best.model_copy(update={name: value})
            if (trial_score := _compute_mean_dice(cases, trial)) > score:
                best, score = trial, trial_score
    return (
        CrfFit(best, score, baseline_dice)
        if score > baseline_dice
        else CrfFit(zero_weights, baseline_dice, baseline_dice)
    )


def _compute_mean_dice(cases: list[ValidationExample], weights: CrfWeights) -> float:
    scores = []
    for image, probabilities, truth, spacing in cases:
        require_shape("true classes", truth, probabilities.shape[1:])
        channels, step = (
            ensure_channel_axis(image, truth.shape),
            normalize_spacing(spacing, truth.ndim),
        )
        prediction = solve_crf(channels, probabilities, step, weights, "local")
        scores += [compute_dice(prediction == c, truth == c) for c in range(1, len(probabilities))]
    return float(np.mean(scores))
