"""Scores derived from a confusion matrix."""

from collections.abc import Sequence

import numpy as np

from delineo_engine.core.arrays import Array


def compute_confusion_matrix(
    prediction: Array, truth: Array, class_count: int, counts: Array | None = None
) -> Array:
    """Return true x predicted counts of zero-based classes. Negative `truth` is ignored.

    `counts` weights the elements.
    """
    is_labelled = truth >= 0
    pairs = truth[is_labelled].astype(np.intp) * class_count + prediction[is_labelled]
    weights = None if counts is None else counts[is_labelled]
    return np.bincount(pairs, weights, minlength=class_count**2).reshape(class_count, class_count)


def binarize_confusion_matrix(
    table: Array, negative: Sequence[int], positive: Sequence[int]
) -> Array:
    """The 2 x 2 table of one group of classes against another. Other classes are left out."""
    groups = negative, positive
    return np.array([[table[np.ix_(a, b)].sum() for b in groups] for a in groups])


def compute_binary_scores(table: Array) -> dict[str, float]:
    """Score a 2 x 2 `table`. 0 / 0 is 1 if there is no misclassification, and else 0."""
    (true_negative, false_positive), (false_negative, true_positive) = table.tolist()
    error_count = false_positive + false_negative

    def compute_fraction(part: int, rest: int) -> float:
        return part / (part + rest) if part + rest else float(not error_count)

    return {
        "dice": compute_fraction(2 * true_positive, error_count),
        "iou": compute_fraction(true_positive, error_count),
        "accuracy": compute_fraction(true_positive + true_negative, error_count),
        "precision": compute_fraction(true_positive, false_positive),
        "recall": compute_fraction(true_positive, false_negative),
        "specificity": compute_fraction(true_negative, false_positive),
        "f1": compute_fraction(2 * true_positive, error_count),
    }


def compute_class_dice(table: Array) -> Array:
    """Each class's Dice, which is also its F1; NaN for one that is in neither mask."""
    with np.errstate(invalid="ignore"):
        return np.asarray(2 * table.diagonal() / (table.sum(0) + table.sum(1)))


def compute_cohen_kappa(table: Array, quadratic: bool = False) -> float:
    """Agreement beyond chance; 1 when both give a single, same class."""
    gaps = np.subtract.outer(*[np.arange(len(table))] * 2)
    cost = gaps**2 if quadratic else gaps != 0
    expected_cost = (cost * np.outer(table.sum(1) / max(table.sum(), 1), table.sum(0))).sum()
    return float(1 - (cost * table).sum() / expected_cost) if expected_cost else 1.0


def compute_threshold_curves(counts: Array) -> dict[str, Array]:
    """Compute curves from a 2 x bins histogram of ascending scores (background, then foreground).

    Each array runs from the highest threshold, which has no positives, to the lowest.
    """
    false, true = np.pad(counts[:, ::-1].cumsum(1), [(0, 0), (1, 0)])
    return {
        "recall": true / max(true[-1], 1),
        "precision": np.where(true + false, true / np.maximum(true + false, 1), 1),
        "false_positive_rate": false / max(false[-1], 1),
    }
