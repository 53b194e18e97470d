"""The tissue area inside an outline, at a fixed resolution whatever the size of the slide."""

from functools import lru_cache

import numpy as np
import shapely

from delineo_engine.algorithms.rasterization import rasterize_outlines
from delineo_engine.algorithms.stains.tissue import (
    TissueDetector,
    create_tissue_detector,
    get_filter_mpp,
    read_patch,
)
from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.shapes import Geometry, make_valid_area
from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.slides.tile_grid import TileGrid, TileIndex

_STEP_UM = 4.0
_TILE_PX = 512
_MAX_CACHED_TILE_COUNT = 1024


class TissueMap:
    """Tiles are detected when an outline first touches them, and cached as packed bits."""

    def __init__(self, slide: Slide, detector: TissueDetector) -> None:
        self._slide, self._detector = slide, detector
        self._step = max(_STEP_UM / get_filter_mpp(slide), 1)
        self._grid = TileGrid((self._step * _TILE_PX,) * 2)
        self._get_packed_tile = lru_cache(_MAX_CACHED_TILE_COUNT)(self._detect_packed_tile)

    def measure_tissue_area(self, outline: Geometry) -> float:
        """In level-0 pixels. It is exactly `outline.area` where all of that is tissue."""
        if not (outline := outline & shapely.box(*self._slide.bounds)).area:
            return 0.0
        packed_outline = Nuclei.from_geometries([make_valid_area(outline)])
        pixel_count = tissue_count = 0
        for tile in self._grid.list_tiles_in_bounds(outline.bounds):
            inside = np.zeros((_TILE_PX, _TILE_PX), bool)
            rasterize_outlines(
                inside, packed_outline, np.ones(1), self._grid.get_tile_bounds(tile)[:2], self._step
            )
            if inside.any():
                pixel_count += int(np.count_nonzero(inside))
                tissue_count += int(np.count_nonzero(inside & self._get_tile(tile)))
        if not pixel_count:  # The outline is narrower than a pixel of the map.
            xy = shapely.get_coordinates(outline.point_on_surface())[0] // self._step
            (column, row), (x, y) = np.divmod(xy.astype(int), _TILE_PX)
            pixel_count, tissue_count = 1, self._get_tile((int(column), int(row)))[y, x]
        return float(outline.area * (tissue_count / pixel_count))

    def _get_tile(self, tile: TileIndex) -> Array:
        return np.unpackbits(self._get_packed_tile(tile), axis=1).view(bool)

    def _detect_packed_tile(self, tile: TileIndex) -> Array:
        bounds = self._grid.get_tile_bounds(tile)
        patch = read_patch(self._slide, bounds, _STEP_UM)
        mask = self._detector.detect_tissue(patch.rgb, patch.step_um)
        offsets = (np.arange(_TILE_PX) + 0.5) * self._step
        x, y = bounds[0] + offsets[None], bounds[1] + offsets[:, None]
        return np.packbits(patch.sample_mask(mask, x, y), axis=1)


@lru_cache(maxsize=2)
def create_tissue_map(slide: Slide) -> TissueMap | None:
    """None for fluorescence."""
    detector = create_tissue_detector(slide)
    return TissueMap(slide, detector) if detector else None
