"""Where on a slide the labels can be believed, and the tiles that such an area is cut into."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import shapely

from delineo_engine.algorithms.stains.tissue import create_tissue_detector, read_patch
from delineo_engine.core.arrays import Bounds
from delineo_engine.core.slides.shapes import Geometry, extract_polygons, make_valid_area
from delineo_engine.core.slides.slide import Slide
from delineo_engine.storage.slide_annotation import SlideAnnotation

TILE_PX = 1024
_MIN_PX = 32
_NUCLEUS_RADIUS_UM = 6.0
_TILES_SAMPLED = 16
_TISSUE_STEP_UM = 8.0


@dataclass(frozen=True)
class Tile:
    bounds: Bounds
    component: Geometry
    """The connected part of the area that it was cut from. Nothing else in it counts."""

    @property
    def labelled_area(self) -> Geometry:
        return make_valid_area(self.component & shapely.box(*self.bounds))


def get_reviewed_region_area(annotation: SlideAnnotation) -> Geometry:
    """Return the labelled area. Outside a partial model run, only outlines are included."""
    area = annotation.compute_reviewed_area("region")
    run_areas = [run.settings.area for run in annotation.runs.list_runs() if run.is_region_run]
    if run_areas and area.area:
        outlines = [make_valid_area(shape.geometry) for shape in annotation.shapes.list_shapes()]
        area &= shapely.union_all([*outlines, *shapely.from_wkb(run_areas)])
    return make_valid_area(area)


def get_reviewed_nuclei_area(annotation: SlideAnnotation) -> tuple[Geometry, bool]:
    """Return the labelled area, and whether a sparsely annotated part was excluded."""
    area = annotation.compute_reviewed_area("nucleus")
    unaided = (
        extract_polygons(area - annotation.nuclei.compute_analysed_area()) if area.area else []
    )
    sparse = [component for component in unaided if _is_sparse(annotation, component)]
    if sparse:
        area = make_valid_area(area - shapely.union_all(sparse))
    # A run keeps nuclei by their centres, so those just outside reach in with no outline.
    margin_px = _NUCLEUS_RADIUS_UM / annotation.slide.require_mpp_xy()[0]
    return make_valid_area(area - (annotation.whole_area - area).buffer(margin_px)), bool(sparse)


def list_tiles(area: Geometry, step: float = 1) -> list[Tile]:
    """List tiles of up to TILE_PX pixels at downsample `step`, in a deterministic shuffle."""
    tiles = []
    for component in extract_polygons(area):
        shapely.prepare(component)
        x0, y0, x1, y1 = component.bounds
        if min(x1 - x0, y1 - y0) < _MIN_PX * step:
            continue
        xs, ys = (
            np.linspace(low, high, math.ceil((high - low) / (TILE_PX * step)) + 1).round()
            for low, high in ((x0, x1), (y0, y1))
        )
        corners = np.broadcast_arrays(xs[:-1], ys[:-1, None], xs[1:], ys[1:, None])
        bounds = np.stack(corners, axis=-1).reshape(-1, 4)
        # A tile that barely overlaps the component would be mostly ignored.
        inset = (bounds[:, 2:] - bounds[:, :2]) / 8
        inside = shapely.intersects(
            component, shapely.box(*(bounds + np.hstack([inset, -inset])).T)
        )
        tiles += [Tile((a, b, c, d), component) for a, b, c, d in bounds[inside].tolist()]
    return [tiles[i] for i in np.random.default_rng(0).permutation(len(tiles))]


def has_tissue(slide: Slide, tile: Tile) -> bool:
    if (detector := create_tissue_detector(slide)) is None:
        return False
    x0, y0, x1, y1 = tile.bounds
    patch = read_patch(slide, tile.bounds, _TISSUE_STEP_UM)
    x, y = np.linspace(x0, x1, _MIN_PX)[None], np.linspace(y0, y1, _MIN_PX)[:, None]
    mask = detector.detect_tissue(patch.rgb, patch.step_um)
    return bool(patch.sample_mask(mask, x, y).mean() > 0.05)


def _is_sparse(annotation: SlideAnnotation, component: Geometry) -> bool:
    """Whether there are too few manual nuclei to treat the remainder as background."""

    def count_filled(tiles: list[Tile]) -> Iterator[bool]:
        for tile in tiles:
            has_nuclei = annotation.nuclei.estimate_count(tile.bounds) > 0
            if has_nuclei or has_tissue(annotation.slide, tile):
                yield has_nuclei

    tiles = list_tiles(component)
    sample = list(islice(count_filled(tiles), _TILES_SAMPLED)) if len(tiles) > 1 else []
    return 2 * sum(sample) < len(sample)
