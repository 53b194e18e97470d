"""The box and point prompts of click-to-segment."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from delineo_engine.core.arrays import Array, Bounds

Points = Sequence[Sequence[float]]


class Prompt(NamedTuple):
    box_xyxy: Sequence[float] | None = None
    points_xy: Points = ()
    negative_xy: Points = ()

    def with_click(self, xy: Sequence[float], is_positive: bool) -> "Prompt":
        if is_positive:
            return self._replace(points_xy=[*self.points_xy, xy])
        return self._replace(negative_xy=[*self.negative_xy, xy])

    def transform_coordinates(self, transform: Callable[[Array], Array]) -> "Prompt":
        """Return the prompt mapped by `transform`, which takes and returns N x 2 arrays."""
        box, points, negative = (transform(np.reshape(each or (), (-1, 2))) for each in self)
        return Prompt(box.ravel().tolist() or None, points.tolist(), negative.tolist())

    def compute_context_bounds(self, min_half_side: float) -> Bounds:
        """Return a square centred on the prompt, with at least twice its extent."""
        xy = np.vstack([np.reshape(each or (), (-1, 2)) for each in self])
        x, y = (xy.min(axis=0) + xy.max(axis=0)) / 2
        half = max(np.ptp(xy, axis=0).max(), min_half_side)
        return x - half, y - half, x + half, y + half
