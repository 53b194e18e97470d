"""The radiomics paper's second stage: LASSO, four classifiers, and the patches they get right."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import MultiTaskLassoCV
from sklearn.model_selection import GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler, scale
from sklearn.tree import DecisionTreeClassifier

from delineo_engine.algorithms.texture import FAMILIES, FEATURE_NAMES
from delineo_engine.core.arrays import Array
from delineo_training.datasets.patches import Patches

CLASSIFIERS = ("decision tree", "k-nearest neighbours", "bagging", "gradient boosting")
FEATURE_SETS = {
    **{family: np.char.startswith(FEATURE_NAMES, f"{family}_") for family in FAMILIES},
    "all": np.ones(len(FEATURE_NAMES), bool),
}
_INNER_FOLDS = 5
_PENALTIES = np.geomspace(0.1, 0.001, 7)


@dataclass(frozen=True)
class Retrieval:
    classifier: str
    """The one that was right most often, out of fold."""
    retained: Array
    """The training patches that it got right."""


def select_lasso_columns(patches: Patches, rows: Array, columns: Array) -> Array:
    """Select `columns` by LASSO, with the penalty chosen by five-fold patient-wise validation."""
    values = scale(_get_feature_values(patches)[np.ix_(rows, columns)])
    targets = patches.types[rows, None] == np.unique(patches.types)
    lasso = MultiTaskLassoCV(alphas=_PENALTIES, cv=_split_inner_folds(patches, rows), tol=1e-2)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        is_used = lasso.fit(values, targets.astype(float)).coef_.any(axis=0)
    return np.asarray(columns[is_used] if is_used.any() else columns)


def predict_types(
    patches: Patches, classifier: str, trees: int, rows: Array, columns: Array, others: Array
) -> Array:
    """Predict the types of the patches `others` with a classifier fitted on `rows`."""
    types, values = patches.types[rows], _get_feature_values(patches)[:, columns]
    if len(set(types)) == 1:
        return np.full(len(others), types[0])
    scaler = StandardScaler().fit(values[rows])
    model = _create_estimator(classifier, trees, len(rows)).fit(
        scaler.transform(values[rows]), types
    )
    return np.asarray(model.predict(scaler.transform(values[others])))


def retrieve_patches(patches: Patches, trees: int, rows: Array, columns: Array) -> Retrieval:
    """Classify each of `rows` out of fold, grouped by patient, using only `rows` to fit."""
    right = {name: np.zeros(len(rows), bool) for name in CLASSIFIERS}
    for inside, out in _split_inner_folds(patches, rows):
        for name in CLASSIFIERS:
            predicted_types = predict_types(patches, name, trees, rows[inside], columns, rows[out])
            right[name][out] = predicted_types == patches.types[rows[out]]
    best = max(CLASSIFIERS, key=lambda name: right[name].sum())
    return Retrieval(best, rows[right[best]])


def _get_feature_values(patches: Patches) -> Array:
    """The features span orders of magnitude, which would defeat LASSO and distances."""
    return np.asarray(np.arcsinh(10 * patches.features))


def _split_inner_folds(patches: Patches, rows: Array) -> list[tuple[Array, Array]]:
    patients = patches.patients[rows]
    return list(GroupKFold(min(_INNER_FOLDS, len(set(patients)))).split(rows, groups=patients))


def _create_estimator(name: str, trees: int, examples: int) -> Any:
    return {
        "decision tree": DecisionTreeClassifier(min_samples_leaf=5, max_depth=8, random_state=0),
        "k-nearest neighbours": KNeighborsClassifier(min(9, examples)),
        "bagging": BaggingClassifier(n_estimators=trees, max_features=0.5, random_state=0),
        "gradient boosting": HistGradientBoostingClassifier(
            max_iter=trees, max_depth=3, max_bins=32, early_stopping=False, random_state=0
        ),
    }[name]
