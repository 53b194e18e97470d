"""The consensus and the disputes of several raters' versions of one slide."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Literal

import numpy as np
import shapely

from delineo_engine.algorithms.consensus.objects import RaterNuclei
from delineo_engine.algorithms.consensus.regions import RaterRegions
from delineo_engine.algorithms.consensus.scores import EstimateScores
from delineo_engine.algorithms.consensus.staple import ConsensusMethod
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.provenance import ModelReference, Provenance
from delineo_engine.core.slides.nuclei import (
    NO_NUCLEI,
    Nuclei,
    Origin,
    detect_duplicate_nuclei,
    rebatch_nuclei,
)
from delineo_engine.core.slides.shapes import Geometry, Shape, extract_polygons, make_valid_area
from delineo_engine.editing import slide_region_edits
from delineo_engine.review.merging.slide_labels import MergedDrawings
from delineo_engine.storage.slide_annotation import SlideAnnotation

_KINDS: tuple[Literal["nucleus", "region"], ...] = "nucleus", "region"


@dataclass(frozen=True, eq=False)
class SlideDispute:
    area: Geometry
    is_nuclear: bool
    is_tied: bool
    """Whether seniority broke a tie in any part of it."""


class SlideMerge:
    def __init__(
        self,
        annotations: Sequence[SlideAnnotation],
        method: ConsensusMethod,
        on_progress: ProgressCallback,
    ) -> None:
        """`annotations` are ordered by descending seniority."""
        self.annotations = annotations
        merged_from = [
            replace(annotation.get_provenance(), has_unreviewed_output=False)
            for annotation in annotations
        ]
        self._provenance = Provenance.from_merge(merged_from, method)
        self._classes = annotations[0].classes.get_classes_by_id()
        self._reviewed_areas = [
            {kind: annotation.compute_reviewed_area(kind) for kind in _KINDS}
            for annotation in annotations
        ]
        drawn = [
            (self._read_regions(rank), self._read_nuclei(rank)) for rank in range(len(annotations))
        ]
        self._merged = merged = MergedDrawings(drawn, method, on_progress)
        self.scores, self.warnings = merged.scores, merged.warnings
        entries = [SlideDispute(area, False, tied) for area, tied in merged.regions.disputed]
        for areas, ties in merged.nuclei.iterate_disputes():
            entries += map(SlideDispute, areas, repeat(True), ties.tolist())
        areas = np.array([each.area for each in entries], object)
        sizes = shapely.area(areas)
        order = np.lexsort((*shapely.bounds(areas).T[::-1], -sizes))[: np.count_nonzero(sizes >= 1)]
        self.disputes = [entries[index] for index in order]
        self.spatial_index = shapely.STRtree(areas[order])

    def get_image_kind(self, scores: EstimateScores) -> str:
        if scores.unit != "nuclei":
            return "Slide regions"
        return "Slide nuclei" if scores.first_scored_class else "Slide nucleus types"

    def write_consensus(self, consensus: SlideAnnotation) -> None:
        """Replace all contents of `consensus`. Call inside a history step."""
        ids = {(each.kind, each.name): each.id for each in self._classes.values()}
        shapes, nuclei = self._merged.assign_class_ids(lambda kind, name: ids.get((kind, name), 0))
        consensus.shapes.replace_shapes(
            consensus.shapes.query_bounds(consensus.slide.bounds), shapes
        )
        for old in rebatch_nuclei(consensus.nuclei.iter_batches()):
            consensus.nuclei.replace_nuclei(old, NO_NUCLEI)
        for new in nuclei:
            consensus.nuclei.replace_nuclei(NO_NUCLEI, new)
        consensus.store_provenance(self._provenance)
        for kind in _KINDS:
            consensus.marks[kind] = shapely.union_all(
                [reviewed_area[kind] for reviewed_area in self._reviewed_areas]
            )
        ambiguous_area = shapely.union_all(
            [annotation.marks["ambiguous"] for annotation in self.annotations]
        )
        consensus.marks["ambiguous"] = ambiguous_area - consensus.marks["region"]

    def apply_rater_version(
        self, consensus: SlideAnnotation, dispute_index: int, rater_index: int
    ) -> None:
        """Copy a rater's labels in a disputed area to `consensus`. Call inside a history step."""
        dispute, annotation = self.disputes[dispute_index], self.annotations[rater_index]
        reviewed_area = self._reviewed_areas[rater_index][
            "nucleus" if dispute.is_nuclear else "region"
        ]
        if (area := make_valid_area(dispute.area & reviewed_area)).is_empty:
            raise InvalidStateError(f"{annotation.history.author} did not review this area.")
        if dispute.is_nuclear:
            old, new = _find_nuclei_to_swap(consensus, annotation, dispute.area, reviewed_area)
            consensus.nuclei.replace_nuclei(old, new.replace_fields(id=0, origin=Origin.IMPORTED))
            return
        # Not painted, since a rater's classes may overlap and paint would cut one from the other.
        slide_region_edits.erase_regions(consensus, area)
        rater_objects = annotation.shapes.query_bounds(area.bounds).values()
        for class_id in {shape.class_id for shape in rater_objects} - {0}:
            given = shapely.union_all([s.geometry for s in rater_objects if s.class_id == class_id])
            if not (gained := make_valid_area(given & area)).is_empty:
                consensus.classes.require_unlocked(class_id)
                near = consensus.shapes.query_bounds(gained.bounds)
                own = {key: s for key, s in near.items() if s.class_id == class_id}
                joined = shapely.union_all([gained, *(s.geometry for s in own.values())])
                consensus.shapes.replace_shapes(
                    own, [Shape(p, class_id) for p in extract_polygons(joined)]
                )

    def describe_rater_version(self, dispute_index: int, rater_index: int) -> str:
        """Summarise a rater's labels in a disputed area."""
        dispute, annotation = self.disputes[dispute_index], self.annotations[rater_index]
        area = (
            dispute.area
            & self._reviewed_areas[rater_index]["nucleus" if dispute.is_nuclear else "region"]
        )
        if dispute.is_nuclear:
            near = annotation.nuclei.query_bounds(dispute.area.bounds)
            near = near.select_by_mask(
                detect_duplicate_nuclei(near, Nuclei.from_geometries([dispute.area]))
            )
            class_counts = Counter[int](near.records["class_id"].tolist())
            entries = [
                f"{count} {self._classes[each].name or 'unclassified'}"
                for each, count in class_counts.items()
            ]
        else:
            parts: dict[int, float] = defaultdict(float)
            for shape in annotation.shapes.query_bounds(dispute.area.bounds).values():
                parts[shape.class_id] += (shape.geometry & area).area / dispute.area.area
            entries = [
                f"{self._classes[c].name} {p:.0%}" for c, p in parts.items() if c and p > 0.005
            ]
        return ", ".join(entries) or "nothing" if area.area else "not reviewed"

    def _read_nuclei(self, rank: int) -> RaterNuclei:
        annotation, reviewed_area, drawn = (
            self.annotations[rank],
            self._reviewed_areas[rank]["nucleus"],
            RaterNuclei(rank),
        )
        shapely.prepare(reviewed_area)
        tile_keys = (
            []
            if reviewed_area.is_empty
            else annotation.nuclei.list_tile_addresses(reviewed_area.bounds)
        )
        for batch in rebatch_nuclei(
            annotation.nuclei.read_tile(disputed_area, cache_result=False)
            for disputed_area in tile_keys
        ):
            drawn.add_batch(
                batch.select_by_mask(shapely.intersects_xy(reviewed_area, batch.centres)),
                self._classes,
            )
        drawn.unreviewed_area = annotation.whole_area - reviewed_area
        drawn.models = _get_models(annotation, of_regions=False)
        return drawn

    def _read_regions(self, rank: int) -> RaterRegions:
        """An outline with no class marks an area of interest, and is no finding."""
        annotation, reviewed_area = self.annotations[rank], self._reviewed_areas[rank]["region"]
        shapes = [
            replace(shape, geometry=make_valid_area(shape.geometry & reviewed_area))
            for shape in annotation.shapes.list_shapes()
            if shape.class_id and self._classes[shape.class_id].kind == "region"
        ]
        shapes = [shape for shape in shapes if shape.geometry.area]
        outlines = np.array([shape.geometry for shape in shapes], object)
        names = [self._classes[shape.class_id].name for shape in shapes]
        return RaterRegions(
            outlines,
            names,
            make_valid_area(annotation.whole_area - reviewed_area),
            _get_models(annotation, of_regions=True),
            [shape.is_from_model for shape in shapes],
        )


def _get_models(annotation: SlideAnnotation, *, of_regions: bool) -> tuple[ModelReference, ...]:
    """The models that proposed regions, or else nuclei, by a run or in an imported file."""
    models = [
        run.model_reference
        for run in annotation.runs.list_runs()
        if run.is_region_run == of_regions
    ]
    if stored := annotation.stored_provenance.read_record():
        origins = (
            [[shape.origin for shape in annotation.shapes.list_shapes()]]
            if of_regions
            else (batch.records["origin"] for batch in annotation.nuclei.iter_batches())
        )
        if any(np.isin(each, (Origin.MODEL, Origin.REVIEWED_MODEL)).any() for each in origins):
            models += stored.provenance.models
    return tuple(models)


def _find_nuclei_to_swap(
    consensus: SlideAnnotation,
    annotation: SlideAnnotation,
    disputed_area: Geometry,
    reviewed_area: Geometry,
) -> tuple[Nuclei, Nuclei]:
    """Return the nuclei to remove and to add, including all parts of a split nucleus."""
    around = disputed_area.buffer(2 * disputed_area.area**0.5).bounds
    consensus_nuclei, rater_objects = (
        consensus.nuclei.query_bounds(around),
        annotation.nuclei.query_bounds(around),
    )
    rater_objects = rater_objects.select_by_mask(
        shapely.intersects_xy(reviewed_area, rater_objects.centres)
    )
    reach = spot = Nuclei.from_geometries([disputed_area])
    for _ in range(3):
        old, new = (
            each.select_by_mask(detect_duplicate_nuclei(each, reach))
            for each in (consensus_nuclei, rater_objects)
        )
        reach = Nuclei.concatenate_batches([spot, old, new])
    return old, new
