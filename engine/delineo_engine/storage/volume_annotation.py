"""One rater's stored annotation of a volume."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from delineo_engine.core.arrays import Array, Box3, compute_relative_box, intersect_boxes
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.label_class import ClassCategory
from delineo_engine.core.provenance import (
    APPROVING_VERDICTS,
    IMPORTED,
    Provenance,
    combine_provenance,
)
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.storage.annotation_protocol import AnnotationProtocol
from delineo_engine.storage.class_roles import is_organ
from delineo_engine.storage.history import History, format_step_layer
from delineo_engine.storage.marks import VolumeMarks
from delineo_engine.storage.markup_store import MarkupStore
from delineo_engine.storage.project import Project
from delineo_engine.storage.provenance_store import ProvenanceStore, StoredProvenance
from delineo_engine.storage.run_settings import RunSettings, convert_to_spans
from delineo_engine.storage.runs import NEGATIVE_VERDICTS, Runs, Verdict
from delineo_engine.storage.segment_terminology import read_terminology, write_terminology
from delineo_engine.storage.steps import StepKind
from delineo_engine.storage.voxel_store import DRAWN, ERASED, UNTOUCHED, VoxelStore

if TYPE_CHECKING:
    from delineo_engine.models.card import Structure
    from delineo_engine.models.inference.volume import VolumeResult
    from delineo_engine.models.registry import Model

_VALUES_LAYER = "values"
"""The number that each imported class had in its label image."""


class VolumeAnnotation(AnnotationProtocol):
    def __init__(self, project: Project, volume: Volume, history: History | None = None) -> None:
        """The volume is added to the project, unless its case's `history` is given."""
        if history is None:
            case = project.add_case(volume)
            volume, history = project.bind_image(case, volume), project.open_history(case)
        self.project, self.volume, self.history = project, volume, history
        self.classes = project.label_sets.open_for_history(history)
        self.runs = Runs(self.history)
        self.masks = VoxelStore(self.history, volume.shape)
        self.markups = MarkupStore(history)
        self.marks = VolumeMarks(self.history)
        self.stored_provenance = ProvenanceStore(self.history)

    @property
    def image(self) -> Volume:
        return self.volume

    @property
    def whole_box(self) -> Box3:
        z, y, x = (slice(0, side) for side in self.volume.shape)
        return z, y, x

    def store_run(
        self,
        model: "Model",
        result: "VolumeResult",
        region: Box3,
        crf: bool,
        companions: Mapping[str, Volume] | None = None,
    ) -> list[Segment]:
        """A run that was computed on `region`, as one undo step. Returns each structure's mask.

        It replaces the same model's earlier unreviewed output, outside `region` too.
        """
        from delineo_engine.storage.run_replacement import plan_replacement

        card, spans = model.card, convert_to_spans(region)
        segments, outputs = [], []
        # In the settings, so that a run with other sequences is not taken for a repeat.
        fingerprints = {name: each.fingerprint for name, each in (companions or {}).items()}
        chunks = {("state", "doubts"): json.dumps(result.uncertain_voxels_zyx).encode()}
        with self.history.record_step(f"run {card.name}", StepKind.RUN):
            for structure, segment in zip(card.structures, result.segments, strict=True):
                label = self.classes.get_or_create_class("volume", structure.name)
                self.classes.require_unlocked(label.id)
                self.classes.mark_used(label.id)
                box = intersect_boxes(segment.box, region)
                mask = segment.mask[compute_relative_box(box, segment.box)]
                segments.append(replace(segment, colour=label.colour, box=box, mask=mask))
                chunks |= self.masks.encode_run_chunks(label.id, box, mask)
                self._store_category(label.id, structure, card.structures)
                settings = RunSettings(
                    kind=structure.kind,
                    crf=crf,
                    box=spans,
                    value=structure.value,
                    sequences=tuple(sorted(fingerprints.items())),
                )
                outputs.append((label.id, settings))
            earlier_runs = plan_replacement(self, card.name, region)
            run, *_ = self.runs.start_multiclass_run(card.name, model.version, outputs)
            if not self.runs.is_complete(run):
                for earlier in earlier_runs:
                    if earlier.id != run.id:
                        self.runs.update_run(earlier)
                self.marks["reviewed"] = []
                self.runs.add_results(run, chunks, complete=True)
        provenance = Provenance.from_model(run.model_reference)
        return [replace(segment, provenance=provenance) for segment in segments]

    def _store_category(
        self, class_id: int, structure: "Structure", structures: Sequence["Structure"]
    ) -> None:
        """A lesion inside an organ is a lesion, and one inside another lesion is its sub-region."""
        parent = next((each for each in structures if each.name == structure.parent), None)
        if parent and parent.kind == structure.kind == "lesion":
            parent_id = self.classes.get_or_create_class("volume", parent.name).id
            self.classes.set_category(class_id, ClassCategory.SUBREGION, parent_id)
        else:
            self.classes.set_category(class_id, ClassCategory(structure.kind))

    def list_classifiers(self) -> list[str]:
        return []

    def read_uncertain_points_zyx(self) -> list[list[int]]:
        """Return the latest run's uncertain voxel indices, in descending order of uncertainty."""
        chunks = [
            self.history.read_chunk(format_step_layer(run.id, "state"), "doubts")
            for run in self.runs.list_runs()[-1:]
        ]
        return [point for data in chunks for point in json.loads(data or "[]")]

    def read_hand_drawn(self, class_id: int, box: Box3) -> Array:
        """The voxels of `box` that were painted in the window. An imported class has none."""
        is_imported = self.get_stored_provenance(class_id) is not None
        return np.asarray((self.masks.read_edit_marks(class_id, box) == DRAWN) & (not is_imported))

    def paint_voxels(
        self, label: str, class_id: int, box: Box3, mask: Array, erase: bool = False
    ) -> None:
        """Draw or erase voxels in `box`. All manual edits use this. Locked classes are excluded."""
        with self.history.record_step(label):
            self.classes.require_unlocked(class_id)
            self.classes.mark_used(class_id)
            for locked in [] if erase else self.classes.list_locked_ids():
                mask = mask & ~self.masks.read_mask(locked, box)
            self.masks.write_edit_marks(class_id, box, mask, ERASED if erase else DRAWN)
            if not erase and mask.any() and self.runs.get_verdict() == Verdict.NO_LESION:
                self.runs.set_verdict(None)

    def apply_mask_change(
        self, label: str, class_id: int, box: Box3, before: Array, after: Array
    ) -> None:
        """Store the voxels that differ between `before` and `after` as manual edits."""
        with self.history.record_step(label):
            self.paint_voxels(label, class_id, box, after & ~before)
            self.paint_voxels(label, class_id, box, before & ~after, erase=True)

    def apply_verdict(self, verdict: Verdict) -> None:
        """'No lesion' also removes model output, and is refused if a person outlined a lesion."""
        with self.history.record_step(f"mark {verdict}", StepKind.from_verdict(verdict)):
            for class_id in self.masks.list_class_ids() if verdict == Verdict.NO_LESION else []:
                if is_organ(self, self.classes.get_classes_by_id()[class_id]):
                    self._remove_unreviewed_organ(class_id)
                else:
                    self._erase_proposed_lesions(class_id)
            self.runs.set_verdict(verdict)

    def mark_reviewed(self, box: Box3) -> None:
        with self.history.record_step("mark reviewed", StepKind.REVIEW):
            self.marks["reviewed"] = [*self.marks["reviewed"], intersect_boxes(box, self.whole_box)]
            if self.runs.get_verdict() in NEGATIVE_VERDICTS:
                self.runs.set_verdict(None)

    def list_reviewed_boxes(self) -> list[Box3]:
        """Return the marked boxes, or the whole volume if the case is approved without any."""
        if (verdict := self.runs.get_verdict()) in NEGATIVE_VERDICTS:
            return []
        return self.marks["reviewed"] or [self.whole_box] * (verdict is not None)

    def compute_reviewed_mask(self, box: Box3) -> Array:
        """Return the voxels of `box` in which the masks, and their absence, are reviewed."""
        mask = np.zeros([span.stop - span.start for span in box], bool)
        for boxes, value in ((self.list_reviewed_boxes(), True), (self.marks["ambiguous"], False)):
            for each in boxes:
                mask[compute_relative_box(intersect_boxes(each, box), box)] = value
        return mask

    def read_segments(self) -> list[Segment]:
        classes, values = self.classes.get_classes_by_id(), self.history.read_layer(_VALUES_LAYER)
        model_values = {
            run.class_id: run.settings.value for run in self.runs.list_runs() if run.settings.value
        }
        segments = []
        for class_id in self.masks.list_class_ids():
            box, label = self.masks.compute_bounding_box(class_id), classes[class_id]
            value = json.loads(values.get(str(class_id), "null")) or model_values.get(class_id)
            mask, provenance = (
                self.masks.read_mask(class_id, box),
                self.get_class_provenance(class_id),
            )
            terminology = read_terminology(self.history, label)
            segments.append(
                Segment(label.name, label.colour, box, mask, value, provenance, terminology)
            )
        return segments

    def get_provenance(self) -> Provenance:
        """Of all classes, including those for which a model proposed an empty mask."""
        class_ids = {*self.masks.list_class_ids(), *(run.class_id for run in self.runs.list_runs())}
        provenance = combine_provenance(map(self.get_class_provenance, sorted(class_ids)))
        return replace(provenance, verdict=self.runs.get_verdict())

    def get_class_provenance(self, class_id: int) -> Provenance:
        box, verdict = self.masks.compute_bounding_box(class_id), self.runs.get_verdict()
        mask, parts = self.masks.read_mask(class_id, box), []
        proposed = mask & (self.masks.read_edit_marks(class_id, box) != DRAWN)
        runs = [run for run in self.runs.list_runs() if run.class_id == class_id]
        stored = self.get_stored_provenance(class_id)
        if runs and (stored is None or proposed.any()):
            proposal = Provenance.from_model(*sorted({run.model_reference for run in runs}))
            parts.append(replace(proposal, is_edited=self.masks.differs_from_runs(class_id)))
        if stored:
            is_edited = stored.digest not in ("", self._compute_digest(class_id))
            parts.append(
                replace(stored.provenance, is_edited=stored.provenance.is_edited or is_edited)
            )
            proposed = mask if stored.provenance.has_unreviewed_output else proposed
        provenance = combine_provenance(parts)
        is_unreviewed = provenance.has_unreviewed_output and (
            verdict not in APPROVING_VERDICTS
            or bool((proposed & ~self.compute_reviewed_mask(box)).any())
        )
        return replace(provenance, has_unreviewed_output=is_unreviewed, verdict=verdict)

    def get_stored_provenance(self, class_id: int) -> StoredProvenance | None:
        """Project formats 1 and 2 recorded only the label value of an imported class."""
        was_imported = self.history.read_chunk(_VALUES_LAYER, str(class_id)) is not None
        default = StoredProvenance(IMPORTED) if was_imported else None
        return self.stored_provenance.read_record(class_id) or default

    def store_provenance(self, class_id: int, provenance: Provenance) -> None:
        """Call inside the undo step that writes the class's mask, after writing it."""
        record = StoredProvenance(provenance, self._compute_digest(class_id))
        self.stored_provenance.write_record(record, class_id)

    def _compute_digest(self, class_id: int) -> str:
        box = self.masks.compute_bounding_box(class_id)
        bits = np.packbits(self.masks.read_mask(class_id, box))
        return hashlib.sha256(repr(box).encode() + bits.tobytes()).hexdigest()

    def add_segments(self, segments: Sequence[Segment]) -> None:
        """Import as one undo step, replacing a class's model output and keeping manual edits."""
        from delineo_engine.storage.run_replacement import record_review

        with self.history.record_step("import", StepKind.IMPORT):
            for run in record_review(self):
                self.runs.update_run(run)
            names: list[str] = []
            for segment in segments:
                names.append(segment.name.strip().casefold())
                repeat = names.count(names[-1])
                name = (
                    f"{segment.name} ({repeat})"
                    if repeat > 1
                    else segment.name.strip() or "Segment"
                )
                class_id = self.classes.get_or_create_class("volume", name, segment.colour).id
                box = self.masks.compute_bounding_box(class_id)
                proposed = self.masks.read_mask(class_id, box) & (
                    self.masks.read_edit_marks(class_id, box) == UNTOUCHED
                )
                self.paint_voxels("import", class_id, box, proposed, erase=True)
                provenance = segment.provenance
                if class_id in self.masks.list_class_ids():
                    provenance = combine_provenance(
                        [self.get_class_provenance(class_id), provenance]
                    )
                    provenance = replace(provenance, is_edited=True)
                self.masks.write_edit_marks(class_id, segment.box, segment.mask, DRAWN)
                self.store_provenance(class_id, provenance)
                self.history.write_chunk(
                    _VALUES_LAYER, str(class_id), json.dumps(segment.value).encode()
                )
                if segment.terminology:
                    label = self.classes.get_classes_by_id()[class_id]
                    write_terminology(self.history, label, segment.terminology)
            self.marks["reviewed"] = []
            self.runs.set_verdict(None)

    def _erase_proposed_lesions(self, class_id: int) -> None:
        box, name = (
            self.masks.compute_bounding_box(class_id),
            self.classes.get_classes_by_id()[class_id].name,
        )
        stored = self.get_stored_provenance(class_id)
        if self.read_hand_drawn(class_id, box).any():
            raise InvalidStateError(
                f"'{name}' was drawn by hand here. Erase it first, or accept it."
            )
        if stored and (
            not stored.provenance.has_unreviewed_output
            or self.get_class_provenance(class_id).is_edited
        ):
            raise InvalidStateError(
                f"'{name}' was imported or corrected, and counts as a lesion. Delete it first, "
                "or mark its class as an organ in the Measure tab."
            )
        self.paint_voxels(
            "no lesion", class_id, box, self.masks.read_mask(class_id, box), erase=True
        )

    def _remove_unreviewed_organ(self, class_id: int) -> None:
        """'No lesion' is no review of an organ's contour, and no evidence that it is absent.

        So the proposal is removed without ERASED marks, which training would take as background.
        """
        from delineo_engine.storage.run_replacement import record_review

        provenance = self.get_class_provenance(class_id)
        if provenance.is_edited or not provenance.has_unreviewed_output:
            return
        runs = [run for run in record_review(self) if run.class_id == class_id]
        if self.list_reviewed_boxes() or any(run.settings.reviewed_boxes for run in runs):
            return
        self.classes.require_unlocked(class_id)
        for run in runs:
            self.runs.remove_run(run)
        box = self.masks.compute_bounding_box(class_id)
        self.masks.write_edit_marks(class_id, box, self.masks.read_mask(class_id, box), UNTOUCHED)
