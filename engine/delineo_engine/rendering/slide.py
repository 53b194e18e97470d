"""Rendering of a slide viewport and its outlines to one RGB image."""

from dataclasses import dataclass

import cv2
import numpy as np

from delineo_engine.algorithms.drawing import (
    WHITE_RGB,
    draw_polylines,
    draw_translucent_fill,
    project_lines,
    project_rings,
)
from delineo_engine.core.arrays import Array
from delineo_engine.core.overlay import BACKDROP_RGB, OverlayStyle, Rgb
from delineo_engine.core.slides.channels import Channel
from delineo_engine.core.slides.nuclei import Origin
from delineo_engine.core.slides.resampling import read_scaled
from delineo_engine.core.viewport import Viewport
from delineo_engine.editing.slide_changes import SlideChange
from delineo_engine.editing.slide_selection import Selection
from delineo_engine.rendering.rater_comparison import RaterComparison
from delineo_engine.rendering.slide_raters import draw_comparison, draw_marks
from delineo_engine.storage.nuclei_store import DENSITY_CELL_PX
from delineo_engine.storage.slide_annotation import SlideAnnotation

_MAX_OUTLINE_COUNT = 20_000


class SlidePixelCache:
    """Caches the last viewport's pixels, so that an edit redraws only the outlines."""

    def __init__(self, annotation: SlideAnnotation, channels: tuple[Channel, ...]) -> None:
        self._slide, self._channels = annotation.slide, channels
        self._last: tuple[Viewport, Array] | None = None
        self.overview: Array | None = None
        self.shows_density = False

    def read_view(self, viewport: Viewport) -> Array:
        if self._last is None or self._last[0] != viewport:
            self._last = viewport, self._read_pixels(viewport)
        return self._last[1].copy()

    def _read_pixels(self, viewport: Viewport) -> Array:
        if self.overview is not None:
            steps = np.divide(self._slide.size_wh, self.overview.shape[1::-1])
            if steps[0] <= viewport.step < 2 * steps[0]:
                return _warp_to_viewport(self.overview, steps, viewport, BACKDROP_RGB)
        step = viewport.step, viewport.step
        return read_scaled(
            self._slide,
            viewport.bounds[:2],
            step,
            viewport.size_wh,
            border_rgb=BACKDROP_RGB,
            mark_damage=True,
            for_display=True,
            channels=self._channels,
        )


@dataclass(frozen=True, eq=False)
class SlideScene:
    pixel_cache: SlidePixelCache
    annotation: SlideAnnotation
    style: OverlayStyle
    selection: Selection
    proposal: SlideChange | None
    comparison: RaterComparison | None = None

    def render(self, viewport: Viewport) -> Array:
        rgb = self.pixel_cache.read_view(viewport)
        if not self.style.show_masks:
            return rgb
        if self.style.show_nuclei:
            self._draw_nuclei(rgb, viewport)
        if self.style.show_regions:
            self._draw_regions(rgb, viewport)
        draw_marks(rgb, viewport, self.annotation)
        if self.comparison:
            draw_comparison(rgb, viewport, self.comparison, self.style)
        lassos = [place for place in self.selection.geometries if place.area]
        proposed = self.proposal.outlines if self.proposal else []
        draw_polylines(
            rgb, project_lines([*lassos, *proposed], viewport), WHITE_RGB, 1, shadow=True
        )
        return rgb

    def _read_colours(self) -> dict[int, Rgb]:
        """Call it after reading the objects: an import on another thread may add their classes."""
        return {each.id: each.rgb for each in self.annotation.classes.get_classes_by_id().values()}

    def _draw_nuclei(self, rgb: Array, viewport: Viewport) -> None:
        store = self.annotation.nuclei
        count = store.estimate_count(viewport.bounds)
        self.pixel_cache.shows_density = count > _MAX_OUTLINE_COUNT
        if self.pixel_cache.shows_density:
            _draw_density(rgb, store.compute_density(), viewport)
            return
        nuclei = store.query_bounds(viewport.bounds)
        if not len(nuclei):
            return
        colours = self._read_colours()
        diameter_px = np.median(nuclei.boxes[:, 2:] - nuclei.boxes[:, :2]) / viewport.step
        for class_id in np.unique(nuclei.records["class_id"]):
            class_objects = nuclei.select_by_mask(nuclei.records["class_id"] == class_id)
            if diameter_px < 4:
                _draw_dots(
                    rgb, viewport.to_screen(class_objects.centres), colours[class_id], count < 2000
                )
                continue
            rings = project_rings(class_objects, viewport)
            if self.style.filled or self.comparison:
                draw_translucent_fill(
                    rgb, [rings], colours[class_id], 0.5 if self.style.filled else 0.25
                )
            draw_polylines(rgb, rings, colours[class_id], 1 + int(diameter_px > 45))
        if self.selection:
            rings = project_rings(
                nuclei.select_by_mask(self.selection.match_nuclei(nuclei)), viewport
            )
            draw_translucent_fill(rgb, [rings], WHITE_RGB, 0.35)
            draw_polylines(
                rgb, rings, WHITE_RGB, 1 + int(diameter_px > 20), shadow=diameter_px > 12
            )

    def _draw_regions(self, rgb: Array, viewport: Viewport) -> None:
        shapes = self.annotation.shapes.query_bounds(viewport.bounds)
        colours = self._read_colours()
        # A model's proposal has a thin line, and a person's region a bold one.
        styles = [(shape.origin != Origin.MODEL, shape.class_id) for shape in shapes.values()]
        for bold, class_id in sorted(set(styles)):
            class_objects = zip(shapes.values(), styles, strict=True)
            geometries = [
                shape.geometry for shape, style in class_objects if style == (bold, class_id)
            ]
            areas = [project_lines([each], viewport) for each in geometries if each.area]
            if class_id or self.style.filled:
                draw_translucent_fill(
                    rgb,
                    areas,
                    colours[class_id],
                    0.4 if self.style.filled else 0.2 if self.comparison else 0.1,
                )
            marks = project_lines([each for each in geometries if not each.area], viewport)
            draw_polylines(
                rgb,
                [line for each in areas for line in each] + marks,
                colours[class_id],
                1 + bold,
                shadow=bold,
            )
        selected = [shape.geometry for shape in self.selection.get_shapes(self.annotation).values()]
        draw_polylines(rgb, project_lines(selected, viewport), WHITE_RGB, 2, shadow=True)


def _draw_dots(rgb: Array, screen_xy: Array, colour: Rgb, large: bool) -> None:
    x, y = (
        screen_xy[((screen_xy >= 0) & (screen_xy < np.subtract(rgb.shape[1::-1], 1))).all(axis=1)]
        .astype(int)
        .T
    )
    rgb[y, x] = rgb[y + large, x] = rgb[y, x + large] = rgb[y + large, x + large] = colour


def _draw_density(rgb: Array, counts: Array, viewport: Viewport) -> None:
    """Draw `counts` as a density heat map, for viewports with too many nuclei to outline."""
    merged = max(int(3 * viewport.step / DENSITY_CELL_PX), 1)
    cells: Array = counts.astype(np.float32)
    if merged > 1:
        cells = cv2.resize(cells, None, fx=1 / merged, fy=1 / merged, interpolation=cv2.INTER_AREA)
    levels = cv2.convertScaleAbs(cells, alpha=255 / max(float(cells.max()), 1e-6))
    view_levels = _warp_to_viewport(
        levels, np.full(2, DENSITY_CELL_PX * merged), viewport, (0, 0, 0)
    )
    heat = cv2.cvtColor(cv2.applyColorMap(view_levels, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)
    cv2.copyTo(cv2.addWeighted(heat, 0.55, rgb, 0.45, 0), view_levels, rgb)


def _warp_to_viewport(image: Array, steps_xy: Array, viewport: Viewport, outside: Rgb) -> Array:
    """Resample to `viewport` an `image` at the world origin with pixel size `steps_xy`."""
    scale = viewport.step / steps_xy
    matrix = np.column_stack(
        [np.diag(scale), np.divide(viewport.bounds[:2], steps_xy) + scale / 2 - 0.5]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, viewport.size_wh, flags=flags, borderValue=outside)
