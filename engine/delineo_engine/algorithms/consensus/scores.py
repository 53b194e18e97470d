"""How each rater compares with the consensus, and with each other rater."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from delineo_engine.algorithms.consensus.staple import (
    NO_VOTE,
    RaterEstimate,
    resolve_repeated_votes,
)
from delineo_engine.algorithms.metrics.classification import (
    binarize_confusion_matrix,
    compute_class_dice,
    compute_cohen_kappa,
    compute_confusion_matrix,
)
from delineo_engine.core.arrays import Array
from delineo_engine.core.rater_scores import ConsensusScores, PairScores, RaterScores

BACKGROUND = "Background"


@dataclass(frozen=True, eq=False)
class EstimateScores:
    """The scores of one estimate. An undefined score is None."""

    classes: Sequence[str]
    estimate: RaterEstimate
    votes: Array
    counts: Array
    unit: str = "pixels"
    first_scored_class: int = 1
    """Means exclude the classes below this index, which are background."""

    def summarize_raters(self, names: Sequence[str]) -> ConsensusScores:
        """`names` are those of the raters, in the order of their votes."""
        tables = zip(names, self.estimate.score_tables, strict=True)
        return ConsensusScores(
            list(self.classes),
            self.unit,
            round(self.counts[self.estimate.decide_classes(self.votes).needs_review].sum()),
            [self._score_rater(name, table) for name, table in tables],
            [self._score_pair(names, a, b) for a, b in combinations(range(len(names)), 2)],
        )

    def _score_rater(self, name: str, table: Array) -> RaterScores:
        true_counts, false_positive_counts = table.sum(axis=1), table.sum(axis=0) - table.diagonal()
        with np.errstate(invalid="ignore", divide="ignore"):
            rates = table / true_counts[:, None]
            specificity = 1 - false_positive_counts / (true_counts.sum() - true_counts)
        return RaterScores(
            name,
            *self._average_classes(rates.diagonal()),
            *self._average_classes(specificity),
            [[_round_score(rate) for rate in row] for row in rates],
        )

    def _score_pair(self, names: Sequence[str], a: int, b: int) -> PairScores:
        first, second = resolve_repeated_votes(self.votes[:, [a, b]], len(self.classes)).T
        truth = np.where(second == NO_VOTE, NO_VOTE, first)
        table = compute_confusion_matrix(second, truth, len(self.classes), self.counts)
        return PairScores(
            [names[a], names[b]],
            *self._average_classes(compute_class_dice(table)),
            kappa=_round_score(compute_cohen_kappa(table)) if table.any() else None,
            quadratic_kappa=_round_score(compute_cohen_kappa(table, True)) if table.any() else None,
            kappa_by_class={
                name: _compute_class_kappa(table, index)
                for index, name in enumerate(
                    self.classes[self.first_scored_class :], self.first_scored_class
                )
            },
        )

    def _average_classes(self, values: Array) -> tuple[float | None, dict[str, float | None]]:
        """Return the mean over the classes from `first_scored_class` on, and the value of each."""
        values = values[self.first_scored_class :]
        finite = values[np.isfinite(values)]
        by_class = dict(
            zip(self.classes[self.first_scored_class :], map(_round_score, values), strict=True)
        )
        return _round_score(finite.mean()) if finite.size else None, by_class


def _compute_class_kappa(table: Array, index: int) -> float | None:
    """Of that class against all others. None if neither rater gave it."""
    binary = binarize_confusion_matrix(table, [n for n in range(len(table)) if n != index], [index])
    return _round_score(compute_cohen_kappa(binary)) if binary.ravel()[1:].any() else None


def _round_score(score: float) -> float | None:
    return round(float(score), 6) if np.isfinite(score) else None
