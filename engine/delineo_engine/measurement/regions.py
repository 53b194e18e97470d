"""Measured slide regions, with a spatial index that assigns nuclei to them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from delineo_engine.core.arrays import Array
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import Geometry, Shape

_BORDER_OFFSET_PX = 1e-3
"""An offset that assigns a centre on a shared border to exactly one region."""


@dataclass(frozen=True, eq=False)
class MeasuredRegion:
    """One shape, or all the areas of a class. Sizes are in microns, or else in pixels."""

    name: str
    label: LabelClass
    geometry: Geometry
    area: float
    length: float
    """An area's perimeter, or a line's length."""
    origin: Origin
    """`Origin.MODEL` if any component has that origin."""
    component_count: int = 1


class RegionIndex:
    def __init__(
        self,
        shapes: Sequence[Shape],
        classes: dict[int, LabelClass],
        mpp_xy: tuple[float, float] | None,
    ) -> None:
        self._shapes, self._classes, self._scale = list(shapes), classes, mpp_xy or (1, 1)
        totals, numbers = Counter(shape.class_id for shape in shapes), Counter[int]()
        self.objects: list[MeasuredRegion] = []
        """One entry per shape, including lines and points."""
        areas = defaultdict(list)
        for shape in shapes:
            numbers[shape.class_id] += 1
            label = classes[shape.class_id]
            default_name = (
                label.format_object_name(numbers[label.id])
                if totals[label.id] > 1
                else format_class_name(label)
            )
            name = shape.name or default_name
            self.objects.append(
                region := self._measure_region(name, label, shape.geometry, shape.origin)
            )
            if region.area:
                areas[label].append(region)
        self.by_class = [
            self._merge_class_regions(label, class_regions)
            for label, class_regions in areas.items()
        ]
        self.all = [
            *self.by_class,
            *(
                region
                for class_regions in areas.values()
                if len(class_regions) > 1
                for region in class_regions
            ),
        ]
        """Each class as a whole, and then each area of the classes that have several."""
        self._tree = shapely.STRtree([region.geometry for region in self.all])
        shapely.prepare(self._tree.geometries)

    def is_built_from(self, shapes: Sequence[Shape], classes: dict[int, LabelClass]) -> bool:
        same = list(map(id, shapes)) == list(map(id, self._shapes))
        return same and all(classes[each.label.id] == each.label for each in self.objects)

    def find_members(self, rows: Array) -> tuple[Array, Array]:
        """Return parallel arrays: row indices, and indices in `all` of the containing regions."""
        row_indices, region_indices = [np.zeros(0, int)], [np.zeros(0, int)]
        x, y = rows["x"], rows["y"]
        for index in self._tree.query(shapely.box(x.min(), y.min(), x.max() + 1, y.max() + 1)):
            row_indices.append(find_rows_in_area(self.all[index].geometry, rows))
            region_indices.append(np.full(len(row_indices[-1]), index))
        return np.concatenate(row_indices), np.concatenate(region_indices)

    def _merge_class_regions(
        self, label: LabelClass, class_regions: list[MeasuredRegion]
    ) -> MeasuredRegion:
        if len(class_regions) == 1:
            return class_regions[0]
        union = shapely.disjoint_subset_union_all([region.geometry for region in class_regions])
        name, origin = (
            f"{format_class_name(label)} ({len(class_regions):,} areas)",
            min(each.origin for each in class_regions),
        )
        return replace(
            self._measure_region(name, label, union, origin), component_count=len(class_regions)
        )

    def _measure_region(
        self, name: str, label: LabelClass, geometry: Geometry, origin: Origin
    ) -> MeasuredRegion:
        scaled = shapely.transform(geometry, lambda xy: xy * self._scale)
        return MeasuredRegion(name, label, geometry, scaled.area, scaled.length, origin)


def find_rows_in_area(area: Geometry, rows: Array) -> Array:
    """Return the indices of the `rows` whose centres are inside `area`."""
    x, y = (rows[name].astype(float) + _BORDER_OFFSET_PX for name in "xy")
    x0, y0, x1, y1 = area.bounds
    near = np.flatnonzero((x >= x0) & (x <= x1) & (y >= y0) & (y <= y1))
    return np.asarray(near[shapely.intersects_xy(area, x[near], y[near])])


def format_class_name(label: LabelClass) -> str:
    return label.name or "Unclassified"
