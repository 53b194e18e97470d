"""A slide's reviewed nuclei or regions as tiles: pixels, labels, and what to ignore."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np
import shapely

from delineo_engine.algorithms.rasterization import rasterize_outlines
from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.nuclei import NO_NUCLEI, Nuclei, Origin
from delineo_engine.core.slides.resampling import read_scaled
from delineo_engine.core.slides.shapes import Geometry, make_valid_area
from delineo_engine.core.slides.slide import Slide
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_training.dataset_export.slide_areas import (
    TILE_PX,
    Tile,
    get_reviewed_nuclei_area,
    get_reviewed_region_area,
    has_tissue,
    list_tiles,
)
from delineo_training.datasets.image_labels import IGNORED

_REGIONS_MPP = 1.0


@dataclass(frozen=True)
class LabelledTile:
    rgb: Array
    labels: Array
    """IGNORED where nobody vouches for them."""
    mpp: float
    objects: int


def iter_nuclei_tiles(annotation: SlideAnnotation) -> Iterator[LabelledTile]:
    """Select full-resolution tiles, starting with those that contain corrections."""
    area, slide = get_reviewed_nuclei_area(annotation)[0], annotation.slide
    if area.is_empty:
        return
    tiles = list_tiles(area)
    tree = shapely.STRtree([shapely.box(*tile.bounds) for tile in tiles])
    corrected = Counter[int]()
    for batch in annotation.nuclei.iter_batches(area.bounds):
        by_hand = np.isin(batch.records["origin"], (Origin.HAND, Origin.IMPORTED))
        corrected.update(tree.query(shapely.points(batch.centres[by_hand]))[1].tolist())
    filled = [annotation.nuclei.estimate_count(tile.bounds) > 0 for tile in tiles]
    for index in sorted(range(len(tiles)), key=lambda i: (-corrected[i], not filled[i])):
        tile = tiles[index]
        if not (filled[index] or has_tissue(slide, tile)):
            continue
        nuclei = annotation.nuclei.query_bounds(tile.bounds)
        labels = _rasterize_outlines(tile, 1, nuclei, 1 + np.arange(len(nuclei)), 0)
        unknown = ~_rasterize_areas(tile, 1, [tile.labelled_area])
        # Ignore a partly unreviewed nucleus entirely: its truncated shape is a wrong label.
        unknown |= np.isin(labels, np.setdiff1d(labels[unknown], [0]))
        unknown |= _rasterize_areas(tile, 1, _find_oversized_nuclei(annotation, tile))
        labels[unknown] = IGNORED
        if not unknown.all():
            yield _read_labelled_tile(slide, tile, 1, labels, int((np.unique(labels) > 0).sum()))


def iter_region_tiles(
    annotation: SlideAnnotation, class_names: Sequence[str], has_background: bool
) -> Iterator[LabelledTile]:
    """Select tiles round-robin by class combination, so that rare classes are included.

    A smaller outline lies over a larger. One with no class is ignored, since it could be anything.
    """
    slide = annotation.slide
    step = max(_REGIONS_MPP / slide.require_mpp_xy()[0], 1)
    values = {
        label.id: class_names.index(label.name) + 1 if label.name in class_names else IGNORED
        for label in annotation.classes.list_by_kind("region")
    } | {0: IGNORED}
    shapes = [
        s for s in annotation.shapes.list_shapes() if s.class_id in values and s.geometry.area
    ]
    shapes.sort(key=lambda shape: -shape.geometry.area)
    tree = shapely.STRtree([shape.geometry for shape in shapes])
    by_mixture = defaultdict(list)
    for tile in list_tiles(get_reviewed_region_area(annotation), step):
        near = [shapes[i] for i in sorted(tree.query(shapely.box(*tile.bounds), "intersects"))]
        if near or has_background:
            by_mixture[frozenset(shape.class_id for shape in near)].append((tile, near))
    for tile, near in filter(None, chain(*zip_longest(*by_mixture.values()))):
        if not (near or has_tissue(slide, tile)):
            continue
        box = shapely.box(*tile.bounds)
        outlines = _pack_areas([make_valid_area(make_valid_area(s.geometry) & box) for s in near])
        numbers = np.array([values[shape.class_id] for shape in near], int)
        labels = _rasterize_outlines(
            tile, step, outlines, numbers, 0 if has_background else IGNORED
        )
        labels[~_rasterize_areas(tile, step, [tile.labelled_area])] = IGNORED
        if labels.max() != IGNORED:
            objects = int(np.isin(numbers[numbers > 0], np.unique(labels)).sum())
            yield _read_labelled_tile(slide, tile, step, labels, objects)


def _find_oversized_nuclei(annotation: SlideAnnotation, tile: Tile) -> list[Geometry]:
    """Find nucleus-class outlines that exceed the nucleus size limit and are stored as shapes."""
    class_ids = [label.id for label in annotation.classes.list_by_kind("nucleus")]
    near = annotation.shapes.query_bounds(tile.bounds).values()
    return [make_valid_area(shape.geometry) for shape in near if shape.class_id in class_ids]


def _rasterize_outlines(
    tile: Tile, step: float, outlines: Nuclei, values: Array, outside: int
) -> Array:
    x0, y0, x1, y1 = tile.bounds
    shape = [min(int(side / step), TILE_PX) for side in (y1 - y0, x1 - x0)]
    labels = np.full(shape, outside, np.int32)
    if len(outlines):
        rasterize_outlines(labels, outlines, values, (x0, y0), step)
    return labels


def _pack_areas(areas: list[Geometry]) -> Nuclei:
    return Nuclei.from_geometries(areas) if areas else NO_NUCLEI


def _rasterize_areas(tile: Tile, step: float, areas: list[Geometry]) -> Array:
    return np.asarray(
        _rasterize_outlines(tile, step, _pack_areas(areas), np.ones(len(areas)), 0) > 0
    )


def _read_labelled_tile(
    slide: Slide, tile: Tile, step: float, labels: Array, objects: int
) -> LabelledTile:
    height, width = labels.shape
    rgb = read_scaled(slide, tile.bounds[:2], (step, step), (width, height))
    # A full-precision pixel size could identify the scanner, and so the hospital.
    return LabelledTile(rgb, labels, round(slide.require_mpp_xy()[0] * step, 3), objects)
