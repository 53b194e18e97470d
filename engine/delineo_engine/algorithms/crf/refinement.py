"""The conditional random field, for model probabilities, class masks and instances.

Images are grey or RGB (a last axis of three), 2D or 3D, of any type and range. `spacing` has one
step for each axis of the mask, and a distance in pixels is counted in the finest of them.
"""

import numpy as np
from scipy.special import expit, logit
from skimage.segmentation import expand_labels

from delineo_engine.algorithms.colour_scaling import ensure_channel_axis
from delineo_engine.algorithms.crf.boundary_probabilities import (
    compute_context_px,
    compute_inside_logits,
)
from delineo_engine.algorithms.crf.field import (
    CRF_METHODS,
    require_method,
    solve_crf,
    stack_binary_probabilities,
)
from delineo_engine.algorithms.crf.fitting import CrfFit, fit_weights
from delineo_engine.algorithms.crf.local import compute_kernel_radius_px
from delineo_engine.algorithms.crf.pinholes import fill_new_holes
from delineo_engine.algorithms.crf.postprocessing import (
    find_significant_components,
    remove_spurious_components,
    restore_eroded_objects,
)
from delineo_engine.algorithms.crf.weights import CrfWeights
from delineo_engine.algorithms.grid import (
    Spacing,
    compute_inner_box,
    compute_padded_box,
    normalize_spacing,
    pad_box,
    require_shape,
    split_into_blocks,
)
from delineo_engine.algorithms.neighbourhood_filters import compute_box_mean
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback, ignore_progress

__all__ = [
    "CRF_METHODS",
    "CrfFit",
    "fit_weights",
    "refine_instances",
    "refine_logits",
    "refine_mask",
    "refine_probabilities",
]

_DEFAULT_WEIGHTS = CrfWeights()
_INSTANCE_GROWTH_PX = 5.0
"""Foreground beyond this distance belongs to an object with no id, such as a deleted one."""
_BLOCK_PX = 6_000_000
"""A larger mask is refined in overlapping blocks, to bound memory use and cancellation latency."""


def refine_probabilities(
    image: Array,
    probabilities: Array,
    *,
    spacing: Spacing = None,
    weights: CrfWeights = _DEFAULT_WEIGHTS,
    fixed: Array | None = None,
    method: str = "local",
) -> Array:
    """Each pixel's class, from classes-first probabilities.

    `fixed` is -1 where a pixel is free, and elsewhere the class that it must have.
    """
    require_method(method)
    shape = probabilities.shape[1:]
    step, channels = normalize_spacing(spacing, len(shape)), ensure_channel_axis(image, shape)
    require_shape("fixed pixels", fixed, shape)
    if fixed is not None:
        if fixed.max(initial=0) >= len(probabilities):
            raise DelineoError(
                f"Expected fixed classes below {len(probabilities)}, found {fixed.max()}."
            )
        pinned = fixed >= 0
        probabilities = probabilities.copy()
        probabilities[:, pinned] = np.arange(len(probabilities))[:, None] == fixed[pinned]
    return solve_crf(channels, probabilities, step, weights, method)


def refine_logits(
    image: Array,
    logits: Array,
    *,
    spacing: Spacing,
    weights: CrfWeights,
    on_progress: ProgressCallback = ignore_progress,
) -> Array:
    """The mask of one class from its log odds, in blocks, so that it may be of any size."""
    step, mask = normalize_spacing(spacing, logits.ndim), np.empty(logits.shape, bool)
    channels, margin_px = (
        ensure_channel_axis(image, logits.shape),
        2 * compute_kernel_radius_px(weights),
    )
    boxes = split_into_blocks(logits.shape, step, _BLOCK_PX) if logits.size else []
    for block_count, box in enumerate(boxes, 1):
        padded_box = pad_box(box, margin_px, step, logits.shape)
        probabilities = expit(logits[padded_box])
        if len(boxes) > 1:  # A single block uses the exact CRF that the weights were fitted on.
            probabilities = _fix_confident_pixels(probabilities, step, weights)
        prediction = solve_crf(
            channels[padded_box], stack_binary_probabilities(probabilities), step, weights, "local"
        )
        mask[box] = prediction[compute_inner_box(box, padded_box)]
        on_progress(block_count / len(boxes))
    return mask


def refine_mask(
    image: Array,
    labels: Array,
    *,
    spacing: Spacing = None,
    weights: CrfWeights | None = None,
    fixed: Array | None = None,
    method: str = "local",
    band_px: float | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> Array:
    """Return `labels` with boundaries moved to image edges and spurious components removed.

    Pixels keep their value where `fixed` is true. `band_px` is how far a boundary may move. If it
    is None, that distance scales with the size of each component.
    """
    require_method(method)
    if band_px is not None and not 0 < band_px < np.inf:
        raise DelineoError(f"Expected a band wider than 0 pixels, found {band_px}.")
    step, channels = (
        normalize_spacing(spacing, labels.ndim),
        ensure_channel_axis(image, labels.shape),
    )
    fixed = _validate_fixed_mask(fixed, labels.shape)
    weights = weights or _DEFAULT_WEIGHTS
    refined = np.zeros(labels.shape, labels.dtype)  # Unwritten zero pages use no memory.
    drawn = np.flatnonzero(labels.any(axis=tuple(range(1, labels.ndim))))
    parts: list[tuple[int | slice, ...]]
    if labels.ndim == 3 and not (np.diff(drawn) == 1).any():
        # If no two labelled slices are adjacent, an empty slice is unlabelled, not background.
        parts = [
            (int(k), *compute_padded_box(labels[k], compute_context_px(band_px), step[1:]))
            for k in drawn
        ]
        step = normalize_spacing(step[1:], 2)
    else:
        parts = (
            [compute_padded_box(labels, compute_context_px(band_px), step)] if drawn.size else []
        )
    tasks = [
        (part, box)
        for part in parts
        for box in split_into_blocks(labels[part].shape, step, _BLOCK_PX)
    ]
    for task_index, (part, box) in enumerate(tasks):
        on_progress(task_index / len(tasks))
        padded_box = pad_box(box, compute_context_px(band_px) / 2, step, labels[part].shape)
        block_image, block_labels, block_fixed = (
            each[part][padded_box] for each in (channels, labels, fixed)
        )
        refined_block = _refine_block(
            block_image, block_labels, block_fixed, step, weights, method, band_px
        )
        refined[part][box] = refined_block[compute_inner_box(box, padded_box)]
    on_progress(1)
    return refined


def refine_instances(
    image: Array,
    instances: Array,
    *,
    probability: Array | None = None,
    spacing: Spacing = None,
    weights: CrfWeights | None = None,
    fixed: Array | None = None,
    method: str = "local",
) -> Array:
    """Instances with their outer edges refined. Every id survives, and none joins another.

    `probability` is the model's for "any object". Pixels keep their id where `fixed` is true.
    """
    require_method(method)
    step, channels = (
        normalize_spacing(spacing, instances.ndim),
        ensure_channel_axis(image, instances.shape),
    )
    fixed = _validate_fixed_mask(fixed, instances.shape)
    require_shape("a probability", probability, instances.shape)
    refined = instances.copy()
    if instances.all() or not instances.any():
        return refined
    box = compute_padded_box(instances, compute_context_px(_INSTANCE_GROWTH_PX), step)
    channels, fixed, drawn = channels[box], fixed[box], instances[box] != 0
    if probability is None:
        foreground_probability = expit(
            compute_inside_logits(channels, drawn, step, _INSTANCE_GROWTH_PX)
        )
    else:
        foreground_probability = probability[box]
    foreground_probability = np.where(fixed, drawn, foreground_probability)
    inside = solve_crf(
        channels,
        stack_binary_probabilities(foreground_probability),
        step,
        weights or _DEFAULT_WEIGHTS,
        method,
    )
    ids, before = _relabel_sequentially(instances[box])
    after = expand_labels(before, _INSTANCE_GROWTH_PX, step) * inside
    remove_spurious_components(before, after, fixed)
    restore_eroded_objects(before, after, before, ids != 0)
    fill_new_holes(before, after, fixed)
    refined[box] = ids[after]
    return refined


def _refine_block(
    channels: Array,
    labels: Array,
    fixed: Array,
    step: Array,
    weights: CrfWeights,
    method: str,
    band_px: float | None,
) -> Array:
    if labels.min() == labels.max():
        return labels
    values, before = _relabel_sequentially(labels)
    after = _refine_boundaries(channels, before, fixed, step, weights, method, band_px)
    remove_spurious_components(before, after, fixed)
    restore_eroded_objects(before, after, *find_significant_components(channels, before))
    offset = int(values[0] != 0)  # A block without background has a label at index 0.
    after += offset
    fill_new_holes(before + offset, after, fixed)
    return np.asarray(values[after - offset])


def _refine_boundaries(
    channels: Array,
    classes: Array,
    fixed: Array,
    step: Array,
    weights: CrfWeights,
    method: str,
    band_px: float | None,
) -> Array:
    """Refine one class against the rest in its own box, to avoid a probability map per class."""
    after = classes.copy()
    count = int(classes.max()) + 1
    best_scores = np.zeros(classes.shape, np.float32)
    for number in range(1 if count <= 2 else 0, count):
        box = compute_padded_box(classes == number, compute_context_px(band_px), step)
        drawn = classes[box] == number
        inside_probability = np.where(
            fixed[box], drawn, expit(compute_inside_logits(channels[box], drawn, step, band_px))
        )
        probabilities = stack_binary_probabilities(
            _fix_confident_pixels(inside_probability, step, weights)
        )
        inside = solve_crf(channels[box], probabilities, step, weights, method)
        if count == 2:
            after[box] = inside
            break
        score = inside + inside_probability
        after[box][score > best_scores[box]] = number
        np.maximum(best_scores[box], score, out=best_scores[box])
    return after


def _fix_confident_pixels(probabilities: Array, step: Array, weights: CrfWeights) -> Array:
    """Round to 0 or 1 where the pairwise terms cannot change the class, which is most of a band."""
    total_weight = weights.appearance + weights.smoothness
    approximate_logits = logit(probabilities) + total_weight * (
        2 * compute_box_mean(probabilities, compute_kernel_radius_px(weights), step) - 1
    )
    return np.where(
        np.where(probabilities > 0.5, approximate_logits, -approximate_logits) > total_weight,
        probabilities > 0.5,
        probabilities,
    )


def _relabel_sequentially(labels: Array) -> tuple[Array, Array]:
    """Return the unique values, with zero first, and each pixel's index into them."""
    values = np.unique(labels)
    values = values[np.argsort(values != 0, kind="stable")]
    order = np.argsort(values)
    return values, order.astype(np.int32)[np.searchsorted(values[order], labels)]


def _validate_fixed_mask(fixed: Array | None, shape: tuple[int, ...]) -> Array:
    require_shape("fixed pixels", fixed, shape)
    return np.zeros(shape, bool) if fixed is None else fixed.astype(bool, copy=False)
