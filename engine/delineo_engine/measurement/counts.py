"""Counts and mean shape features of groups of nuclei, accumulated from per-tile sums."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from delineo_engine.algorithms.shape_features import SHAPE_COLUMNS
from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.origin import Origin

_CLASS_BITS = 24
_COLUMN_COUNT = 6 + len(SHAPE_COLUMNS)


@dataclass(frozen=True)
class NucleusStatistics:
    count: int
    analysed_count: int
    """The number of nuclei inside the analysed area."""
    unreviewed_count: int
    manual_count: int
    area_sd: float | None
    means: dict[str, float]
    """The mean of each of `SHAPE_COLUMNS`. Empty if there are no nuclei."""


def compute_group_sums(rows: Array, analysed: Array, members: Array, regions: Array) -> Array:
    """Return one row of sums per group and class.

    Group 0 is all of `rows`. Group n + 1 is the `members` whose entry in `regions` is n.
    """
    index = np.concatenate([np.arange(len(rows)), members])
    groups = np.concatenate([np.zeros(len(rows), np.int64), regions + 1])
    origins = rows["origin"]
    columns = [
        *(np.ones(len(rows)), analysed, origins == Origin.MODEL, origins == Origin.HAND),
        rows["area"].astype(float) ** 2,
        *(rows[name] for name in SHAPE_COLUMNS),
    ]
    keys = groups << _CLASS_BITS | rows["class_id"][index]
    return _sum_by_key(keys, [column[index] for column in columns])


def summarise_groups(
    tiles: Sequence[Array], group_count: int
) -> list[tuple[NucleusStatistics, dict[int, NucleusStatistics]]]:
    """Return each group's overall statistics and its statistics by class id."""
    keys, *columns = np.concatenate([np.zeros((0, _COLUMN_COUNT)), *tiles]).T
    totals = np.zeros((group_count, _COLUMN_COUNT - 1))
    by_class: list[dict[int, NucleusStatistics]] = [{} for _ in range(group_count)]
    for row in _sum_by_key(keys, columns):
        group, class_id = divmod(int(row[0]), 1 << _CLASS_BITS)
        totals[group] += row[1:]
        by_class[group][class_id] = _compute_statistics(row[1:])
    return list(zip(map(_compute_statistics, totals), by_class, strict=True))


def _sum_by_key(keys: Array, columns: list[Array]) -> Array:
    unique, inverse = np.unique_inverse(keys)
    return np.column_stack([unique, *(np.bincount(inverse, each, len(unique)) for each in columns)])


def _compute_statistics(sums: Array) -> NucleusStatistics:
    count, analysed, unreviewed, by_hand = map(int, sums[:4])
    if not count:
        return NucleusStatistics(0, 0, 0, 0, None, {})
    squares, *means = (sums[4:] / count).tolist()
    sd = max(squares - means[0] ** 2, 0) ** 0.5
    means_by_column = dict(zip(SHAPE_COLUMNS, means, strict=True))
    return NucleusStatistics(count, analysed, unreviewed, by_hand, sd, means_by_column)
