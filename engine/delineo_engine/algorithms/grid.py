"""Spacing, boxes and distances on the grid of a 2D or 3D mask."""

import math
from collections.abc import Sequence
from itertools import pairwise, product, starmap

import numpy as np
from scipy import ndimage

from delineo_engine.core.arrays import Array, compute_bounding_box
from delineo_engine.core.errors import DelineoError

Box = tuple[slice, ...]

Spacing = Sequence[float] | Array | None
"""The step along each array axis, in any one unit. None means one along every axis."""


def validate_spacing(spacing: Spacing, ndim: int) -> Array:
    if ndim not in (2, 3):
        raise DelineoError(f"Expected a 2D or 3D mask, found {ndim} dimensions.")
    step_sizes = np.ones(ndim) if spacing is None else np.asarray(spacing, float)
    if step_sizes.shape != (ndim,) or not (np.isfinite(step_sizes) & (step_sizes > 0)).all():
        raise DelineoError(f"Expected {ndim} positive numbers as the spacing, found {spacing}.")
    return step_sizes


def normalize_spacing(spacing: Spacing, ndim: int) -> Array:
    """Return `spacing` divided by its minimum."""
    step_sizes = validate_spacing(spacing, ndim)
    return np.asarray(step_sizes / step_sizes.min())


def compute_padded_box(mask: Array, margin: float, step: Array) -> Box:
    """Return the bounding box of `mask`, padded by more than `margin` and clipped to its shape."""
    return pad_box(compute_bounding_box(mask), margin, step, mask.shape)


def pad_box(box: Box, margin: float, step: Array, shape: tuple[int, ...]) -> Box:
    paddings = np.minimum(margin / step, shape).astype(int) + 1
    return tuple(
        slice(max(span.start - int(padding), 0), min(span.stop + int(padding), size))
        for span, padding, size in zip(box, paddings, shape, strict=True)
    )


def compute_inner_box(box: Box, outer_box: Box) -> Box:
    """Return `box` relative to the start of `outer_box`."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer_box, strict=True)
    )


def split_into_blocks(shape: tuple[int, ...], step: Array, max_pixel_count: int) -> list[Box]:
    """Split `shape` into equal, near-cubic boxes of at most about `max_pixel_count` pixels."""
    counts = np.ones(len(shape), int)
    while math.prod(sides := shape / counts) > max_pixel_count:
        counts[np.argmax(sides * step * (sides >= 2))] += 1
    boundaries = (
        np.linspace(0, side, n + 1).astype(int) for side, n in zip(shape, counts, strict=True)
    )
    return list(product(*(starmap(slice, pairwise(each.tolist())) for each in boundaries)))


def compute_distance_transform(mask: Array, step: Array) -> Array:
    """From each pixel's centre to the nearest centre in the mask; infinite if it is empty."""
    if not mask.any():
        return np.full(mask.shape, np.inf)
    return np.asarray(ndimage.distance_transform_edt(~mask, sampling=step))


def compute_signed_distance(mask: Array, step: Array) -> Array:
    """Distance from the outline, which runs between pixels: positive inside, negative outside."""
    half = step.min() / 2
    inward, outward = (
        compute_distance_transform(~mask, step),
        compute_distance_transform(mask, step),
    )
    return np.asarray(np.where(mask, inward - half, half - outward))


def require_shape(name: str, array: Array | None, shape: tuple[int, ...]) -> None:
    if array is not None and array.shape != shape:
        raise DelineoError(f"Expected {name} of shape {shape}, found {array.shape}.")
