"""Slide overlays for reviewed areas, each rater's outlines and disputes."""

from typing import TYPE_CHECKING, cast

import shapely

from delineo_engine.algorithms.drawing import (
    WHITE_RGB,
    draw_polylines,
    draw_translucent_fill,
    project_lines,
    project_rings,
)
from delineo_engine.core.arrays import Array
from delineo_engine.core.overlay import REVIEWED_RGB, OverlayStyle, get_rater_rgb
from delineo_engine.core.viewport import Viewport
from delineo_engine.rendering.rater_comparison import RaterComparison
from delineo_engine.storage.slide_annotation import SlideAnnotation

if TYPE_CHECKING:
    from delineo_engine.review.slide_merge import SlideMerge

_AMBIGUOUS_RGB = (130, 135, 145)
_MAX_DISPUTE_COUNT = 3000
_MAX_NUCLEUS_COUNT = 250
"""In a wider view, several raters' outlines of one nucleus would blur into one."""


def draw_marks(rgb: Array, viewport: Viewport, annotation: SlideAnnotation) -> None:
    reviewed, ambiguous = annotation.marks["region"], annotation.marks["ambiguous"]
    if 0 < reviewed.area < annotation.whole_area.area:
        draw_polylines(rgb, project_lines([reviewed], viewport), REVIEWED_RGB, 1, shadow=True)
    if not ambiguous.is_empty:
        lines = project_lines([ambiguous], viewport)
        draw_translucent_fill(rgb, [lines], _AMBIGUOUS_RGB, 0.5)
        draw_polylines(rgb, lines, _AMBIGUOUS_RGB, 1, shadow=True)


def draw_comparison(
    rgb: Array, viewport: Viewport, comparison: RaterComparison, style: OverlayStyle
) -> None:
    """Tint disputes white, ties more strongly. The most senior rater is drawn last."""
    merge = cast("SlideMerge", comparison.merge)
    in_view = sorted(merge.spatial_index.query(shapely.box(*viewport.bounds)))[:_MAX_DISPUTE_COUNT]
    in_view = [index for index in in_view if index not in comparison.resolved_indices]
    for tied, opacity in ((False, 0.3), (True, 0.5)):
        areas = [merge.disputes[n].area for n in in_view if merge.disputes[n].is_tied == tied]
        draw_translucent_fill(
            rgb, [project_lines([area], viewport) for area in areas], WHITE_RGB, opacity
        )
    for index, rater_annotation in reversed(list(enumerate(merge.annotations))):
        shapes = (
            rater_annotation.shapes.query_bounds(viewport.bounds).values()
            if style.show_regions
            else ()
        )
        lines = project_lines([shape.geometry for shape in shapes if shape.class_id], viewport)
        draw_polylines(rgb, lines, get_rater_rgb(index), 2)
        if (
            style.show_nuclei
            and rater_annotation.nuclei.estimate_count(viewport.bounds) < _MAX_NUCLEUS_COUNT
        ):
            rings = project_rings(rater_annotation.nuclei.query_bounds(viewport.bounds), viewport)
            draw_polylines(rgb, rings, get_rater_rgb(index), 2 - int(len(rings) > 60))
    if comparison.current_index is not None:
        frame = merge.disputes[comparison.current_index].area.envelope.buffer(10 * viewport.step)
        draw_polylines(rgb, project_lines([frame], viewport), WHITE_RGB, 1, shadow=True)
