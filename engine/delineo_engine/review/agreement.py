"""Dice and kappa between each pair of raters: on masks, or in a table of grades."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from delineo_engine.algorithms.metrics.classification import (
    compute_class_dice,
    compute_cohen_kappa,
    compute_confusion_matrix,
)
from delineo_engine.core.errors import InvalidFileError, LimitError
from delineo_engine.core.names import compute_name_key
from delineo_engine.core.rater_scores import CaseScores
from delineo_engine.io.tables import read_table
from delineo_engine.review.grade_cells import parse_grades

ALL_CLASSES = "All classes"

_PATTERNS = ("_primary", "_secondary")
_NON_RATER_COLUMNS = (
    "id",
    "split",
    "patient",
    "note",
    "notes",
    "comment",
    "comments",
    "remarks",
    "",
)
_SUMMARY_ROW_IDS = ("total", "totals", "sum", "mean", "average")
_MAX_GRADE_COUNT = 100


@dataclass(frozen=True)
class RaterPair:
    first: str
    second: str
    cases: int
    dice: float | None
    kappa: float | None
    quadratic_kappa: float | None
    image_kind: str = ""
    """Such as CT or Slide, nuclei. Empty for a table of grades."""
    class_name: str = ""

    @property
    def subject(self) -> str:
        return ": ".join(filter(None, (self.image_kind, self.class_name)))


def average_pair_scores(estimates: Iterable[CaseScores]) -> list[RaterPair]:
    """Means over `estimates`, for each kind of image, class and pair of raters.

    A case counts for a class if either rater gave that class in an area that both reviewed.
    """
    rows = defaultdict(list)
    for scores in estimates:
        for pair in scores.agreement:
            metrics: dict[str, tuple[float | None, ...]] = {
                name: (pair.dice_by_class[name], kappa, kappa)
                for name, kappa in pair.kappa_by_class.items()
                if kappa is not None
            }
            if len(metrics) > 1 and scores.has_all_classes:
                metrics[ALL_CLASSES] = pair.dice, pair.kappa, pair.quadratic_kappa
            for name, values in metrics.items():
                rows[scores.image_kind, name, frozenset(pair.raters)].append((pair.raters, values))
    pairs = []
    for (image_kind, name, _), cases in rows.items():
        (first, second), _ = cases[0]
        dice, kappa, quadratic = np.array([values for _, values in cases]).mean(axis=0).tolist()
        pairs.append(RaterPair(first, second, len(cases), dice, kappa, quadratic, image_kind, name))
    return sorted(pairs, key=lambda p: (p.image_kind, p.class_name != ALL_CLASSES, p.class_name))


def compute_table_pairs(path: Path) -> tuple[list[RaterPair], list[str]]:
    """Return the pairs that graded a common row, and warnings. Dice is the mean over grades."""
    rows = [
        row for row in read_table(path, "id") if compute_name_key(row["id"]) not in _SUMMARY_ROW_IDS
    ]
    columns = defaultdict(list)
    for column in rows[0] if rows else ():
        if column not in _NON_RATER_COLUMNS:
            columns[column.removesuffix(_PATTERNS[0]).removesuffix(_PATTERNS[1])].append(column)
    if len(columns) < 2:
        raise InvalidFileError(
            f"{path.name} needs rows of grades, with a column for each rater.", path
        )
    cells = {
        name: [[row[c] for c in rater_values] for row in rows]
        for name, rater_values in columns.items()
    }
    grades, are_grade_groups = parse_grades(cells, path.name)
    distinct_grades = {
        grade for rater_values in grades.values() for grade in rater_values if grade is not None
    }
    if len(distinct_grades) > _MAX_GRADE_COUNT:
        raise LimitError(
            f"{path.name} has over {_MAX_GRADE_COUNT} grades. Is each column a rater's?",
            _MAX_GRADE_COUNT,
        )
    numbers = sorted(grade for grade in distinct_grades if isinstance(grade, float))
    numbers = list(map(float, range(6))) if are_grade_groups else numbers
    words = sorted(grade for grade in distinct_grades if isinstance(grade, str))
    ranks: dict[object, int] = {grade: rank for rank, grade in enumerate([*numbers, *words])}
    empty_names = [name for name, rater_values in grades.items() if set(rater_values) == {None}]
    pairs, warnings = (
        [],
        [f"Column '{name}' has no grades, so it is left out." for name in empty_names],
    )
    for (a, first), (b, second) in combinations(grades.items(), 2):
        rank_pairs = [
            (ranks[x], ranks[y])
            for x, y in zip(first, second, strict=True)
            if x is not None and y is not None
        ]
        if rank_pairs:
            table = compute_confusion_matrix(
                np.array(rank_pairs)[:, 1], np.array(rank_pairs)[:, 0], len(ranks)
            )
            ordered = np.max(rank_pairs) < len(numbers)
            weighted = compute_cohen_kappa(table, quadratic=True) if ordered else None
            dice = float(np.nanmean(compute_class_dice(table)))
            scale = "Grade group" if are_grade_groups else ""
            pairs.append(
                RaterPair(
                    a, b, len(rank_pairs), dice, compute_cohen_kappa(table), weighted, "", scale
                )
            )
        elif a not in empty_names and b not in empty_names:
            warnings.append(f"Columns '{a}' and '{b}' have no graded row in common.")
    return pairs, warnings
