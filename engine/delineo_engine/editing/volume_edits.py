"""Changes to a whole class of a volume, computed first and applied afterwards."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from delineo_engine.algorithms import morphology as operations
from delineo_engine.core.arrays import Array, Box3
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.volumes.frame import Section, VolumeFrame
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.editing.cleanup import CleanupOperation
from delineo_engine.storage.volume_annotation import VolumeAnnotation

if TYPE_CHECKING:
    from delineo_engine.models.prompting.sam import PromptSegmenter


@dataclass(frozen=True, eq=False)
class VolumeChange:
    label: str
    class_id: int
    box: Box3
    before: Array
    after: Array

    def apply(self, annotation: VolumeAnnotation) -> None:
        annotation.apply_mask_change(self.label, self.class_id, self.box, self.before, self.after)


def clean_up_mask(
    annotation: VolumeAnnotation, class_id: int, operation: CleanupOperation, size: float
) -> VolumeChange:
    """`size` is in millimetres, or in voxels where the geometry is unknown."""
    frame = VolumeFrame(annotation.volume)
    box, before = read_class_mask(
        annotation, class_id, np.ceil(2 * size / np.array(frame.spacing)) + 1
    )
    match operation:
        case CleanupOperation.FILL_HOLES:
            # Slice by slice, as a reader sees holes: a vessel runs right through an organ.
            axis = frame.orientation.axes[0]
            after = np.stack([operations.fill_holes(p) for p in np.moveaxis(before, axis, 0)], axis)
        case CleanupOperation.REMOVE_ISLANDS:
            after = operations.remove_islands(before, math.pi * size**3 / 6, frame.spacing)
        case CleanupOperation.SMOOTH:
            after = operations.smooth_mask(before, size, frame.spacing)
        case CleanupOperation.GROW | CleanupOperation.SHRINK:
            after = operations.grow_mask(
                before, size if operation == CleanupOperation.GROW else -size, frame.spacing
            )
    return VolumeChange(operation, class_id, box, before, after)


def propagate_section(
    prompter: "PromptSegmenter",
    voxels: Array,
    section: Section,
    seed: Array,
    window_wl: tuple[float, float] | None,
    on_progress: ProgressCallback,
) -> Segment:
    """Propagate the `seed` mask from `section` through the parallel sections."""
    from delineo_engine.models.prompting.propagation import propagate_mask

    order = [section.axis, *section.in_plane_axes]
    spacing = [section.frame.spacing[axis] for axis in order]
    start = section.through_voxel[section.axis]
    mask = propagate_mask(
        prompter, voxels.transpose(order), start, seed, spacing, on_progress, window_wl
    )
    return Segment.from_dense_mask("", None, mask.transpose(np.argsort(order)))


def read_class_mask(
    annotation: VolumeAnnotation, class_id: int, margin: Array
) -> tuple[Box3, Array]:
    """An unlocked class's mask, in a box `margin` voxels larger than it."""
    annotation.classes.require_unlocked(class_id)
    if class_id not in annotation.masks.list_class_ids():
        raise InvalidStateError(
            f"There is no '{annotation.classes.get_classes_by_id()[class_id].name}' here yet."
        )
    z, y, x = (
        slice(max(span.start - int(extra), 0), min(span.stop + int(extra), side))
        for span, extra, side in zip(
            annotation.masks.compute_bounding_box(class_id),
            margin,
            annotation.volume.shape,
            strict=True,
        )
    )
    return (z, y, x), annotation.masks.read_mask(class_id, (z, y, x))
