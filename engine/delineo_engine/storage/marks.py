"""Reviewed and ambiguous areas. Write them inside an undo step."""

import json
from collections.abc import Sequence
from typing import Literal

import shapely

from delineo_engine.core.arrays import Box3
from delineo_engine.core.slides.shapes import Geometry, make_valid_area
from delineo_engine.storage.history import History
from delineo_engine.storage.steps import StepKind

MARKS_LAYER = "marks"

SlideMark = Literal["nucleus", "region", "ambiguous"]
"""The first two are the areas reviewed for that kind of label."""
VolumeMark = Literal["reviewed", "ambiguous"]


class SlideMarks:
    def __init__(self, history: History) -> None:
        self._history = history

    def __getitem__(self, mark: SlideMark) -> Geometry:
        data = self._history.read_chunk(MARKS_LAYER, mark)
        return shapely.from_wkb(data) if data else shapely.MultiPolygon()

    def __setitem__(self, mark: SlideMark, area: Geometry) -> None:
        area = make_valid_area(area)
        self._history.write_chunk(
            MARKS_LAYER, mark, None if area.is_empty else area.normalize().wkb
        )

    def toggle_ambiguous(self, area: Geometry) -> None:
        """Remove marks that overlap `area` by over half of the smaller area, or else add it."""
        with self._history.record_step("mark ambiguous", StepKind.METADATA):
            marked = self["ambiguous"]
            components = shapely.get_parts(marked)
            overlap_areas = shapely.area(shapely.intersection(components, area))
            is_match = overlap_areas > 0.5 * shapely.area(components).clip(max=area.area)
            self["ambiguous"] = (
                shapely.union_all(components[~is_match]) if is_match.any() else marked | area
            )


class VolumeMarks:
    def __init__(self, history: History) -> None:
        self._history = history

    def __getitem__(self, mark: VolumeMark) -> list[Box3]:
        boxes = json.loads(self._history.read_chunk(MARKS_LAYER, mark) or "[]")
        return [(slice(*z), slice(*y), slice(*x)) for z, y, x in boxes]

    def __setitem__(self, mark: VolumeMark, boxes: Sequence[Box3]) -> None:
        spans = sorted({tuple((int(s.start), int(s.stop)) for s in box) for box in boxes})
        self._history.write_chunk(MARKS_LAYER, mark, json.dumps(spans).encode() if spans else None)

    def toggle_ambiguous(self, box: Box3) -> None:
        """Remove the marks whose centres lie in `box`. If there are none, add `box`."""
        with self._history.record_step("mark ambiguous", StepKind.METADATA):
            marked = self["ambiguous"]
            others = [each for each in marked if not _contains_centre(box, each)]
            self["ambiguous"] = others if others != marked else [*marked, box]


def _contains_centre(box: Box3, inner_box: Box3) -> bool:
    return all(
        a.start <= (b.start + b.stop) / 2 < a.stop for a, b in zip(box, inner_box, strict=True)
    )
