"""Overlap scores of a predicted mask against a reference."""

import numpy as np

from delineo_engine.core.arrays import Array


def compute_dice(prediction: Array, truth: Array) -> float:
    """Return the Dice of two boolean masks, which is 1 if both are empty."""
    total = np.count_nonzero(prediction) + np.count_nonzero(truth)
    return float(2 * np.count_nonzero(prediction & truth) / total) if total else 1.0


def compute_panoptic_quality(prediction: Array, truth: Array) -> float:
    """Return the PQ of two instance images: summed IoU of matches / (TP + FP / 2 + FN / 2)."""
    intersection, union, predicted_areas, true_areas = _compute_pairwise_overlaps(prediction, truth)
    matched = intersection > union / 2
    count = len(predicted_areas) + len(true_areas)
    return float(2 * (intersection[matched] / union[matched]).sum() / count) if count else 1.0


def match_instances(prediction: Array, truth: Array) -> tuple[Array, Array]:
    """Return the predicted and true ids of each pair with an IoU over 0.5, as in PQ."""
    intersection, union, _, _ = _compute_pairwise_overlaps(prediction, truth)
    rows, columns = np.nonzero(intersection > union / 2)
    return np.unique(prediction[prediction != 0])[rows], np.unique(truth[truth != 0])[columns]


def compute_aggregated_jaccard(prediction: Array, truth: Array) -> float:
    """Return the AJI. Each true instance takes its best match; unmatched ones add to the union."""
    intersection, union, predicted_areas, true_areas = _compute_pairwise_overlaps(prediction, truth)
    if not intersection.size:
        return float(len(predicted_areas) == len(true_areas))
    best = (intersection / union).argmax(axis=0)
    pairs = best, np.arange(len(true_areas))
    is_matched = intersection[pairs] > 0
    unmatched_area = (
        np.delete(predicted_areas, best[is_matched]).sum() + true_areas[~is_matched].sum()
    )
    return float(intersection[pairs].sum() / (union[pairs][is_matched].sum() + unmatched_area))


def _compute_pairwise_overlaps(
    prediction: Array, truth: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the intersection and union areas (predicted x true), and each instance's area."""
    is_foreground = (prediction != 0) | (truth != 0)
    rows, columns = (
        np.unique_inverse(np.append(labels[is_foreground], 0))[1] for labels in (prediction, truth)
    )
    table = np.zeros((rows.max() + 1, columns.max() + 1), np.int64)
    np.add.at(table, (rows, columns), 1)
    predicted_areas, true_areas, intersection = (
        table[1:].sum(axis=1),
        table[:, 1:].sum(axis=0),
        table[1:, 1:],
    )
    return (
        intersection,
        predicted_areas[:, None] + true_areas - intersection,
        predicted_areas,
        true_areas,
    )
