"""Measurements of a slide's nuclei and regions: per object, per class and per region."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely

from delineo_engine.algorithms.shape_features import SHAPE_ROW_DTYPE, measure_outlines
from delineo_engine.core.arrays import Array
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.core.slides.slide import Slide
from delineo_engine.measurement.counts import (
    NucleusStatistics,
    compute_group_sums,
    summarise_groups,
)
from delineo_engine.measurement.coverage import TissueCoverage, estimate_spanned_area
from delineo_engine.measurement.measured_nuclei import NucleusMeasurementCache
from delineo_engine.measurement.regions import (
    MeasuredRegion,
    RegionIndex,
    find_rows_in_area,
    format_class_name,
)
from delineo_engine.measurement.warnings import list_provenance_warnings, list_unreviewed_warnings
from delineo_engine.storage.nuclei_store import MANUAL_LAYER_ID
from delineo_engine.storage.slide_annotation import SlideAnnotation

_FILE_TILE_PX = 4096
_EMPTY_AREA = shapely.Polygon()


@dataclass(frozen=True, eq=False)
class TileMeasures:
    """The measurements of the nuclei in one tile."""

    rows: Array
    analysed: Array
    """A boolean mask of the `rows` inside the analysed area."""
    sums: Array
    """The output of `compute_group_sums`."""


@dataclass(frozen=True, eq=False)
class NucleusGroup:
    """The nuclei of the whole slide, of one region, or of all the regions of a class."""

    region: MeasuredRegion | None
    tissue_mm2: float | None
    """Analysed tissue."""
    total: NucleusStatistics
    by_class: dict[int, NucleusStatistics]

    @property
    def name(self) -> str:
        return self.region.name if self.region else "Whole slide"

    def compute_density(self, statistics: NucleusStatistics) -> float | None:
        """Return the number of analysed nuclei per mm² of analysed tissue."""
        return statistics.analysed_count / self.tissue_mm2 if self.tissue_mm2 else None


@dataclass(frozen=True, eq=False)
class SlideMeasures:
    slide: Slide
    classes: dict[int, LabelClass]
    tiles: list[TileMeasures]
    regions: RegionIndex
    coverage: TissueCoverage | None
    groups: list[NucleusGroup]
    """The whole slide, and then one for each of `regions.all`."""
    provenance: Provenance
    notes: list[str]
    """The assumptions of the density, or the reason why it is undefined."""

    @property
    def whole_slide(self) -> NucleusGroup:
        return self.groups[0]

    @property
    def length_unit(self) -> str:
        return "µm" if self.slide.mpp_xy else "px"

    @property
    def area_unit(self) -> str:
        """The unit of region areas."""
        return "mm²" if self.slide.mpp_xy else "px"

    @property
    def warnings(self) -> list[str]:
        total, shapes = self.whole_slide.total, self.regions.objects
        proposed = sum(each.origin == Origin.MODEL for each in shapes)
        return [
            *list_provenance_warnings(self.provenance),
            *list_unreviewed_warnings(total.unreviewed_count, total.count, "nucleus", "nuclei"),
            *list_unreviewed_warnings(proposed, len(shapes), "region", "regions"),
        ]

    @cached_property
    def rows(self) -> Array:
        """The concatenated rows of all tiles (a copy)."""
        return _concatenate_rows(part.rows for part in self.tiles)

    def get_column(self, name: str) -> Array:
        """Return column `name` of `rows` without concatenating the other columns."""
        return np.concatenate(
            [np.zeros(0, SHAPE_ROW_DTYPE[name]), *(part.rows[name] for part in self.tiles)]
        )

    def get_region_area(self, region: MeasuredRegion | None) -> float | None:
        """In `area_unit`."""
        return region.area / (1e6 if self.slide.mpp_xy else 1) if region else None

    def list_region_groups(self, max_count: int) -> list[NucleusGroup]:
        """Return per-class groups, plus single regions if the total is at most `max_count`."""
        groups = self.groups[1:]
        return groups if len(groups) <= max_count else groups[: len(self.regions.by_class)]

    def get_class_name(self, class_id: int) -> str:
        return format_class_name(self.classes[class_id])

    def sort_row_indices(
        self,
        column: str,
        descending: bool = False,
        class_id: int | None = None,
        region: MeasuredRegion | None = None,
    ) -> Array:
        """Indices into `rows`: those of that class and region, sorted. Classes sort by name."""
        rows = self.rows
        indices = find_rows_in_area(region.geometry, rows) if region else np.arange(len(rows))
        if class_id is not None:
            indices = indices[rows["class_id"][indices] == class_id]
        values = rows[column][indices]
        if column == "class_id":
            ranks = np.zeros(max(self.classes) + 1, np.int32)
            by_name = sorted(self.classes, key=lambda each: self.get_class_name(each).casefold())
            ranks[by_name] = range(len(by_name))
            values = ranks[values]
        return np.asarray(indices[np.argsort(values, stable=True)[:: -1 if descending else 1]])


class SlideMeasurer:
    """Measures a slide incrementally, recomputing only changed tiles. Not thread-safe."""

    def __init__(self, annotation: SlideAnnotation) -> None:
        self._annotation = annotation
        self._nuclei = NucleusMeasurementCache(annotation)
        self._aggregator = _TileAggregator(annotation.slide)

    def close(self) -> None:
        self._nuclei.close()

    def measure(self, on_progress: ProgressCallback = ignore_progress) -> SlideMeasures:
        annotation = self._annotation
        # Before the tiles, so that a running model adds no area whose nuclei are missing.
        labels, model_area = annotation.read_labels(), annotation.nuclei.compute_analysed_area()
        tiles = self._nuclei.measure_tiles(on_progress)
        imported_rows = [
            rows[rows["origin"] != Origin.HAND]
            for (layer, _), rows in tiles.items()
            if layer == MANUAL_LAYER_ID
        ]
        labels = replace(labels, classes=annotation.classes.get_classes_by_id())
        return self._aggregator.aggregate_tiles(
            list(tiles.values()), labels, model_area, _concatenate_rows(imported_rows)
        )


def measure_slide(
    annotation: SlideAnnotation, on_progress: ProgressCallback = ignore_progress
) -> SlideMeasures:
    measurer = SlideMeasurer(annotation)
    try:
        return measurer.measure(on_progress)
    finally:
        measurer.close()


def measure_labels(
    slide: Slide, labels: SlideLabels, analysed_area: Geometry = None
) -> SlideMeasures:
    """Measure `labels`. Nucleus ids are a label image's values, or else sequential.

    `analysed_area` is the area that a model processed, which files do not record.
    """
    rows = _concatenate_rows(
        measure_outlines(batch, slide.mpp_xy or (1, 1)) for batch in labels.nuclei
    )
    if not labels.ids_are_values:
        rows["id"] = np.arange(1, len(rows) + 1)
    tile = rows["y"] // _FILE_TILE_PX * 1000 + rows["x"] // _FILE_TILE_PX
    rows = rows[order := np.lexsort((rows["id"], tile))]
    tiles = np.split(rows, np.flatnonzero(np.diff(tile[order])) + 1) if len(rows) else []
    return _TileAggregator(slide).aggregate_tiles(tiles, labels, analysed_area or _EMPTY_AREA, rows)


class _TileAggregator:
    """Aggregates per-tile sums, and caches regions, coverage and sums until inputs change."""

    def __init__(self, slide: Slide) -> None:
        self._slide = slide
        self._regions = RegionIndex([], {}, slide.mpp_xy)
        self._coverage: TissueCoverage | None = None
        self._tissue_mm2: list[float | None] | None = None
        self._tile_measures: dict[int, TileMeasures] = {}

    def aggregate_tiles(
        self, tiles: list[Array], labels: SlideLabels, model_area: Geometry, imported_rows: Array
    ) -> SlideMeasures:
        """`imported_rows` are nuclei from a file, which does not record its analysed area."""
        shapes, classes = labels.shapes, labels.classes
        if not self._regions.is_built_from(shapes, classes):
            self._regions = RegionIndex(shapes, classes, self._slide.mpp_xy)
            self._tile_measures, self._tissue_mm2 = {}, None
        shapely.prepare(model_area)
        is_outside = ~shapely.intersects_xy(model_area, imported_rows["x"], imported_rows["y"])
        self._update_coverage(
            model_area, imported_rows["x"][is_outside], imported_rows["y"][is_outside]
        )
        self._tile_measures = {
            id(rows): self._tile_measures.get(id(rows)) or self._measure_tile(rows)
            for rows in tiles
        }
        parts, regions = list(self._tile_measures.values()), [None, *self._regions.all]
        group_statistics = summarise_groups([part.sums for part in parts], len(regions))
        groups = [
            NucleusGroup(region, mm2, *counted)
            for region, mm2, counted in zip(
                regions, self._get_tissue_areas_mm2(), group_statistics, strict=True
            )
        ]
        notes = self._build_notes(groups[0].total, bool(is_outside.any()))
        return SlideMeasures(
            self._slide,
            classes,
            parts,
            self._regions,
            self._coverage,
            groups,
            labels.provenance,
            notes,
        )

    def _update_coverage(self, area: Geometry, imported_x: Array, imported_y: Array) -> None:
        if self._slide.mpp_xy is None:
            return
        if len(imported_x):
            area = area | estimate_spanned_area(self._slide, imported_x, imported_y)
        before = self._coverage.area if self._coverage else _EMPTY_AREA
        if area.wkb == before.wkb or (area.is_empty and before.is_empty):
            return
        self._coverage, self._tissue_mm2 = (
            None if area.is_empty else TissueCoverage(self._slide, area),
            None,
        )
        # During a run the area only grows, so fully covered tiles remain valid.
        has_grown = area.covers(before)
        self._tile_measures = {
            key: p for key, p in self._tile_measures.items() if has_grown and p.analysed.all()
        }

    def _measure_tile(self, rows: Array) -> TileMeasures:
        area = self._coverage.area if self._coverage else _EMPTY_AREA
        analysed = shapely.intersects_xy(area, rows["x"], rows["y"])
        return TileMeasures(
            rows, analysed, compute_group_sums(rows, analysed, *self._regions.find_members(rows))
        )

    def _get_tissue_areas_mm2(self) -> list[float | None]:
        if self._tissue_mm2 is None:
            areas = [region.geometry for region in self._regions.all]
            coverage = self._coverage
            self._tissue_mm2 = (
                [coverage.area_mm2, *coverage.measure_areas_mm2(areas).tolist()]
                if coverage and coverage.area_mm2
                else [None] * (len(areas) + 1)
            )
        return self._tissue_mm2

    def _build_notes(self, total: NucleusStatistics, is_estimate: bool) -> list[str]:
        if self._slide.mpp_xy is None:
            return ["The pixel size is unknown, so sizes are in pixels and there is no density."]
        if not total.count:
            return []
        if self._coverage is None:
            return ["No model has looked at this slide, so there is no density."]
        if not self._coverage.area_mm2:
            return ["No stained tissue was found in the analysed area, so there is no density."]
        notes = []
        if is_estimate:
            notes.append("Imported nuclei are taken to cover the area that they span.")
        if outside := total.count - total.analysed_count:
            notes.append(f"Counted, but outside the analysed area and its density: {outside:,}.")
        return notes


def _concatenate_rows(tables: Iterable[Array]) -> Array:
    """Concatenate as bytes, because NumPy copies structured arrays field by field."""
    parts = [np.ascontiguousarray(rows).view(np.uint8) for rows in tables]
    return np.concatenate([np.zeros(0, np.uint8), *parts]).view(SHAPE_ROW_DTYPE)
