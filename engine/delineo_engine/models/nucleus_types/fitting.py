"""Fits a classifier to the features of labelled nuclei."""

import warnings
from collections.abc import Sequence

import numpy as np

from delineo_engine.algorithms.texture import FEATURE_NAMES
from delineo_engine.core.arrays import Array
from delineo_engine.models.card import NucleusType
from delineo_engine.models.nucleus_types.classifier import Classifier, Layer, standardise_features
from delineo_engine.models.nucleus_types.features import NUCLEUS_FEATURE_NAMES

_FOLD_COUNT = 5


def fit_classifier(
    name: str,
    types: Sequence[NucleusType],
    features: Array,
    type_indices: Array,
    mpp: float | None,
    hidden_width: int = 0,
) -> Classifier:
    """Fit to each example's index into `types`. Every type needs at least one example.

    Dozens of examples support only a regularised linear model. Thousands support a hidden layer.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier

    means, scales = (
        _round_for_storage(features.mean(axis=0)),
        _round_for_storage(features.std(axis=0) + 1e-3),
    )
    if not hidden_width:  # The texture features are many and alike, and would outvote the rest.
        scales[: len(FEATURE_NAMES)] *= 3
    values = standardise_features(features, means, scales).astype(np.float32)
    # Early stopping is part of the regularisation.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if hidden_width:
            model = MLPClassifier(hidden_width, alpha=0.1, max_iter=8, random_state=0).fit(
                values, type_indices
            )
            layers = [(w.T, b) for w, b in zip(model.coefs_, model.intercepts_, strict=True)]
        else:
            model = LogisticRegression(alpha=20).fit(values, type_indices)
            layers = [(model.coef_, model.intercept_)]
    if len(types) == 2:  # scikit-learn gives only the second one's logit.
        weights, biases = layers[-1]
        layers[-1] = np.vstack([0 * weights, weights]), np.append(0, biases)
    return Classifier(
        name=name,
        types=tuple(types),
        mpp=mpp,
        features=NUCLEUS_FEATURE_NAMES,
        means=means.tolist(),
        scales=scales.tolist(),
        layers=[
            Layer(weights=_round_for_storage(w).tolist(), biases=_round_for_storage(b).tolist())
            for w, b in layers
        ],
    )


def cross_validate_accuracy(
    types: Sequence[NucleusType], features: Array, type_indices: Array
) -> float:
    """Return the linear model's k-fold accuracy. Every type needs two examples."""
    folds = np.empty(len(type_indices), int)
    folds[np.argsort(type_indices, kind="stable")] = np.arange(len(type_indices)) % _FOLD_COUNT
    correct_count = 0
    for is_held_out in (folds == fold for fold in np.unique(folds)):
        classifier = fit_classifier(
            "", types, features[~is_held_out], type_indices[~is_held_out], None
        )
        correct_count += int(
            np.count_nonzero(
                classifier.predict_types(features[is_held_out])[0] == type_indices[is_held_out]
            )
        )
    return correct_count / len(type_indices)


def _round_for_storage(numbers: Array) -> Array:
    """Six decimals keep the file small."""
    return numbers.astype(float).round(6)
