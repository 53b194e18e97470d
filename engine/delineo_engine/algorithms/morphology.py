"""Tools that change a whole boolean mask, 2D or 3D. Sizes are in the unit of `spacing`."""

from itertools import pairwise

import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.grid import (
    Spacing,
    compute_padded_box,
    compute_signed_distance,
    validate_spacing,
)
from delineo_engine.core.arrays import Array, compute_bounding_box
from delineo_engine.core.errors import DelineoError

_ROUNDING_FACTOR = 1 + 1e-5
"""Three steps of 0.1 must count as 0.3, and file headers keep spacing in single precision."""


def fill_holes(mask: Array) -> Array:
    """Fill what the mask encloses. In 3D, a tunnel that is open at either end is no hole."""
    filled = mask.astype(bool)
    box = compute_bounding_box(filled)
    # Labelling takes one pass, where binary_fill_holes takes one for each pixel of depth.
    gaps, _ = ndimage.label(np.pad(~filled[box], 1, constant_values=True))
    filled[box] = gaps[(slice(1, -1),) * mask.ndim] != gaps.flat[0]
    return filled


def remove_islands(mask: Array, min_size: float, spacing: Spacing = None) -> Array:
    """Remove the fully connected components whose area or volume is below `min_size`."""
    pixel = validate_spacing(spacing, mask.ndim).prod()
    _require_size("size", min_size)
    retained = mask.astype(bool)
    if retained.any():
        box = compute_bounding_box(retained)
        components, _ = ndimage.label(retained[box], np.ones((3,) * mask.ndim))
        retained[box] &= (np.bincount(components.ravel()) * pixel * _ROUNDING_FACTOR >= min_size)[
            components
        ]
    return retained


def smooth_mask(mask: Array, radius: float, spacing: Spacing = None) -> Array:
    """Smooth boundary features narrower than about `radius`, without shrinking convex shapes."""
    step = validate_spacing(spacing, mask.ndim)
    _require_size("radius", radius)
    smoothed = mask.astype(bool)
    box = compute_padded_box(smoothed, 2 * radius, step)
    sigma = np.minimum(radius / step, mask.shape)
    # A Gaussian shrinks convex shapes. A second pass estimates that bias, which is subtracted.
    blurred = ndimage.gaussian_filter(smoothed[box].astype(np.float32), sigma, mode="nearest")
    smoothed[box] = 2 * blurred - ndimage.gaussian_filter(blurred, sigma, mode="nearest") > 0.5
    return smoothed


def grow_mask(mask: Array, distance: float, spacing: Spacing = None) -> Array:
    """Move the outline outwards, or inwards if negative. The image's border is not an outline."""
    from delineo_engine.algorithms.neighbourhood_filters import (
        find_nearest_nonzero,  # Importing numba takes a moment.
    )

    step = validate_spacing(spacing, mask.ndim)
    _require_size("distance", abs(distance))
    grown = mask.astype(bool)
    box = compute_padded_box(grown, max(distance, 0), step)
    if distance and grown.any():
        seed_mask = grown[box] if distance > 0 else ~grown[box]
        _, reached = find_nearest_nonzero(
            seed_mask.view(np.uint8), step, abs(distance) * _ROUNDING_FACTOR
        )
        grown[box] = reached == (distance > 0)
    return grown


def interpolate_slices(mask: Array, axis: int, offsets: Array | None = None) -> Array:
    """Fill the empty slices between drawn ones. `offsets` has each slice's position on `axis`."""
    if mask.ndim != 3 or not -3 <= axis < 3:
        raise DelineoError(f"Expected a 3D mask and one of its axes, found {mask.ndim}D, {axis}.")
    filled = mask.astype(bool)
    slices = np.moveaxis(filled, axis, 0)
    positions = np.arange(len(slices)) if offsets is None else np.asarray(offsets, float)
    gaps = np.diff(positions.ravel())
    if positions.shape != (len(slices),) or not ((gaps > 0).all() or (gaps < 0).all()):
        raise DelineoError(f"Expected {len(slices)} slice offsets, all rising or all falling.")
    for low, high in pairwise(np.flatnonzero(slices.any(axis=(1, 2)))):
        if high - low > 1:
            box = compute_bounding_box(slices[low] | slices[high])
            fractions = (positions[low + 1 : high] - positions[low]) / (
                positions[high] - positions[low]
            )
            slices[low + 1 : high, *box] = _interpolate_gap(
                slices[low][box], slices[high][box], fractions
            )
    return filled


def _interpolate_gap(first: Array, last: Array, fractions: Array) -> Array:
    """Interpolate overlapping components in pairs, and all non-overlapping ones as one pair."""
    groups, count = ndimage.label(first | last, np.ones((3, 3)))
    linked = np.unique(groups[first & last])
    pairs = [(first & (groups == group), last & (groups == group)) for group in linked]
    is_unpaired = ~np.isin(groups, linked)
    if (first & is_unpaired).any() and (last & is_unpaired).any():
        pairs.append((first & is_unpaired, last & is_unpaired))
    else:
        for group in np.setdiff1d(np.arange(1, count + 1), linked):
            # A structure that ends in the gap tapers towards its own middle.
            component = groups == group
            tip = np.zeros_like(component)
            tip.flat[
                compute_signed_distance(np.pad(component, 1), np.ones(2))[1:-1, 1:-1].argmax()
            ] = True
            pairs.append((component, tip) if (component & first).any() else (tip, component))
    between = np.zeros((len(fractions), *first.shape), bool)
    for start, end in pairs:
        box = compute_bounding_box(start | end)
        between[:, *box] |= _interpolate_shape(start[box], end[box], fractions)
    return between


def _interpolate_shape(start: Array, end: Array, fractions: Array) -> Array:
    """Blend the two signed distance maps while translating one centroid onto the other."""
    displacement = np.subtract(ndimage.center_of_mass(end), ndimage.center_of_mass(start))
    margin = int(np.abs(displacement).max()) + 2
    start_depth, end_depth = (
        compute_signed_distance(np.pad(shape, margin), np.ones(2)) for shape in (start, end)
    )
    blends = np.stack(
        [
            (1 - fraction)
            * ndimage.shift(start_depth, fraction * displacement, order=1, mode="nearest")
            + fraction
            * ndimage.shift(end_depth, (fraction - 1) * displacement, order=1, mode="nearest")
            for fraction in fractions
        ]
    )[:, margin:-margin, margin:-margin]
    # The blend of thin or dissimilar shapes may be empty, so always include its maximum.
    return np.asarray((blends > 0) | (blends == blends.max(axis=(1, 2), keepdims=True)))


def _require_size(name: str, value: float) -> None:
    if not 0 <= value < np.inf:
        raise DelineoError(f"Expected a finite {name} of 0 or more, found {value}.")
