"""The selection on a slide, made by clicks or with a lasso."""

from dataclasses import dataclass

import numpy as np
import shapely

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.shapes import Geometry, Shape
from delineo_engine.storage.slide_annotation import SlideAnnotation


@dataclass(frozen=True)
class Selection:
    """Stores geometries rather than object ids, so that it stays valid after an undo or a run."""

    geometries: tuple[Geometry, ...] = ()
    """A point for each click, and a polygon for each lasso."""

    def __bool__(self) -> bool:
        return bool(self.geometries)

    def match_nuclei(self, nuclei: Nuclei) -> Array:
        selected = np.zeros(len(nuclei), bool)
        for geometry in self.geometries:
            if geometry.area:
                shapely.prepare(geometry)
                selected |= shapely.intersects_xy(geometry, nuclei.centres)
            else:
                near = nuclei.select_by_bounds(geometry.bounds)
                hit = near.records["id"][shapely.intersects(near.to_geometries(), geometry)]
                selected |= np.isin(nuclei.records["id"], hit)
        return selected

    def get_nuclei(self, annotation: SlideAnnotation) -> Nuclei:
        if not self:
            return Nuclei.concatenate_batches([])
        batches = annotation.nuclei.iter_batches(tuple(shapely.total_bounds(self.geometries)))
        return Nuclei.concatenate_batches(
            [batch.select_by_mask(self.match_nuclei(batch)) for batch in batches]
        )

    def get_shapes(self, annotation: SlideAnnotation) -> dict[str, Shape]:
        """Return shapes inside a lasso, and the smallest under each click that hit no nucleus."""
        selected: dict[str, Shape] = {}
        for geometry in self.geometries:
            near = annotation.shapes.query_bounds(geometry.bounds)
            if geometry.area:
                selected |= {
                    key: shape for key, shape in near.items() if geometry.covers(shape.geometry)
                }
            elif not len(Selection((geometry,)).get_nuclei(annotation)):
                under = [key for key, shape in near.items() if shape.geometry.intersects(geometry)]
                selected |= {
                    key: near[key] for key in sorted(under, key=lambda k: near[k].geometry.area)[:1]
                }
        return selected

    def get_area(self, annotation: SlideAnnotation) -> Geometry | None:
        """Return the union of the lassos and the selected regions."""
        regions = [shape.geometry for shape in self.get_shapes(annotation).values()]
        areas = [each for each in (*self.geometries, *regions) if each.area]
        return shapely.union_all(areas) if areas else None
