"""The fully connected CRF of pydensecrf, for any number of axes and channels."""

import numpy as np

from delineo_engine.algorithms.crf.weights import CrfWeights
from delineo_engine.core.arrays import Array


def infer_marginals(
    colours: Array, probabilities: Array, step: Array, weights: CrfWeights
) -> Array:
    """The marginals of every pixel, classes x pixels."""
    from pydensecrf import densecrf

    unary = -np.log(np.maximum(probabilities.reshape(len(probabilities), -1), 1e-37))
    positions = np.indices(colours.shape[:-1]).reshape(len(step), -1) * step[:, None]
    colour_features = colours.reshape(-1, colours.shape[-1]).T / weights.colour_sigma
    field = densecrf.DenseCRF(unary.shape[1], len(unary))
    field.setUnaryEnergy(np.ascontiguousarray(unary, np.float32))
    for features, weight in (
        (positions / weights.smoothness_sigma_px, weights.smoothness),
        (np.vstack([positions / weights.appearance_sigma_px, colour_features]), weights.appearance),
    ):
        field.addPairwiseEnergy(
            np.ascontiguousarray(features, np.float32),
            compat=weight,
            normalization=densecrf.NormalizationType.NORMALIZE_AFTER,
        )
    return np.array(field.inference(weights.iterations))
