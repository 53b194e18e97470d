"""Propagates a mask through the neighbouring slices until the lesion ends.

The model returns a mask for any box, so prompting with the previous mask never terminates.
Instead, its features on the seed slice train a linear classifier of lesion against background.
Each further slice sums the scores of that classifier, the previous mask and the decoder.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.grid import (
    Spacing,
    compute_signed_distance,
    require_shape,
    validate_spacing,
)
from delineo_engine.algorithms.morphology import interpolate_slices
from delineo_engine.core.arrays import Array, compute_bounding_box
from delineo_engine.core.errors import DelineoError, InvalidStateError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.models.prompting.sam import Embedding, PromptSegmenter

_SOFT_TISSUE_WL = (400.0, 40.0)
_MAX_AIR_HU = -500

_INPUT_PX = 384
_CROP_SCALE = 2.0
_MIN_CROP_PX = 48
_STEPS_PER_DIAMETER = 10
_MIN_SEED_FRACTION = 0.03

# Score weights, in logits. Depths are in radii of the seed mask.
_BIAS = 0.5
_SIMILARITY_WEIGHT = 3.0
_PREVIOUS_DEPTH_WEIGHT = 4.0
_MAX_PREVIOUS_DEPTH = 0.3
_SEED_DEPTH_WEIGHT = 1.5
_DECODER_WEIGHT = 0.4
_MAX_DECODER_LOGIT = 4.0
_PENALTY_PER_DIAMETER = 4.0
_FULL_PENALTY_SIMILARITY_LOSS = 0.2


def apply_window(pixels: Array, window_wl: tuple[float, float] | None = None) -> Array:
    """Convert raw voxels to the model's uint8 image, with the window's (width, level).

    Without one, a slice that holds air in Hounsfield units gets the soft-tissue window, and any
    other is stretched between its darkest and brightest half per cent.
    """
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    width, level = window_wl or _estimate_window(values)
    return np.asarray(np.clip(((values - level) / width + 0.5) * 255, 0, 255).round(), np.uint8)


def propagate_mask(
    prompter: PromptSegmenter,
    voxels: Array,
    slice_index: int,
    mask: Array,
    spacing_zyx: Spacing,
    on_progress: ProgressCallback,
    window_wl: tuple[float, float] | None = None,
) -> Array:
    """The lesion that `mask` outlines on slice `slice_index`, as a boolean volume.

    That slice is kept as is.
    Start from a slice where the lesion is large. `on_progress` may raise to cancel.
    """
    step = validate_spacing(spacing_zyx, 3)
    if voxels.ndim != 3 or not 0 <= slice_index < len(voxels):
        raise DelineoError(
            f"Expected a slice of the volume, 0 to {len(voxels) - 1}, found {slice_index}."
        )
    require_shape("an outline", mask, voxels.shape[1:])
    if mask.all() or not mask.any():
        raise InvalidStateError("Outline the structure on one slice first, then carry it through.")
    on_progress(0.0)
    crop = _compute_crop(mask)
    stack, seed = voxels[:, *crop], mask[crop].astype(bool)
    window_wl = window_wl or _estimate_window(stack[slice_index])

    def embed(index: int) -> Embedding:
        return prompter.embed_image(apply_window(stack[index], window_wl), _INPUT_PX)

    lesion = _LesionModel.from_seed(embed(slice_index), seed, step)
    cropped_mask = np.zeros(stack.shape, bool)
    cropped_mask[slice_index] = seed
    for half, end in enumerate((-1, len(stack))):
        for count, (index, outline) in enumerate(
            _track_lesion(prompter, embed, lesion, slice_index, end), 1
        ):
            cropped_mask[index] = outline
            # The slice count is unknown, so each direction approaches 50% asymptotically.
            on_progress((half + 1 - 0.85**count) / 2)
    full_mask = np.zeros(voxels.shape, bool)
    full_mask[:, *crop] = interpolate_slices(cropped_mask, 0)
    on_progress(1.0)
    return full_mask


@dataclass(frozen=True, eq=False)
class _LesionModel:
    """The lesion's appearance and scale, estimated from the seed slice."""

    seed: Array
    classifier: Array
    pixel_radii: Array
    """A pixel's height and width, in radii of a disc with the seed's area."""
    slice_diameters: float
    seed_similarity: float

    @classmethod
    def from_seed(cls, embedding: Embedding, seed: Array, step: Array) -> "_LesionModel":
        """Ridge regression from each cell's features to +1 inside and -1 outside."""
        cells = _normalise_features(embedding)
        rows = cells.reshape(-1, cells.shape[-1])
        cover = cv2.resize(seed.astype(np.float32), cells.shape[:2], interpolation=cv2.INTER_AREA)
        inside = cover.ravel() > 0.5
        balance = 0.5 / np.where(inside, inside.mean(), 1 - inside.mean())
        weighted = rows.T * balance
        gram = weighted @ rows + np.eye(len(weighted))
        classifier = np.linalg.solve(gram, weighted @ (2 * cover.ravel() - 1))
        radius = np.sqrt(seed.sum() * step[1] * step[2] / np.pi)
        seed_similarity = float(_compute_similarity(embedding, classifier)[seed].mean())
        return cls(seed, classifier, step[1:] / radius, step[0] / (2 * radius), seed_similarity)


def _track_lesion(
    prompter: PromptSegmenter,
    embed: Callable[[int], Embedding],
    lesion: _LesionModel,
    k: int,
    end: int,
) -> Iterator[tuple[int, Array]]:
    """Slices and their outlines, from `k` towards `end`.

    Thin slices are taken several at a time, and the stride is halved to find the last one.
    """
    direction = 1 if end > k else -1
    stride = max(1, round(1 / (_STEPS_PER_DIAMETER * lesion.slice_diameters)))
    seed_score = _BIAS + _SEED_DEPTH_WEIGHT * compute_signed_distance(
        lesion.seed, lesion.pixel_radii
    )
    previous_mask, penalty = lesion.seed, 0.0
    while abs(end - k) > 1:
        stride = min(stride, max(1, abs(end - k) // 2))
        index = k + direction * stride
        embedding = embed(index)
        similarity = _compute_similarity(embedding, lesion.classifier)
        # The penalty grows with distance, but only as similarity falls: a long lesion of
        # constant appearance is tracked to its end, and partly similar muscle is not.
        similarity_loss = 1 - similarity[previous_mask].mean() / max(lesion.seed_similarity, 1e-6)
        travelled = stride * lesion.slice_diameters
        added_penalty = (
            _PENALTY_PER_DIAMETER
            * travelled
            * np.clip(similarity_loss / _FULL_PENALTY_SIMILARITY_LOSS, 0, 1)
        )
        previous_score = _PREVIOUS_DEPTH_WEIGHT * compute_signed_distance(
            previous_mask, lesion.pixel_radii
        ).clip(max=_MAX_PREVIOUS_DEPTH)
        scores = (
            _SIMILARITY_WEIGHT * similarity + previous_score + seed_score - penalty - added_penalty
        )
        outline = _keep_overlapping_components(scores > 0, previous_mask)
        if outline.any():
            rows, columns = compute_bounding_box(outline)
            logits = prompter.predict_logits(
                embedding, (columns.start, rows.start, columns.stop, rows.stop)
            )
            scores += _DECODER_WEIGHT * logits.clip(-_MAX_DECODER_LOGIT, _MAX_DECODER_LOGIT)
            outline = _keep_overlapping_components(scores > 0, previous_mask)
        if outline.sum() < _MIN_SEED_FRACTION * lesion.seed.sum():
            end = index
        else:
            k, previous_mask, penalty = index, outline, penalty + added_penalty
            yield index, outline


def _normalise_features(embedding: Embedding) -> Array:
    """Unit-length features, with a last channel of ones for the intercept."""
    features = embedding.get_features()
    unit = features / np.linalg.norm(features, axis=-1, keepdims=True)
    return np.dstack([unit, np.ones(unit.shape[:2])])


def _compute_similarity(embedding: Embedding, classifier: Array) -> Array:
    return np.asarray(
        cv2.resize(_normalise_features(embedding) @ classifier, embedding.shape[::-1])
    )


def _keep_overlapping_components(candidates: Array, previous_mask: Array) -> Array:
    components, _ = ndimage.label(candidates)
    return np.isin(components, components[candidates & previous_mask])


def _compute_crop(mask: Array) -> tuple[slice, ...]:
    """A square about the mask, so that a small lesion on a large scan fills the model's input."""
    box = compute_bounding_box(mask)
    side = max(_MIN_CROP_PX, _CROP_SCALE * max(span.stop - span.start for span in box))
    return tuple(
        slice(
            max(int(span.start + span.stop - side) // 2, 0), int(span.start + span.stop + side) // 2
        )
        for span in box
    )


def _estimate_window(pixels: Array) -> tuple[float, float]:
    low, high = (float(value) for value in np.percentile(np.nan_to_num(pixels), (0.5, 99.5)))
    if low < _MAX_AIR_HU:
        return _SOFT_TISSUE_WL
    return high - low or float(np.ptp(pixels)) or 1.0, (low + high) / 2
