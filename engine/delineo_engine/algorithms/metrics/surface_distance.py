"""How far one mask's boundary lies from another's."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from delineo_engine.core.arrays import Array


def compute_surface_distances(
    prediction: Array, truth: Array, spacing: Sequence[float]
) -> dict[str, float]:
    """Between the centres of boundary voxels, in the spacing's unit. Empty if either mask is."""
    if not (prediction.any() and truth.any()):
        return {}
    predicted_points, true_points = (
        np.argwhere(m & ~ndimage.binary_erosion(m)) * spacing for m in (prediction, truth)
    )
    distances = np.concatenate(
        [
            KDTree(true_points).query(predicted_points)[0],
            KDTree(predicted_points).query(true_points)[0],
        ]
    )
    return {
        "hausdorff": float(distances.max()),
        "hausdorff95": float(np.percentile(distances, 95)),
        "mean_surface_distance": float(distances.mean()),
    }
