"""Confidence intervals for a mean score."""

from collections.abc import Sequence

import numpy as np

_RESAMPLE_COUNT = 4000


def compute_bootstrap_interval(
    values: Sequence[float], patients: Sequence[str], weights: Sequence[float] | None = None
) -> tuple[float, float] | None:
    """Return the 95% percentile interval. Resample patients, as their images are correlated.

    Return None for a single patient.
    """
    names, patient_indices = np.unique(patients, return_inverse=True)
    if len(names) < 2:
        return None
    sample_weights = np.ones(len(values)) if weights is None else np.array(weights)
    sums, counts = (
        np.bincount(patient_indices, sample_weights * values),
        np.bincount(patient_indices, sample_weights),
    )
    resamples = np.random.default_rng(0).integers(len(names), size=(_RESAMPLE_COUNT, len(names)))
    low, high = np.percentile(sums[resamples].sum(1) / counts[resamples].sum(1), (2.5, 97.5))
    return float(low), float(high)
