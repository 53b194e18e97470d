"""Square tiles over a slide."""

import math
from dataclasses import dataclass

import numpy as np
import shapely

from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.slides.shapes import Geometry

TileIndex = tuple[int, int]
"""Column and row."""


@dataclass(frozen=True)
class TileGrid:
    """Tile (0, 0) starts at `origin_xy`. Lengths are level-0 pixels."""

    step_xy: tuple[float, float]
    origin_xy: tuple[float, float] = (0, 0)

    def locate_points(self, points_xy: Array) -> Array:
        return np.asarray((points_xy - self.origin_xy) // self.step_xy, int)

    def get_tile_bounds(self, tile: TileIndex) -> Bounds:
        (x, y), (width, height), (column, row) = self.origin_xy, self.step_xy, tile
        return (
            x + column * width,
            y + row * height,
            x + (column + 1) * width,
            y + (row + 1) * height,
        )

    def list_tiles_in_bounds(self, bounds: Bounds, margin: float = 0) -> list[TileIndex]:
        """Return the tiles within `margin` of `bounds`, in row-major order."""
        columns, rows = self.compute_index_ranges(bounds, margin)
        return [(column, row) for row in rows for column in columns]

    def list_tiles_in_area(self, area: Geometry) -> list[TileIndex]:
        """Return the tiles that intersect `area`, in row-major order."""
        tiles = self.list_tiles_in_bounds(area.bounds)
        boxes = shapely.box(*np.transpose([self.get_tile_bounds(tile) for tile in tiles]))
        return [
            tile for tile, hit in zip(tiles, shapely.intersects(area, boxes), strict=True) if hit
        ]

    def compute_index_ranges(self, bounds: Bounds, margin: float = 0) -> tuple[range, range]:
        """Return the ranges of columns and rows within `margin` of `bounds`."""
        columns, rows = (
            range(
                math.floor((low - margin - start) / step),
                math.floor((high + margin - start) / step) + 1,
            )
            for low, high, start, step in zip(
                bounds[:2], bounds[2:], self.origin_xy, self.step_xy, strict=True
            )
        )
        return columns, rows
