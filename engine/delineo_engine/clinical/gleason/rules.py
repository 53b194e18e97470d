"""From the area of each pattern to a Gleason score, by the rule for the kind of specimen."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.gleason_patterns import PATTERNS

_MIN_FRACTION = 0.05


class Specimen(StrEnum):
    BIOPSY = "biopsy"
    PROSTATECTOMY = "prostatectomy"
    TMA = "tma"


RULE_DESCRIPTIONS = {
    Specimen.BIOPSY: (
        "Needle biopsy (ISUP 2014, GUPS 2019): the commonest pattern, then the highest of the "
        "rest. A lower second pattern under 5% is ignored."
    ),
    Specimen.PROSTATECTOMY: (
        "Prostatectomy (GUPS 2019): the two commonest patterns, and a higher one in any amount. "
        "Pattern 5 is minor only as the third pattern of 3+4 or 4+3, up to 5%. "
        "A lower second pattern under 5% is ignored."
    ),
    Specimen.TMA: (
        "Microarray core (Gleason 2019 challenge): the two commonest patterns. The third, and any "
        "under 5%, is ignored, except that a core with pattern 5 is never 3+3."
    ),
}


@dataclass(frozen=True)
class Score:
    """With no patterns, benign."""

    primary: int | None = None
    secondary: int | None = None
    minor: int | None = None
    """A higher pattern that is too scarce to count, in a prostatectomy."""

    def __post_init__(self) -> None:
        pair = {self.primary, self.secondary}
        if pair != {None} and not pair <= {*PATTERNS}:
            raise DelineoError("A Gleason score is two patterns, each 3, 4 or 5.")

    @property
    def total(self) -> int | None:
        return self.primary + self.secondary if self.primary and self.secondary else None

    @property
    def grade_group(self) -> int | None:
        if self.total is None:
            return None
        return {6: 1, 7: 2 if self.primary == 3 else 3, 8: 4, 9: 5, 10: 5}[self.total]

    def __str__(self) -> str:
        if self.total is None:
            return "benign"
        minor = f" with minor {self.minor}" if self.minor else ""
        return f"{self.primary}+{self.secondary}={self.total}{minor}"

    @property
    def description(self) -> str:
        return f"{self}, grade group {self.grade_group}" if self.total else str(self)


BENIGN = Score()


def compute_pattern_fractions(areas: Mapping[int, float]) -> dict[int, float]:
    """Return each pattern's fraction of the total, rounded so that 5% compares as 0.05."""
    total = sum(areas.get(pattern, 0) for pattern in PATTERNS) or 1
    return {pattern: round(areas.get(pattern, 0) / total, 12) for pattern in PATTERNS}


def compute_score(areas: Mapping[int, float], specimen: Specimen) -> Score:
    """`areas` are by pattern, in any one unit. Of two equal patterns, the higher goes first."""
    fractions = compute_pattern_fractions(areas)
    if not (ranked := _rank_patterns(fractions)):
        return BENIGN
    if specimen == Specimen.TMA:
        score = compute_challenge_score(areas)
        return Score(3, 5) if score.grade_group == 1 and 5 in ranked else score
    primary, *others = ranked
    counted = [p for p in others if p > primary or fractions[p] >= _MIN_FRACTION]
    if not counted:
        return Score(primary, primary)
    if specimen == Specimen.BIOPSY:
        return Score(primary, max(others))
    if counted[1:] == [5] and fractions[5] <= _MIN_FRACTION:
        return Score(primary, counted[0], minor=5)
    return Score(primary, 5 if 5 in counted else counted[0])


def compute_challenge_score(areas: Mapping[int, float]) -> Score:
    """The Gleason 2019 challenge's rule unchanged, for comparison with its published results."""
    fractions = compute_pattern_fractions(areas)
    if not (ranked := _rank_patterns(fractions)):
        return BENIGN
    return Score(
        ranked[0], next((p for p in ranked[1:] if fractions[p] >= _MIN_FRACTION), ranked[0])
    )


def describe_guideline_difference(areas: Mapping[int, float], specimen: Specimen) -> str | None:
    """A note for the report where a prostatectomy's score depends on the guideline."""
    score, fractions = compute_score(areas, specimen), compute_pattern_fractions(areas)
    if specimen != Specimen.PROSTATECTOMY or not (score.primary and score.secondary):
        return None
    if score.secondary <= score.primary or fractions[score.secondary] >= _MIN_FRACTION:
        return None
    return (
        f"Pattern {score.secondary} is under 5%. GUPS 2019, applied here, includes it in the "
        "score. ISUP 2019 reports it as a minor pattern instead."
    )


def _rank_patterns(fractions: Mapping[int, float]) -> list[int]:
    """Return the patterns with a non-zero fraction, in descending order."""
    return sorted((p for p in PATTERNS if fractions[p]), key=lambda p: (-fractions[p], -p))
