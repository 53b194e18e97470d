"""Write label images with one value per nucleus, or else one per region class."""

import json
import re
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import shapely

from delineo_engine.core.errors import GeometryError
from delineo_engine.core.gleason_patterns import PATTERNS, parse_pattern
from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.slides.nuclei import Origin
from delineo_engine.core.slides.shapes import Shape
from delineo_engine.io.annotations.provenance_fields import format_header
from delineo_engine.io.annotations.slides.label_renderer import LabelRenderer
from delineo_engine.io.annotations.slides.label_tiles import TILE_PX, write_tiles


def write_label_image(
    path: Path, labels: SlideLabels, size_wh: tuple[int, int], mpp_xy: tuple[float, float] | None
) -> list[str]:
    """Write `labels` as a label image of `size_wh`, and return warnings."""
    warnings = []
    areas = [shape for shape in labels.shapes if shape.geometry.area]
    if len(areas) < len(labels.shapes):
        warnings.append("Points and lines cover no pixels, and are not in the label image.")
    renderer = LabelRenderer(size_wh)
    renderer.add_nuclei(labels.nuclei, labels.ids_are_values)
    header: dict[str, object] = {"delineo": "nuclei"}
    provenance, is_unreviewed = labels.provenance, renderer.has_unreviewed_nuclei
    if areas and renderer.max_value and not labels.ids_are_values:
        warnings.append("The label image holds the nuclei. Export the regions on their own.")
    elif areas:
        values = assign_class_values(labels, areas)
        check_no_overlap(labels, areas)
        if not renderer.max_value:
            classes_by_value = {
                value: labels.classes[class_id] for class_id, value in values.items()
            }
            names = {
                value: (label_class.name, label_class.colour)
                for value, label_class in classes_by_value.items()
            }
            header |= {"delineo": "regions", "classes": names}
            drawn_ids = {shape.class_id for shape in areas if not shape.is_from_model}
            header["model_classes"] = [labels.classes[c].name for c in values if c not in drawn_ids]
        is_unreviewed |= any(shape.origin == Origin.MODEL for shape in areas)
        for shape in areas:
            renderer.add_region(shape.geometry, values[shape.class_id])
    if renderer.max_value:
        provenance = replace(provenance, has_unreviewed_output=is_unreviewed)
    header |= format_header(provenance)
    if is_unreviewed:
        header[f"unreviewed_{header['delineo']}"] = True
    dtype = np.min_scalar_type(2**32 - 1 if header["delineo"] == "nuclei" else renderer.max_value)
    tiles = (
        renderer.render_region(np.zeros((TILE_PX, TILE_PX), dtype), (x, y))
        for y in range(0, size_wh[1], TILE_PX)
        for x in range(0, size_wh[0], TILE_PX)
    )
    write_tiles(path, tiles, size_wh, mpp_xy, json.dumps(header))
    return warnings


def assign_class_values(labels: SlideLabels, areas: list[Shape]) -> dict[int, int]:
    used = sorted({shape.class_id for shape in areas})
    matches = {
        c: re.fullmatch(rf"{UNNAMED_CLASS_PREFIX} ([1-9]\d{{0,8}})", labels.classes[c].name)
        for c in used
    }
    values = {c: int(match[1]) for c, match in matches.items() if match}
    patterns = {c: pattern for c in used if (pattern := parse_pattern(labels.classes[c].name))}
    for c, pattern in patterns.items():
        if pattern not in values.values():
            values[c] = pattern
    # Beside Gleason patterns, no other class may have a value that would be read as one.
    reserved_values = {*values.values(), *(PATTERNS if patterns else ())}
    unused_values = (value for value in count(1) if value not in reserved_values)
    return {c: values.get(c) or next(unused_values) for c in used}


def check_no_overlap(labels: SlideLabels, areas: list[Shape]) -> None:
    geometries = np.array([shape.geometry for shape in areas])
    for i, j in shapely.STRtree(geometries).query(geometries).T:
        if areas[i].class_id < areas[j].class_id:
            overlap_area = (geometries[i] & geometries[j]).area
            # Adjacent outlines usually overlap slightly.
            if overlap_area > max(4, 0.02 * min(geometries[i].area, geometries[j].area)):
                first, second = (labels.classes[areas[k].class_id].name for k in (i, j))
                raise GeometryError(
                    f"'{first}' and '{second}' overlap, and a label image has one class a pixel. "
                    "Use .geojson, which keeps both, or erase one of them where they overlap."
                )
