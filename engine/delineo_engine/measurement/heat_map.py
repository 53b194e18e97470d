"""Nuclear density per mm² of analysed tissue, on a square grid."""

import math
from dataclasses import dataclass

import numpy as np
import shapely

from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.measurement.slide import SlideMeasures

_SIDES_UM = (50, 100, 200, 250, 500, 1000, 2000, 5000, 1e6)
_MAX_CELLS_PER_SIDE = 64
_MIN_TISSUE_FRACTION = 0.25
"""In a grid cell with less tissue, a few nuclei would produce a false hot spot."""


@dataclass(frozen=True, eq=False)
class HeatMap:
    per_mm2: Array
    """Rows x columns. NaN where there is too little analysed tissue."""
    bounds: Bounds
    side_um: float

    @property
    def peak_xy(self) -> Array:
        """The centre of the densest grid cell, in level-0 pixels."""
        row, column = np.unravel_index(np.nanargmax(self.per_mm2), self.per_mm2.shape)
        low, high = np.reshape(self.bounds, (2, 2))
        fraction_xy = np.array([column + 0.5, row + 0.5]) / self.per_mm2.shape[::-1]
        return np.asarray(low + (high - low) * fraction_xy)


def compute_heat_map(measures: SlideMeasures, class_id: int | None = None) -> HeatMap | None:
    """Compute the density of `class_id`, or of all nuclei. None if density is undefined."""
    coverage, mpp_xy = measures.coverage, measures.slide.mpp_xy
    if not coverage or not coverage.area_mm2 or not mpp_xy or not measures.tiles:
        return None
    low, high = shapely.total_bounds(coverage.polygons).reshape(2, 2)
    side_um = next(s for s in _SIDES_UM if s * _MAX_CELLS_PER_SIDE >= ((high - low) * mpp_xy).max())
    step_x, step_y = side_um / mpp_xy[0], side_um / mpp_xy[1]
    xs = low[0] + step_x * np.arange(math.ceil((high - low)[0] / step_x) + 1)
    ys = low[1] + step_y * np.arange(math.ceil((high - low)[1] / step_y) + 1)
    squares = shapely.box(xs[:-1], ys[:-1, None], xs[1:], ys[1:, None])
    mm2 = coverage.measure_areas_mm2(squares.ravel()).reshape(squares.shape)
    row_masks = [
        part.analysed if class_id is None else part.analysed & (part.rows["class_id"] == class_id)
        for part in measures.tiles
    ]
    y, x = (measures.get_column(name)[np.concatenate(row_masks)] for name in "yx")
    counts = np.histogram2d(y, x, (ys, xs))[0]
    has_enough_tissue = mm2 >= _MIN_TISSUE_FRACTION * (side_um / 1000) ** 2
    if not has_enough_tissue.any():
        return None
    per_mm2 = np.divide(counts, mm2, out=np.full(mm2.shape, np.nan), where=has_enough_tissue)
    return HeatMap(per_mm2, (xs[0], ys[0], xs[-1], ys[-1]), side_um)
