"""Merging raters' labels from files or arrays, which all lie on one slide."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count

import numpy as np
import shapely

from delineo_engine.algorithms.consensus.class_names import is_ignored_class, is_unnamed
from delineo_engine.algorithms.consensus.objects import NUCLEUS_CLASS_NAME, RaterNuclei
from delineo_engine.algorithms.consensus.regions import RaterRegions, merge_regions
from delineo_engine.algorithms.consensus.staple import ConsensusMethod
from delineo_engine.core.errors import ArgumentError
from delineo_engine.core.label_class import REVIEW_CLASS, UNNAMED_CLASS_PREFIX, LabelKind
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.provenance import Provenance, SourceKind
from delineo_engine.core.slides.labels import (
    ClassTable,
    MeasuredOutlines,
    SlideLabels,
    is_nucleus_sized,
)
from delineo_engine.core.slides.nuclei import Nuclei, Origin, rebatch_nuclei
from delineo_engine.core.slides.shapes import Geometry, Shape, extract_polygons, make_valid_area
from delineo_engine.core.slides.spool import spool_nuclei
from delineo_engine.review.merging.slide_labels import MergedDrawings


class OutlineConsensus:
    def __init__(
        self,
        raters: Iterable[SlideLabels],
        method: ConsensusMethod = "staple",
        ignore: str | None = None,
        on_progress: ProgressCallback = ignore_progress,
    ) -> None:
        """The most senior rater comes first. `ignore` names the class that is not reviewed."""
        if ignore == "0":
            raise ArgumentError(
                "Outside an outline is always background, so 0 cannot be ignored.", "ignore"
            )
        self._ignore, self._colours = ignore, dict[tuple[LabelKind, str], str]()
        self._ids_are_values = True
        drawn, has_marks, provenances = [], False, []
        for rank, labels in enumerate(raters):
            self._single_rater_labels = None if rank else labels
            for each in labels.classes.values():
                self._colours.setdefault((each.kind, each.name), each.colour)
            has_marks |= not all(shape.geometry.area for shape in labels.shapes)
            provenances.append(labels.provenance)
            self._ids_are_values &= labels.ids_are_values
            drawn.append(_split_rater_labels(labels, rank, ignore))
        self.provenance = Provenance.from_merge(provenances, method)
        regions = [own for own, _ in drawn]
        self._unreviewed_polygons = extract_polygons(
            shapely.intersection_all([each.unreviewed_area for each in regions])
        )
        self._merged = MergedDrawings(drawn, method, on_progress)
        self.scores = self._merged.scores or merge_regions(regions, method).scores
        self.warnings = self._merged.warnings
        if has_marks and not self._single_rater_labels:
            self.warnings.append("Points and lines have no area, and were left out.")

    def build_labels(self) -> SlideLabels:
        """Build the consensus labels. Areas that no rater reviewed get the ignored class."""
        if self._single_rater_labels:
            return replace(self._single_rater_labels, provenance=self.provenance)
        classes = ClassTable()

        def class_id(kind: LabelKind, name: str) -> int:
            return classes.get_or_create_id(kind, name, self._colours.get((kind, name)))

        ignore = str(self._ignore)
        name = f"{UNNAMED_CLASS_PREFIX} {ignore}" if ignore.isdecimal() else ignore
        shapes, nuclei = self._merged.assign_class_ids(class_id)
        if self.provenance.has_unreviewed_output:
            shapes = [replace(shape, origin=Origin.MODEL) for shape in shapes]
            nuclei = (batch.replace_fields(origin=Origin.MODEL) for batch in nuclei)
        shapes += [
            Shape(polygon, class_id("region", name)) for polygon in self._unreviewed_polygons
        ]
        if self._ids_are_values:
            names = [each.name for each in classes.by_id.values() if is_unnamed(each.name)]
            nuclei = _number_nuclei(nuclei, {int(name.split()[1]) for name in names})
        return SlideLabels(
            classes.by_id, shapes, spool_nuclei(nuclei), self.provenance, self._ids_are_values
        )

    def build_review_labels(self) -> SlideLabels:
        ties = [areas[tied] for areas, tied in self._merged.nuclei.iterate_disputes()]
        marked = shapely.disjoint_subset_union_all([*self._merged.regions.review, *chain(*ties)])
        classes = ClassTable()
        shapes = [
            Shape(p, classes.get_or_create_id("region", REVIEW_CLASS))
            for p in extract_polygons(marked)
        ]
        return SlideLabels(classes.by_id, shapes, [], self.provenance)

    def iter_probabilities(self) -> Iterator[MeasuredOutlines]:
        return chain(
            self._merged.regions.probabilities, self._merged.nuclei.iterate_probabilities()
        )


def _number_nuclei(batches: Iterable[Nuclei], reserved_values: set[int]) -> Iterator[Nuclei]:
    """Number from 1, so that nuclei and regions with `reserved_values` fit one label image."""
    values = (value for value in count(1) if value not in reserved_values)
    return (batch.replace_fields(id=np.fromiter(values, np.int64, len(batch))) for batch in batches)


def _split_rater_labels(
    labels: SlideLabels, rank: int, ignore: str | None
) -> tuple[RaterRegions, RaterNuclei]:
    """Split one rater's `labels` into regions and nuclei."""
    classes, nuclei = ClassTable.from_classes(labels.classes), RaterNuclei(rank)
    ignored = [each.id for each in labels.classes.values() if is_ignored_class(ignore, each.name)]
    regions, isolated_nuclei, skipped = list[tuple[Geometry, str, bool]](), list[Geometry](), []
    for shape in labels.shapes:
        name = labels.classes[shape.class_id].name
        if shape.class_id in ignored:
            skipped.append(shape.geometry)
        elif labels.ids_are_values:
            # The reader stores one value on distant components as a region.
            polygons = extract_polygons(shape.geometry)
            isolated_nuclei += filter(is_nucleus_sized, polygons)
            regions += [
                (polygon, name, False) for polygon in polygons if not is_nucleus_sized(polygon)
            ]
        elif shape.geometry.area:
            regions.append((shape.geometry, name, shape.is_from_model))
    cells = Nuclei.from_geometries(
        isolated_nuclei, class_id=classes.get_or_create_id("nucleus", NUCLEUS_CLASS_NAME)
    )
    has_model_nuclei = False
    for batch in rebatch_nuclei(chain([cells], labels.nuclei)):
        origins = batch.records["origin"]
        has_model_nuclei |= bool(np.isin(origins, (Origin.MODEL, Origin.REVIEWED_MODEL)).any())
        skip = np.isin(batch.records["class_id"], ignored)
        if labels.ids_are_values and ignore and ignore.isdecimal():
            skip |= batch.records["id"] == int(ignore)
        skipped += list(batch.select_by_mask(skip).to_geometries())
        nuclei.add_batch(batch.select_by_mask(~skip), classes.by_id)
    nuclei.unreviewed_area = make_valid_area(shapely.union_all(skipped))
    outlines = np.array([outline for outline, *_ in regions], object)
    names, is_proposed = [each[1] for each in regions], [each[2] for each in regions]
    # A file does not say which kind of object a model proposes, so its objects must show that.
    models = labels.provenance.models if labels.provenance.source == SourceKind.PROPOSED else ()
    is_empty = not (regions or nuclei.names)
    nuclei.models = models if has_model_nuclei or is_empty else ()
    region_models = models if any(is_proposed) or is_empty else ()
    return RaterRegions(outlines, names, nuclei.unreviewed_area, region_models, is_proposed), nuclei
