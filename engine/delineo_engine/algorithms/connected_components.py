"""Connected components of a 3D mask, labelled one slab at a time."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import ndimage

from delineo_engine.core.arrays import Array, Box3, compute_bounding_box
from delineo_engine.core.volumes.segment import MaskBlock, Segment

_SLAB_SLICE_COUNT = 32
"""Labelling a whole scan at once would take twice the memory of its voxels."""
_FULL_CONNECTIVITY = np.ones((3, 3, 3))


def find_connected_components(read_mask: Callable[[Box3], Array], box: Box3) -> list[MaskBlock]:
    """Return the 26-connected components in `box`. `read_mask` returns the mask of a sub-box."""
    depth, rows, columns = box
    parts: list[MaskBlock] = []
    links: list[tuple[int, int]] = []
    above = None
    for first in range(depth.start, depth.stop, _SLAB_SLICE_COUNT):
        # Consecutive slabs overlap by one slice, which links their components.
        mask = read_mask(
            (slice(first, min(first + _SLAB_SLICE_COUNT + 1, depth.stop)), rows, columns)
        )
        labels, content_box, label_offset = (
            np.zeros(mask.shape, np.int32),
            compute_bounding_box(mask),
            len(parts) - 1,
        )
        if mask.any():
            labels[content_box] = ndimage.label(mask[content_box], _FULL_CONNECTIVITY)[0]
        for number, (z, y, x) in enumerate(ndimage.find_objects(labels), 1):
            start = first + z.start, rows.start + y.start, columns.start + x.start
            parts.append(MaskBlock(start, labels[z, y, x] == number))
        if above is not None:
            below = label_offset + labels[0][mask[0]]
            links += [divmod(pair, len(parts)) for pair in np.unique(above * len(parts) + below)]
        above = label_offset + labels[-1][mask[-1]].astype(np.int64)
    groups = group_linked_indices(len(parts), links)
    return [merge_blocks(parts[index] for index in group) for group in groups]


def merge_blocks(blocks: Iterable[MaskBlock]) -> MaskBlock:
    first, *others = blocks
    return Segment.from_blocks("", None, [first, *others]).block if others else first


def contains_any(block: MaskBlock, voxels_zyx: Array) -> bool:
    """Whether the mask is set at any of the N x 3 whole-volume indices."""
    offsets = voxels_zyx - block.start_zyx
    offsets = offsets[((offsets >= 0) & (offsets < block.mask.shape)).all(axis=1)]
    return bool(block.mask[*offsets.T].any())


def group_linked_indices(count: int, links: list[tuple[int, int]]) -> list[list[int]]:
    """Group indices by `links`, ordered by minimum. SciPy's csgraph is slow to import."""
    groups = [[index] for index in range(count)]
    for first, second in links:
        smaller, larger = sorted((groups[first], groups[second]), key=len)
        if smaller is not larger:
            larger += smaller
            for index in smaller:
                groups[index] = larger
    return list({id(group): group for group in groups}.values())
