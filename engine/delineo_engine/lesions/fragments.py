"""Assigning the detached fragments of a tumour's sub-regions to that tumour."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.connected_components import merge_blocks
from delineo_engine.core.arrays import compute_relative_box, intersect_boxes
from delineo_engine.core.volumes.frame import VolumeFrame
from delineo_engine.core.volumes.segment import MaskBlock

_MAX_FRAGMENT_ML = 0.5
"""About a 10 mm sphere, the smallest lesion that RECIST 1.1 calls measurable."""
_MAX_FRAGMENT_FRACTION = 0.01
_MAX_DISTANCE_MM = 5.0


def attach_fragments(
    components: list[MaskBlock], frame: VolumeFrame, is_exempt: Callable[[MaskBlock], bool]
) -> list[MaskBlock]:
    """Unite each small component with a far larger one beside it, unless `is_exempt(component)`.

    `components` and the result are in descending order of volume.
    """
    groups: list[tuple[float, list[MaskBlock]]] = []
    for component in components:
        size_ml = frame.geometry.compute_volume_ml(component.box, component.mask)
        parent = None
        for parent_ml, group in groups if size_ml < _MAX_FRAGMENT_ML else ():
            if size_ml > _MAX_FRAGMENT_FRACTION * parent_ml:
                break
            if _is_near(component, group[0], frame):
                parent = group
                break
        if parent is None or is_exempt(component):
            groups.append((size_ml, [component]))
        else:
            parent.append(component)
    return [merge_blocks(group) for _, group in groups]


def _is_near(fragment: MaskBlock, parent: MaskBlock, frame: VolumeFrame) -> bool:
    margins = [int(_MAX_DISTANCE_MM / spacing + 1e-6) for spacing in frame.spacing]
    z, y, x = (
        slice(span.start - margin, span.stop + margin)
        for span, margin in zip(fragment.box, margins, strict=True)
    )
    common = intersect_boxes((z, y, x), parent.box)
    nearby = parent.mask[compute_relative_box(common, parent.box)]
    if not nearby.any():
        return False
    padded = np.pad(fragment.mask, [(margin, margin) for margin in margins])
    distances_mm = ndimage.distance_transform_edt(~padded, frame.spacing)
    distance_mm = distances_mm[compute_relative_box(common, (z, y, x))][nearby].min()
    return bool(distance_mm <= _MAX_DISTANCE_MM + 1e-6)
