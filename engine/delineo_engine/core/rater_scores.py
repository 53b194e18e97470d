"""Raters' scores against a consensus and each other. A score with no data behind it is None.

The field names are the keys of the merge command's JSON output.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class RaterScores:
    name: str
    sensitivity: float | None
    sensitivity_by_class: dict[str, float | None]
    specificity: float | None
    specificity_by_class: dict[str, float | None]
    confusion: list[list[float | None]]
    """A row for each class of the consensus, with the fraction that the rater gave each class."""


@dataclass(frozen=True)
class PairScores:
    """Over the area that both raters reviewed."""

    raters: list[str]
    dice: float | None
    dice_by_class: dict[str, float | None]
    kappa: float | None
    quadratic_kappa: float | None
    kappa_by_class: dict[str, float | None]


@dataclass(frozen=True)
class ConsensusScores:
    """Of one estimate, such as a slide's nuclei or its regions."""

    classes: list[str]
    unit: str
    for_review: int
    """The count, in `unit`, that seniority decided."""
    raters: list[RaterScores]
    agreement: list[PairScores]


@dataclass(frozen=True)
class CaseScores(ConsensusScores):
    image_kind: str
    """Scores are averaged only over cases of one kind, such as 'CT' or 'Slide regions'."""
    has_all_classes: bool
    """False if the case has further estimates of the same `image_kind`."""
