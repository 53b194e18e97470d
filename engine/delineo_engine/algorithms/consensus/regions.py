"""Polygon consensus of regions. The overlay of all outlines has one vote pattern per face.

Faces are weighted by area, so the cost depends on the outlines and not on the slide's size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import shapely

from delineo_engine.algorithms.consensus.class_names import group_exclusive_classes, match_classes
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
    estimate_rater_performance,
)
from delineo_engine.algorithms.consensus.vote_patterns import find_unique_rows
from delineo_engine.core.arrays import Array
from delineo_engine.core.provenance import ModelReference
from delineo_engine.core.slides.labels import MeasuredOutlines
from delineo_engine.core.slides.shapes import Geometry, extract_polygons

_MAX_SLIVER_FRACTION = 0.02
"""Classes that overlap by at most this fraction of the smaller count as mutually exclusive."""


@dataclass(frozen=True)
class RaterRegions:
    """One rater's regions."""

    outlines: Array
    names: list[str]
    """The class of each outline."""
    unreviewed_area: Geometry
    """The area that this rater did not review."""
    models: tuple[ModelReference, ...] = ()
    """The models that proposed regions to this rater."""
    is_proposed: Sequence[bool] = ()
    """For each outline, whether it is untouched model output. Empty if `models` is."""


@dataclass
class MergedRegions:
    outlines: list[tuple[Geometry, str]] = field(default_factory=list)
    review: list[Geometry] = field(default_factory=list)
    disputed: list[tuple[Geometry, bool]] = field(default_factory=list)
    """Each disputed area, and whether seniority broke a tie in it."""
    probabilities: list[MeasuredOutlines] = field(default_factory=list)
    scores: list[EstimateScores] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def merge_regions(
    raters: Sequence[RaterRegions], method: ConsensusMethod = "staple"
) -> MergedRegions:
    """Compute the consensus of `raters`, which are in order of seniority."""
    matching = match_classes([drawing.names for drawing in raters])
    areas = []
    for drawing in raters:
        numbers = np.array([matching.numbers[name] for name in drawing.names], int)
        areas.append({n: shapely.union_all(drawing.outlines[numbers == n]) for n in set(numbers)})
    overlapping = {
        int(number)
        for rater_areas in areas
        for a, b in combinations(rater_areas, 2)
        if (rater_areas[a] & rater_areas[b]).area
        > _MAX_SLIVER_FRACTION * min(rater_areas[a].area, rater_areas[b].area)
        for number in (a, b)
    }
    ids = assign_proposal_ids([drawing.models for drawing in raters])
    merged = MergedRegions(warnings=matching.warnings + [SHARED_PROPOSAL_WARNING] * any(ids))
    for group in group_exclusive_classes(len(matching.names), overlapping):
        layers = [
            (rater, group.index(number) + 1, area)
            for rater, rater_areas in enumerate(areas)
            for number, area in sorted(rater_areas.items())
            if number in group
        ]
        names = [BACKGROUND, *(matching.names[number - 1] for number in group)]
        proposals = [
            _get_proposed_area(drawing, {n for n in drawing.names if matching.numbers[n] in group})
            for drawing in raters
        ]
        _merge_group(merged, layers, raters, names, method, ids, proposals)
    return merged


def _get_proposed_area(drawing: RaterRegions, names: set[str]) -> Geometry:
    outlines = zip(drawing.outlines, drawing.names, drawing.is_proposed, strict=False)
    parts = [outline for outline, name, is_proposed in outlines if is_proposed and name in names]
    return shapely.union_all([shapely.Polygon(), *parts])


def _merge_group(
    merged: MergedRegions,
    layers: list[tuple[int, int, Geometry]],
    drawings: Sequence[RaterRegions],
    names: list[str],
    method: ConsensusMethod,
    proposal_ids: Sequence[int],
    proposed_areas: Sequence[Geometry],
) -> None:
    box = shapely.box(*shapely.total_bounds([a for *_, a in layers]) if layers else (0, 0, 1, 1))
    layers = layers + [
        (rater, NO_VOTE, drawing.unreviewed_area)
        for rater, drawing in enumerate(drawings)
        if not drawing.unreviewed_area.is_empty
    ]
    proposed = {r: a for r, a in enumerate(proposed_areas) if proposal_ids[r] and not a.is_empty}
    faces, is_inside = _polygonize_faces([box, *(area for *_, area in layers), *proposed.values()])
    faces, is_inside = faces[is_inside[0]], is_inside[1:, is_inside[0]]
    is_proposed = np.zeros((len(drawings), len(faces)), bool)
    is_inside, is_proposed[list(proposed)] = np.split(is_inside, [len(layers)])
    face_votes = np.zeros((len(drawings), len(faces)), int)
    for (rater, vote, _), inside in zip(layers, is_inside, strict=True):
        face_votes[rater, inside] = vote
    ids = infer_proposal_ids(face_votes.T > 0, is_proposed.T, proposal_ids)
    face_votes = mark_repeated_votes(face_votes.T, ids, len(names)).T
    rows, inverse = find_unique_rows(list(face_votes - NO_VOTE))
    votes, counts = rows + NO_VOTE, np.bincount(inverse, shapely.area(faces))
    fitted = estimate_rater_performance(votes, counts, len(names), method)
    classes, review, probabilities, disputed = (
        part[inverse] for part in fitted.decide_classes(votes)
    )
    for number, name in enumerate(names[1:], 1):
        merged.outlines += [(polygon, name) for polygon in _merge_faces(faces[classes == number])]
    merged.review += _merge_faces(faces[review])
    ties = shapely.STRtree(shapely.point_on_surface(faces[review]))
    merged.disputed += [
        (polygon, bool(ties.query(polygon, "contains").size))
        for polygon in _merge_faces(faces[disputed])
    ]
    has_votes = probabilities[:, 1:].any(axis=1)
    merged.probabilities.append(
        MeasuredOutlines(faces[has_votes], names[1:], probabilities[has_votes, 1:])
    )
    merged.scores.append(EstimateScores(names, fitted, votes, counts))


def _polygonize_faces(areas: Sequence[Geometry]) -> tuple[Array, Array]:
    """Return the faces of the overlay of `areas`, and an areas x faces containment matrix."""
    faces = shapely.get_parts(shapely.polygonize([shapely.union_all(shapely.boundary(areas))]))
    x, y = shapely.get_coordinates(shapely.point_on_surface(faces)).T
    return faces, shapely.contains_xy(np.asarray(areas)[:, None], x, y)


def _merge_faces(faces: Array) -> list[Geometry]:
    return extract_polygons(shapely.union_all(faces))
