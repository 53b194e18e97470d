"""Each metric against an independent implementation."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage, stats
from scipy.spatial.distance import cdist
from sklearn import metrics as sk

from delineo_engine.algorithms.metrics import classification as class_metrics
from delineo_engine.algorithms.metrics.confidence_intervals import compute_bootstrap_interval
from delineo_engine.algorithms.metrics.overlap import (
    compute_aggregated_jaccard,
    compute_dice,
    compute_panoptic_quality,
)
from delineo_engine.algorithms.metrics.surface_distance import compute_surface_distances

SEEDS = range(6)


def create_mask_pair(seed, shape):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.standard_normal(shape), 1.5)
    other = field + 0.4 * ndimage.gaussian_filter(rng.standard_normal(shape), 1.5)
    return tuple(np.pad(each > 0.6 * each.std(), 1) for each in (field, other))


@pytest.mark.parametrize("seed", SEEDS)
def test_class_scores_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(-1, 4, 300)
    prediction = np.where(rng.random(300) < 0.6, truth.clip(0), rng.integers(0, 4, 300))
    table = class_metrics.compute_confusion_matrix(prediction, truth, 4)
    prediction, truth = prediction[truth >= 0], truth[truth >= 0]
    assert (table == sk.confusion_matrix(truth, prediction)).all()
    assert class_metrics.compute_class_dice(table) == pytest.approx(
        sk.f1_score(truth, prediction, average=None)
    )
    for weights in (None, "quadratic"):
        expected = sk.cohen_kappa_score(truth, prediction, weights=weights)
        assert class_metrics.compute_cohen_kappa(table, bool(weights)) == pytest.approx(expected)
    pair = truth > 0, prediction > 0
    assert class_metrics.compute_binary_scores(
        class_metrics.binarize_confusion_matrix(table, [0], [1, 2, 3])
    ) == pytest.approx(
        {
            "dice": compute_dice(*pair),
            "f1": sk.f1_score(*pair),
            "iou": sk.jaccard_score(*pair),
            "accuracy": sk.accuracy_score(*pair),
            "precision": sk.precision_score(*pair),
            "recall": sk.recall_score(*pair),
            "specificity": sk.recall_score(*pair, pos_label=0),
        }
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_instance_scores_match_their_definitions_written_as_loops(seed):
    prediction, truth = (7 * ndimage.label(mask)[0] for mask in create_mask_pair(seed, (40, 40)))
    predicted_masks, true_masks = (
        [image == n for n in np.unique(image)[1:]] for image in (prediction, truth)
    )
    iou = np.array([[(a & b).sum() / (a | b).sum() for a in predicted_masks] for b in true_masks])
    matches = iou[iou > 0.5]
    misses = len(predicted_masks) + len(true_masks) - 2 * len(matches)
    assert compute_panoptic_quality(prediction, truth) == pytest.approx(
        matches.sum() / (len(matches) + misses / 2)
    )
    intersection, union, used = 0, 0, set()
    for mask, row in zip(true_masks, iou, strict=True):
        best = predicted_masks[row.argmax()] & row.any()
        intersection, union = intersection + (mask & best).sum(), union + (mask | best).sum()
        used |= {row.argmax()} if row.any() else set()
    union += sum(mask.sum() for n, mask in enumerate(predicted_masks) if n not in used)
    assert compute_aggregated_jaccard(prediction, truth) == pytest.approx(intersection / union)


@pytest.mark.parametrize("seed", SEEDS)
def test_surface_distances_match_simpleitk_contours(seed):
    masks, spacing = create_mask_pair(seed, (6, 12, 10)), (3.0, 0.7, 1.1)
    contours = [sitk.BinaryContour(sitk.GetImageFromArray(m.astype(np.uint8))) for m in masks]
    table = cdist(*(np.argwhere(sitk.GetArrayFromImage(each)) * spacing for each in contours))
    for contour in contours:
        contour.SetSpacing(spacing[::-1])
    hausdorff = sitk.HausdorffDistanceImageFilter()
    hausdorff.Execute(*contours)
    prediction = compute_surface_distances(*masks, spacing)
    assert prediction["hausdorff"] == pytest.approx(hausdorff.GetHausdorffDistance(), rel=1e-5)
    assert prediction["mean_surface_distance"] == pytest.approx(
        np.mean([*table.min(0), *table.min(1)])
    )


def test_curves_match_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=500)
    score = rng.integers(8, size=500) + 2 * truth
    counts = np.array([np.bincount(score[truth == value], minlength=10) for value in (0, 1)])
    curves = class_metrics.compute_threshold_curves(counts)
    false_rate, recall, _ = sk.roc_curve(truth, score, drop_intermediate=False)
    assert curves["false_positive_rate"] == pytest.approx(false_rate)
    assert curves["recall"] == pytest.approx(recall)
    assert curves["precision"] == pytest.approx(sk.precision_recall_curve(truth, score)[0][::-1])


def test_bootstrap_interval_matches_scipy_and_resamples_patients():
    values, patients = np.random.default_rng(0).normal(0.8, 0.1, 30), list(map(str, range(30)))
    expected = stats.bootstrap([values], np.mean, method="percentile", random_state=0)
    interval = compute_bootstrap_interval(values, patients)
    assert interval == pytest.approx(tuple(expected.confidence_interval), abs=0.004)
    assert compute_bootstrap_interval([*values] * 5, patients * 5) == pytest.approx(interval)
    assert compute_bootstrap_interval([0.5, 0.7], ["one", "one"]) is None


def test_scores_of_empty_masks_are_defined():
    empty, full = np.zeros((4, 4), int), np.ones((4, 4), int)
    for score in (compute_dice, compute_panoptic_quality, compute_aggregated_jaccard):
        assert (score(empty, empty), score(empty, full), score(full, empty)) == (1, 0, 0)
    assert compute_surface_distances(empty > 0, full > 0, (1, 1)) == {}
    assert set(
        class_metrics.compute_binary_scores(
            class_metrics.compute_confusion_matrix(empty, empty, 2)
        ).values()
    ) == {1}
    assert (
        class_metrics.compute_binary_scores(class_metrics.compute_confusion_matrix(empty, full, 2))[
            "precision"
        ]
        == 0
    )
