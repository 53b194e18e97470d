"""The box in which a model runs on a volume, from the corners that a user gives."""

from collections.abc import Sequence

from delineo_engine.core.arrays import Box3, compute_box_from_corners
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.models.card import Card

_TRUNCATION_AREA_FRACTION = 0.15
"""A mask is truncated if its area on a box face exceeds this fraction of its largest section."""


def resolve_region(
    low_xyz: Sequence[float], high_xyz: Sequence[float], slice_count: int, card: Card
) -> Box3:
    """Corners without z span every slice, which is refused for a model that needs a region.

    Such a model takes the lesion to fill its box, so it would outline it in every slice.
    """
    if card.task.needs_region and len(low_xyz) < 3 and slice_count > 1:
        raise DelineoError(
            f"'{card.name}' needs the lesion's first and last slice too. Expected a region of "
            "X0,Y0,Z0,X1,Y1,Z1, but got no Z."
        )
    return compute_box_from_corners(low_xyz, high_xyz, slice_count)


def is_truncated(segment: Segment, region: Box3, shape_zyx: Sequence[int]) -> bool:
    """Return whether a face of `region` that is inside the volume cuts through `segment`."""
    if not segment.mask.any():
        return False
    for axis, (span, limits) in enumerate(zip(segment.box, region, strict=True)):
        areas = segment.mask.sum(axis=tuple(other for other in range(3) if other != axis))
        threshold = _TRUNCATION_AREA_FRACTION * areas.max()
        if span.start == limits.start > 0 and areas[0] > threshold:
            return True
        if span.stop == limits.stop < shape_zyx[axis] and areas[-1] > threshold:
            return True
    return False
