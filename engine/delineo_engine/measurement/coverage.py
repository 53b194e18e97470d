"""The analysed tissue area, which is the denominator of a density."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import shapely
from scipy import ndimage

from delineo_engine.algorithms.stains.tissue import find_tissue
from delineo_engine.algorithms.tracing import trace_mask, trace_regions
from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.core.slides.slide import Slide

_BLOCK_PX = 64
_SPAN_CELL_UM, _SPAN_GAP_UM, _MAX_SPAN_CELL_COUNT = 10, 400, 1024


class TissueCoverage:
    """The tissue inside `area`, split into small indexed polygons for fast intersection."""

    def __init__(self, slide: Slide, area: Geometry) -> None:
        dx, dy = slide.require_mpp_xy()
        self.area, self._mm2_per_px = area, dx * dy / 1e6
        shapely.prepare(area)
        polygons = _trace_tissue_polygons(slide)
        polygons = polygons[shapely.intersects(area, polygons)]
        is_partial = ~shapely.covers(area, polygons)
        polygons[is_partial] = shapely.intersection(polygons[is_partial], area)
        self.polygons = polygons[shapely.area(polygons) > 0]
        self._tree = shapely.STRtree(self.polygons)
        self.area_mm2 = float(shapely.area(self.polygons).sum() * self._mm2_per_px)

    def measure_areas_mm2(self, regions: Sequence[Geometry] | Array) -> Array:
        regions = np.array(regions, object)
        shapely.prepare(regions)
        region, polygon = self._tree.query(regions)
        candidates, polygons = regions[region], self.polygons[polygon]
        is_covered = shapely.covers(candidates, polygons)
        areas = shapely.area(polygons) * is_covered
        for i in np.flatnonzero(~is_covered & shapely.intersects(candidates, polygons)):
            areas[i] = _measure_intersection_area(candidates[i], polygons[i])
        return np.bincount(region, areas, len(regions)) * self._mm2_per_px


def estimate_spanned_area(slide: Slide, x: Array, y: Array) -> Geometry:
    """Estimate the analysed area of imported nuclei from their centres, in level-0 pixels.

    Gaps of up to 0.4 mm between points, or 0.2 mm to the image border, are closed.
    """
    mpp = max(slide.require_mpp_xy())
    step = max(_SPAN_CELL_UM / mpp, max(slide.size_wh) / _MAX_SPAN_CELL_COUNT)
    width, height = (math.ceil(side / step) for side in slide.size_wh)
    cells = np.zeros((height, width), bool)
    rows, columns = ((each / step).astype(int) for each in (y, x))
    cells[rows.clip(0, height - 1), columns.clip(0, width - 1)] = True
    side = 2 * math.ceil(_SPAN_GAP_UM / mpp / step / 2) + 1
    closed = ndimage.minimum_filter(ndimage.maximum_filter(cells, side), side, mode="nearest")
    return trace_mask(closed, (0, 0), step) & shapely.box(*slide.bounds)


def _measure_intersection_area(region: Geometry, polygon: Geometry) -> float:
    """Clip a `region` of many vertices to the polygon's bounds first, which is much faster."""
    if shapely.get_num_coordinates(region) > 200:
        clipped = shapely.clip_by_rect(region, *polygon.bounds)
        region = clipped if clipped.is_valid else region
    return float((region & polygon).area)


@lru_cache(maxsize=2)
def _trace_tissue_polygons(slide: Slide) -> Array:
    if (tissue := find_tissue(slide)) is None:
        return np.empty(0, object)
    mask, step = tissue.mask, tissue.step
    polygons = [
        polygon
        for y in range(0, mask.shape[0], _BLOCK_PX)
        for x in range(0, mask.shape[1], _BLOCK_PX)
        if (block := mask[y : y + _BLOCK_PX, x : x + _BLOCK_PX]).any()
        for polygon in _trace_block(block, x * step, y * step, step)
    ]
    return np.array(polygons, object)


def _trace_block(block: Array, x: float, y: float, step: float) -> list[Geometry]:
    if block.all():
        return [shapely.box(x, y, x + block.shape[1] * step, y + block.shape[0] * step)]
    return [polygon for _, polygon in trace_regions(block, (x, y), step)]
