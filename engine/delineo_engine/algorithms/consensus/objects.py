"""Object-level consensus of nuclei, which keeps touching cells separate and ignores their ids.

Three top-to-bottom sweeps match outlines and count votes, decide, and separate overlapping
neighbours. Intermediate results are spooled to disk.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import shapely

from delineo_engine.algorithms.consensus.class_names import match_classes
from delineo_engine.algorithms.consensus.matching import (
    SERIAL_BITS,
    MatchedOutlines,
    match_outlines,
)
from delineo_engine.algorithms.consensus.overlap import (
    compute_intersection_areas,
    detect_identical_outlines,
)
from delineo_engine.algorithms.consensus.proposals import (
    SHARED_PROPOSAL_WARNING,
    assign_proposal_ids,
    infer_proposal_ids,
    mark_repeated_votes,
)
from delineo_engine.algorithms.consensus.scores import BACKGROUND, EstimateScores
from delineo_engine.algorithms.consensus.staple import (
    NO_VOTE,
    ConsensusMethod,
    Decision,
    estimate_rater_performance,
)
from delineo_engine.algorithms.consensus.vote_patterns import PatternHistogram, VotePatterns
from delineo_engine.core.arrays import Array
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.parallel import get_cpu_count
from delineo_engine.core.progress import ProgressCallback, create_stage_callback, ignore_progress
from delineo_engine.core.provenance import ModelReference
from delineo_engine.core.slides.labels import MeasuredOutlines
from delineo_engine.core.slides.nuclei import (
    NO_NUCLEI,
    NUCLEI_BATCH_SIZE,
    Nuclei,
    Origin,
    find_intersecting_box_pairs,
)
from delineo_engine.core.slides.shapes import Geometry, make_valid_areas
from delineo_engine.core.slides.spool import NucleiBands, Spool, spool_nuclei, sweep_bands

NUCLEUS_CLASS_NAME = "Nucleus"
_OVERLAY_BATCH_SIZE = 500
"""Small, since the overlay of nearly identical outlines has very many faces."""


class RaterNuclei:
    """One rater's nuclei, added in batches."""

    def __init__(self, rank: int) -> None:
        """The most senior rater's `rank` is 0."""
        self._first_id = rank << SERIAL_BITS
        self.bands = NucleiBands()
        self.names: dict[int, str] = {}
        """Class names by id, in the order of first use."""
        self.unreviewed_area: Geometry = shapely.MultiPolygon()
        """The area that this rater did not review."""
        self.models: tuple[ModelReference, ...] = ()
        """The models that proposed nuclei to this rater."""

    def add_batch(self, nuclei: Nuclei, classes: Mapping[int, LabelClass]) -> None:
        nuclei = nuclei.select_by_mask(nuclei.areas > 0)
        for class_id in dict.fromkeys(nuclei.records["class_id"].tolist()):
            self.names[class_id] = classes[class_id].name
        self.bands.add_nuclei(
            nuclei.replace_fields(id=self._first_id + self.bands.count + np.arange(len(nuclei)))
        )


class _VoteBatch(NamedTuple):
    """Votes are nuclei x raters."""

    packed_outlines: bytes
    members: Array
    presence_votes: Array
    class_votes: Array


class MergedNuclei:
    """All raters vote on a nucleus's presence, and those who drew it on its class and outline."""

    def __init__(
        self,
        raters: Sequence[RaterNuclei],
        method: ConsensusMethod = "staple",
        on_progress: ProgressCallback = ignore_progress,
        batch_size: int = NUCLEI_BATCH_SIZE,
    ) -> None:
        """`raters` is in order of seniority. `batch_size` affects only the order of the results."""
        matching = match_classes([rater.names.values() for rater in raters])
        self.names, self.warnings = matching.names, matching.warnings
        self.scores: list[EstimateScores] = []
        self.outlines: Sequence[Nuclei] = []
        """A class id is an index into `names`."""
        self._vote_batches = Spool[_VoteBatch]()
        if not self.names:
            return
        self._proposal_ids = assign_proposal_ids([rater.models for rater in raters])
        self.warnings += [SHARED_PROPOSAL_WARNING] * any(self._proposal_ids)
        presence, class_histogram = self._count_votes(
            raters, matching.numbers, batch_size, create_stage_callback(on_progress, 0, 3)
        )
        self._presence_scores = _fit_scores(
            presence, [BACKGROUND, NUCLEUS_CLASS_NAME], method, first_scored_class=1
        )
        self._class_scores = _fit_scores(class_histogram, self.names, method, first_scored_class=0)
        self.scores = [self._presence_scores, self._class_scores][: 1 + (len(self.names) > 1)]
        accepted = NucleiBands()
        for batch_index, (matched, presence_decision, class_decision) in enumerate(
            self._iterate_decisions()
        ):
            create_stage_callback(on_progress, 1, 3)(batch_index / len(self._vote_batches))
            is_present = presence_decision.classes == 1
            outlines = _merge_outlines(matched, is_present).replace_fields(
                class_id=class_decision.classes[is_present]
            )
            accepted.add_nuclei(outlines.replace_fields(origin=Origin.IMPORTED, confidence=255))
        self.outlines = spool_nuclei(
            _separate_nuclei(
                accepted, batch_size, len(raters) > 1, create_stage_callback(on_progress, 2, 3)
            )
        )

    def iterate_disputes(self) -> Iterator[tuple[Array, Array]]:
        """Yield the senior outlines of disputed nuclei, and whether seniority broke a tie."""
        for matched, presence_decision, class_decision in self._iterate_decisions():
            disputed = presence_decision.is_disputed | class_decision.is_disputed
            tied = presence_decision.needs_review | (
                class_decision.needs_review & (presence_decision.classes == 1)
            )
            yield matched.outlines.to_geometries(matched.senior_indices[disputed]), tied[disputed]

    def iterate_probabilities(self) -> Iterator[MeasuredOutlines]:
        """Yield class probabilities on the senior outline of every nucleus that a rater drew."""
        for matched, presence_decision, class_decision in self._iterate_decisions():
            values = presence_decision.probabilities[:, 1:] * class_decision.probabilities
            yield MeasuredOutlines(
                matched.outlines.to_geometries(matched.senior_indices), self.names, values
            )

    def _count_votes(
        self,
        raters: Sequence[RaterNuclei],
        numbers: dict[str, int],
        batch_size: int,
        on_progress: ProgressCallback,
    ) -> tuple[PatternHistogram, PatternHistogram]:
        """Return histograms of the presence and class votes, offset by 1 so that NO_VOTE is 0."""
        class_indices = np.zeros(
            (len(raters), 1 + max(max(r.names, default=0) for r in raters)), int
        )
        for rater_indices, rater in zip(class_indices, raters, strict=True):
            rater_indices[list(rater.names)] = [numbers[name] - 1 for name in rater.names.values()]
            shapely.prepare(rater.unreviewed_area)
        presence = class_histogram = PatternHistogram.create_background(len(raters))
        true_negatives, processed_count, total = (
            _TrueNegativeEstimator(),
            0,
            sum(each.bands.count for each in raters),
        )
        for matched in match_outlines([each.bands for each in raters], batch_size):
            on_progress(processed_count / total)
            processed_count += len(matched.outlines)
            seniors = matched.outlines.select_by_index(matched.senior_indices)
            true_negatives.add_nuclei(seniors)
            x, y = seniors.centres.T
            is_unreviewed = np.array(
                [shapely.contains_xy(each.unreviewed_area, x, y) for each in raters]
            ).T
            class_ids = matched.outlines.records["class_id"][matched.members]
            origins = matched.outlines.records["origin"][matched.members]
            is_proposed = matched.is_outlined & np.isin(
                origins, (Origin.MODEL, Origin.REVIEWED_MODEL)
            )
            ids = infer_proposal_ids(matched.is_outlined, is_proposed, self._proposal_ids)
            presence_votes = mark_repeated_votes(
                np.where(is_unreviewed, NO_VOTE, matched.is_outlined), ids, 2
            )
            classes = np.where(
                matched.is_outlined, class_indices[np.arange(len(raters)), class_ids], NO_VOTE
            )
            vote_batch = _VoteBatch(
                matched.outlines.to_bytes(),
                np.where(presence_votes >= 2, -1, matched.members),  # Likewise for outlines.
                presence_votes,
                mark_repeated_votes(classes, ids, len(self.names)),
            )
            self._vote_batches.append(vote_batch)
            presence += VotePatterns(
                list(vote_batch.presence_votes.T - NO_VOTE)
            ).compute_histogram()
            class_histogram += VotePatterns(
                list(vote_batch.class_votes.T - NO_VOTE)
            ).compute_histogram()
        # Specificity is undefined without an estimate of the true negatives.
        return presence + PatternHistogram(
            np.ones((1, len(raters)), int), np.array([true_negatives.estimate_count()])
        ), class_histogram

    def _iterate_decisions(self) -> Iterator[tuple[MatchedOutlines, Decision, Decision]]:
        for packed, members, presence, class_votes in self._vote_batches:
            matched = MatchedOutlines(Nuclei.from_bytes(packed), members)
            yield (
                matched,
                _decide_votes(self._presence_scores, presence),
                _decide_votes(self._class_scores, class_votes),
            )


class _TrueNegativeEstimator:
    """Estimates how many more nuclei of median area would fit in the bounding box of all."""

    def __init__(self) -> None:
        self._low, self._high = np.full(2, np.inf), np.full(2, -np.inf)
        self._sizes = Counter[int]()

    def add_nuclei(self, nuclei: Nuclei) -> None:
        self._low = np.minimum(self._low, nuclei.boxes[:, :2].min(axis=0))
        self._high = np.maximum(self._high, nuclei.boxes[:, 2:].max(axis=0))
        self._sizes.update(np.rint(nuclei.areas).astype(int).tolist())

    def estimate_count(self) -> int:
        sizes, counts = np.array(sorted(self._sizes.items())).T
        median = sizes[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
        return max(round((self._high - self._low).prod() / max(median, 1) - counts.sum()), 1)


def _fit_scores(
    histogram: PatternHistogram, names: list[str], method: ConsensusMethod, first_scored_class: int
) -> EstimateScores:
    votes = histogram.rows + NO_VOTE
    fitted = estimate_rater_performance(votes, histogram.counts, len(names), method)
    return EstimateScores(names, fitted, votes, histogram.counts, "nuclei", first_scored_class)


def _decide_votes(scores: EstimateScores, votes: Array) -> Decision:
    patterns = VotePatterns(list(votes.T - NO_VOTE))
    return Decision(
        *map(patterns.expand_to_pixels, scores.estimate.decide_classes(patterns.rows + NO_VOTE))
    )


def _merge_outlines(matched: MatchedOutlines, is_selected: Array) -> Nuclei:
    """Return the majority area of each `is_selected` nucleus. The senior rater breaks ties."""
    outlines, members, seniors = (
        matched.outlines,
        matched.members[is_selected],
        matched.senior_indices[is_selected],
    )
    rows, raters = np.nonzero(members >= 0)
    outline_counts = np.bincount(rows, minlength=len(members))
    identical_counts = np.bincount(
        rows,
        detect_identical_outlines(outlines, members[rows, raters], seniors[rows]),
        len(outline_counts),
    )
    differing_indices = np.flatnonzero(2 * identical_counts < outline_counts)
    if not differing_indices.size:
        return outlines.select_by_index(seniors)
    members = members[differing_indices]
    members = np.take_along_axis(members, np.argsort(members < 0, axis=1, kind="stable"), axis=1)
    versions = np.full(members.shape, None)
    versions[members >= 0] = outlines.to_geometries(members[members >= 0])
    parts = np.array_split(versions, 1 + versions.size // _OVERLAY_BATCH_SIZE)
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        edges = np.concatenate(list(pool.map(_compute_majority_areas, parts)))
    has_area = shapely.area(edges) > 0
    return outlines.select_by_index(seniors).replace_outlines(
        differing_indices[has_area], edges[has_area]
    )


def _compute_majority_areas(outlines: Array) -> Array:
    """Return the majority area of each row, which has the senior first and None as padding."""
    edges = shapely.union_all(shapely.boundary(outlines), axis=1)
    faces, rows = shapely.get_parts(shapely.polygonize(edges[:, None]), return_index=True)
    x, y = shapely.get_coordinates(shapely.point_on_surface(faces)).T
    shapely.prepare(outlines)
    is_inside = shapely.contains_xy(outlines[rows], x[:, None], y[:, None])
    is_majority = (
        2 * is_inside.sum(axis=1) + is_inside[:, 0]
        > shapely.is_geometry(outlines).sum(axis=1)[rows]
    )
    majority_areas = np.full(len(outlines), shapely.MultiPolygon())
    shapely.multipolygons(faces[is_majority], indices=rows[is_majority], out=majority_areas)
    return make_valid_areas(shapely.coverage_union_all(majority_areas[:, None], axis=1))


def _separate_nuclei(
    bands: NucleiBands, batch_size: int, trim: bool, on_progress: ProgressCallback
) -> Iterator[Nuclei]:
    """Yield each nucleus once all its neighbours are read, and buffer it while they need it."""
    nuclei, previous_frontier, processed_count = NO_NUCLEI, -np.inf, 0
    for new_nuclei, frontier in sweep_bands([bands], batch_size):
        on_progress(processed_count / bands.count)
        processed_count += len(new_nuclei)
        nuclei = Nuclei.concatenate_batches([nuclei, new_nuclei])
        nuclei = nuclei.select_by_index(np.argsort(nuclei.records["id"]))
        tops, bottoms = nuclei.boxes[:, 1], nuclei.boxes[:, 3]
        is_ready = (previous_frontier < bottoms) & (bottoms <= frontier)
        yield _trim_overlaps(nuclei, is_ready) if trim else nuclei.select_by_mask(is_ready)
        nuclei = nuclei.select_by_mask(bottoms > tops[bottoms > frontier].min(initial=frontier))
        previous_frontier = frontier


def _trim_overlaps(nuclei: Nuclei, is_selected: Array) -> Nuclei:
    """Subtract each overlap from the larger nucleus, which may be two cells drawn as one."""
    ranks = np.argsort(np.argsort(nuclei.areas, kind="stable"))
    larger, smaller = pairs = find_intersecting_box_pairs(nuclei, nuclei)
    pairs = pairs[:, is_selected[larger] & (ranks[larger] > ranks[smaller])]
    pairs = pairs[:, compute_intersection_areas(nuclei, *pairs) > 0]
    pairs = pairs[:, np.lexsort(pairs[::-1])]
    shapes = nuclei.to_geometries(pairs)
    trimmed_indices, first_pair_indices, owners = np.unique(
        pairs[0], return_index=True, return_inverse=True
    )
    trimmed, subtrahends = shapes[0, first_pair_indices], shapes[1]
    pass_indices = np.arange(len(owners)) - first_pair_indices[owners]
    for pass_index in range(pass_indices.max(initial=-1) + 1):
        indices = owners[pass_indices == pass_index]
        trimmed[indices] = make_valid_areas(
            shapely.difference(trimmed[indices], subtrahends[pass_indices == pass_index])
        )
    return nuclei.select_by_mask(is_selected).replace_outlines(
        np.cumsum(is_selected)[trimmed_indices] - 1, trimmed
    )
