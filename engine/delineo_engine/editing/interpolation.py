"""Filling the slices between the contours of one structure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.connected_components import find_connected_components, merge_blocks
from delineo_engine.algorithms.morphology import interpolate_slices
from delineo_engine.core.arrays import Voxel, compute_relative_box
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.volumes.frame import VolumeFrame
from delineo_engine.core.volumes.segment import MaskBlock
from delineo_engine.editing.volume_edits import VolumeChange, read_class_mask
from delineo_engine.lesions.grouping import Lesion
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from delineo_engine.storage.voxel_store import DRAWN

_MAX_GAP_DIAMETERS = 1.5
"""The longest gap that is bridged without a selection, in diameters of the larger contour."""


@dataclass(frozen=True, eq=False)
class _Contour:
    """A connected component of the hand-drawn voxels."""

    block: MaskBlock
    structure_id: int
    """The connected component of the class's whole mask that contains it."""
    is_flat: bool
    """It lies in one slice."""
    is_isolated: bool
    """Its structure lies in one slice too."""


def interpolate_selection(
    annotation: VolumeAnnotation, lesions: Sequence[Lesion], axis: int
) -> VolumeChange:
    """Fill the empty slices along `axis` between the selected `lesions`, and no others."""
    class_ids = {part.class_id for lesion in lesions for part in lesion.parts}
    if len(class_ids) != 1:
        raise InvalidStateError("Select contours of one class to interpolate between.")
    change = _fill_gaps(annotation, class_ids.pop(), [each.block for each in lesions], axis)
    if change is None:
        raise InvalidStateError(
            "The selected contours have no empty slice between them in this view."
        )
    return change


def interpolate_structure(
    annotation: VolumeAnnotation, class_id: int, axis: int, seed: Voxel
) -> VolumeChange:
    """Fill the slices between the hand-drawn contour nearest to `seed` and those that continue it.

    Two separate structures that each span several slices are never connected.
    """
    frame, contours = VolumeFrame(annotation.volume), _find_contours(annotation, class_id, axis)
    change = None
    if contours:
        first = min(contours, key=lambda each: _measure_distance_mm(frame, each.block, seed))
        chain = _follow_chain(frame, contours, first, axis)
        change = _fill_gaps(annotation, class_id, [each.block for each in chain], axis)
    if change is None:
        raise InvalidStateError(
            "No contour continues this one in this view. Draw the structure on another slice, or "
            "Ctrl-click the contours to connect in the Review list."
        )
    return change


def _find_contours(annotation: VolumeAnnotation, class_id: int, axis: int) -> list[_Contour]:
    box, mask = read_class_mask(annotation, class_id, np.zeros(3))
    drawn = mask & (annotation.masks.read_edit_marks(class_id, box) == DRAWN)
    structure_ids, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    structure_boxes, contours = ndimage.find_objects(structure_ids), []
    for block in find_connected_components(
        lambda part: drawn[compute_relative_box(part, box)], box
    ):
        structure_id = int(structure_ids[compute_relative_box(block.box, box)][block.mask][0])
        span = structure_boxes[structure_id - 1][axis]
        is_flat = block.mask.shape[axis] == 1
        contours.append(_Contour(block, structure_id, is_flat, span.stop - span.start == 1))
    return contours


def _follow_chain(
    frame: VolumeFrame, contours: list[_Contour], first: _Contour, axis: int
) -> list[_Contour]:
    chain = [first]
    for contour in chain:
        for other in _find_neighbours(frame, contours, contour, axis):
            is_same_structure = contour.structure_id == other.structure_id
            are_corrections = is_same_structure and contour.is_flat and other.is_flat
            if other not in chain and (
                are_corrections or (contour.is_isolated and other.is_isolated)
            ):
                chain.append(other)
    if len(chain) > 1:
        return chain
    # A single new contour extends the nearest structure, but never connects two.
    neighbours = [
        other
        for other in _find_neighbours(frame, contours, first, axis)
        if first.is_isolated or other.is_isolated
    ]
    neighbours.sort(key=lambda other: _measure_gap_mm(frame, first.block, other.block, axis))
    return [first, *neighbours[:1]]


def _find_neighbours(
    frame: VolumeFrame, contours: list[_Contour], contour: _Contour, axis: int
) -> list[_Contour]:
    """On each side along `axis`, the nearest contours whose bounding boxes overlap in plane."""
    in_plane, box = [each for each in range(3) if each != axis], contour.block.box
    before, after = list[tuple[float, _Contour]](), list[tuple[float, _Contour]]()
    for other in contours:
        other_box = other.block.box
        if any(
            other_box[each].start >= box[each].stop or other_box[each].stop <= box[each].start
            for each in in_plane
        ):
            continue
        gap_mm = _measure_gap_mm(frame, contour.block, other.block, axis)
        diameter_mm = max(
            block.mask.shape[each] * frame.spacing[each]
            for block in (contour.block, other.block)
            for each in in_plane
        )
        if 0 < gap_mm <= max(_MAX_GAP_DIAMETERS * diameter_mm, 3 * frame.spacing[axis]):
            (before if other_box[axis].start < box[axis].start else after).append((gap_mm, other))
    return [
        other for side in (before, after) for gap, other in side if gap == min(g for g, _ in side)
    ]


def _measure_gap_mm(frame: VolumeFrame, first: MaskBlock, second: MaskBlock, axis: int) -> float:
    """Between their nearest slices along `axis`. It is 0 or less if they share a slice."""
    spans = first.box[axis], second.box[axis]
    low, high = min(span.stop for span in spans) - 1, max(span.start for span in spans)
    if axis == 0:
        return float(frame.geometry.offsets_mm[high] - frame.geometry.offsets_mm[low])
    return float((high - low) * frame.spacing[axis])


def _measure_distance_mm(frame: VolumeFrame, block: MaskBlock, voxel: Voxel) -> float:
    offsets_mm = (np.argwhere(block.mask) + block.start_zyx - voxel) * frame.spacing
    return float(np.linalg.norm(offsets_mm, axis=1).min())


def _fill_gaps(
    annotation: VolumeAnnotation, class_id: int, blocks: list[MaskBlock], axis: int
) -> VolumeChange | None:
    """None if that adds no voxel."""
    annotation.classes.require_unlocked(class_id)
    union = merge_blocks(blocks)
    offsets = (
        VolumeFrame(annotation.volume).geometry.offsets_mm[union.box[0]] if axis == 0 else None
    )
    before = annotation.masks.read_mask(class_id, union.box)
    after = before | interpolate_slices(union.mask, axis, offsets)
    if np.array_equal(before, after):
        return None
    return VolumeChange("interpolate", class_id, union.box, before, after)
