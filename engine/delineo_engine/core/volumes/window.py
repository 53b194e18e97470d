"""The width and level at which a volume is first shown."""

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.volumes.values import has_ct_value_range
from delineo_engine.core.volumes.volume import Volume
from delineo_resources.window_presets import WINDOW_PRESETS


def compute_initial_window(volume: Volume, voxels: Array) -> tuple[float, float]:
    if volume.window_wl:
        return volume.window_wl
    sample = voxels[:: max(len(voxels) // 8, 1), ::4, ::4]
    if volume.is_hounsfield or (volume.modality is None and has_ct_value_range(sample)):
        return WINDOW_PRESETS["Soft tissue"]
    box = slice(None, None, max(len(voxels) // 8, 1)), slice(None, None, 4), slice(None, None, 4)
    measured_mask = volume.exclude_padding(voxels, box, np.ones(sample.shape, bool))
    return compute_percentile_window(sample[measured_mask] if measured_mask.any() else sample)


def compute_percentile_window(values: Array) -> tuple[float, float]:
    low, high = np.percentile(np.nan_to_num(values), (0.5, 99.8)).tolist()
    return high - low or 1.0, (low + high) / 2


def apply_window(values: Array, window_wl: tuple[float, float], is_inverted: bool) -> Array:
    """Map `values` to uint8 grey levels."""
    width, level = window_wl
    gain = (-255 if is_inverted else 255) / width
    grey = np.nan_to_num(values - np.float32(level)) * np.float32(gain) + np.float32(127.5)
    return np.ascontiguousarray(grey.clip(0, 255), np.uint8)
