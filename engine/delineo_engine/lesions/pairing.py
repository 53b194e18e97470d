"""Matches the lesions of two studies by position."""

from collections.abc import Sequence

import numpy as np

from delineo_engine.core.arrays import Array

_TOLERANCE_MM = 15
"""Breathing and posture move a lesion about this far, beyond its own size."""
_LANDMARK_COUNT = 6


def suggest_pairs(
    earlier_mm: Array, current_mm: Array, shifts_mm: Sequence[Array], by_pattern: bool = True
) -> list[tuple[int, int]]:
    """Return (earlier, current) index pairs. Input rows are x, y, z and radius, in mm.

    Patient position varies, so each of `shifts_mm` is applied to the earlier centres.
    With `by_pattern`, so is each shift that aligns two large lesions. That pair matches by
    construction, so such a shift is scored only on the other pairs.
    """
    if not len(earlier_mm) or not len(current_mm):
        return []
    from scipy.optimize import linear_sum_assignment  # A fifth of a second, and seldom needed.

    offsets_mm = current_mm[None, :, :3] - earlier_mm[:, None, :3]
    max_distances_mm = _TOLERANCE_MM + np.maximum(earlier_mm[:, None, 3], current_mm[None, :, 3])
    candidates = [(shift, 0.0) for shift in shifts_mm]
    if by_pattern:
        largest = [np.argsort(-each[:, 3])[:_LANDMARK_COUNT] for each in (earlier_mm, current_mm)]
        candidates += [(shift, 1.0) for shift in offsets_mm[np.ix_(*largest)].reshape(-1, 3)]
    best_score, best_pairs = 1e-6, []
    for shift, penalty in candidates:
        similarity = (1 - np.linalg.norm(offsets_mm - shift, axis=2) / max_distances_mm).clip(min=0)
        pairs = np.transpose(linear_sum_assignment(similarity, maximize=True))
        pair_scores = similarity[*pairs.T]
        if (score := pair_scores.sum() - penalty) > best_score:
            best_score, best_pairs = score, [(int(a), int(b)) for a, b in pairs[pair_scores > 0]]
    return best_pairs
