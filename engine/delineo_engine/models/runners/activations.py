"""Recovers logits from an ONNX graph that ends in a sigmoid or a softmax."""

from functools import partial

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError
from delineo_engine.models.card import Card
from delineo_engine.models.runners.sliding_window import Forward

_PROBE_SIDE_PX = 64
_PROBE_AMPLITUDES = (1, 10, 1e3, 1e6)
"""Large inputs drive even a poorly trained network's logits out of the range of probabilities."""
_TOLERANCE = 1e-3
_MIN_PROBABILITY = 1e-7


def invert_output_activation(forward: Forward, card: Card) -> Forward:
    """Return `forward` if it gives logits, or else a function that turns its output into logits.

    The output is probed rather than the graph read, since an activation may be spelt out in
    several operators or be followed by a resize.
    """
    side_px, random = card.window_px or _PROBE_SIDE_PX, np.random.default_rng(0)
    shape = (1, card.task.input_channels, side_px, side_px)
    outputs = []
    for amplitude in _PROBE_AMPLITUDES:
        output = forward(random.standard_normal(shape, np.float32) * np.float32(amplitude))
        if (output < -_TOLERANCE).any() or (output > 1 + _TOLERANCE).any():
            return forward
        outputs.append(output)
    if not np.isfinite(outputs[0]).all():
        return forward  # The caller reports damaged weights.
    if not np.allclose(outputs[0].sum(axis=1), 1, atol=_TOLERANCE):
        return partial(_invert_sigmoid, forward)
    if card.task.kind != "classes":
        raise DelineoError(
            f"The weights of '{card.name}' end in a softmax, but each output map of a "
            f"'{card.task.kind}' model is independent. Export logits, or a sigmoid of them."
        )
    return partial(_invert_softmax, forward)


def _invert_sigmoid(forward: Forward, batch: Array) -> Array:
    probabilities = forward(batch).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return np.asarray(np.log(probabilities) - np.log1p(-probabilities))


def _invert_softmax(forward: Forward, batch: Array) -> Array:
    """Log probabilities differ from the logits by one constant a pixel, which softmax ignores."""
    return np.asarray(np.log(forward(batch).clip(_MIN_PROBABILITY, 1)))
