"""Holes that the CRF opens in a solid mask."""

import cv2
import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.crf.postprocessing import MIN_COMPONENT_PX
from delineo_engine.core.arrays import Array


def fill_new_holes(before: Array, after: Array, fixed: Array) -> None:
    """Fill, in `after`, each label's holes that `before` lacks. Labels are numbered from 1.

    A volume is checked plane by plane on each axis, since a tunnel is a hole in every slice that
    crosses it. `fixed` pixels, and those that belong to another label, keep their values.
    """
    boxes_before = ndimage.find_objects(before)
    for label, box in enumerate(ndimage.find_objects(after), 1):
        if box is None:
            continue
        if label <= len(boxes_before) and (old_box := boxes_before[label - 1]):
            box = tuple(
                slice(min(new.start, old.start), max(new.stop, old.stop))
                for new, old in zip(box, old_box, strict=True)
            )
        was_inside, is_inside = before[box] == label, after[box] == label
        is_free = ~fixed[box] & ((after[box] == 0) | was_inside)
        # Filling a hole on one axis can enclose another on the next.
        while _fill_planes(was_inside, is_inside, is_free) and after.ndim == 3:
            pass
        after[box][is_inside] = label


def _fill_planes(was_inside: Array, is_inside: Array, is_free: Array) -> bool:
    """Returns whether `is_inside` changed."""
    masks = was_inside, is_inside, is_free
    if is_inside.ndim == 2:
        return _fill_plane(*masks)
    changes = [
        _fill_plane(*planes)
        for axis in range(3)
        for planes in zip(*(np.moveaxis(mask, axis, 0) for mask in masks), strict=True)
    ]
    return any(changes)


def _fill_plane(was_inside: Array, is_inside: Array, is_free: Array) -> bool:
    holes = _label_holes(is_inside)
    if not (is_hole := holes > 0).any():
        return False
    hole_ids = holes[is_hole]
    sizes = np.bincount(hole_ids)
    former_hole_sizes = np.bincount(hole_ids, _label_holes(was_inside)[is_hole] > 0)
    lost_sizes = np.bincount(hole_ids, was_inside[is_hole])
    # A large hole that was mostly background is a concavity that has closed, so it is retained.
    is_new = (former_hole_sizes == 0) & ((sizes < MIN_COMPONENT_PX) | (2 * lost_sizes >= sizes))
    filled = is_hole & is_new[holes] & is_free
    is_inside |= filled
    return bool(filled.any())


def _label_holes(mask: Array) -> Array:
    """Ids of the enclosed, 4-connected components of a plane's background, and 0 elsewhere."""
    background = np.pad(~mask, 1, constant_values=True).astype(np.uint8, order="C")
    _, ids = cv2.connectedComponents(background, connectivity=4)
    return np.where(ids == ids[0, 0], 0, ids)[1:-1, 1:-1]
