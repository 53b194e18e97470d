"""Resolves touching and overlapping outlines into the connected foci of each pattern."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import shapely

from delineo_engine.core.gleason_patterns import PATTERNS, is_benign, parse_pattern
from delineo_engine.core.slides.shapes import Geometry, extract_polygons


@dataclass(frozen=True)
class Focus:
    """One connected area of one pattern."""

    pattern: int
    outline: Geometry
    """In level-0 pixels."""
    area_px: float
    """Of the tissue in the outline, or of the outline where the slide's pixels are unavailable."""
    area_mm2: float | None
    is_drawn: bool
    """False only if all of it is a model's output."""

    @property
    def point_xy(self) -> tuple[float, float]:
        """A point inside it."""
        point = self.outline.point_on_surface()
        return float(point.x), float(point.y)

    def __str__(self) -> str:
        has_area_mm2 = self.area_mm2 is not None
        size = f"{self.area_mm2:.3g} mm²" if has_area_mm2 else f"{self.area_px:,.0f} px"
        return f"pattern {self.pattern}, {size}"


def compute_pattern_areas(regions: Iterable[tuple[str, Geometry]]) -> dict[int, list[Geometry]]:
    """Return each pattern's connected components, from (class name, outline) pairs.

    No area counts twice. Where outlines overlap, the smaller one wins, be it of another pattern
    or of benign tissue: it was drawn inside the larger.
    """
    kinds: dict[str, int | None] = {}
    graded_outlines = []
    for name, outline in regions:
        if name not in kinds:
            kinds[name] = parse_pattern(name) or (0 if is_benign(name) else None)
        if (kind := kinds[name]) is not None and outline.area:
            graded_outlines.append((kind, outline))
    graded_outlines.sort(key=lambda each: (-each[1].area, each[0]))
    patterns = np.array([pattern for pattern, _ in graded_outlines], int)
    tree = shapely.STRtree([outline for _, outline in graded_outlines])
    outlines_by_pattern: dict[int, list[Geometry]] = {pattern: [] for pattern in PATTERNS}
    for index, (pattern, outline) in enumerate(graded_outlines):
        if pattern:
            near = tree.query(outline)
            smaller_outlines = tree.geometries[near[(near > index) & (patterns[near] != pattern)]]
            outlines_by_pattern[pattern].append(
                outline - shapely.union_all(smaller_outlines) if len(smaller_outlines) else outline
            )
    return {
        pattern: extract_polygons(
            shapely.disjoint_subset_union_all(extract_polygons(np.array(outlines, object)))
        )
        for pattern, outlines in outlines_by_pattern.items()
    }
