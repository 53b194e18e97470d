"""Statistics of the values under a mask."""

from dataclasses import dataclass

import numpy as np

from delineo_engine.core.arrays import Array


@dataclass(frozen=True)
class IntensityStatistics:
    mean: float
    sd: float
    """The population standard deviation, which is 0 for one voxel."""
    min: float
    median: float
    max: float


def compute_intensity_statistics(values: Array) -> IntensityStatistics | None:
    """Return statistics of the finite `values`, or None if there are none. Reorders `values`."""
    if values.size and not np.isfinite([values.min(), values.max()]).all():
        values = values[np.isfinite(values)]
    if not values.size:
        return None
    mean = values.mean(dtype=np.float64)
    # Sum in chunks, since `np.std` would allocate a float64 for every value.
    parts = np.array_split(values, 1 + values.size // 2**20)
    sd = np.sqrt(sum(np.square(part - mean).sum() for part in parts) / values.size)
    median = np.median(values, overwrite_input=True)
    return IntensityStatistics(*map(float, (mean, sd, values.min(), median, values.max())))
