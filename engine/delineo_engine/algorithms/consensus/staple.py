"""Multi-label STAPLE (Warfield, Zou and Wells, 2004) and majority vote, on patterns of votes.

Votes are patterns x raters, with the most senior rater first. A vote is a class number from zero,
or NO_VOTE where that rater did not review. A vote that only repeats a model's proposal is the class
number plus the class count: it is scored, and has no weight in the decision.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import LimitError

ConsensusMethod = Literal["staple", "majority"]
NO_VOTE = -1
MAX_RATER_COUNT = 64

_MAX_ITERATIONS = 500
_CONVERGENCE_TOLERANCE = 1e-5
_TIE_TOLERANCE = 1e-6
_EPSILON = 1e-9


class Decision(NamedTuple):
    """Each has a row for each pattern."""

    classes: Array
    """NO_VOTE where nobody reviewed."""
    needs_review: Array
    """True where seniority broke a tie."""
    probabilities: Array
    """Patterns x classes. Zero for a class that nobody gave there."""
    is_disputed: Array
    """True where those who reviewed did not all agree."""


@dataclass(frozen=True, eq=False)
class RaterEstimate:
    tables: Array
    """Raters x true class x given class: the expected number of pixels."""
    log_prior: Array | None
    """None if all votes have equal weight."""
    score_tables: Array
    """Like `tables`, with the repeated votes included."""

    def decide_classes(self, votes: Array) -> Decision:
        votes = _drop_repeated_votes(votes, self.tables.shape[1])
        vote_counts = _count_class_votes(votes, self.tables.shape[1])
        posterior = _normalize_columns(vote_counts)
        if self.log_prior is not None:
            log_posterior = np.where(
                vote_counts > 0, _compute_log_posterior(votes, self.tables, self.log_prior), -1e30
            )
            # With at most two votes, ignore the estimated performance: disagreement is a tie.
            posterior = np.where(
                vote_counts.sum(axis=0) > 2, _compute_softmax(log_posterior), posterior
            )
        tied = (posterior > posterior.max(axis=0) - _TIE_TOLERANCE) & (vote_counts > 0)
        votes_for_maximum = (votes != NO_VOTE) & np.take_along_axis(tied.T, votes, axis=1)
        classes = votes[np.arange(len(votes)), votes_for_maximum.argmax(axis=1)]
        return Decision(
            classes, tied.sum(axis=0) > 1, posterior.T, (vote_counts > 0).sum(axis=0) > 1
        )


def check_rater_count(count: int) -> None:
    if not 1 <= count <= MAX_RATER_COUNT:
        raise LimitError(
            f"Expected 1 to {MAX_RATER_COUNT} raters, but got {count} masks.", MAX_RATER_COUNT
        )


def estimate_rater_performance(
    votes: Array, counts: Array, class_count: int, method: ConsensusMethod = "staple"
) -> RaterEstimate:
    """Estimate each rater's confusion table. `counts` is the pixel count of each pattern."""
    all_votes = resolve_repeated_votes(votes, class_count)
    votes = np.asfortranarray(_drop_repeated_votes(votes, class_count))
    vote_counts = _count_class_votes(votes, class_count)
    # With at most two votes per pattern, rater performance is not identifiable.
    if method == "majority" or not (vote_counts.sum(axis=0) > 2).any():
        is_maximum = (vote_counts == vote_counts.max(axis=0)) & (vote_counts > 0)
        weights = _normalize_columns(is_maximum) * counts
        return RaterEstimate(
            _compute_confusion_tables(votes, weights),
            None,
            _compute_confusion_tables(all_votes, weights),
        )
    log_prior = np.log(vote_counts @ counts + _EPSILON)
    tables = _compute_confusion_tables(votes, _normalize_columns(vote_counts) * counts)
    for _ in range(_MAX_ITERATIONS):
        posterior = _compute_softmax(_compute_log_posterior(votes, tables, log_prior))
        previous_tables, tables = tables, _compute_confusion_tables(votes, posterior * counts)
        if (
            abs(_compute_confusion_rates(tables) - _compute_confusion_rates(previous_tables)).max()
            < _CONVERGENCE_TOLERANCE
        ):
            break
    return RaterEstimate(
        tables, log_prior, _compute_confusion_tables(all_votes, posterior * counts)
    )


def resolve_repeated_votes(votes: Array, class_count: int) -> Array:
    """Return the class that each rater gave, whether or not the vote counts."""
    return np.where(votes >= class_count, votes - class_count, votes)


def _drop_repeated_votes(votes: Array, class_count: int) -> Array:
    return np.where(votes >= class_count, NO_VOTE, votes)


def _count_class_votes(votes: Array, class_count: int) -> Array:
    """Return vote counts as classes x patterns, so that sums over classes add contiguous rows."""
    cells = (votes + 1) * len(votes) + np.arange(len(votes))[:, None]
    vote_counts = np.bincount(cells.ravel("K"), minlength=(class_count + 1) * len(votes))
    return vote_counts.reshape(class_count + 1, len(votes))[1:]


def _normalize_columns(weights: Array) -> Array:
    return np.asarray(weights / np.maximum(weights.sum(axis=0), 1))


def _compute_softmax(log_odds: Array) -> Array:
    return _normalize_columns(np.exp(log_odds - log_odds.max(axis=0)))


def _compute_confusion_tables(votes: Array, pixels: Array) -> Array:
    return np.array(
        [
            [np.bincount(rater_votes, true, len(pixels) + 1)[1:] for true in pixels]
            for rater_votes in votes.T + 1
        ]
    )


def _compute_confusion_rates(tables: Array) -> Array:
    tables = tables + _EPSILON
    return np.asarray(tables / tables.sum(axis=2, keepdims=True))


def _compute_log_posterior(votes: Array, tables: Array, log_prior: Array) -> Array:
    # NO_VOTE indexes the last column, which stays zero and so favours no class.
    evidence = np.zeros((*tables.shape[:2], len(log_prior) + 1))
    evidence[..., :-1] = np.log(_compute_confusion_rates(tables))
    log_posterior = np.repeat(log_prior[:, None], len(votes), axis=1)
    for rater_votes, table in zip(votes.T, evidence, strict=True):
        log_posterior += table.take(rater_votes, axis=1)
    return log_posterior
