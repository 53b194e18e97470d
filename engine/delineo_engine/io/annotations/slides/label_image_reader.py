"""Read label images whose values are nucleus ids or class ids."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from delineo_engine.algorithms.tracing import trace_pixel_outlines, trace_regions
from delineo_engine.core.arrays import Array
from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.slides.labels import ClassTable, SlideLabels
from delineo_engine.core.slides.nuclei import (
    MAX_NUCLEUS_PX,
    MAX_OBJECT_COUNT,
    Nuclei,
    Origin,
    check_object_count,
)
from delineo_engine.core.slides.shapes import Geometry, Shape, extract_polygons, make_valid_area
from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.slides.spool import spool_nuclei
from delineo_engine.io.annotations.provenance_fields import parse_label_image_header
from delineo_engine.io.annotations.slides import label_tiles
from delineo_engine.io.annotations.slides.label_tiles import (
    MAX_CLASS_COUNT,
    MAX_COLOUR_COUNT,
    MAX_INSTANCE_SIDE_PX,
)

_BLOCK_PX = 2048


def trace_label_image(
    image: Slide, slide: Slide | None, holds: str | None, *, is_channel: bool = False
) -> SlideLabels:
    """`holds` is 'nuclei' or 'classes', or None to infer it from the image."""
    scale, header = label_tiles.get_downsample(image, slide), label_tiles.read_label_header(image)
    values, repeated_values = _find_label_values(image)
    if len(values) == 1 and not header and (is_channel or holds == "nuclei"):
        regions = _trace_class_regions(image, scale, values.tolist(), header)
        # A binary mask of nuclei has one nucleus for each connected component.
        if holds != "nuclei" or is_channel or len(regions.shapes) > 1:
            return regions.convert_shapes_to_nuclei() if holds == "nuclei" else regions
    holds = holds or header.get("delineo") or ("nuclei" if len(values) > MAX_CLASS_COUNT else None)
    if holds == "nuclei" or (holds is None and image.dtype.itemsize > 1):
        batches = spool_nuclei(_trace_instances(image, repeated_values))
        if holds or all(
            (_get_longest_sides_px(batch) * scale <= MAX_INSTANCE_SIDE_PX).all()
            for batch in batches
        ):
            return _build_instance_labels(batches, scale, header)
    return _trace_class_regions(image, scale, values.tolist(), header)


def _get_object_origin(provenance: Provenance, default: Origin) -> Origin:
    if provenance.has_unreviewed_output:
        return Origin.MODEL
    return Origin.REVIEWED_MODEL if provenance.is_untouched_proposal else default


def iter_value_blocks(image: Slide) -> Iterator[tuple[tuple[int, int], Array]]:
    """The corner and values of each block that is not all zero."""
    return (
        (corner, block.astype(np.int64, copy=False)) for corner, block in _iter_stored_blocks(image)
    )


def _iter_stored_blocks(image: Slide) -> Iterator[tuple[tuple[int, int], Array]]:
    width, height = image.size_wh
    for y in range(0, height, _BLOCK_PX):
        for x in range(0, width, _BLOCK_PX):
            size = min(_BLOCK_PX, width - x), min(_BLOCK_PX, height - y)
            if (block := label_tiles.read_values(image, x, y, *size)).any():
                yield (x, y), block


def _find_label_values(image: Slide) -> tuple[Array, Array]:
    """Return the nonzero values and their repeats across blocks. Check the count before tracing."""
    max_count = MAX_COLOUR_COUNT if image.channel_count == 3 else MAX_OBJECT_COUNT
    parts, repeat_parts, count = [np.zeros(0, np.uint8)], [np.zeros(0, np.uint8)], 0

    def merge_parts() -> int:
        values, repeats = _split_duplicates(parts)
        parts[:] = [values]
        repeat_parts.append(repeats)
        return len(values)

    for _, block in _iter_stored_blocks(image):
        flat = block.ravel()
        starts = np.append(flat[:1], flat[1:][flat[1:] != flat[:-1]])
        starts = starts[starts != 0].astype(np.min_scalar_type(starts.max()))
        parts.append(_split_duplicates([starts])[0])
        if (count := count + len(parts[-1])) > max_count:
            if (count := merge_parts()) > max_count and image.channel_count == 3:
                raise label_tiles.make_colour_image_error(image)
            check_object_count(image.source.name, count)
    merge_parts()
    return parts[0], np.concatenate(repeat_parts)


def _split_duplicates(parts: list[Array]) -> tuple[Array, Array]:
    """Return (unique values, duplicates) by sorting: np.unique is slow for millions of values."""
    values = np.concatenate(parts)
    values.sort()
    is_first = np.append(True, values[1:] != values[:-1])[: len(values)]
    return values[is_first], values[~is_first]


def _trace_instances(image: Slide, repeated_values: Array) -> Iterator[Nuclei]:
    """`repeated_values` has a value once for each block after the first that holds part of it."""
    extra_block_counts, parts = Counter(repeated_values.tolist()), defaultdict(list)
    for corner, block in _iter_stored_blocks(image):
        traced = trace_pixel_outlines(block).translate_by(*corner)
        is_split = np.fromiter(
            map(extra_block_counts.__contains__, traced.records["id"].tolist()), bool
        )
        split_nuclei, merged = traced.select_by_mask(is_split), {}
        for value, geometry in zip(
            split_nuclei.records["id"].tolist(), split_nuclei.to_geometries(), strict=True
        ):
            parts[value].append(geometry)
            if len(parts[value]) > extra_block_counts[value]:
                merged[value] = shapely.union_all(parts.pop(value))
        yield traced.select_by_mask(~is_split)
        yield Nuclei.from_geometries(list(merged.values()), id=np.array(list(merged)))


def _get_longest_sides_px(nuclei: Nuclei) -> Array:
    return np.asarray((nuclei.boxes[:, 2:] - nuclei.boxes[:, :2]).max(axis=1))


def _build_instance_labels(
    batches: Iterable[Nuclei], scale: float, header: dict[str, Any]
) -> SlideLabels:
    classes, shapes, nuclei = ClassTable(), [], spool_nuclei()
    class_id = classes.get_or_create_id("nucleus", "Nucleus")
    provenance = parse_label_image_header(header)
    origin = _get_object_origin(provenance, Origin.IMPORTED)
    for batch in batches:
        batch = replace(batch, xy=batch.xy * scale)
        too_large = _get_longest_sides_px(batch) > MAX_NUCLEUS_PX
        large, small = batch.select_by_mask(too_large), batch.select_by_mask(~too_large)
        shapes += [
            Shape(
                geometry,
                classes.get_or_create_id("region", f"{UNNAMED_CLASS_PREFIX} {value}"),
                origin=_get_object_origin(provenance, Origin.HAND),
            )
            for geometry, value in zip(large.to_geometries(), large.records["id"], strict=True)
        ]
        nuclei.append(small.replace_fields(class_id=class_id, origin=origin, confidence=255))
    return SlideLabels(classes.by_id, shapes, nuclei, provenance, ids_are_values=True)


def _trace_class_regions(
    image: Slide, scale: float, values: list[int], header: dict[str, Any]
) -> SlideLabels:
    polygons_by_value: dict[int, list[Geometry]] = defaultdict(list)
    for (x, y), block in iter_value_blocks(image):
        for value, polygon in trace_regions(block, (x * scale, y * scale), scale):
            polygons_by_value[value].append(polygon)
    classes, shapes = ClassTable(), []
    provenance = parse_label_image_header(header)
    origin = _get_object_origin(provenance, Origin.HAND)
    for value, (name, colour) in label_tiles.get_classes(image, values).items():
        if max(image.size_wh) > _BLOCK_PX:
            polygons_by_value[value] = extract_polygons(
                make_valid_area(shapely.disjoint_subset_union_all(polygons_by_value[value]))
            )
        class_id = classes.get_or_create_id("region", name, colour)
        shapes += [
            Shape(component, class_id, origin=origin) for component in polygons_by_value[value]
        ]
    return SlideLabels(classes.by_id, shapes, [], provenance)
