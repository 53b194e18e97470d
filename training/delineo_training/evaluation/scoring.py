"""Scoring a model on labelled examples."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from delineo_engine.algorithms.metrics.confidence_intervals import compute_bootstrap_interval
from delineo_engine.core.errors import ArgumentError
from delineo_engine.models.card import Card, VolumeTask
from delineo_engine.models.runners.runner import Runner
from delineo_training.datasets.examples import Example, find_examples
from delineo_training.datasets.images import split_into_patches
from delineo_training.datasets.type_labels import Ratio
from delineo_training.evaluation.gleason_scores import CASE_ONLY, compute_agreement
from delineo_training.evaluation.predictions import EvaluatedCase, predict_case
from delineo_training.evaluation.scores import Scores, compute_headline_scores
from delineo_training.recipe import DataSet


def find_model_examples(card: Card, root: Path, data: DataSet) -> list[Example]:
    """List examples. Patients are split before patching, so none spans two splits."""
    if isinstance(card.task, VolumeTask):
        return find_examples(root, data, sequences=card.task.sequences)
    examples = find_examples(root, data, by_class=card.task.kind == "classes")
    return [patch for example in examples for patch in split_into_patches(example)]


def find_named_examples(
    card: Card, directories: Iterable[Path], data: DataSet, split: str
) -> dict[str, Example]:
    """Map ids to the examples of one split, or 'all'. A duplicate id gets its directory's name."""
    examples: dict[str, Example] = {}
    for directory in directories:
        for example in find_model_examples(card, directory, data):
            if split in ("all", example.split):
                name = f"{directory}/{example.id}" if example.id in examples else example.id
                examples[name] = example
    if not examples:
        raise ArgumentError(f"No image is in the '{split}' split.", "split", "all")
    return examples


def score_examples(
    card: Card,
    runner: Runner,
    examples: Iterable[Example],
    *,
    crf: bool = False,
    score: Callable[[EvaluatedCase, Card], Scores] = compute_headline_scores,
    on_case: Callable[[int], None] = lambda done: None,
) -> list[Scores]:
    """Each example's scores, in order."""
    scores = []
    for example in examples:
        scores.append(score(predict_case(example, card, runner, crf), card))
        on_case(len(scores))
    return scores


def average_scores(scores: Sequence[Scores]) -> Scores:
    """Average each score over the cases that have it, and add any Gleason agreement."""
    means = {
        name: round(_compute_mean([each[name] for each in scores if name in each]), 4)
        for name in _list_averaged_names(scores)
    }
    agreed = {name: round(value, 4) for name, value in compute_agreement(scores).items()}
    return {**means, **agreed, "cases": len(scores)}


def compute_intervals(
    scores: Sequence[Scores], examples: Sequence[Example]
) -> dict[str, tuple[float, float] | None]:
    """95% confidence intervals of the means."""
    examples_by_id = {}
    for name in _list_averaged_names(scores):
        scored_indices = [i for i, each in enumerate(scores) if name in each]
        values, patients = (
            [scores[i][name] for i in scored_indices],
            [examples[i].patient for i in scored_indices],
        )
        examples_by_id[name] = compute_bootstrap_interval(values, patients, _get_weights(values))
    return examples_by_id


def list_score_names(scores: Sequence[Scores]) -> list[str]:
    return list(dict.fromkeys(name for each in scores for name in each))


def _list_averaged_names(scores: Sequence[Scores]) -> list[str]:
    return [name for name in list_score_names(scores) if name not in CASE_ONLY]


def _get_weights(values: Sequence[float]) -> list[float]:
    """Weight cases equally, except for per-nucleus ratios, which use the nucleus count."""
    return [value.denominator if isinstance(value, Ratio) else 1 for value in values]


def _compute_mean(values: Sequence[float]) -> float:
    return float(np.average(values, weights=_get_weights(values)))
