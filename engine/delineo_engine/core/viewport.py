"""The mapping between 2D world and screen coordinates. x runs right and y runs down."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from delineo_engine.core.arrays import Array, Bounds


@dataclass(frozen=True)
class Viewport:
    centre_xy: tuple[float, float] = (0, 0)
    step: float = 1
    """World units per screen pixel."""
    size_wh: tuple[int, int] = (1, 1)

    @property
    def bounds(self) -> Bounds:
        (x0, y0), (x1, y1) = self.to_world(np.array([(0, 0), self.size_wh])).tolist()
        return x0, y0, x1, y1

    def to_world(self, screen_xy: Array) -> Array:
        return np.asarray((screen_xy - np.divide(self.size_wh, 2)) * self.step + self.centre_xy)

    def to_screen(self, world_xy: Array) -> Array:
        return np.asarray((world_xy - self.centre_xy) / self.step + np.divide(self.size_wh, 2))

    def centre_on(self, xy: Array, step: float | None = None) -> Self:
        return replace(self, centre_xy=(float(xy[0]), float(xy[1])), step=step or self.step)

    def zoom_about(self, step: float, anchor_xy: Array) -> Self:
        return self.centre_on(anchor_xy + (self.centre_xy - anchor_xy) * step / self.step, step)

    def fit_to_extent(self, extent: Bounds) -> Self:
        low, high = np.reshape(extent, (2, 2))
        return self.centre_on((low + high) / 2, 1.03 * float(((high - low) / self.size_wh).max()))

    def scale_resolution(self, ratio: float) -> Self:
        """Return the same view with `ratio` times the pixels a side, for high-DPI screens."""
        size_wh = round(self.size_wh[0] * ratio), round(self.size_wh[1] * ratio)
        return replace(self, step=self.step / ratio, size_wh=size_wh)
