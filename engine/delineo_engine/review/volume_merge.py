"""The consensus and the disputes of several raters' versions of one volume."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.consensus.scores import EstimateScores
from delineo_engine.algorithms.consensus.segments import SegmentConsensus, compute_union_box
from delineo_engine.algorithms.consensus.staple import ConsensusMethod
from delineo_engine.core.arrays import Array, Box3, Voxel, compute_relative_box, intersect_boxes
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.volumes.segment import MaskBlock, Segment
from delineo_engine.storage.run_settings import convert_to_box
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from delineo_engine.storage.voxel_store import DRAWN, ERASED

_UNREVIEWED_CLASS = "\0"
"""No class can have this name."""


@dataclass(frozen=True, eq=False)
class VolumeDispute:
    block: MaskBlock
    is_tied: bool
    """Whether seniority broke a tie in any part of it."""

    @property
    def interior_voxel(self) -> Voxel:
        """The voxel deepest inside its largest slice."""
        k = int(self.block.mask.sum(axis=(1, 2)).argmax())
        depth = ndimage.distance_transform_edt(np.pad(self.block.mask[k], 1))[1:-1, 1:-1]
        at = (k, *np.unravel_index(depth.argmax(), depth.shape))
        z, y, x = np.add(self.block.start_zyx, at).tolist()
        return z, y, x


class VolumeMerge:
    def __init__(
        self,
        annotations: Sequence[VolumeAnnotation],
        method: ConsensusMethod,
        on_progress: ProgressCallback,
    ) -> None:
        """`annotations` are ordered by descending seniority."""
        self.annotations = annotations
        consensus = _compute_consensus(annotations, method, on_progress)
        self.scores, self.warnings = consensus.scores, consensus.warnings
        self._segments = [
            each for each in consensus.compute_segments() if each.name != _UNREVIEWED_CLASS
        ]
        self.disputed, self.tied = (
            consensus.compute_disputed_segment(),
            consensus.compute_review_segment(),
        )
        del consensus  # Free the raters' masks before labelling connected components.
        self.disputes = sorted(
            self._find_disputes(), key=lambda each: -np.count_nonzero(each.block.mask)
        )

    def get_image_kind(self, scores: EstimateScores) -> str:
        return self.annotations[0].volume.modality or "Scan"

    def write_consensus(self, consensus: VolumeAnnotation) -> None:
        """Replace all contents of `consensus`. Call inside a history step."""
        masks = consensus.masks
        for class_id in masks.list_class_ids():
            box = masks.compute_bounding_box(class_id)
            masks.write_edit_marks(class_id, box, masks.read_mask(class_id, box), ERASED)
        for each in self._segments:
            class_id = consensus.classes.get_or_create_class("volume", each.name).id
            masks.write_edit_marks(class_id, each.box, each.mask, DRAWN)
            # Only reviewed voxels have a vote, so none of the result is unreviewed model output.
            provenance = replace(each.provenance, has_unreviewed_output=False)
            consensus.store_provenance(class_id, provenance)
        consensus.marks["reviewed"] = [
            box for annotation in self.annotations for box in annotation.list_reviewed_boxes()
        ]
        consensus.marks["ambiguous"] = [
            box
            for annotation in self.annotations
            for box in annotation.marks["ambiguous"]
            if not np.any(
                [other.compute_reviewed_mask(box) for other in self.annotations], axis=0
            ).all()
        ]

    def apply_rater_version(
        self, consensus: VolumeAnnotation, dispute_index: int, rater_index: int
    ) -> None:
        """Copy a rater's labels in a disputed area to `consensus`. Call inside a history step."""
        block, annotation = self.disputes[dispute_index].block, self.annotations[rater_index]
        if not (reviewed_mask := block.mask & annotation.compute_reviewed_mask(block.box)).any():
            raise InvalidStateError(f"{annotation.history.author} did not review this area.")
        for class_id in {*consensus.masks.list_class_ids(), *annotation.masks.list_class_ids()}:
            consensus_mask, rater_mask = (
                each.masks.read_mask(class_id, block.box) for each in (consensus, annotation)
            )
            if (differs := reviewed_mask & (consensus_mask != rater_mask)).any():
                consensus.classes.require_unlocked(class_id)
                consensus.masks.write_edit_marks(class_id, block.box, differs & rater_mask, DRAWN)
                consensus.masks.write_edit_marks(
                    class_id, block.box, differs & consensus_mask, ERASED
                )

    def describe_rater_version(self, dispute_index: int, rater_index: int) -> str:
        """Summarise a rater's labels in a disputed area."""
        block, annotation = self.disputes[dispute_index].block, self.annotations[rater_index]
        if not annotation.compute_reviewed_mask(block.box)[block.mask].any():
            return "not reviewed"
        classes, masks = annotation.classes.get_classes_by_id(), annotation.masks
        parts = {
            c: masks.read_mask(c, block.box)[block.mask].mean() for c in masks.list_class_ids()
        }
        return ", ".join(f"{classes[c].name} {p:.0%}" for c, p in parts.items() if p) or "nothing"

    def _find_disputes(self) -> list[VolumeDispute]:
        if not self.disputed.mask.size:
            return []
        numbers, _ = ndimage.label(self.disputed.mask, np.ones((3, 3, 3)))
        ties: Box3 = compute_relative_box(
            intersect_boxes(self.tied.box, self.disputed.box), self.disputed.box
        )
        tied = set(np.unique(numbers[ties][self.tied.mask]).tolist()) if self.tied.mask.size else ()
        disputes = []
        for number, box in enumerate(ndimage.find_objects(numbers), 1):
            z, y, x = (a.start + b.start for a, b in zip(box, self.disputed.box, strict=True))
            disputes.append(
                VolumeDispute(MaskBlock((z, y, x), numbers[box] == number), number in tied)
            )
        return disputes


def _compute_consensus(
    annotations: Sequence[VolumeAnnotation], method: ConsensusMethod, on_progress: ProgressCallback
) -> SegmentConsensus:
    drawn = [annotation.read_segments() for annotation in annotations]
    window = compute_union_box([segment for rater_segments in drawn for segment in rater_segments])
    edit_masks: list[dict[str, MaskBlock]] = [{} for _ in annotations]
    start_zyx = window[0].start, window[1].start, window[2].start
    labelled_names = {segment.name for rater_segments in drawn for segment in rater_segments}
    for annotation, rater_segments, edits in zip(annotations, drawn, edit_masks, strict=True):
        for class_id in {run.class_id for run in annotation.runs.list_runs()}:
            label = annotation.classes.get_classes_by_id()[class_id]
            mask = _compute_edit_mask(annotation, class_id, window)
            edits[label.name] = MaskBlock(start_zyx, mask).crop_to_content()
            if class_id not in annotation.masks.list_class_ids() and label.name in labelled_names:
                empty = Segment.from_blocks(label.name, label.colour, [])
                rater_segments.append(
                    replace(empty, provenance=annotation.get_class_provenance(class_id))
                )
        if (unreviewed_mask := ~annotation.compute_reviewed_mask(window)).any():
            rater_segments.append(Segment(_UNREVIEWED_CLASS, None, window, unreviewed_mask))
    return SegmentConsensus(
        drawn, annotations[0].volume.shape, method, _UNREVIEWED_CLASS, on_progress, edit_masks
    )


def _compute_edit_mask(annotation: VolumeAnnotation, class_id: int, box: Box3) -> Array:
    """The voxels of `box` that the rater changed, or that no run for the class covered."""
    is_covered = np.zeros([span.stop - span.start for span in box], bool)
    for run in annotation.runs.list_runs():
        if run.class_id == class_id:
            is_covered[
                compute_relative_box(intersect_boxes(convert_to_box(run.settings.box), box), box)
            ] = True
    is_changed = annotation.masks.read_mask(class_id, box) != annotation.masks.read_proposal(
        class_id, box
    )
    return np.asarray(is_changed | ~is_covered)
