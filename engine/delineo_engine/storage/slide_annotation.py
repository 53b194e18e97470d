"""One rater's stored annotation of a slide."""

import hashlib
from dataclasses import replace
from typing import Literal

import numpy as np
import shapely

from delineo_engine.core.provenance import APPROVING_VERDICTS, Provenance, combine_provenance
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.slides.nuclei import NO_NUCLEI, Origin
from delineo_engine.core.slides.shapes import Geometry, make_valid_area
from delineo_engine.core.slides.slide import Slide
from delineo_engine.io.annotations.provenance_fields import parse_model_reference
from delineo_engine.storage.annotation_protocol import AnnotationProtocol
from delineo_engine.storage.hidden_features import add_hidden_features, read_hidden_features
from delineo_engine.storage.history import History
from delineo_engine.storage.marks import SlideMarks
from delineo_engine.storage.markup_store import MarkupStore
from delineo_engine.storage.nuclei_store import MANUAL_LAYER_ID, NucleiStore
from delineo_engine.storage.nucleus_attributes import NucleusAttributeStore
from delineo_engine.storage.project import Project
from delineo_engine.storage.provenance_store import ProvenanceStore, StoredProvenance
from delineo_engine.storage.runs import ACCEPTED_LAYER, NEGATIVE_VERDICTS, Runs, Verdict
from delineo_engine.storage.shape_store import ShapeStore
from delineo_engine.storage.steps import StepKind


class SlideAnnotation(AnnotationProtocol):
    def __init__(self, project: Project, slide: Slide, history: History | None = None) -> None:
        """The slide is added to the project, unless its case's `history` is given."""
        if history is None:
            case = project.add_case(slide)
            slide, history = project.bind_image(case, slide), project.open_history(case)
        self.slide, self.history = slide, history
        self.classes = project.label_sets.open_for_history(history)
        self.runs = Runs(history)
        self.nuclei = NucleiStore(history, slide.size_wh)
        self._attributes = NucleusAttributeStore(history)
        self.shapes = ShapeStore(history)
        self.markups = MarkupStore(history)
        self.marks = SlideMarks(history)
        self.stored_provenance = ProvenanceStore(history)

    @property
    def image(self) -> Slide:
        return self.slide

    @property
    def whole_area(self) -> Geometry:
        return shapely.box(*self.slide.bounds)

    def apply_verdict(self, verdict: Verdict, area: Geometry | None = None) -> None:
        """Apply `verdict`. Accepting an `area` marks it as reviewed and sets no case verdict."""
        with self.history.record_step(f"mark {verdict}", StepKind.from_verdict(verdict)):
            if verdict in (Verdict.ACCEPTED, Verdict.NO_LESION):
                reviewed = (
                    self._get_partial_review_area() or self.whole_area if area is None else area
                )
                self.nuclei.accept_area(reviewed)
                self.marks["nucleus"], self.marks["region"] = self._extend_reviewed_areas(area)
                if verdict == Verdict.NO_LESION:
                    self.shapes.replace_shapes(self.shapes.filter_by_origin(Origin.MODEL), [])
                self.shapes.accept_area(reviewed)
            else:
                self.runs.revoke_acceptance()
                self.shapes.revoke_acceptance()
                # Keep a partial review, or a later acceptance would cover the whole slide.
                if verdict == Verdict.REJECTED and not self._get_partial_review_area():
                    self.marks["nucleus"] = self.marks["region"] = shapely.MultiPolygon()
            if area is None or verdict != Verdict.ACCEPTED:
                self.runs.set_verdict(verdict)
            elif self.runs.get_verdict() in NEGATIVE_VERDICTS:
                self.runs.set_verdict(None)

    def compute_reviewed_area(self, kind: Literal["nucleus", "region"]) -> Geometry:
        """Return the area in which labels of `kind`, and their absence, are reviewed."""
        area = (
            shapely.MultiPolygon()
            if self.runs.get_verdict() in NEGATIVE_VERDICTS
            else self.marks[kind]
        )
        if self.marks["region"].is_empty and self.runs.get_verdict() == Verdict.ACCEPTED:
            area = self._extend_reviewed_areas(None)[
                kind == "region"
            ]  # Format 1 kept only the verdict.
        if kind == "region":
            area -= self.shapes.compute_unreviewed_area()
        return make_valid_area(area - self.marks["ambiguous"])

    def _get_partial_review_area(self) -> Geometry | None:
        """Return the reviewed area, or None if it is empty or covers the whole slide."""
        marked = self.marks["region"]
        return None if marked.is_empty or marked.covers(self.whole_area) else marked

    def _extend_reviewed_areas(self, area: Geometry | None) -> tuple[Geometry, Geometry]:
        """Return the reviewed areas for nuclei and for regions after accepting `area`.

        If `area` is None, a partial review is not extended to the whole slide.
        """
        nuclei, regions = self.marks["nucleus"], self.marks["region"]
        analysed = self.nuclei.compute_analysed_area()
        if area is None and self._get_partial_review_area():
            return nuclei | analysed & regions, regions
        may_widen = area is not None or nuclei.is_empty
        area = make_valid_area(self.whole_area & (self.whole_area if area is None else area))
        # An area with no model run and no drawn nuclei does not count as reviewed for nuclei.
        if (area & analysed).area:
            nuclei |= area & analysed
        elif may_widen and any(
            shapely.intersects_xy(area, batch.centres).any()
            for batch in self.nuclei.iter_batches(area.bounds)
        ):
            nuclei |= area
        return nuclei, regions | area

    def read_labels(self) -> SlideLabels:
        shapes, provenance = self.shapes.list_shapes(), self.get_provenance()
        return SlideLabels(
            self.classes.get_classes_by_id(),
            shapes,
            self._attributes.attach_attributes(self.nuclei.iter_batches()),
            provenance,
            hidden_features=read_hidden_features(self.history),
        )

    def get_provenance(self) -> Provenance:
        """Reads no nuclei of a run. Each object's `Origin` has its own review state."""
        models = {run.model_reference for run in self.runs.list_runs()}
        models |= set(map(parse_model_reference, self.nuclei.get_classifier_names()))
        parts = [Provenance.from_model(*sorted(models))] if models else []
        if stored := self.stored_provenance.read_record():
            parts.append(stored.provenance)
        provenance, verdict = combine_provenance(parts), self.runs.get_verdict()
        return replace(
            provenance,
            has_unreviewed_output=bool(self.shapes.filter_by_origin(Origin.MODEL))
            or (provenance.has_unreviewed_output and verdict not in APPROVING_VERDICTS),
            is_edited=provenance.is_edited or self._has_manual_edits(),
            verdict=verdict,
            is_complete=provenance.is_complete and not self.has_unfinished_run(),
        )

    def store_provenance(self, provenance: Provenance) -> None:
        """Call inside the undo step that writes imported or merged labels, after writing them."""
        self.stored_provenance.write_record(StoredProvenance(provenance, self._compute_digest()))

    def _has_manual_edits(self) -> bool:
        """Since the last import or merge, or else above the model runs."""
        if stored := self.stored_provenance.read_record():
            return stored.digest != self._compute_digest()
        drawn = [
            shape for shape in self.shapes.filter_by_origin(Origin.HAND).values() if shape.class_id
        ]
        return bool(
            self.runs.list_runs()
            and (drawn or self.shapes.list_erased_areas() or self.nuclei.has_manual_edits())
        )

    def _compute_digest(self) -> str:
        digest = hashlib.sha256(self.nuclei.get_revision())
        for shape in self.shapes.list_shapes():
            digest.update(
                f"{shape.class_id} ".encode() + shape.geometry.wkb if shape.class_id else b""
            )
        return digest.hexdigest()

    def list_classifiers(self) -> list[str]:
        return sorted(self.nuclei.get_classifier_names())

    def has_unfinished_run(self) -> bool:
        """Return whether an incomplete run has an area that no run has processed."""
        stopped = [run for run in self.runs.list_runs() if not self.runs.is_complete(run)]
        if not stopped:
            return False
        requested_area = shapely.union_all([shapely.from_wkb(run.settings.area) for run in stopped])
        return bool((requested_area - self.nuclei.compute_analysed_area()).area > 1)

    def add_labels(self, labels: SlideLabels) -> list[str]:
        """Import `labels` as one undo step, skip duplicates, and return warnings."""
        with self.history.record_step("import", StepKind.IMPORT):
            earlier = (
                [stored.provenance] if (stored := self.stored_provenance.read_record()) else []
            )
            provenance = combine_provenance([*earlier, labels.provenance])
            provenance = replace(
                provenance, is_edited=provenance.is_edited or self._has_manual_edits()
            )
            ids = np.zeros(max(labels.classes) + 1, int)
            for each in labels.classes.values():
                if each.id:
                    ids[each.id] = self.classes.get_or_create_class(
                        each.kind, each.name, each.colour
                    ).id
                    self.classes.mark_used(int(ids[each.id]))
            present = {(shape.class_id, shape.geometry.wkb) for shape in self.shapes.list_shapes()}
            shapes = [replace(shape, class_id=int(ids[shape.class_id])) for shape in labels.shapes]
            shapes = [s for s in shapes if (s.class_id, s.geometry.wkb) not in present]
            self.shapes.replace_shapes([], shapes)
            repeat_count = len(labels.shapes) - len(shapes)
            add_hidden_features(self.history, labels.hidden_features)
            if any(shape.origin == Origin.MODEL for shape in shapes):
                self.runs.set_verdict(None)
            for batch in labels.nuclei:
                self._attributes.add_attributes(batch)
                new = self.nuclei.filter_duplicates(replace(batch, attributes=None))
                repeat_count += len(batch) - len(new)
                if len(new):
                    self.nuclei.replace_nuclei(
                        NO_NUCLEI, new.replace_fields(id=0, class_id=ids[new.records["class_id"]])
                    )
                    self.history.write_chunk(ACCEPTED_LAYER, str(MANUAL_LAYER_ID), None)
                    self.marks["nucleus"] = shapely.MultiPolygon()
                    self.runs.set_verdict(None)
            self.store_provenance(provenance)
        return [f"Skipped objects that the case already has: {repeat_count:,}."] * bool(
            repeat_count
        )
