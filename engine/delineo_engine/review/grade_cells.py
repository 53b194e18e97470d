"""The grades in a table's cells. Gleason scores are converted to ISUP grade groups."""

import re
from collections.abc import Mapping, Sequence

from delineo_engine.clinical.gleason.rules import Score
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.names import compute_name_key

Grade = float | str | None

_NOT_GRADED = ("", "-", "na", "n/a", "nan", "#n/a")
_SCORE = re.compile(r"(?:gleason|gs)?(\d)(?:\.0)?\+(\d)(?:\.0)?(?:=(\d+))?")
_GRADE_GROUP = re.compile(r"(?:gg|isup|gradegroup)([1-5])")
_GROUP_BY_SUM = {0: 0.0, 6: 1.0, 8: 4.0, 9: 5.0, 10: 5.0}


def parse_grades(
    cells: Mapping[str, Sequence[Sequence[str]]], file_name: str
) -> tuple[dict[str, list[Grade]], bool]:
    """Return each rater's grades, and whether they are grade groups, with 0 for benign.

    `cells` has, for each rater and row, one cell, or two with the primary and secondary pattern.
    """
    texts = {name: [_join_cells(row) for row in rows] for name, rows in cells.items()}
    compact = {text.replace(" ", "") for rows in texts.values() for text in rows}
    are_groups = any(_SCORE.match(text) or _GRADE_GROUP.fullmatch(text) for text in compact)
    grades = {
        name: [
            _parse_grade_group(text, f"{file_name}, column '{name}'")
            if are_groups
            else _parse_number(text)
            for text in rows
        ]
        for name, rows in texts.items()
    }
    return grades, are_groups


def _join_cells(cells: Sequence[str]) -> str:
    """A primary pattern with no secondary counts twice."""
    parts = [cell for cell in map(compute_name_key, cells) if cell not in _NOT_GRADED]
    parts = ["0" if part == "benign" else part for part in parts]
    return "+".join(parts * 2 if len(parts) < len(cells) else parts)


def _parse_number(text: str) -> Grade:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return text or None


def _parse_grade_group(text: str, location: str) -> Grade:
    compact = text.replace(" ", "")
    if match := _GRADE_GROUP.fullmatch(compact):
        return float(match[1])
    if match := _SCORE.fullmatch(compact):
        patterns = int(match[1]), int(match[2])
        if patterns == (0, 0):
            return 0.0
        if {*patterns} <= {3, 4, 5} and int(match[3] or sum(patterns)) == sum(patterns):
            return float(Score(*patterns).grade_group or 0)
    elif not re.search(r"\d", text):
        return text or None
    elif isinstance(total := _parse_number(text), float) and total in _GROUP_BY_SUM:
        return _GROUP_BY_SUM[int(total)]
    raise DelineoError(
        f"{location}: '{text}' does not give one grade group. "
        "Write two patterns, such as 3+4, or a grade group, such as GG2."
    )
