"""Encode nested segments, such as a tumour in a liver, losslessly as one label map.

The inner segment's value is written over the outer one's. A separate record lists which
of the inner voxels also belong to the outer segment.
"""

import base64
import itertools
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np

from delineo_engine.algorithms.label_maps import has_overlap
from delineo_engine.core.arrays import Array, compute_relative_box, intersect_boxes
from delineo_engine.core.volumes.segment import MaskBlock, Segment

MIN_NESTED_FRACTION = 0.9
"""Of the inner segment's voxels. Separately drawn outlines rarely nest exactly."""


class CoveredLabel(TypedDict):
    """The voxels of another label that belong to this segment too."""

    value: int
    voxel_count: int
    """That label's voxel count in the map. If it differs on reading, the map has been edited."""
    bits: str | None
    """One bit for each of those voxels in array order, deflated, in base64. None for all."""


class LabelMap(NamedTuple):
    visible: list[tuple[int, Segment]]
    """Each segment without the parts that others cover, so that none overlap."""
    covered: dict[int, list[CoveredLabel]]
    """By the outer segment's value."""


def flatten_nested(segments_with_values: Sequence[tuple[int, Segment]]) -> LabelMap | None:
    """Return None if two segments overlap and neither is nested, by `MIN_NESTED_FRACTION`."""
    segments = dict(segments_with_values)
    counts = {value: np.count_nonzero(segment.mask) for value, segment in segments_with_values}
    pairs = [
        (inner, outer)
        for inner, outer in itertools.combinations(sorted(counts, key=counts.__getitem__), 2)
        if has_overlap(segments[inner], segments[outer])
    ]
    visible = dict(segments)
    for inner, outer in pairs:
        shared_count = np.count_nonzero(
            segments[inner].mask & _crop_mask(segments[outer], segments[inner])
        )
        if shared_count < MIN_NESTED_FRACTION * counts[inner] or counts[inner] == counts[outer]:
            return None
        mask = visible[outer].mask & ~_crop_mask(segments[inner], segments[outer])
        visible[outer] = replace(visible[outer], mask=mask)
    covered: dict[int, list[CoveredLabel]] = {}
    for inner, outer in pairs:
        is_shared = _crop_mask(segments[outer], visible[inner])[visible[inner].mask]
        packed = base64.b64encode(zlib.compress(np.packbits(is_shared).tobytes())).decode()
        covered.setdefault(outer, []).append(
            CoveredLabel(
                value=inner, voxel_count=is_shared.size, bits=None if is_shared.all() else packed
            )
        )
    return LabelMap(list(visible.items()), covered)


def restore_nested(
    segments: Sequence[Segment], covered: Mapping[int, Sequence[CoveredLabel]]
) -> list[Segment]:
    """The inverse of `flatten_nested`. An inner label that was edited counts as wholly inside."""
    by_value, restored = {segment.value: segment for segment in segments}, list(segments)
    for index, segment in enumerate(segments):
        if records := covered.get(segment.value or 0):
            blocks = [_select_shared(by_value[record["value"]], record) for record in records]
            joined_segment = Segment.from_blocks("", None, [segment.block, *blocks])
            restored[index] = replace(segment, box=joined_segment.box, mask=joined_segment.mask)
    return restored


def _select_shared(inner: Segment, record: CoveredLabel) -> MaskBlock:
    voxel_count = int(np.count_nonzero(inner.mask))
    if record["bits"] is None or record["voxel_count"] != voxel_count:
        return inner.block
    packed = zlib.decompressobj().decompress(base64.b64decode(record["bits"]), voxel_count // 8 + 1)
    mask = inner.mask.copy()
    mask[inner.mask] = np.unpackbits(np.frombuffer(packed, np.uint8), count=voxel_count)
    return MaskBlock(inner.block.start_zyx, mask).crop_to_content()


def _crop_mask(segment: Segment, reference: Segment) -> Array:
    """The mask of `segment` within the box of `reference`, which it overlaps."""
    mask, box = np.zeros(reference.mask.shape, bool), intersect_boxes(segment.box, reference.box)
    mask[compute_relative_box(box, reference.box)] = segment.mask[
        compute_relative_box(box, segment.box)
    ]
    return mask
