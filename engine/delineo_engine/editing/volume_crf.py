"""The CRF on a volume's masks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.crf.refinement import refine_mask, refine_probabilities
from delineo_engine.core.arrays import Array
from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.provenance import CRF
from delineo_engine.core.volumes.frame import VolumeFrame
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.editing.volume_edits import VolumeChange, read_class_mask
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from delineo_engine.storage.voxel_store import DRAWN, ERASED, UNTOUCHED

_CONTEXT_VOXELS = 24


def refine_class(
    annotation: VolumeAnnotation,
    voxels: Array,
    class_id: int,
    on_progress: ProgressCallback = ignore_progress,
) -> VolumeChange:
    """Corrections of model output stay fixed. Wholly hand-drawn components are refined."""
    box, before = read_class_mask(annotation, class_id, np.full(3, _CONTEXT_VOXELS))
    fixed = _find_corrections(before, annotation.masks.read_edit_marks(class_id, box))
    spacing = VolumeFrame(annotation.volume).spacing
    after = refine_mask(voxels[box], before, spacing=spacing, fixed=fixed, on_progress=on_progress)
    return VolumeChange("refine", class_id, box, before, after)


def _find_corrections(mask: Array, marks: Array) -> Array:
    """Return the erased voxels, and those drawn onto a component with model output."""
    fixed, drawn, by_model = marks == ERASED, marks == DRAWN, mask & (marks == UNTOUCHED)
    if drawn.any() and by_model.any():
        components, count = ndimage.label(mask)
        has_model = np.zeros(count + 1, bool)
        has_model[components[by_model]] = True
        fixed[drawn] = has_model[components[drawn]]
    return np.asarray(fixed)


def refine_segments(
    volume: Volume, segments: Sequence[Segment], method: str, on_progress: ProgressCallback
) -> list[Segment]:
    """Segments that do not overlap are refined together, and so still do not afterwards."""
    voxels, spacing = volume.voxels.read_all(), VolumeFrame(volume).spacing
    refined: dict[int, Segment] = {}

    def report_progress(count: int, done: float) -> None:
        on_progress((len(refined) + count * done) / len(segments))

    while len(refined) < len(segments):
        labels, group = np.zeros(volume.shape, np.min_scalar_type(len(segments))), []
        for number, segment in enumerate(segments, 1):
            if number not in refined and not labels[segment.box][segment.mask].any():
                labels[segment.box][segment.mask] = number
                group.append((number, segment))
        progress = partial(report_progress, len(group))
        labels = refine_mask(voxels, labels, spacing=spacing, method=method, on_progress=progress)
        boxes = ndimage.find_objects(labels, len(segments))
        for number, segment in group:
            box = boxes[number - 1] or (slice(0, 0),) * 3
            mask, provenance = labels[box] == number, segment.provenance.add_model(CRF)
            refined[number] = replace(segment, box=box, mask=mask, provenance=provenance)
    return [refined[number] for number in sorted(refined)]


def create_segments_from_probabilities(
    volume: Volume, probabilities: Array, method: str
) -> list[Segment]:
    spacing = VolumeFrame(volume).spacing
    labels = refine_probabilities(
        volume.voxels.read_all(), probabilities, spacing=spacing, method=method
    )
    return [
        Segment.from_dense_mask(f"{UNNAMED_CLASS_PREFIX} {value}", None, labels == value, value)
        for value in range(1, len(probabilities))
    ]
