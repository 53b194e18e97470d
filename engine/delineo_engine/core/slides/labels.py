"""The in-memory form of a slide's labels, for import and export."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import orjson
import shapely

from delineo_engine.core.arrays import Array
from delineo_engine.core.label_class import PALETTE, UNCLASSIFIED, LabelClass, LabelKind
from delineo_engine.core.provenance import DRAWN_BY_HAND, Provenance
from delineo_engine.core.slides.nuclei import MAX_NUCLEUS_PX, Nuclei, Origin
from delineo_engine.core.slides.shapes import Geometry, Shape
from delineo_engine.core.slides.spool import spool_nuclei


@dataclass(frozen=True)
class SlideLabels:
    classes: dict[int, LabelClass]
    shapes: list[Shape]
    nuclei: Iterable[Nuclei]
    """Batches, possibly a single-pass iterator."""
    provenance: Provenance = DRAWN_BY_HAND
    ids_are_values: bool = False
    """The nucleus ids are the values of a label image, which an export preserves."""
    hidden_features: Iterable[bytes] = ()
    """GeoJSON objects that are only written back: those on other planes, and a hierarchy's root."""

    def translate_by(self, dx: float, dy: float) -> "SlideLabels":
        if dx == dy == 0:
            return self

        def translate_geometry(geometry: Geometry) -> Geometry:
            return shapely.transform(geometry, lambda xy: xy + np.array([dx, dy]))

        shapes = [
            replace(
                s, geometry=translate_geometry(s.geometry), nucleus=translate_geometry(s.nucleus)
            )
            for s in self.shapes
        ]
        return replace(
            self, shapes=shapes, nuclei=(batch.translate_by(dx, dy) for batch in self.nuclei)
        )

    def convert_shapes_to_nuclei(self) -> "SlideLabels":
        """Return labels in which every area that is small enough is a nucleus."""
        is_small = are_nucleus_sized(np.array([shape.geometry for shape in self.shapes], object))
        if not is_small.any():
            return self
        classes = ClassTable()

        def renumber_shapes(kind: LabelKind, selection: Array) -> list[Shape]:
            return [
                replace(shape, class_id=classes.get_or_create_id(kind, label.name, label.colour))
                for shape in compress(self.shapes, selection)
                for label in [self.classes[shape.class_id]]
            ]

        small, shapes = renumber_shapes("nucleus", is_small), renumber_shapes("region", ~is_small)
        nuclei = Nuclei.from_geometries(
            [shape.geometry for shape in small],
            class_id=np.array([shape.class_id for shape in small]),
            origin=np.array([s.origin if s.is_from_model else Origin.IMPORTED for s in small]),
        )
        attributes = np.array([_encode_attributes(shape) for shape in small], object)
        batches = spool_nuclei([replace(nuclei, attributes=attributes)])
        return replace(self, classes=classes.by_id, shapes=shapes, nuclei=batches)


def _encode_attributes(shape: Shape) -> bytes:
    attributes = {
        key: value for key, value in shape.extra_properties.items() if key != "objectType"
    }
    if shape.name:
        attributes["name"] = shape.name
    return orjson.dumps(attributes) if attributes else b""


class MeasuredOutlines(NamedTuple):
    outlines: Array
    column_names: list[str]
    values: Array
    """Outlines x names."""


class ClassTable:
    """Assigns ids to the classes of a file as it is read."""

    def __init__(self) -> None:
        self.by_id = {0: UNCLASSIFIED}
        self._ids: dict[tuple[LabelKind, str], int] = {}

    @classmethod
    def from_classes(cls, classes: dict[int, LabelClass]) -> "ClassTable":
        table = cls()
        table.by_id |= sorted(classes.items())
        table._ids = {
            (label_class.kind, label_class.name): label_class.id for label_class in classes.values()
        }
        return table

    def get_or_create_id(self, kind: LabelKind, name: str, colour: str | None = None) -> int:
        if not name.strip():
            return 0
        if (kind, name) not in self._ids:
            number = self._ids[kind, name] = next(reversed(self.by_id)) + 1
            colour = colour or PALETTE[(number - 1) % len(PALETTE)]
            self.by_id[number] = LabelClass(number, kind, name, colour)
        return self._ids[kind, name]


def is_nucleus_sized(geometry: Geometry) -> bool:
    return bool(are_nucleus_sized(geometry))


def are_nucleus_sized(geometries: Array) -> Array:
    x0, y0, x1, y1 = shapely.bounds(geometries).T
    is_small = np.maximum(x1 - x0, y1 - y0) <= MAX_NUCLEUS_PX
    return np.asarray(is_small & (shapely.area(geometries) > 0))
