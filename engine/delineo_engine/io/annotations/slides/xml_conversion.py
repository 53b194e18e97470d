"""Turns the outlines of an XML file, which does not mark nuclei, into nuclei and regions."""

from dataclasses import replace

import numpy as np

from delineo_engine.core.label_class import LabelKind
from delineo_engine.core.slides.labels import ClassTable, SlideLabels, are_nucleus_sized
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.origin import ORIGIN_DESCRIPTIONS, Origin
from delineo_engine.core.slides.shapes import Shape
from delineo_engine.core.slides.spool import spool_nuclei
from delineo_engine.io.annotations.slides.registry import ReadOptions, ReadResult, format_skipped
from delineo_engine.io.annotations.slides.xml_outline import OutlineCollector

UNREVIEWED = ORIGIN_DESCRIPTIONS[Origin.MODEL]
"""Set per layer of nuclei, because ImageScope would display region text beside each nucleus."""
REVIEWED_MODEL = ORIGIN_DESCRIPTIONS[Origin.REVIEWED_MODEL]

_NEGATIVE_CLASS = "Negative region"
_MIN_NUCLEUS_COUNT, _MIN_CALIBRATED_NUCLEUS_COUNT = 50, 5
_MAX_MEDIAN_NUCLEUS_UM = 30


def build_labels(outlines: OutlineCollector, options: ReadOptions) -> ReadResult:
    outlines.flush()
    default_kind = _infer_kind(outlines, options)
    is_nucleus_layer = np.array(
        [(layer.kind or default_kind) == "nucleus" for layer in outlines.layers]
    )
    unreviewed = np.array([layer.is_unreviewed for layer in outlines.layers])
    classes, shapes, nuclei = ClassTable(), [], spool_nuclei()
    provenance, orphan_holes = outlines.provenance, outlines.remove_orphan_holes(is_nucleus_layer)
    negative_regions, negative_nucleus_count = [], 0
    for geometry, layer_index, name in orphan_holes:
        if is_nucleus_layer[layer_index] and are_nucleus_sized(geometry):
            outlines.add_outline(geometry, layer_index, name)
            negative_nucleus_count += 1
        else:
            negative_regions.append((geometry, name))
    outlines.flush()

    def get_class_id(kind: LabelKind, layer_index: int) -> int:
        layer = outlines.layers[layer_index]
        return classes.get_or_create_id(kind, layer.class_name, layer.colour)

    for geometries, layers, names in outlines:
        is_nucleus = is_nucleus_layer[layers] & are_nucleus_sized(geometries)
        from_model = (names == UNREVIEWED) | unreviewed[layers]
        if from_model.any():
            provenance = replace(provenance, has_unreviewed_output=True)
        if is_nucleus.any():
            used, inverse_indices = np.unique(layers[is_nucleus], return_inverse=True)
            class_ids = np.array([get_class_id("nucleus", layer_index) for layer_index in used])[
                inverse_indices
            ]
            origins = np.where(from_model[is_nucleus], Origin.MODEL, Origin.IMPORTED)
            batch = Nuclei.from_geometries(
                geometries[is_nucleus], class_id=class_ids, origin=origins
            )
            nuclei.append(batch.with_names(np.where(from_model, "", names)[is_nucleus]))
        for index in np.flatnonzero(~is_nucleus):
            name = "" if names[index] == UNREVIEWED else names[index]
            origin = Origin.MODEL if from_model[index] else Origin.HAND
            if outlines.layers[layers[index]].is_reviewed_model:
                origin = Origin.REVIEWED_MODEL
            region_class_id = get_class_id("region", layers[index])
            shapes.append(Shape(geometries[index], region_class_id, name, origin=origin))
    for geometry, name in negative_regions:
        shapes.append(Shape(geometry, classes.get_or_create_id("region", _NEGATIVE_CLASS), name))
    warnings = format_skipped(outlines.skipped_counts) + format_plane_warning(outlines.z_values)
    for count, result in (
        (negative_nucleus_count, "were read as nuclei"),
        (len(negative_regions), f"have the class '{_NEGATIVE_CLASS}'"),
    ):
        if count:
            warnings.append(f"Negative regions outside any region {result}: {count:,}.")
    return SlideLabels(classes.by_id, shapes, nuclei, provenance), warnings


def format_plane_warning(z_values: set[str]) -> list[str]:
    """XML gives the focus at which an outline was drawn, and no index of a plane to write back."""
    if len(z_values) < 2:
        return []
    return [f"The outlines have {len(z_values)} different Z values, and were read onto one plane."]


def _infer_kind(outlines: OutlineCollector, options: ReadOptions) -> LabelKind:
    """Many small areas and no large one are nuclei. With a pixel size, fewer suffice."""
    if options.holds:
        return "nucleus" if options.holds == "nuclei" else "region"
    widths_px = outlines.get_area_widths()
    if not len(widths_px) or outlines.has_large_area:
        return "region"
    mpp_xy = options.slide.mpp_xy if options.slide else None
    if mpp := mpp_xy[0] if mpp_xy else outlines.mpp:
        is_small = np.median(widths_px) * mpp <= _MAX_MEDIAN_NUCLEUS_UM
        is_nuclei = is_small and len(widths_px) >= _MIN_CALIBRATED_NUCLEUS_COUNT
    else:
        is_nuclei = len(widths_px) >= _MIN_NUCLEUS_COUNT
    return "nucleus" if is_nuclei else "region"
