"""Sliding-window inference and rotation averaging."""

from collections.abc import Callable
from itertools import product

import numpy as np

from delineo_engine.core.arrays import Array

Forward = Callable[[Array], Array]
"""Float32 images to logits, both batch x channels x height x width."""


def run_sliding_window(
    forward: Forward, side_px: int, batch_size: int, batch: Array, step_px: int | None = None
) -> Array:
    """Blend square windows with centre-peaked weights. The default overlap is 25%."""
    height, width = batch.shape[2:]
    padding_hw = [max(side_px - side, 0) for side in (height, width)]
    margins = [(extra // 2, extra - extra // 2) for extra in padding_hw]
    padded = np.pad(batch, [(0, 0), (0, 0), *margins], mode="edge")
    spans = [
        _compute_window_spans(side, side_px, min(step_px or side_px * 3 // 4, side_px))
        for side in padded.shape[2:]
    ]
    windows = list(product(range(len(batch)), *spans))
    ramp = np.minimum(np.arange(1, side_px + 1), np.arange(side_px, 0, -1)).astype(np.float32)
    window_weights = np.outer(ramp, ramp) ** 2
    weights = np.zeros((len(batch), 1, *padded.shape[2:]), np.float32)
    total = np.empty(0)
    for start in range(0, len(windows), batch_size):
        group = windows[start : start + batch_size]
        predictions = forward(np.stack([padded[i, :, rows, columns] for i, rows, columns in group]))
        if not start:
            total = np.zeros((len(batch), predictions.shape[1], *padded.shape[2:]), np.float32)
        for (i, rows, columns), logits in zip(group, predictions, strict=True):
            total[i, :, rows, columns] += logits * window_weights
            weights[i, :, rows, columns] += window_weights
    (top, _), (left, _) = margins
    return np.ascontiguousarray((total / weights)[..., top : top + height, left : left + width])


def average_rotations(forward: Forward, batch: Array) -> Array:
    """Return the mean logits over the four 90-degree rotations, each rotated back."""
    predictions = [
        np.rot90(forward(np.ascontiguousarray(np.rot90(batch, turns, (2, 3)))), -turns, (2, 3))
        for turns in range(4)
    ]
    return np.ascontiguousarray(np.mean(predictions, axis=0))


def _compute_window_spans(length: int, side: int, step: int) -> list[slice]:
    count = 1 + -(-(length - side) // step)
    return [slice(a, a + side) for a in np.linspace(0, length - side, count).round().astype(int)]
