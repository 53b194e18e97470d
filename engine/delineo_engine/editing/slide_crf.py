"""The CRF on a slide's outlines, a tile at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import shapely

from delineo_engine.algorithms.crf.refinement import (
    refine_instances,
    refine_mask,
    refine_probabilities,
)
from delineo_engine.algorithms.rasterization import rasterize_outlines
from delineo_engine.algorithms.tracing import trace_pixel_outlines, trace_regions
from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.provenance import CRF, Provenance
from delineo_engine.core.slides.attributes import remove_encoded_outline_attributes
from delineo_engine.core.slides.labels import ClassTable, SlideLabels
from delineo_engine.core.slides.nuclei import Nuclei, Origin
from delineo_engine.core.slides.resampling import read_scaled
from delineo_engine.core.slides.shapes import Geometry, Shape, extract_polygons, make_valid_area
from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.slides.tile_grid import TileGrid

_TILE_PX = 2048
_CONTEXT_PX = 64


def refine_labels(
    slide: Slide,
    labels: SlideLabels,
    method: str = "local",
    on_progress: ProgressCallback = ignore_progress,
) -> SlideLabels:
    """Refine all of `labels` at full resolution. Nuclei with `Origin.HAND` stay fixed.

    Every refined outline is a proposal that nobody has reviewed.
    """
    nuclei = Nuclei.concatenate_batches(list(labels.nuclei))
    if not labels.ids_are_values:
        nuclei = nuclei.replace_fields(id=1 + np.arange(len(nuclei)))
    by_hand = nuclei.records["origin"] == Origin.HAND
    refined = refine_nuclei(
        slide, nuclei.select_by_mask(~by_hand), nuclei.select_by_bounds, method, on_progress
    )
    if nuclei.attributes is not None:
        records = dict(zip(nuclei.records["id"].tolist(), nuclei.attributes, strict=True))
        ids = refined.records["id"].tolist()
        attributes = [remove_encoded_outline_attributes(records[each]) for each in ids]
        refined = replace(refined, attributes=np.array(attributes, object))
    areas = [shape for shape in labels.shapes if shape.geometry.area]
    outlines = refine_regions(slide, areas, slide.bounds, 1, method, on_progress)
    shapes = [
        replace(shape, geometry=outline, origin=Origin.MODEL)
        for shape, outline in zip(areas, outlines, strict=True)
        if not outline.is_empty
    ]
    marks = [shape for shape in labels.shapes if not shape.geometry.area]
    return replace(
        labels,
        shapes=shapes + marks,
        nuclei=[nuclei.select_by_mask(by_hand), refined.replace_fields(origin=Origin.MODEL)],
        provenance=labels.provenance.add_model(CRF) if areas or len(refined) else labels.provenance,
    )


def create_labels_from_probabilities(
    slide: Slide, probabilities: Array, method: str, class_names: Sequence[str] = ()
) -> SlideLabels:
    names = dict(enumerate(class_names))
    rgb, _ = _read_padded_patch(slide, slide.bounds, 1)
    classes = ClassTable()
    shapes = [
        Shape(
            component,
            classes.get_or_create_id(
                "region", names.get(value) or f"{UNNAMED_CLASS_PREFIX} {value}"
            ),
            origin=Origin.MODEL,
        )
        for value, component in trace_regions(
            refine_probabilities(rgb, probabilities, method=method)
        )
    ]
    return SlideLabels(classes.by_id, shapes, [], Provenance.from_model(CRF))


def refine_nuclei(
    slide: Slide,
    nuclei: Nuclei,
    query_nuclei: Callable[[Bounds], Nuclei],
    method: str = "local",
    on_progress: ProgressCallback = ignore_progress,
) -> Nuclei:
    """`nuclei` with new outlines and the same traits.

    The others that `query_nuclei` finds stay fixed.
    """
    refined, done = [], 0
    for _, batch in nuclei.group_by_tile(TileGrid((_TILE_PX, _TILE_PX))):
        bounds = (*batch.boxes[:, :2].min(axis=0), *batch.boxes[:, 2:].max(axis=0))
        rgb, patch_bounds = _read_padded_patch(slide, bounds, 1)
        near = query_nuclei(patch_bounds)
        label_image = np.zeros(rgb.shape[:2], np.int32)
        rasterize_outlines(label_image, near, 1 + np.arange(len(near)), patch_bounds[:2])
        is_fixed = np.append(False, ~np.isin(near.records["id"], nuclei.records["id"]))
        after = refine_instances(rgb, label_image, fixed=is_fixed[label_image], method=method)
        outlines = trace_pixel_outlines(after).translate_by(*patch_bounds[:2])
        outlines = replace(outlines, records=near.records[outlines.records["id"] - 1])
        refined.append(
            outlines.select_by_mask(np.isin(outlines.records["id"], batch.records["id"]))
        )
        # A nucleus that covers no pixel centre, or lies outside the slide, is unchanged.
        refined.append(batch.select_by_mask(~np.isin(batch.records["id"], outlines.records["id"])))
        on_progress((done := done + len(batch)) / len(nuclei))
    return Nuclei.concatenate_batches(refined)


def refine_regions(
    slide: Slide,
    shapes: list[Shape],
    bounds: Bounds,
    step: float,
    method: str = "local",
    on_progress: ProgressCallback = ignore_progress,
) -> list[Geometry]:
    """Each shape's outline, refined inside `bounds` on pixels `step` wide."""
    geometries = np.array([shape.geometry for shape in shapes], object)
    tree = shapely.STRtree(geometries)
    refined_parts: dict[int, list[Geometry]] = defaultdict(list)
    refined_tiles: dict[int, list[Geometry]] = defaultdict(list)
    tiles = list(_iter_tiles(bounds, step))
    for number, tile in enumerate(tiles, 1):
        padded_tile = tile.buffer(_CONTEXT_PX * step, join_style="mitre")
        near = tree.query(padded_tile, "intersects")
        if not shapely.contains_properly(geometries[near], padded_tile).all():
            rgb, patch_bounds = _read_padded_patch(slide, tile.bounds, step)
            for layer in _partition_into_layers(geometries, near):
                for index, component in _refine_layer(
                    rgb, patch_bounds, step, shapes, layer, method
                ):
                    refined_parts[index].append(make_valid_area(component & tile))
            for index in near:
                refined_tiles[index].append(tile)
        on_progress(number / len(tiles))
    return [
        make_valid_area(
            shapely.union_all([geometry - shapely.union_all(refined_tiles[i]), *refined_parts[i]])
        )
        if i in refined_tiles
        else geometry
        for i, geometry in enumerate(geometries)
    ]


def _refine_layer(
    rgb: Array,
    patch_bounds: Bounds,
    step: float,
    shapes: list[Shape],
    layer: list[int],
    method: str,
) -> Iterator[tuple[int, Geometry]]:
    """Refine by class, and assign each component to the shape that it overlaps most."""
    label_image = np.zeros(rgb.shape[:2], np.int32)
    outlines = np.array([shapes[index].geometry for index in layer], object)
    classes = np.array([shapes[index].class_id + 1 for index in layer])
    rasterize_outlines(
        label_image, Nuclei.from_geometries(list(outlines)), classes, patch_bounds[:2], step
    )
    tree = shapely.STRtree(outlines)
    for value, component in trace_regions(
        refine_mask(rgb, label_image, method=method), patch_bounds[:2], step
    ):
        candidates = [i for i in tree.query(component) if classes[i] == value]
        if candidates:
            yield layer[max(candidates, key=lambda i: (outlines[i] & component).area)], component


def _partition_into_layers(geometries: Array, indices: Array) -> list[list[int]]:
    """Partition `indices` into layers without overlaps, so that nested regions are preserved."""
    chosen = geometries[indices]
    first, second = shapely.STRtree(chosen).query(chosen, "intersects")
    first, second = first[second < first], second[second < first]
    smaller = np.minimum(shapely.area(chosen[first]), shapely.area(chosen[second]))
    is_overlap = shapely.area(shapely.intersection(chosen[first], chosen[second])) > 0.02 * smaller
    groups = np.zeros(len(chosen), int)
    for index in np.unique(first[is_overlap]):
        groups[index] = groups[second[is_overlap & (first == index)]].max() + 1
    return [indices[groups == group].tolist() for group in np.unique(groups)]


def _iter_tiles(bounds: Bounds, step: float) -> Iterator[Geometry]:
    grid, whole = TileGrid((_TILE_PX * step, _TILE_PX * step)), shapely.box(*bounds)
    for tile in grid.list_tiles_in_bounds(bounds):
        yield from extract_polygons(shapely.box(*grid.get_tile_bounds(tile)) & whole)


def _read_padded_patch(slide: Slide, bounds: Bounds, step: float) -> tuple[Array, Bounds]:
    """The pixels of `bounds` with some context, and the bounds that they cover."""
    limit = np.ceil(np.divide(slide.size_wh, step))
    start = np.clip(np.floor(np.divide(bounds[:2], step)) - _CONTEXT_PX, 0, limit - 1)
    stop = np.clip(np.ceil(np.divide(bounds[2:], step)) + _CONTEXT_PX, start + 1, limit)
    (x0, y0), (x1, y1), (width, height) = (
        start * step,
        stop * step,
        (stop - start).astype(int).tolist(),
    )
    return read_scaled(slide, (x0, y0), (step, step), (width, height)), (x0, y0, x1, y1)
