"""A markup: a ruler, callipers, a point or a note, placed on an image."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from delineo_engine.core.errors import DelineoError, GeometryError
from delineo_engine.core.provenance import Provenance


class MarkupKind(StrEnum):
    RULER = "ruler"
    CALLIPERS = "callipers"
    """Bidirectional: the long axis's two ends, and then the perpendicular's."""
    POINT = "point"
    NOTE = "note"


class MarkupSpace(StrEnum):
    SLIDE_PX = "slide px"
    """(x, y) in level-0 pixels, from the corner of the first pixel."""
    PATIENT_LPS_MM = "patient lps mm"
    MEASURING_PLANE = "measuring plane"
    """(slice, row, column) with the volume's measuring axis first. Integers are voxel centres."""


_POINT_COUNTS = {
    MarkupKind.RULER: 2,
    MarkupKind.CALLIPERS: 4,
    MarkupKind.POINT: 1,
    MarkupKind.NOTE: 1,
}


@dataclass(frozen=True)
class Markup:
    kind: MarkupKind
    space: MarkupSpace
    points: tuple[tuple[float, ...], ...]
    class_id: int = 0
    """0 is unclassified."""
    text: str = ""
    provenance: Provenance = field(default_factory=Provenance)
    lesion_digest: str = ""
    """Of the voxels of the lesion that callipers measure. They apply only while it matches."""
    id: str = ""
    """Empty until it is stored. It stays the same through edits, undo and versions."""

    def __post_init__(self) -> None:
        expected_count, dimension = _POINT_COUNTS[self.kind], 3 - (self.space == "slide px")
        if [len(point) for point in self.points] != [dimension] * expected_count:
            raise GeometryError(
                f"A markup of kind '{self.kind}' needs {expected_count} points with {dimension} "
                f"coordinates each, but got {self.points}."
            )
        if not all(math.isfinite(value) for point in self.points for value in point):
            raise GeometryError("A markup has a coordinate that is infinite or not a number.")
        if self.kind == MarkupKind.NOTE and not self.text.strip():
            raise DelineoError("A note needs a text.")

    @property
    def is_slide_shape(self) -> bool:
        """A slide's rulers and points are also drawn, selected and exported as its shapes."""
        is_shape_kind = self.kind in (MarkupKind.RULER, MarkupKind.POINT)
        return is_shape_kind and self.space == MarkupSpace.SLIDE_PX
