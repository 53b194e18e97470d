"""One case's scores. Pixels that nobody reviewed count neither for nor against."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from delineo_engine.algorithms.metrics import classification as class_metrics
from delineo_engine.algorithms.metrics.overlap import (
    compute_aggregated_jaccard,
    compute_dice,
    compute_panoptic_quality,
)
from delineo_engine.algorithms.metrics.surface_distance import compute_surface_distances
from delineo_engine.core.arrays import Array
from delineo_engine.models.card import Card, ClassesTask, NucleiTask, Structure
from delineo_training.datasets.image_labels import IGNORED
from delineo_training.datasets.volume_labels import get_structure_mask
from delineo_training.evaluation.gleason_scores import compute_case_scores
from delineo_training.evaluation.predictions import EvaluatedCase

Scores = dict[str, float]


def mask_ignored(predicted: Array, truth: Array) -> tuple[Array, Array]:
    """Return prediction and truth, both set to background where the truth is ignored."""
    return np.where(truth == IGNORED, 0, predicted), truth.clip(0)


def compute_headline_scores(case: EvaluatedCase, card: Card) -> Scores:
    """Compute the scores that a card stores. Higher is better, except for Gleason scores."""
    predicted, truth = mask_ignored(case.prediction, case.truth)
    if isinstance(card.task, ClassesTask):
        table = class_metrics.compute_confusion_matrix(
            case.prediction, case.truth, len(card.task.classes)
        )
        each = class_metrics.compute_class_dice(table)[1:]
        graded = compute_case_scores(table) if card.task.gleason else {}
        return {"dice": 1.0 if np.isnan(each).all() else float(np.nanmean(each)), **graded}
    if len(card.structures) > 1:
        return _score_structures(predicted, truth, card.structures, case.labelled_indices)
    scores = {"dice": compute_dice(predicted > 0, truth > 0)}
    if isinstance(card.task, NucleiTask):
        scores |= {
            "pq": compute_panoptic_quality(predicted, truth),
            "aji": compute_aggregated_jaccard(predicted, truth),
        }
    return scores | (case.types.compute_scores() if case.types else {})


def compute_all_scores(case: EvaluatedCase, card: Card) -> Scores:
    """Compute all scores, omitting undefined ones such as the distance to an empty mask."""
    predicted, truth = mask_ignored(case.prediction, case.truth)
    table = class_metrics.compute_confusion_matrix(predicted > 0, np.sign(case.truth), 2)
    scores = class_metrics.compute_binary_scores(table)
    distances = compute_surface_distances(predicted > 0, truth > 0, case.spacing)
    scores |= {f"{name}_{case.unit}": value for name, value in distances.items()}
    if isinstance(card.task, ClassesTask):
        table = class_metrics.compute_confusion_matrix(
            case.prediction, case.truth, len(card.task.classes)
        )
        scores |= _score_classes(table, card.task)
    headline = compute_headline_scores(case, card)
    return headline | scores | headline | {"kappa": class_metrics.compute_cohen_kappa(table)}


def _score_structures(
    predicted: Array, truth: Array, structures: Sequence[Structure], indices: Sequence[int]
) -> Scores:
    """Dice for each labelled structure that the truth has, and their mean."""
    scores = {}
    for index in indices:
        actual, expected = (
            get_structure_mask(each, structures, index) for each in (predicted, truth)
        )
        if expected.any():
            scores[f"dice {structures[index].name}"] = compute_dice(actual, expected)
    return {"dice": fmean(scores.values()) if scores else float(not predicted.any()), **scores}


def _score_classes(table: Array, task: ClassesTask) -> Scores:
    if not table.any():
        return {}
    each = class_metrics.compute_class_dice(table)
    foreground = each[1:][~np.isnan(each[1:])]
    right = float(table.trace() / table.sum())
    scores = {
        "iou": float(np.mean(foreground / (2 - foreground))) if foreground.size else 1.0,
        "accuracy": right,
        "micro_f1": right,
        "macro_f1": float(np.nanmean(each)),
        "quadratic_kappa": class_metrics.compute_cohen_kappa(table, quadratic=True),
        **{f"dice {n}": float(v) for n, v in zip(task.classes, each, strict=True) if v >= 0},
    }
    questions = {"benign_v_malignant": ([0], [1, 2, 3]), "pattern_3_v_4_and_5": ([1], [2, 3])}
    for question, groups in questions.items() if task.gleason else ():
        if (pair := class_metrics.binarize_confusion_matrix(table, *groups)).any():
            binary_metrics = class_metrics.compute_binary_scores(pair)
            scores |= {
                f"{question} {n}": binary_metrics[n] for n in ("accuracy", "recall", "specificity")
            }
    return scores
