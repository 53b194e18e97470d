"""A slide's nuclei and regions, kept as polygons and drawn as pixels on demand."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

from delineo._lazy import TILE_PX, create_lazy_array
from delineo._outlines import Outlines
from delineo_engine.core.arrays import Array
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.core.slides.slide import Slide
from delineo_engine.services.array_images import check_array_size
from delineo_engine.services.slide_arrays import SlideRaster


@dataclass(frozen=True, eq=False, repr=False)
class SlideOutlines(Outlines):
    labels: SlideLabels
    """Its nuclei must be iterable more than once."""
    analysed_area: Geometry = None
    """The area that a nucleus model processed, in level-0 pixels."""
    values: Mapping[str, int] = field(default_factory=dict)
    """The value that each class of region had in the array that it came from."""
    is_kind_inferred: bool = False
    """They came from an array that did not state whether its values are classes or nuclei."""

    def __len__(self) -> int:
        return len(self._raster.nucleus_records) + len(self.labels.shapes)

    @property
    def slide(self) -> Slide:
        assert isinstance(self.image.engine, Slide)
        return self.image.engine

    @cached_property
    def _raster(self) -> SlideRaster:
        return SlideRaster(self.slide.size_wh, self.labels, self.values)

    @property
    def names(self) -> dict[int, str]:
        return self._raster.get_names()

    @property
    def provenance(self) -> Provenance:
        return self.labels.provenance

    @property
    def is_unreviewed(self) -> bool:
        regions = any(shape.origin == Origin.MODEL for shape in self.labels.shapes)
        return regions or bool((self._raster.nucleus_records["origin"] == Origin.MODEL).any())

    @property
    def marks(self) -> list[tuple[Any, str]]:
        shapes, classes = self.labels.shapes, self.labels.classes
        return [(s.geometry, classes[s.class_id].name) for s in shapes if not s.geometry.area]

    def without_marks(self) -> Self:
        areas = [shape for shape in self.labels.shapes if shape.geometry.area]
        return replace(self, labels=replace(self.labels, shapes=areas))

    def to_array(self) -> Array:
        check_array_size(self.image.shape)
        return self._raster.render_block(1, *(slice(0, side) for side in self.image.shape))

    def pyramid(self) -> list[Any]:
        halvings = max(math.ceil(math.log2(max(self.image.shape) / TILE_PX)), 0)
        return [
            create_lazy_array(
                partial(self._raster.render_block, 2**level),
                tuple(math.ceil(side / 2**level) for side in self.image.shape),
                self._raster.dtype,
            )
            for level in range(halvings + 1)
        ]

    def layers(self) -> list[Self]:
        """Separate nuclei from regions, and region classes from each other if any overlap."""
        return [
            self if labels is self.labels else replace(self, labels=labels)
            for labels in self._raster.split_layers()
        ]

    def _apply_edits(self, before: Array, after: Array) -> Self:
        raster = self._raster.apply_edits(before, after)
        return replace(self, labels=raster.labels, values=raster.values)

    def _get_labels(self) -> tuple[SlideLabels, Geometry]:
        return self.labels, self.analysed_area
