"""CRF inference, restricted to the bounding box of the pixels whose class can change."""

import numba
import numpy as np

from delineo_engine.algorithms.colour_scaling import normalize_colours
from delineo_engine.algorithms.crf import dense as crf_dense
from delineo_engine.algorithms.crf import local as crf_local
from delineo_engine.algorithms.crf.weights import CrfWeights
from delineo_engine.algorithms.grid import compute_padded_box
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, require_extra

CRF_METHODS = ("local", "dense")


def require_method(method: str) -> None:
    if method not in CRF_METHODS:
        raise DelineoError(f"Expected the CRF method 'local' or 'dense', found '{method}'.")
    if method == "dense":
        require_extra("pydensecrf", "densecrf", "The dense CRF")


def stack_binary_probabilities(inside: Array) -> Array:
    return np.stack([1 - inside, inside])


def solve_crf(
    channels: Array, probabilities: Array, step: Array, weights: CrfWeights, method: str
) -> Array:
    """Return each pixel's class. A pixel whose probability is exactly 1 keeps that class."""
    probabilities = np.ascontiguousarray(probabilities, np.float32)
    classes, shape = len(probabilities), probabilities.shape[1:]
    labels = np.empty(shape, np.min_scalar_type(classes - 1))
    # The pairwise terms change a pixel's log odds by at most the sum of the weights.
    min_ratio = np.exp(-weights.appearance - weights.smoothness)
    band = _find_ambiguous_pixels(
        probabilities.reshape(classes, -1), min_ratio, labels.ravel()
    ).reshape(shape)
    if not band.any():
        return labels
    box = compute_padded_box(band, crf_local.compute_kernel_radius_px(weights), step)
    band, probabilities = band[box], probabilities[:, *box]
    colours = normalize_colours(channels[box], band)
    if method == "dense":
        marginals = crf_dense.infer_marginals(colours, probabilities, step, weights)[
            :, band.ravel()
        ]
    else:
        marginals = crf_local.infer_marginals(
            colours, probabilities, labels[box], band, step, weights
        )
    labels[box][band] = marginals.argmax(axis=0)
    return labels


@numba.njit(cache=True, nogil=True)
def _find_ambiguous_pixels(probabilities: Array, min_ratio: float, best: Array) -> Array:
    """Write the argmax to `best`.

    Return where the runner-up exceeds `min_ratio` times the maximum.
    """
    is_ambiguous = np.empty(len(best), np.bool_)
    for i in range(len(best)):
        first, second, best_class = probabilities[0, i], np.float32(0), 0
        for c in range(1, len(probabilities)):
            value = probabilities[c, i]
            best_class = c if value > first else best_class
            first, second = max(first, value), max(second, min(first, value))
        best[i] = best_class
        is_ambiguous[i] = second > min_ratio * first
    return is_ambiguous
