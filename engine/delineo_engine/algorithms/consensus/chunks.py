"""A consensus of any source that can be read in chunks, in any number of dimensions.

`collect_vote_statistics` reads all chunks once and retains only counts. `ChunkConsensus` then
decides any chunk, so a file can be written tile by tile, and a view needs only its own pixels.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from cachetools import LRUCache

from delineo_engine.algorithms.consensus.proposals import mark_repeated_votes, select_proposal_ids
from delineo_engine.algorithms.consensus.scores import BACKGROUND, EstimateScores
from delineo_engine.algorithms.consensus.staple import (
    NO_VOTE,
    ConsensusMethod,
    Decision,
    estimate_rater_performance,
)
from delineo_engine.algorithms.consensus.vote_patterns import (
    MAX_PATTERN_COUNT,
    PatternHistogram,
    VotePatterns,
)
from delineo_engine.core.arrays import Array, compute_bounding_box
from delineo_engine.core.progress import ProgressCallback, ignore_progress

Box = tuple[slice, ...]

_CACHE_SIZE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class VoteSource:
    """Patterns are cached, so create a new source when a rater's labels change."""

    shape: tuple[int, ...]
    read_chunk: Callable[[Box], Sequence[Array]]
    """Returns each rater's integer labels in a box, most senior first. 0 is background."""
    chunk_shape: tuple[int, ...]
    ignore: int | None = None
    """The value that means not reviewed."""
    _pattern_cache: LRUCache[bytes, VotePatterns] = field(
        default_factory=lambda: LRUCache(
            _CACHE_SIZE_BYTES, getsizeof=lambda kept: kept.nbytes + 1024
        ),
        init=False,
    )

    def read_patterns(self, box: Box) -> VotePatterns:
        key = _get_corners(box).tobytes()
        if (patterns := self._pattern_cache.get(key)) is None:
            patterns = VotePatterns(self.read_chunk(box))
            if patterns.nbytes < _CACHE_SIZE_BYTES / 2:
                self._pattern_cache[key] = patterns
        return patterns

    def iterate_boxes(
        self, on_progress: ProgressCallback = ignore_progress, outer_box: Box | None = None
    ) -> Iterator[Box]:
        """Yield the chunk boxes in row-major order."""
        outer_box = outer_box or tuple(slice(0, size) for size in self.shape)
        spans = [
            [
                slice(start, min(start + step, part.stop))
                for start in range(part.start, part.stop, step)
            ]
            for part, step in zip(outer_box, self.chunk_shape, strict=True)
        ]
        for box_index, box in enumerate(itertools.product(*spans)):
            on_progress(box_index / math.prod(map(len, spans)))
            yield box


@dataclass(frozen=True)
class VoteStatistics:
    total_histogram: PatternHistogram
    bounding_box_histogram: PatternHistogram
    """Within the bounding box of all labels, so that empty margins do not bias the estimate."""
    values_by_rater: list[set[int]]
    """The labels that each rater used."""

    @property
    def warnings(self) -> list[str]:
        return self.total_histogram.is_sampled * [
            f"The raters' votes form over {MAX_PATTERN_COUNT:,} "
            "patterns, so scores are from a sample."
        ]


def collect_vote_statistics(
    source: VoteSource, rater_count: int, on_progress: ProgressCallback = ignore_progress
) -> VoteStatistics:
    total_histogram = box_histogram = PatternHistogram.create_background(rater_count)
    values: list[set[int]] = [set() for _ in range(rater_count)]
    low, high = np.array(source.shape), np.zeros(len(source.shape), int)
    for box in source.iterate_boxes(on_progress):
        patterns = source.read_patterns(box)
        total_histogram += patterns.compute_histogram()
        labels = np.where(patterns.rows == source.ignore, 0, patterns.rows)
        for rater_values, column in zip(values, labels.T, strict=True):
            rater_values.update(column[column > 0].tolist())
        start, stop = _get_corners(box)
        if labels.any() and ((start < low) | (stop > high)).any():
            first, last = _get_corners(
                compute_bounding_box(patterns.expand_to_pixels(labels.max(axis=1) > 0))
            )
            low, high = np.minimum(low, start + first), np.maximum(high, start + last)
    outside_count = math.prod(source.shape) - math.prod(np.maximum(high - low, 0).tolist())
    if outside_count and (total_histogram.rows == source.ignore).any():
        for box in source.iterate_boxes(lambda _: on_progress(1), tuple(map(slice, low, high))):
            box_histogram += VotePatterns(source.read_chunk(box)).compute_histogram()
    else:
        is_blank = ~total_histogram.rows.any(axis=1)
        box_histogram = replace(
            total_histogram, counts=total_histogram.counts - outside_count * is_blank
        )
    return VoteStatistics(total_histogram, box_histogram, values)


def _get_corners(box: Box) -> Array:
    return np.array([(part.start, part.stop) for part in box]).T


class ChunkConsensus:
    def __init__(
        self,
        statistics: VoteStatistics,
        names: Sequence[str],
        class_numbers: Sequence[Mapping[int, int]],
        method: ConsensusMethod = "staple",
        ignore: int | None = None,
        proposal_ids: Array | None = None,
        min_edited_value: float = math.inf,
    ) -> None:
        """`class_numbers` maps each rater's label values to one-based indices into `names`.

        `proposal_ids` is raters x classes, with the background first. A label of at least
        `min_edited_value` marks a pixel where the rater departed from the proposal.
        """
        self._proposal_ids, self._min_edited_value = proposal_ids, min_edited_value
        ignored = {} if ignore is None else {ignore: NO_VOTE}
        self._lookup_tables = [
            np.array(sorted({0: 0, **rater_numbers, **ignored}.items())).T
            for rater_numbers in class_numbers
        ]
        box_histogram, total_histogram = (
            statistics.bounding_box_histogram,
            statistics.total_histogram,
        )
        self._estimate = estimate_rater_performance(
            self._convert_to_votes(box_histogram.rows), box_histogram.counts, len(names) + 1, method
        )
        self.scores = EstimateScores(
            [BACKGROUND, *names],
            self._estimate,
            self._convert_to_votes(total_histogram.rows),
            total_histogram.counts,
        )

    def decide_chunk(
        self, patterns: VotePatterns, select_values: Callable[[Decision], Array]
    ) -> Array:
        """Return, for each pixel of a chunk, the value that `select_values` selects from its
        decision.
        """
        return patterns.expand_to_pixels(
            select_values(self._estimate.decide_classes(self._convert_to_votes(patterns.rows)))
        )

    def _convert_to_votes(self, rows: Array) -> Array:
        columns = zip(self._lookup_tables, rows.T, strict=True)
        votes = np.array(
            [
                number[np.searchsorted(value, rater_values)]
                for (value, number), rater_values in columns
            ]
        ).T
        if self._proposal_ids is None:
            return votes
        ids = select_proposal_ids(votes, self._proposal_ids) * (rows < self._min_edited_value)
        return mark_repeated_votes(votes, ids, self._proposal_ids.shape[1])
