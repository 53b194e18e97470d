"""Label maps to blocks of voxels, and the overlap of segments."""

from collections.abc import Iterator

import numpy as np

from delineo_engine.core.arrays import Array, compute_bounding_box
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.segment import MaskBlock, Segment

MAX_SEGMENTS = 1000
LABEL_TOLERANCE = 0.05
"""The maximum distance of a resampled or scaled label from an integer."""


def has_overlap(a: Segment, b: Segment) -> bool:
    start = np.maximum(a.block.start_zyx, b.block.start_zyx)
    stop = np.minimum([part.stop for part in a.box], [part.stop for part in b.box])
    if (stop <= start).any():
        return False
    first, second = (
        s.mask[tuple(map(slice, start - s.block.start_zyx, stop - s.block.start_zyx))]
        for s in (a, b)
    )
    return any((p & q).any() for p, q in zip(first, second, strict=True))


def split_labels(labels: Array, k: int, file_name: str) -> Iterator[tuple[int, MaskBlock]]:
    """One block for each value in a slice but zero."""
    if labels.dtype.kind == "f":
        labels = _round_labels(labels, LABEL_TOLERANCE, file_name)
    rows, columns = compute_bounding_box(labels)
    labels = labels[rows, columns]
    edges = labels[:, 1:][labels[:, 1:] != labels[:, :-1]]
    values = np.union1d(edges, labels[:, :1])
    if len(values) > MAX_SEGMENTS or (values < 0).any():
        raise _make_not_a_mask_error(file_name)
    for value in values[values > 0]:
        yield (
            int(value),
            MaskBlock((k, rows.start, columns.start), (labels == value)[None]).crop_to_content(),
        )


def _round_labels(labels: Array, tolerance: float, file_name: str) -> Array:
    rounded: Array = np.rint(labels)
    if not (np.isfinite(labels).all() and (np.abs(labels - rounded) <= tolerance).all()):
        raise _make_not_a_mask_error(file_name)
    return rounded


def _make_not_a_mask_error(file_name: str) -> DelineoError:
    return DelineoError(
        f"Expected a mask of at most {MAX_SEGMENTS:,} whole, positive labels, but {file_name} "
        "looks like a scan or a probability map. Choose the mask, or threshold it first."
    )
