"""Report figures of slide regions with outlines, and of the density heat map."""

from collections.abc import Iterable

import cv2
import numpy as np
from PIL import Image

from delineo_engine.algorithms.drawing import draw_polylines, project_lines, project_rings
from delineo_engine.core.arrays import Bounds
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.resampling import read_scaled
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.viewport import Viewport
from delineo_engine.measurement.heat_map import HeatMap
from delineo_engine.measurement.regions import MeasuredRegion, format_class_name
from delineo_engine.reports.drawing import add_colour_bar, apply_viridis, draw_scale_bar
from delineo_engine.reports.html_page import Figure, Rgb

SIDE_PX = 700
_MAX_LEGEND_ENTRY_COUNT, _MAX_BOLD_REGION_COUNT = 12, 60


class SlideCanvas:
    """An RGB rendering of `bounds` (level-0 pixels) on which overlays are drawn."""

    def __init__(self, slide: Slide, bounds: Bounds) -> None:
        self._slide, self.bounds = slide, bounds
        self._legend: dict[str, Rgb] = {}
        sides = np.subtract(bounds[2:], bounds[:2])
        self._step = float(sides.max() / SIDE_PX)
        width, height = np.maximum(np.rint(sides / self._step), 1).astype(int).tolist()
        centre_xy = bounds[0] + width * self._step / 2, bounds[1] + height * self._step / 2
        self._viewport = Viewport(centre_xy, self._step, (width, height))
        step = self._step, self._step
        self.rgb = read_scaled(
            slide,
            bounds[:2],
            step,
            (width, height),
            border_rgb=(255, 255, 255),
            mark_damage=True,
            for_display=True,
        )

    @classmethod
    def from_padded_bounds(cls, slide: Slide, bounds: Bounds, min_side_px: float) -> "SlideCanvas":
        """Render a padded square around `bounds`, shifted and clipped to the slide."""
        low, high = np.reshape(bounds, (2, 2))
        sides = np.minimum(max(1.3 * (high - low).max(), min_side_px), slide.size_wh)
        x, y = np.clip((low + high - sides) / 2, 0, slide.size_wh - sides).tolist()
        return cls(slide, (x, y, x + sides[0], y + sides[1]))

    def draw_outlines(
        self, geometries: Iterable[Geometry], name: str, rgb: Rgb, width: int = 2
    ) -> None:
        if lines := project_lines(list(geometries), self._viewport):
            draw_polylines(self.rgb, lines, rgb, width, shadow=width > 1)
            self._legend[name] = rgb

    def draw_regions(self, regions: list[MeasuredRegion]) -> None:
        for label in dict.fromkeys(region.label for region in regions):
            class_objects = (region.geometry for region in regions if region.label == label)
            self.draw_outlines(
                class_objects,
                format_class_name(label),
                label.rgb,
                2 if len(regions) <= _MAX_BOLD_REGION_COUNT else 1,
            )

    def draw_nuclei(self, nuclei: Nuclei, classes: dict[int, LabelClass]) -> None:
        for class_id in np.unique(nuclei.records["class_id"]).tolist():
            class_objects, label = (
                nuclei.select_by_mask(nuclei.records["class_id"] == class_id),
                classes[class_id],
            )
            draw_polylines(self.rgb, project_rings(class_objects, self._viewport), label.rgb, 2)
            self._legend[format_class_name(label)] = label.rgb

    def to_figure(self, title: str, caption: str = "") -> Figure:
        mpp_xy = self._slide.mpp_xy
        bar = draw_scale_bar(self.rgb, self._step * (mpp_xy or (1,))[0], "µm" if mpp_xy else "px")
        key = dict(list(self._legend.items())[:_MAX_LEGEND_ENTRY_COUNT])
        return Figure(Image.fromarray(self.rgb), title, f"{caption} {bar}".strip(), key)


def build_heat_map_figure(slide: Slide, heat: HeatMap, subject: str = "Nuclei") -> Figure:
    """Render `heat.bounds` with a longer side of `SIDE_PX`, above a colour bar."""
    view = SlideCanvas(slide, heat.bounds)
    max_density = max(float(np.nanmax(heat.per_mm2)), 1)
    size, nearest = view.rgb.shape[1::-1], cv2.INTER_NEAREST_EXACT
    density = cv2.resize(heat.per_mm2.astype(np.float32), size, interpolation=nearest)
    grey = cv2.cvtColor(view.rgb, cv2.COLOR_RGB2GRAY)[..., None]
    coloured = 0.85 * apply_viridis(np.nan_to_num(density) / max_density) + 0.15 * grey
    view.rgb = np.where(np.isnan(density)[..., None], grey, coloured).astype(np.uint8)
    plain = view.to_figure(
        "", f"In squares of {heat.side_um:g} µm that are at least a quarter tissue."
    )
    image = add_colour_bar(view.rgb, max_density, SIDE_PX // 2)
    return Figure(image, f"{subject} per mm²", plain.caption)
