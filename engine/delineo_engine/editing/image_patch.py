"""Pixel patches of a slide or of a volume's plane, for the image-based tools."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.errors import GeometryError
from delineo_engine.core.slides.resampling import read_scaled
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.core.slides.slide import Slide
from delineo_engine.models.prompting.prompt import Prompt

if TYPE_CHECKING:
    from delineo_engine.models.prompting.sam import Embedding, PromptSegmenter


@dataclass(frozen=True, eq=False)
class ImagePatch:
    pixels: Array
    origin_xy: tuple[float, float]
    step: float

    def to_pixels(self, xy: Array) -> Array:
        return np.asarray((xy - self.origin_xy) / self.step)

    def trace_outline(self, mask: Array) -> Geometry:
        from delineo_engine.algorithms.tracing import trace_mask

        return trace_mask(mask, self.origin_xy, self.step)

    def grow_outline(self, xy: Array, radius: float) -> Geometry:
        from delineo_engine.editing.wand import grow_region

        return self.trace_outline(
            grow_region(
                self.pixels, np.floor(self.to_pixels(xy)[::-1]).tolist(), radius / self.step
            )
        )

    def segment_prompt(
        self, prompter: "PromptSegmenter", embedding: "Embedding", prompt: Prompt
    ) -> Geometry:
        return self.trace_outline(
            prompter.predict_mask(embedding, *prompt.transform_coordinates(self.to_pixels))
        )


@dataclass(frozen=True, eq=False)
class PatchSource:
    """A 2-D image from which patches are read at any step."""

    extent: Bounds
    min_step: float
    read_pixels: Callable[[tuple[float, float], float, tuple[int, int]], Array]
    """8-bit pixels, from their origin, step, and width and height."""

    @classmethod
    def from_slide(cls, slide: Slide) -> "PatchSource":
        return cls(
            slide.bounds,
            1,
            lambda origin, step, size_wh: read_scaled(slide, origin, (step, step), size_wh),
        )

    def read_patch(self, bounds: Bounds, max_side_px: int) -> ImagePatch:
        """Read `bounds`, clipped to `extent`, downsampling only if a side exceeds the limit."""
        low, high = np.reshape(self.extent, (2, 2))
        corners = np.clip(np.reshape(bounds, (2, 2)), low, high)
        start, stop = low + np.rint((corners - low) / self.min_step) * self.min_step
        if (start == stop).any():
            raise GeometryError("That lies outside the image.")
        step = max(self.min_step, (stop - start).max() / max_side_px)
        width, height = np.maximum(np.rint((stop - start) / step), 1).astype(int).tolist()
        origin = float(start[0]), float(start[1])
        return ImagePatch(self.read_pixels(origin, step, (width, height)), origin, step)
