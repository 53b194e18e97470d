"""Merging raters' segments, which all lie on one volume's grid."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from delineo_engine.algorithms.consensus.chunks import (
    Box,
    ChunkConsensus,
    VoteSource,
    collect_vote_statistics,
)
from delineo_engine.algorithms.consensus.class_names import (
    group_exclusive_classes,
    is_ignored_class,
    match_classes,
)
from delineo_engine.algorithms.consensus.proposals import (
    SHARED_PROPOSAL_WARNING,
    assign_proposal_ids,
)
from delineo_engine.algorithms.consensus.staple import NO_VOTE, ConsensusMethod, Decision
from delineo_engine.algorithms.consensus.vote_patterns import PatternHistogram
from delineo_engine.algorithms.label_maps import has_overlap, split_labels
from delineo_engine.core.arrays import Array, Box3, compute_relative_box, intersect_boxes
from delineo_engine.core.errors import ArgumentError
from delineo_engine.core.label_class import REVIEW_CLASS
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.provenance import Provenance, combine_provenance
from delineo_engine.core.volumes.segment import MaskBlock, Segment


@dataclass(frozen=True)
class _Proposal:
    id: int
    edits: MaskBlock


@dataclass(frozen=True)
class _ClassGroup:
    """Mutually exclusive classes."""

    templates: list[Segment]
    """The senior rater's segment of each class, which supplies its name, colour and value."""
    source: VoteSource
    consensus: ChunkConsensus

    def compute_blocks(
        self,
        window: Box3,
        select_values: Callable[[Decision], Array],
        on_progress: ProgressCallback = ignore_progress,
    ) -> dict[int, list[MaskBlock]]:
        """Return the mask blocks of each positive value that `select_values` selects."""
        blocks_by_value = defaultdict(list)
        for box in self.source.iterate_boxes(on_progress):
            values = self.consensus.decide_chunk(self.source.read_patterns(box), select_values)[0]
            for value, ((k, y, x), mask) in split_labels(values, box[0].start, "the consensus"):
                start = window[0].start + k, window[1].start + y, window[2].start + x
                blocks_by_value[value].append(MaskBlock(start, mask))
        return blocks_by_value


class SegmentConsensus:
    def __init__(
        self,
        raters: Sequence[Sequence[Segment]],
        shape: tuple[int, int, int],
        method: ConsensusMethod = "staple",
        ignore: str | None = None,
        on_progress: ProgressCallback = ignore_progress,
        edit_masks: Sequence[Mapping[str, MaskBlock]] | None = None,
    ) -> None:
        """The most senior rater comes first. `ignore` names the segment that is not reviewed.

        `edit_masks` has, for each rater and segment name, the voxels that depart from a proposal.
        """
        if ignore == "0":
            raise ArgumentError(
                "In a scan's mask 0 is always background, so it cannot be ignored.", "ignore"
            )
        ignored = [
            [s for s in rater_items if is_ignored_class(ignore, s.name, s.value)]
            for rater_items in raters
        ]
        drawn = [
            [s for s in rater_items if s not in rater_ignored]
            for rater_items, rater_ignored in zip(raters, ignored, strict=True)
        ]
        matching = match_classes([[s.name for s in rater_items] for rater_items in drawn])
        numbers, self.warnings = matching.numbers, list(matching.warnings)
        templates = {s.name: s for rater_items in reversed(drawn) for s in rater_items}
        overlapping = {
            numbers[s.name]
            for rater_items in drawn
            for a, b in combinations(rater_items, 2)
            if numbers[a.name] != numbers[b.name] and has_overlap(a, b)
            for s in (a, b)
        }
        self._shape, self._window = (
            shape,
            compute_union_box([s for rater_items in raters for s in rater_items]),
        )
        self._ignored_segments = [s for rater_items in ignored for s in rater_items][:1]
        self.provenance = Provenance.from_merge(
            [combine_provenance(s.provenance for s in rater_items) for rater_items in raters],
            method,
        )
        proposals = _find_shared_proposals(drawn, numbers, edit_masks or [{}] * len(raters))
        self.warnings += [SHARED_PROPOSAL_WARNING] * any(proposals)
        self._groups = []
        for group in group_exclusive_classes(len(matching.names), overlapping):
            names, unreviewed_value = (
                [matching.names[number - 1] for number in group],
                len(group) + 1,
            )
            numbered_segments = [
                [
                    (group.index(numbers[s.name]) + 1, s)
                    for s in rater_items
                    if numbers[s.name] in group
                ]
                + [(unreviewed_value, s) for s in rater_ignored]
                for rater_items, rater_ignored in zip(drawn, ignored, strict=True)
            ]
            ids = [
                [0, *(rater_items[n].id if n in rater_items else 0 for n in group)]
                for rater_items in proposals
            ]
            edits = [
                [rater_items[n].edits for n in group if n in rater_items]
                for rater_items in proposals
            ]
            source = _create_vote_source(numbered_segments, self._window, unreviewed_value, edits)
            statistics = collect_vote_statistics(source, len(raters), on_progress)
            margin_histogram = PatternHistogram.create_background(
                len(raters), math.prod(shape) - math.prod(source.shape)
            )
            statistics = replace(
                statistics, total_histogram=statistics.total_histogram + margin_histogram
            )
            values = {
                n + offset: n
                for n in range(unreviewed_value)
                for offset in (0, unreviewed_value + 1)
            }
            consensus = ChunkConsensus(
                statistics,
                names,
                [values] * len(raters),
                method,
                unreviewed_value,
                np.array(ids),
                unreviewed_value + 1,
            )
            self._groups.append(_ClassGroup([templates[name] for name in names], source, consensus))
            self.warnings += statistics.warnings
        self.scores = [replace(group.consensus.scores, unit="voxels") for group in self._groups]
        self.names = [template.name for group in self._groups for template in group.templates]

    def compute_segments(self, on_progress: ProgressCallback = ignore_progress) -> list[Segment]:
        """Return the consensus segments, and the ignored segment where no rater reviewed."""
        merged = []
        for group in self._groups:
            blocks = group.compute_blocks(self._window, lambda d: d.classes.clip(0), on_progress)
            merged += [
                _create_from_template(template, blocks[n])
                for n, template in enumerate(group.templates, 1)
            ]
        for template in self._ignored_segments:
            if unreviewed_blocks := self._groups[0].compute_blocks(
                self._window, lambda d: d.classes == NO_VOTE
            )[1]:
                merged.append(_create_from_template(template, unreviewed_blocks))
        return [replace(segment, provenance=self.provenance) for segment in merged]

    def compute_review_segment(self) -> Segment:
        return self._compute_marked_segment(lambda decision: decision.needs_review)

    def compute_disputed_segment(self) -> Segment:
        return self._compute_marked_segment(lambda decision: decision.is_disputed)

    def _compute_marked_segment(self, select_values: Callable[[Decision], Array]) -> Segment:
        marked = [group.compute_blocks(self._window, select_values)[1] for group in self._groups]
        segment = Segment.from_blocks(
            REVIEW_CLASS, None, [block for own in marked for block in own], 1
        )
        return replace(segment, provenance=self.provenance)

    def iterate_probabilities(self) -> Iterator[Array]:
        """Rows x columns x classes, in the order of `names`, for each of the volume's slices."""
        slices, rows, columns = self._window
        boxes = self._groups[0].source.iterate_boxes()
        for k in range(self._shape[0]):
            planes = np.zeros((*self._shape[1:], max(len(self.names), 1)), np.float32)
            if slices.start <= k < slices.stop:
                box = next(boxes)
                parts = [
                    group.consensus.decide_chunk(
                        group.source.read_patterns(box), lambda d: d.probabilities[:, 1:]
                    )
                    for group in self._groups
                ]
                planes[rows, columns, : len(self.names)] = np.concatenate(parts, axis=-1)[0]
            yield planes


def compute_union_box(segments: Sequence[Segment]) -> Box3:
    """Return the bounding box of `segments`, or a box of one voxel if all are empty."""
    boxes = [segment.box for segment in segments if segment.mask.size] or [(slice(0, 1),) * 3]
    z, y, x = (
        slice(min(part.start for part in parts), max(part.stop for part in parts))
        for parts in zip(*boxes, strict=True)
    )
    return z, y, x


def _find_shared_proposals(
    raters: Sequence[Sequence[Segment]],
    numbers: Mapping[str, int],
    edit_masks: Sequence[Mapping[str, MaskBlock]],
) -> list[dict[int, _Proposal]]:
    """For each rater, by class number, the proposal that another rater started from too.

    A file does not hold its edits. They are its difference from another rater's untouched copy.
    """
    proposals: list[dict[int, _Proposal]] = [{} for _ in raters]
    for number in set(numbers.values()):
        segments = [next((s for s in own if numbers[s.name] == number), None) for own in raters]
        ids = assign_proposal_ids([s.provenance.models if s else () for s in segments])
        shared = [(rank, s) for rank, s in enumerate(segments) if s and ids[rank]]
        untouched = {ids[rank]: s for rank, s in shared if s.provenance.is_untouched_proposal}
        for rank, segment in shared:
            if (edits := edit_masks[rank].get(segment.name)) is None:
                if (reference := untouched.get(ids[rank])) is None:
                    continue
                edits = _compute_difference(segment, reference)
            proposals[rank][number] = _Proposal(ids[rank], edits)
    return proposals


def _compute_difference(first: Segment, second: Segment) -> MaskBlock:
    box = compute_union_box([first, second])
    mask = np.zeros([span.stop - span.start for span in box], bool)
    for segment in (first, second):
        if segment.mask.size:
            mask[compute_relative_box(segment.box, box)] ^= segment.mask
    return MaskBlock((box[0].start, box[1].start, box[2].start), mask).crop_to_content()


def _create_vote_source(
    numbered_segments: list[list[tuple[int, Segment]]],
    window: Box3,
    unreviewed_value: int,
    edits: list[list[MaskBlock]],
) -> VoteSource:
    """Create a source that reads `window` by slice, so that no dense volume is allocated.

    Within a rater's `edits`, values below `unreviewed_value` are raised by `unseen + 1`.
    """
    shape = tuple(part.stop - part.start for part in window)

    def read_chunk(box: Box) -> list[Array]:
        k = window[0].start + box[0].start
        plane = slice(k, k + 1), window[1], window[2]
        chunk = np.zeros(
            (len(numbered_segments), 1, *shape[1:]), np.min_scalar_type(2 * unreviewed_value)
        )
        for labels, rater_segments in zip(chunk, numbered_segments, strict=True):
            for number, segment in rater_segments:
                if segment.mask.size and segment.box[0].start <= k < segment.box[0].stop:
                    part = intersect_boxes(segment.box, plane)
                    mask = segment.mask[compute_relative_box(part, segment.box)]
                    labels[compute_relative_box(part, plane)][mask] = number
        for labels, blocks in zip(chunk, edits, strict=True):
            for block in blocks:
                part = intersect_boxes(block.box, plane)
                if all(span.start < span.stop for span in part):
                    values = labels[compute_relative_box(part, plane)]
                    values[
                        block.mask[compute_relative_box(part, block.box)]
                        & (values < unreviewed_value)
                    ] += unreviewed_value + 1
        return list(chunk)

    return VoteSource(shape, read_chunk, (1, *shape[1:]), unreviewed_value)


def _create_from_template(template: Segment, blocks: list[MaskBlock]) -> Segment:
    segment = Segment.from_blocks(template.name, template.colour, blocks, template.value)
    return replace(segment, terminology=template.terminology)
