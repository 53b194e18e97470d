"""The unique vote patterns of an image. Pixels with equal patterns get the same decision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from delineo_engine.core.arrays import Array

MAX_PATTERN_COUNT = 100_000
_MAX_LOOKUP_TABLE_SIZE = 1 << 20


class VotePatterns:
    """The patterns of one chunk: equally shaped non-negative integer arrays, one for each rater."""

    def __init__(self, chunk: Sequence[Array]) -> None:
        self._shape = chunk[0].shape
        columns = [each.ravel() for each in chunk]
        changes = np.zeros(columns[0].size, bool)
        changes[:1] = True
        for column in columns:
            changes[1:] |= column[1:] != column[:-1]
        self._run_lengths: Array | None = None
        # Drawn masks have long runs of one pattern, so run-length encode them.
        if np.count_nonzero(changes) < changes.size / 8:
            starts = np.flatnonzero(changes)
            self._run_lengths = np.diff(starts, append=changes.size)
            columns = [column[starts] for column in columns]
        self.rows, self._pattern_indices = find_unique_rows(columns)

    @property
    def nbytes(self) -> int:
        return (
            self.rows.nbytes
            + self._pattern_indices.nbytes
            + getattr(self._run_lengths, "nbytes", 0)
        )

    def compute_histogram(self) -> "PatternHistogram":
        return PatternHistogram(self.rows, np.bincount(self._pattern_indices, self._run_lengths))

    def expand_to_pixels(self, pattern_values: Array) -> Array:
        """Map `pattern_values`, which has one value for each of `rows`, to the chunk's pixels."""
        spread = pattern_values.take(self._pattern_indices, axis=0)
        if self._run_lengths is not None:
            spread = spread.repeat(self._run_lengths, axis=0)
        return spread.reshape(*self._shape, *pattern_values.shape[1:])


@dataclass(frozen=True, eq=False)
class PatternHistogram:
    rows: Array
    """Patterns x raters."""
    counts: Array
    """The pixel count of each pattern, as float64, which is exact up to 2**53."""
    is_sampled: bool = False
    """True if the pattern count exceeded `MAX_PATTERN_COUNT`, so rare patterns were sampled."""

    @classmethod
    def create_background(cls, rater_count: int, count: float = 0) -> "PatternHistogram":
        """Create a histogram of `count` pixels that all raters labelled as background."""
        return cls(np.zeros((1, rater_count), np.int64), np.array([count], float))

    def __add__(self, other: "PatternHistogram") -> "PatternHistogram":
        rows, inverse = find_unique_rows(list(np.concatenate([self.rows, other.rows]).T))
        counts = np.bincount(inverse, np.concatenate([self.counts, other.counts]))
        if len(rows) <= MAX_PATTERN_COUNT:
            return PatternHistogram(rows, counts, self.is_sampled or other.is_sampled)
        # Priority sampling (Duffield, Lund and Thorup) leaves every sum of counts unbiased.
        priority = counts / (1 - np.random.default_rng(len(rows)).random(len(rows)))
        priority[~rows.any(axis=1)] = np.inf
        threshold = np.partition(priority, -MAX_PATTERN_COUNT)[-MAX_PATTERN_COUNT]
        is_retained = priority > threshold
        counts = np.where(np.isinf(priority), counts, np.maximum(counts, threshold))
        return PatternHistogram(rows[is_retained], counts[is_retained], True)


def find_unique_rows(columns: Sequence[Array]) -> tuple[Array, Array]:
    """Return the unique rows of `columns`, and each element's index into them."""
    rows, codes, bases = np.zeros((1, 0), np.int64), np.zeros(len(columns[0]), np.uint8), [1]
    for column in columns:
        base = int(column.max(initial=0)) + 1
        if math.prod(bases) * base >= 2**63:
            rows, codes = _decode_unique_rows(rows, codes, bases)
            bases = [len(rows)]
        bases.append(base)
        codes = codes.astype(np.min_scalar_type(math.prod(bases)), copy=False)
        codes *= base
        np.add(codes, column, out=codes, dtype=codes.dtype, casting="unsafe")
    return _decode_unique_rows(rows, codes, bases)


def _decode_unique_rows(rows: Array, codes: Array, bases: list[int]) -> tuple[Array, Array]:
    """Decode mixed-radix `codes`: the first digit indexes `rows`, and the others add columns."""
    if math.prod(bases) > min(_MAX_LOOKUP_TABLE_SIZE, 16 * len(codes)):
        unique_codes, inverse = np.unique(codes, return_inverse=True)
    else:
        codes, is_present = codes.astype(np.intp), np.zeros(math.prod(bases), bool)
        is_present[codes] = True
        unique_codes = np.flatnonzero(is_present)
        inverse = (
            (is_present.cumsum() - 1).astype(np.min_scalar_type(len(unique_codes))).take(codes)
        )
    steps = np.cumprod([1, *bases[:0:-1]])[::-1]
    digits = unique_codes.astype(np.int64)[:, None] // steps % bases
    return np.hstack([rows[digits[:, 0]], digits[:, 1:]]), inverse
