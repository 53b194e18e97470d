"""The estimate itself: against SimpleITK, real readers, and its own rules on random votes."""

import csv
from dataclasses import asdict

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from sklearn.metrics import cohen_kappa_score

from delineo_engine.algorithms.consensus import vote_patterns as patterns
from delineo_engine.algorithms.consensus.chunks import (
    ChunkConsensus,
    VoteSource,
    collect_vote_statistics,
)
from delineo_engine.algorithms.consensus.class_names import match_classes
from delineo_engine.algorithms.metrics.overlap import compute_dice
from shared_data import DATA, needs_shared

UNREVIEWED = 200


class MergeResult:
    def __init__(self, masks, method="staple", chunk=64):
        shape = masks[0].shape
        source = VoteSource(
            shape, lambda box: [m[box] for m in masks], (chunk,) * len(shape), UNREVIEWED
        )
        self.found = collect_vote_statistics(source, len(masks))
        values = sorted(set().union(*self.found.values_by_rater))
        numbers = [{value: n for n, value in enumerate(values, 1)}] * len(masks)
        consensus = ChunkConsensus(self.found, list(map(str, values)), numbers, method, UNREVIEWED)
        whole = patterns.VotePatterns(masks)
        self.labels = consensus.decide_chunk(
            whole, lambda d: np.array([0, *values, UNREVIEWED])[d.classes]
        )
        self.review = consensus.decide_chunk(whole, lambda d: d.needs_review)
        self.probabilities = consensus.decide_chunk(whole, lambda d: d.probabilities)
        self.facts = asdict(consensus.scores.summarize_raters([str(n) for n in range(len(masks))]))


def create_noisy_masks(accuracies, classes=5, shape=(90, 110), seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=shape)
    random_labels = rng.integers(classes, size=(len(accuracies), *shape))
    is_correct = rng.random(random_labels.shape) < np.reshape(accuracies, (-1, *[1] * len(shape)))
    return truth, list(np.where(is_correct, truth, random_labels).astype(np.uint8))


@pytest.mark.parametrize("seed", range(12))
def test_patterns_round_trip_pixels_and_counts(seed):
    rng = np.random.default_rng(seed)
    raters, top = rng.choice([1, 3, 20, 64]), rng.choice([2, 256, 2**16, 2**32])
    masks = rng.integers(top, size=(raters, 9, 7)).astype(np.min_scalar_type(top - 1))
    masks = masks.repeat(rng.choice([1, 20]), axis=2)
    actual = patterns.VotePatterns(list(masks))
    assert (actual.expand_to_pixels(actual.rows) == np.moveaxis(masks, 0, -1)).all()
    rows, counts = np.unique(masks.reshape(raters, -1).T, axis=0, return_counts=True)
    assert np.array_equal(actual.rows, rows)
    assert np.array_equal(actual.compute_histogram().counts, counts)


@pytest.mark.parametrize("shape", [(90, 110), (12, 30, 28)])
def test_staple_matches_simpleitk_and_outperforms_majority(shape):
    truth, masks = create_noisy_masks([0.9, 0.8, 0.7, 0.5, 0.4, 0.3], shape=shape)
    reference = sitk.MultiLabelSTAPLE([sitk.GetImageFromArray(mask) for mask in masks])
    actual = MergeResult(masks).labels
    assert (actual == sitk.GetArrayFromImage(reference)).mean() >= 0.995
    assert (actual == truth).mean() > (MergeResult(masks, "majority").labels == truth).mean()


def test_binary_scores_match_simpleitk():
    _, masks = create_noisy_masks([0.9, 0.8, 0.6, 0.5], classes=2)
    reference = sitk.STAPLEImageFilter()
    reference.Execute([sitk.GetImageFromArray(mask) for mask in masks])
    raters = MergeResult(masks).facts["raters"]
    assert [r["sensitivity"] for r in raters] == pytest.approx(reference.GetSensitivity(), abs=1e-3)
    assert [r["specificity"] for r in raters] == pytest.approx(reference.GetSpecificity(), abs=1e-3)


@pytest.mark.parametrize("method", ["staple", "majority"])
@pytest.mark.parametrize("seed", range(10))
def test_invariants_hold_on_random_votes(seed, method):
    rng = np.random.default_rng(seed)
    raters = [1, 2, 3, 4, 5, 6, 7, 20, 33, 64][seed]
    _, masks = create_noisy_masks(rng.uniform(0.5, 1, raters), rng.integers(2, 6), (24, 31), seed)
    for mask in masks:
        mask[rng.random(mask.shape) < 0.2] = UNREVIEWED
    merged, stack = MergeResult(masks, method, chunk=16), np.array(masks)
    is_reviewed = stack != UNREVIEWED
    assert (stack == merged.labels).any(axis=0).all()
    assert ((merged.labels == UNREVIEWED) == ~is_reviewed.any(axis=0)).all()
    assert np.allclose(merged.probabilities.sum(axis=-1), is_reviewed.any(axis=0))
    senior = np.take_along_axis(stack, is_reviewed.argmax(axis=0)[None], axis=0)[0]
    disputed = (is_reviewed.sum(axis=0) == 2) & (is_reviewed & (stack != senior)).any(axis=0)
    assert (merged.labels == senior)[is_reviewed.sum(axis=0) <= 2].all()
    assert merged.review[disputed].all()
    assert merged.facts["for_review"] == merged.review.sum()
    padded = MergeResult([np.pad(mask, (40, 13)) for mask in masks], method, chunk=50)
    assert (padded.labels[40:-13, 40:-13] == merged.labels).all()
    assert padded.facts["raters"] == merged.facts["raters"]


def test_a_rater_counts_only_where_they_reviewed():
    _, masks = create_noisy_masks([0.9, 0.7, 0.6])
    merged = MergeResult([np.full_like(masks[0], UNREVIEWED), *masks])
    assert (merged.labels == MergeResult(masks).labels).all()
    assert merged.facts["raters"][0]["sensitivity"] is None


@pytest.mark.parametrize("method", ["staple", "majority"])
@pytest.mark.parametrize("first, second", [(3, 5), (5, 3)])
def test_tie_is_broken_by_seniority_and_flagged(method, first, second):
    masks = [np.array([[3] * 9 + [5] * 9 + [last]]) for last in (first, second, second, first)]
    merged = MergeResult(masks, method)
    assert merged.labels[0, -1] == first
    assert merged.review[0].tolist() == [False] * 18 + [True]


def test_counts_are_exact_beyond_float32_precision():
    histogram = patterns.PatternHistogram.create_background(
        2, 2**24
    ) + patterns.PatternHistogram.create_background(2, 1)
    assert histogram.counts.tolist() == [2**24 + 1]


def test_too_many_patterns_are_sampled_with_little_loss(monkeypatch):
    _, masks = create_noisy_masks([0.8] * 10 + [0.4] * 10)
    exact = MergeResult(masks)
    monkeypatch.setattr(patterns, "MAX_PATTERN_COUNT", 2000)
    sampled = MergeResult(masks)
    assert len(sampled.found.bounding_box_histogram.rows) <= 2000
    assert sampled.found.warnings
    assert sampled.found.bounding_box_histogram.counts.sum() == pytest.approx(
        masks[0].size, rel=0.1
    )
    assert (sampled.labels == exact.labels).mean() > 0.999


def test_classes_match_by_name_and_only_plain_foreground_by_default():
    assert match_classes([["Liver", "Tumour"], [" tumour"]]).numbers[" tumour"] == 2
    assert match_classes([["Label 255"], [], ["Nodule"], ["Label 1"]]).names == ["Nodule"]
    assert match_classes([["Label 1"], ["Label 3"]]).names == ["Label 1", "Label 3"]
    assert "share no class" in match_classes([["Liver"], ["Spleen"]]).warnings[0]


@needs_shared
def test_real_readers_agree_as_published_and_the_consensus_lies_between_them():
    directory = DATA / "raters" / "lidc-nodules"
    with (directory / "index.csv").open() as file:
        cases = [row["id"] for row in csv.DictReader(file) if row["nonempty_masks"] == "4"]
    between, with_consensus = [], []
    for case in cases[::6]:
        masks = [np.asarray(Image.open(p)) for p in sorted(directory.glob(f"raters/*/{case}.png"))]
        merged = MergeResult(masks, chunk=128)
        between += [pair["dice"] for pair in merged.facts["agreement"]]
        with_consensus += [compute_dice(mask > 0, merged.labels > 0) for mask in masks]
    assert np.mean(between) == pytest.approx(0.84, abs=0.02)
    assert np.mean(with_consensus) > np.mean(between) + 0.04


@needs_shared
def test_kappa_between_the_zurich_pathologists():
    table = DATA / "prostate" / "arvaniti-grades" / "patch_grades.csv"
    grades = np.loadtxt(table, int, delimiter=",", skiprows=1, usecols=(1, 2)).T
    (pair,) = MergeResult(list(grades), chunk=1000).facts["agreement"]
    assert pair["quadratic_kappa"] == pytest.approx(0.6707, abs=1e-4)
    assert pair["kappa"] == pytest.approx(cohen_kappa_score(*grades), abs=1e-6)
