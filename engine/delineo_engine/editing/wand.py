"""The wand: seeded region growing by intensity difference, within a radius."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.colour_scaling import ensure_channel_axis
from delineo_engine.algorithms.morphology import fill_holes, remove_islands
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, GeometryError

_NOISE_MULTIPLES = np.geomspace(2.5, 20, 8)
_EDGE_GROWTH_THRESHOLD = 0.25
"""Growth in log area between consecutive tolerances, below which the region is at an edge."""
_GROWTH_PRIOR_PX = 3
"""Added to the growth, because a region of a few pixels can stop growing by chance."""
_NOISE_HOLE_PX = 12


def grow_region(
    image: Array, seed_index: Sequence[int], radius_px: float, tolerance: float | None = None
) -> Array:
    """A boolean mask of the 2D grey or RGB image's size. `seed_index` is (row, column).

    `tolerance` is the largest difference from the seed that still belongs, in the image's own
    values (the root mean square over channels). Left out, it follows the contrast near the seed.
    """
    shape = image.shape[:2]
    channels = ensure_channel_axis(image, shape)
    row, column = (int(index) for index in seed_index)
    if not (0 <= row < shape[0] and 0 <= column < shape[1]):
        raise GeometryError("The wand was used outside the image. Click inside it.")
    if not (0 <= radius_px < np.inf and (tolerance is None or tolerance >= 0)):
        raise DelineoError("Expected a wand radius and tolerance of 0 or more.")
    half_side_px = int(radius_px) + 1
    top, left = max(row - half_side_px, 0), max(column - half_side_px, 0)
    box = np.s_[top : row + half_side_px + 1, left : column + half_side_px + 1]
    seed = row - top, column - left
    raw = np.nan_to_num(channels[box].astype(np.float32), posinf=0, neginf=0)
    # A median filter removes noise and preserves edges.
    colours = ndimage.median_filter(raw, (3, 3, 1))
    rows, columns = np.indices(raw.shape[:2])
    distances_px = np.hypot(rows - seed[0], columns - seed[1])
    within = distances_px <= radius_px
    difference = _compute_rms(colours - np.median(colours[distances_px <= 1.5], axis=0))
    difference[~within] = np.inf
    if tolerance is None:
        region = _grow_to_first_edge(
            difference, seed, float(_compute_rms(raw - colours)[within].mean())
        )
    else:
        region = _find_seed_component(difference <= tolerance, seed) & within
    holes = fill_holes(region) & ~region
    mask = np.zeros(shape, bool)
    mask[box] = region | holes & ~remove_islands(holes, _NOISE_HOLE_PX)
    return mask


def _compute_rms(differences: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(differences**2, axis=-1)))


def _find_seed_component(mask: Array, seed: tuple[int, int]) -> Array:
    mask[seed] = True
    components, _ = ndimage.label(mask)
    return np.asarray(components == components[seed])


def _grow_to_first_edge(difference: Array, seed: tuple[int, int], noise_level: float) -> Array:
    """Raise the tolerance from just above the noise until the region stops spreading.

    Stop at the first edge, not the strongest, or a lesion would extend to the nearest air.
    """
    regions = [
        _find_seed_component(difference <= multiple * noise_level, seed)
        for multiple in _NOISE_MULTIPLES
    ]
    areas = np.array([region.sum() for region in regions])
    growth = np.diff(np.log(areas)) + _GROWTH_PRIOR_PX / areas[:-1]
    return regions[int(np.maximum(growth, _EDGE_GROWTH_THRESHOLD).argmin()) + 1]
