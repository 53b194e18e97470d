"""Mean-field inference over a short neighbourhood, on the uncertain pixels alone."""

import numba
import numpy as np

from delineo_engine.algorithms.crf.weights import CrfWeights
from delineo_engine.core.arrays import Array

_CUT_OFF_SIGMAS = 2.0
_NEAR_PAIR_COUNT = 24
_FAR_PAIR_COUNT = 32
_PAIRWISE_WEIGHT_SUM = 60_000.0
"""The sum of a pixel's pairwise weights. They are uint16, as they dominate memory use."""


def compute_kernel_radius_px(weights: CrfWeights) -> float:
    return _CUT_OFF_SIGMAS * max(weights.appearance_sigma_px, weights.smoothness_sigma_px)


def infer_marginals(
    colours: Array, probabilities: Array, best: Array, band: Array, step: Array, weights: CrfWeights
) -> Array:
    """Return the marginals in `band`, classes x pixels. Other pixels are fixed to `best`."""
    offsets, multiplicities = _build_neighbourhood(
        step, compute_kernel_radius_px(weights), band.shape
    )
    distance2 = ((offsets * step) ** 2).sum(axis=1)
    appearance, smoothness = (
        (multiplicities * np.exp(-distance2 / (2 * sigma**2))).astype(np.float32)
        for sigma in (weights.appearance_sigma_px, weights.smoothness_sigma_px)
    )
    # With a border, a neighbour is one addition away and needs no bounds check.
    border = [(int(max_offset), int(max_offset)) for max_offset in np.abs(offsets).max(axis=0)]
    is_in_image = np.pad(np.ones(band.shape, bool), border)
    flat_offsets = offsets @ np.cumprod((1, *is_in_image.shape[:0:-1]))[::-1]
    pixels = np.flatnonzero(np.pad(band, border))
    total = weights.appearance + weights.smoothness
    pairwise_weights = _compute_pairwise_weights(
        np.pad(colours, [*border, (0, 0)]).ravel(),
        colours.shape[-1] == 3,
        is_in_image.ravel(),
        pixels,
        flat_offsets,
        appearance,
        smoothness,
        weights.appearance / total,
        weights.colour_sigma,
    )
    classes = np.arange(1, len(probabilities), dtype=best.dtype)
    beliefs = (np.pad(best, border).ravel() == classes[:, None]).astype(np.float32)
    priors = np.compress(band.ravel(), probabilities.reshape(len(probabilities), -1), axis=1)
    priors = (priors / priors.sum(axis=0)).astype(np.float32)
    return np.asarray(
        _iterate_mean_field(
            beliefs, priors, pixels, flat_offsets, pairwise_weights, total, weights.iterations
        )
    )


def _build_neighbourhood(step: Array, radius: float, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the offsets within `radius`, and the number of pixels that each represents.

    The far part of a wide kernel is sampled, which bounds the cost of a pixel in 3D too.
    """
    max_offsets = np.minimum(radius / step, np.array(shape) - 1).astype(int)
    box = np.indices(tuple(2 * max_offsets + 1)).reshape(len(step), -1).T - max_offsets
    half = box[len(box) // 2 + 1 :]
    distance = np.linalg.norm(half * step, axis=1)
    half = half[np.argsort(distance, kind="stable")[: np.count_nonzero(distance <= radius)]]
    near, far = half[:_NEAR_PAIR_COUNT], half[_NEAR_PAIR_COUNT:]
    sample_indices = (
        np.linspace(0, len(far) - 1, min(len(far), _FAR_PAIR_COUNT)).round().astype(int)
    )
    pairs = np.concatenate([near, far[sample_indices]])
    counts = np.repeat(
        [1.0, len(far) / max(len(sample_indices), 1)], [len(near), len(sample_indices)]
    )
    centre = np.zeros((1, len(step)), int)
    return np.concatenate([centre, pairs, -pairs]), np.concatenate([[1.0], counts, counts])


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def compute_colour_similarity(
    colours: Array, rgb: bool, a: int, b: int, sigma: float
) -> np.float32:
    """A Gaussian of the colour distance between two pixels of a flat image.

    (1 - x/16)^16 is within 0.02 of exp(-x), at a fraction of its cost. Indices are unsigned so
    that numba leaves out its test for negative ones.
    """
    if rgb:
        red = colours[np.uintp(3 * a)] - colours[np.uintp(3 * b)]
        green = colours[np.uintp(3 * a + 1)] - colours[np.uintp(3 * b + 1)]
        blue = colours[np.uintp(3 * a + 2)] - colours[np.uintp(3 * b + 2)]
        distance2 = red * red + green * green + blue * blue
    else:
        distance2 = (colours[np.uintp(a)] - colours[np.uintp(b)]) ** 2
    base = max(np.float32(1) - distance2 * np.float32(1 / (32 * sigma * sigma)), np.float32(0.1))
    return np.float32(base**16)


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _compute_pairwise_weights(
    colours: Array,
    rgb: bool,
    is_in_image: Array,
    pixels: Array,
    flat_offsets: Array,
    appearance: Array,
    smoothness: Array,
    appearance_fraction: float,
    colour_sigma: float,
) -> Array:
    """Return pixels x neighbours weights: the weighted sum of the two normalised kernels."""
    links = np.empty((len(pixels), len(flat_offsets)), np.uint16)
    appearance_terms = np.empty(len(flat_offsets), np.float32)
    smoothness_terms = np.empty(len(flat_offsets), np.float32)
    for i in range(len(pixels)):
        pixel = pixels[i]
        appearance_sum = smoothness_sum = np.float32(0)
        for j in range(len(flat_offsets)):
            other = pixel + flat_offsets[j]
            exists = np.float32(is_in_image[np.uintp(other)])
            appearance_terms[j] = (
                exists
                * appearance[j]
                * compute_colour_similarity(colours, rgb, pixel, other, colour_sigma)
            )
            smoothness_terms[j] = exists * smoothness[j]
            appearance_sum += appearance_terms[j]
            smoothness_sum += smoothness_terms[j]
        appearance_scale = np.float32(_PAIRWISE_WEIGHT_SUM * appearance_fraction / appearance_sum)
        smoothness_scale = np.float32(
            _PAIRWISE_WEIGHT_SUM * (1 - appearance_fraction) / smoothness_sum
        )
        for j in range(len(flat_offsets)):
            links[i, j] = np.int32(
                appearance_terms[j] * appearance_scale
                + smoothness_terms[j] * smoothness_scale
                + np.float32(0.5)
            )
    return links


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _iterate_mean_field(
    beliefs: Array,
    priors: Array,
    pixels: Array,
    flat_offsets: Array,
    pairwise_weights: Array,
    total_weight: float,
    iterations: int,
) -> Array:
    """`beliefs` covers the whole image but omits class 0, whose message is 1 minus the others."""
    marginals = priors.copy()
    messages = np.empty(len(priors))
    for _ in range(iterations):
        for c in range(1, len(priors)):
            for i in range(len(pixels)):
                beliefs[c - 1, pixels[i]] = marginals[c, i]
        for i in range(len(pixels)):
            pixel = pixels[i]
            messages[0] = 1.0
            for c in range(1, len(priors)):
                message = np.float32(0)
                for j in range(len(flat_offsets)):
                    message += (
                        np.float32(pairwise_weights[i, j])
                        * beliefs[c - 1, np.uintp(pixel + flat_offsets[j])]
                    )
                messages[c] = message / _PAIRWISE_WEIGHT_SUM
                messages[0] -= messages[c]
            evidence = 0.0
            for c in range(len(priors)):
                messages[c] = priors[c, i] * np.exp(total_weight * messages[c])
                evidence += messages[c]
            for c in range(len(priors)):
                marginals[c, i] = messages[c] / evidence
    return marginals
