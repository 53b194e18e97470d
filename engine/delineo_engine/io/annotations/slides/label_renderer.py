"""Rasterise any region of a label image from outlines that are spooled to disk."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from delineo_engine.algorithms.rasterization import rasterize_outlines
from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.nuclei import Nuclei, Origin, rebatch_nuclei
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.core.slides.spool import spool_nuclei
from delineo_engine.core.slides.tile_grid import TileGrid, TileIndex

_GRID = TileGrid((512, 512))


class LabelRenderer:
    def __init__(self, size_wh: tuple[int, int]) -> None:
        self._size_wh, self._spool = size_wh, spool_nuclei()
        self._batch_indices_by_tile: dict[TileIndex, list[int]] = defaultdict(list)
        self.max_value, self.has_unreviewed_nuclei = 0, False

    def add_nuclei(self, batches: Iterable[Nuclei], keep_ids: bool) -> None:
        """Without `keep_ids`, assign consecutive ids after the current maximum value."""
        for batch in rebatch_nuclei(batches):
            if not keep_ids:
                batch = batch.replace_fields(id=self.max_value + 1 + np.arange(len(batch)))
            self.has_unreviewed_nuclei |= Origin.MODEL in batch.records["origin"]
            for _, part in batch.group_by_tile(_GRID):
                self._add_outlines(part)

    def add_region(self, area: Geometry, value: int) -> None:
        self._add_outlines(Nuclei.from_geometries([area], id=value))

    def render_region(self, canvas: Array, origin_xy: tuple[float, float], step: int = 1) -> Array:
        """Draw on and return `canvas`, with origin `origin_xy` and a downsample of `step`."""
        (x, y), (height, width) = origin_xy, canvas.shape
        tiles = _GRID.list_tiles_in_bounds((x, y, x + step * width - 0.5, y + step * height - 0.5))
        for index in sorted(
            {index for tile in tiles for index in self._batch_indices_by_tile.get(tile, ())}
        ):
            outlines = self._spool[index]
            rasterize_outlines(canvas, outlines, outlines.records["id"], origin_xy, step)
        return canvas

    def _add_outlines(self, outlines: Nuclei) -> None:
        self.max_value = max(self.max_value, int(outlines.records["id"].max()))
        corners = np.clip([outlines.xy.min(axis=0), outlines.xy.max(axis=0)], 0, self._size_wh)
        for tile in _GRID.list_tiles_in_bounds(tuple(corners.ravel())):
            self._batch_indices_by_tile[tile].append(len(self._spool))
        self._spool.append(outlines)
