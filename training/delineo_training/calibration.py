"""Choosing a trained model's thresholds and CRF weights, on validation patients alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np
from scipy.special import expit

from delineo_engine.algorithms.crf.field import stack_binary_probabilities
from delineo_engine.algorithms.crf.refinement import fit_weights
from delineo_engine.algorithms.crf.weights import CrfWeights
from delineo_engine.algorithms.metrics.overlap import compute_dice, compute_panoptic_quality
from delineo_engine.algorithms.rasterization import rasterize_outlines
from delineo_engine.core.arrays import Array
from delineo_engine.models.card import Card, NucleiTask, VolumeTask
from delineo_engine.models.inference import nuclei_maps
from delineo_engine.models.inference.volume import threshold_logits
from delineo_engine.models.runners.runner import Runner
from delineo_training.datasets.examples import Example
from delineo_training.datasets.image_labels import IGNORED
from delineo_training.datasets.volume_labels import get_labelled_indices, get_structure_mask
from delineo_training.evaluation.predictions import (
    VolumePrediction,
    predict_image_maps,
    predict_volume_logits,
)
from delineo_training.evaluation.scores import mask_ignored
from delineo_training.evaluation.scoring import average_scores, score_examples

_NUCLEI_CHOICES = {
    "threshold": (0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6),
    "peak_threshold": (0.3, 0.4, 0.5, 0.6),
    "peak_prominence_logit": (0.1, 0.2, 0.35, 0.5, 0.8),
    "min_area_um2": (2.0, 4.0, 6.0, 8.0),
}
_VOLUME_CHOICES = {"threshold": (0.2, 0.3, 0.4, 0.5, 0.6, 0.7)}


def calibrate_card(
    card: Card, runner: Runner, examples: Sequence[Example], fractions: Array
) -> Card:
    """Fit thresholds, weighting examples as in training. Disable the CRF if it scores lower."""
    if isinstance(card.task, NucleiTask):
        card = _calibrate_nuclei(card, card.task, runner, examples, fractions)
    elif isinstance(card.task, VolumeTask):
        card = _calibrate_volume(card, card.task, runner, examples, fractions)
    else:
        predictions = [predict_image_maps(example, card.task, runner) for example in examples]
        card = _fit_crf_weights(card, [(a.rgb, a.maps, a.scaled_truth, None) for a in predictions])
    without, with_crf = (
        average_scores(score_examples(card, runner, examples, crf=crf)) for crf in (False, True)
    )
    if any(with_crf[name] < without[name] for name in without):
        card, with_crf = (
            card.model_copy(update={"crf": CrfWeights(appearance=0, smoothness=0)}),
            without,
        )
    return card.model_copy(
        update={"scores": {"validation": without, "validation with CRF": with_crf}}
    )


def _search_coordinatewise[Task: (NucleiTask, VolumeTask)](
    task: Task, choices: Mapping[str, Sequence[float]], score: Callable[[Task], float]
) -> Task:
    """Run two passes of coordinate search over the settings."""
    for name in [*choices] * min(len(choices), 2):
        task = max((task.model_copy(update={name: value}) for value in choices[name]), key=score)
    return task


def _calibrate_nuclei(
    card: Card, task: NucleiTask, runner: Runner, examples: Sequence[Example], fractions: Array
) -> Card:
    predictions = [predict_image_maps(example, task, runner) for example in examples]

    def score_trial(trial: NucleiTask) -> float:
        scores = []
        for prediction in predictions:
            maps = np.pad(prediction.maps, [(0, 0), (1, 1), (1, 1)])
            outlines, instances = (
                nuclei_maps.trace_nuclei(maps, trial),
                np.zeros_like(prediction.truth),
            )
            numbers = 1 + np.arange(len(outlines))
            rasterize_outlines(
                instances, outlines, numbers, (1, 1), 1 / prediction.source_px_per_px
            )
            instances, truth = mask_ignored(instances, prediction.truth)
            scores.append(
                compute_dice(instances > 0, truth > 0) + compute_panoptic_quality(instances, truth)
            )
        return float(np.average(scores, weights=fractions))

    task = _search_coordinatewise(task, _NUCLEI_CHOICES, score_trial)
    cases = [
        (
            a.rgb,
            nuclei_maps.compute_class_probabilities(a.maps[0], task),
            np.sign(a.scaled_truth),
            None,
        )
        for a in predictions
    ]
    return _fit_crf_weights(card.model_copy(update={"task": task}), cases)


def _calibrate_volume(
    card: Card, task: VolumeTask, runner: Runner, examples: Sequence[Example], fractions: Array
) -> Card:
    predictions = [predict_volume_logits(example, card, runner) for example in examples]

    structures = card.structures

    def pair_with_truth(
        prediction: VolumePrediction, example: Example, trial: VolumeTask
    ) -> Iterator[tuple[Array, Array]]:
        """Each labelled structure's signed map, and its truth: 0, 1 or IGNORED."""
        labelled = get_labelled_indices(example.data, structures)
        for index, signed in enumerate(threshold_logits(prediction.logits, structures, trial)):
            if index in labelled:
                mask = get_structure_mask(prediction.truth, structures, index).view(np.int8)
                yield signed, np.where(prediction.truth == IGNORED, np.int8(IGNORED), mask)

    def score_trial(trial: VolumeTask) -> float:
        scores = []
        for answer, example in zip(predictions, examples, strict=True):
            case_scores = []
            for signed, truth in pair_with_truth(answer, example, trial):
                predicted_mask = np.zeros(truth.shape, bool)
                box, mask = answer.grid.to_source(signed)
                predicted_mask[box] = mask
                case_scores.append(compute_dice(predicted_mask & (truth != IGNORED), truth > 0))
            scores.append(fmean(case_scores))
        return float(np.average(scores, weights=fractions))

    task = _search_coordinatewise(task, _VOLUME_CHOICES, score_trial)
    cases = []
    for a, example in zip(predictions, examples, strict=True):
        for signed, truth in pair_with_truth(a, example, task):
            box, signed = a.grid.to_source(signed, as_mask=False)
            if signed.size:
                cases.append(
                    (
                        a.voxels[box],
                        stack_binary_probabilities(expit(signed)),
                        truth[box],
                        a.spacing_zyx,
                    )
                )
    return _fit_crf_weights(card.model_copy(update={"task": task}), cases)


def _fit_crf_weights(
    card: Card, cases: Sequence[tuple[Array, Array, Array, tuple[float, ...] | None]]
) -> Card:
    """Fit the CRF. Ignored voxels take the model's prediction, so they cannot favour the CRF."""
    if not cases:
        return card
    fitted = fit_weights(
        (
            image,
            probabilities,
            np.where(truth == IGNORED, probabilities.argmax(0), truth).astype(np.uint8),
            spacing,
        )
        for image, probabilities, truth, spacing in cases
    )
    return card.model_copy(update={"crf": fitted.weights})
