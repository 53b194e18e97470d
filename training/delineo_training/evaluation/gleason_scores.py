"""Gleason scores of whole images, by the microarray rule, and how well they agree."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from delineo_engine.algorithms.metrics.classification import (
    compute_cohen_kappa,
    compute_confusion_matrix,
)
from delineo_engine.clinical.gleason.rules import compute_challenge_score
from delineo_engine.core.arrays import Array
from delineo_engine.core.gleason_patterns import PATTERNS
from delineo_engine.io.tables import write_csv

CORE_SCORES_FILE = "core-scores.csv"
CASE_ONLY = ("true_primary", "true_secondary", "found_primary", "found_secondary")
"""Patterns, or 0 for benign. A mean of them would say nothing."""

_RANKED_TOTALS = (0, 6, 7, 8, 9, 10)


def compute_case_scores(table: Array) -> dict[str, float]:
    """Score one image from its true x predicted pixel counts: benign, then patterns 3, 4 and 5."""
    if not table.any():
        return {}
    scores = (
        compute_challenge_score(dict(zip(PATTERNS, table.sum(axis)[1:].tolist(), strict=True)))
        for axis in (1, 0)
    )
    patterns = [each or 0 for score in scores for each in (score.primary, score.secondary)]
    right = float(table.trace() / table.sum())
    return {"accuracy": right, **dict(zip(CASE_ONLY, patterns, strict=True))}


def compute_agreement(cases: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Compute agreement of the summed scores, and the majority-class baseline accuracy."""
    rows = [[case[name] for name in CASE_ONLY] for case in cases if CASE_ONLY[0] in case]
    if not rows:
        return {}
    true, predicted = np.searchsorted(_RANKED_TOTALS, np.reshape(rows, (-1, 2, 2)).sum(axis=2).T)
    table = compute_confusion_matrix(predicted, true, len(_RANKED_TOTALS))
    return {
        "score_accuracy": float(table.trace() / len(rows)),
        "commonest_score_accuracy": float(table.sum(axis=1).max() / len(rows)),
        "score_kappa": compute_cohen_kappa(table),
        "score_quadratic_kappa": compute_cohen_kappa(table, quadratic=True),
    }


def write_core_scores(
    directory: Path, cases: Iterable[tuple[str, int, Mapping[str, float]]]
) -> None:
    """Write one row per id, with its fold. Does nothing for a non-Gleason model."""
    rows = [
        [key, fold, *(case[name] for name in CASE_ONLY)]
        for key, fold, case in cases
        if CASE_ONLY[0] in case
    ]
    if rows:
        write_csv(directory / CORE_SCORES_FILE, ["id", "fold", *CASE_ONLY], sorted(rows))
