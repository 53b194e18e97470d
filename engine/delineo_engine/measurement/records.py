"""Measurements as plain records, for JSON and CSV. A key names its unit, and unknown is None."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, fields
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from delineo_engine.algorithms.intensity import IntensityStatistics
from delineo_engine.algorithms.shape_features import SHAPE_COLUMNS
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.origin import ORIGIN_DESCRIPTIONS, Origin
from delineo_engine.io.tables import write_csv, write_numeric_csv
from delineo_engine.measurement.counts import NucleusStatistics
from delineo_engine.measurement.follow_up import LesionChange, StudyComparison
from delineo_engine.measurement.regions import format_class_name
from delineo_engine.measurement.slide import NucleusGroup, SlideMeasures
from delineo_engine.measurement.volume import Finding, VolumeMeasures
from delineo_engine.measurement.warnings import list_provenance_warnings

Record = dict[str, Any]

_OBJECT_COLUMNS = ("kind", "id", "name", "class", "source")
_SIZES = ("area_um2", "perimeter_um", "major_axis_um", "minor_axis_um")
_SIZES_PX = ("area_px", "perimeter_px", "major_axis_px", "minor_axis_px")


def iter_slide_objects(measures: SlideMeasures) -> Iterator[Record]:
    """Yield a record for each nucleus, then for each region, line and point set."""
    keys = *_OBJECT_COLUMNS, *_get_numeric_columns(measures)
    for descriptors, numbers in _iter_object_batches(measures):
        values = np.where(np.isnan(numbers), np.array(None), numbers).tolist()
        for descriptor, features in zip(descriptors, values, strict=True):
            yield dict(zip(keys, (*descriptor, *features), strict=True))


def write_slide_objects(path: Path, measures: SlideMeasures, overwrite: bool) -> None:
    """Write the objects as CSV. Rows have a review state, so warnings omit unreviewed counts."""
    warning = " ".join(list_provenance_warnings(measures.provenance)) or None
    rows = (
        ((*descriptor, warning), features)
        for descriptors, numbers in _iter_object_batches(measures)
        for descriptor, features in zip(descriptors, numbers, strict=True)
    )
    header = *_OBJECT_COLUMNS, "caution", *_get_numeric_columns(measures)
    write_numeric_csv(path, header, rows, overwrite)


def iter_slide_groups(measures: SlideMeasures) -> Iterator[Record]:
    """Yield a total record (class None), then one per class, for the slide and each region."""
    for group in measures.groups:
        yield _build_group_record(measures, group, None, group.total)
        for class_id, statistics in group.by_class.items():
            yield _build_group_record(
                measures, group, measures.get_class_name(class_id), statistics
            )


def summarise_slide(measures: SlideMeasures) -> Record:
    groups, whole = list(iter_slide_groups(measures)), measures.whole_slide
    return {
        "count": whole.total.count,
        "unreviewed": whole.total.unreviewed_count,
        "analysed_tissue_mm2": _round_significant(whole.tissue_mm2),
        "density_per_mm2": _round_significant(whole.compute_density(whole.total)),
        "classes": groups[1 : 1 + len(whole.by_class)],
        "regions": groups[1 + len(whole.by_class) :],
        "notes": measures.notes,
    }


def list_volume_objects(
    measures: VolumeMeasures, comparison: StudyComparison | None = None
) -> list[Record]:
    """Return one record per finding, with its change if `comparison` is given."""
    records = [_build_finding_record(measures, each) for each in measures.findings]
    if comparison is None:
        return records
    changes = {change.current: change for change in comparison.changes}
    return [
        record | _build_change_record(comparison, changes.get(finding))
        for record, finding in zip(records, measures.findings, strict=True)
    ]


def flatten_subregions(objects: Iterable[Record]) -> list[Record]:
    """For CSV: each sub-region follows its lesion, which `part_of` names.

    Its size is in `subregion_volume_ml`, so that the `volume_ml` column does not count it twice.
    """
    rows = []
    for record in map(dict, objects):
        subregions = record.pop("subregions")
        rows.append(record)
        for part in flatten_subregions(subregions):
            size = {"volume_ml": None, "subregion_volume_ml": part["volume_ml"]}
            rows.append(part | {"part_of": record["name"]} | size)
    return rows


def summarise_totals(measures: VolumeMeasures) -> Record:
    totals = measures.totals
    return {
        "lesion_count": len(measures.lesions),
        "lesion_volume_ml": _round_significant(totals.lesions_ml),
        "outlined_volume_ml": _round_significant(totals.outlined_ml),
        "speck_count": totals.speck_count,
        "speck_volume_ml": _round_significant(totals.specks_ml),
        "unidentified_classes": list(totals.unidentified_classes),
    }


def list_vanished_lesions(comparison: StudyComparison) -> list[Record]:
    return [
        _build_change_record(comparison, each)
        for each in comparison.changes
        if each.current is None
    ]


def summarise_comparison(comparison: StudyComparison) -> Record:
    before, after = comparison.diameter_sums_mm or (None, None)
    return {
        "earlier_study": comparison.earlier.case.study or comparison.earlier.case.name,
        "days": comparison.interval_days,
        "earlier_sum_of_diameters_mm": _round_significant(before),
        "sum_of_diameters_mm": _round_significant(after),
        "vanished": list_vanished_lesions(comparison),
    }


def require_csv(path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise DelineoError(f"Cannot write measurements as {path.name}. End the name with .csv.")


def write_records(
    path: Path, records: Iterable[Record], warnings: list[str], overwrite: bool
) -> None:
    """Write `records` as CSV. Each row repeats the warnings, so that they survive filtering."""
    records = list(records)
    columns = dict.fromkeys(chain.from_iterable(records or [["name"]]))
    keys = [key for key in columns if not key.endswith("_zyx")]
    warning = " ".join(warnings)
    rows = ([*map(each.get, keys), warning] for each in records)
    write_csv(path, [*keys, "caution"], rows, overwrite)


def _get_numeric_columns(measures: SlideMeasures) -> tuple[str, ...]:
    other_area = "area_px" if measures.slide.mpp_xy else "area_um2"
    return "x_px", "y_px", *_get_shape_keys(measures), other_area


def _iter_object_batches(measures: SlideMeasures) -> Iterator[tuple[list[tuple[Any, ...]], Array]]:
    """Rows of _ABOUT_OBJECT, and the same objects' `_get_numeric_columns`, with NaN for unknown."""
    pixel_um2 = math.prod(measures.slide.mpp_xy or [math.nan])
    names = {class_id: measures.get_class_name(class_id) for class_id in measures.classes}
    sources = {int(origin): words for origin, words in ORIGIN_DESCRIPTIONS.items()}

    def numbers(features: Array) -> Array:
        return np.column_stack([features.round(4), (features[:, 2] / pixel_um2).round(2)])

    for part in measures.tiles:
        attributes = part.rows[["id", "class_id", "origin"]].tolist()
        features = np.stack(
            [part.rows[name] for name in ("x", "y", *SHAPE_COLUMNS)], 1, dtype=float
        )
        yield (
            [("nucleus", n, None, names[c], sources[o]) for n, c, o in attributes],
            numbers(features),
        )
    regions, descriptors = measures.regions.objects, []
    features = np.full((len(regions), 2 + len(SHAPE_COLUMNS)), np.nan)
    for region, row in zip(regions, features, strict=True):
        kind = "region" if region.area else "line" if region.length else "points"
        source = (
            ORIGIN_DESCRIPTIONS[region.origin]
            if region.origin != Origin.HAND
            else "drawn or imported"
        )
        descriptors.append((kind, None, region.name, format_class_name(region.label), source))
        x0, y0, x1, y1 = region.geometry.bounds
        row[:4] = (x0 + x1) / 2, (y0 + y1) / 2, region.area, region.length
    yield descriptors, numbers(features)


def _get_shape_keys(measures: SlideMeasures) -> tuple[str, ...]:
    """Return the record key, with its unit, for each of `SHAPE_COLUMNS`."""
    return *(_SIZES if measures.slide.mpp_xy else _SIZES_PX), *SHAPE_COLUMNS[len(_SIZES) :]


def _build_group_record(
    measures: SlideMeasures, group: NucleusGroup, label: str | None, statistics: NucleusStatistics
) -> Record:
    region, names = group.region, _get_shape_keys(measures)
    means = {
        f"mean_{n}": statistics.means.get(c) for n, c in zip(names, SHAPE_COLUMNS, strict=True)
    }
    numbers = {
        f"region_area_{'mm2' if measures.slide.mpp_xy else 'px'}": measures.get_region_area(region),
        "analysed_tissue_mm2": group.tissue_mm2,
        "density_per_mm2": group.compute_density(statistics),
        **means,
        f"sd_{names[0]}": statistics.area_sd,
    }
    return {
        "region": group.name,
        "region_class": region and format_class_name(region.label),
        "region_unreviewed": region and region.origin == Origin.MODEL,
        "class": label,
        "count": statistics.count,
        "unreviewed": statistics.unreviewed_count,
        "count_in_analysed_area": statistics.analysed_count if measures.coverage else None,
        **{key: _round_significant(value) for key, value in numbers.items()},
    }


def _build_finding_record(measures: VolumeMeasures, finding: Finding) -> Record:
    callipers, unit = finding.callipers, measures.length_unit
    values = asdict(finding.intensity) if finding.intensity else {}
    return {
        "kind": "lesion" if callipers else "organ",
        "name": finding.name,
        "class": finding.label.name,
        "source": finding.source,
        "unreviewed": finding.is_unreviewed,
        "voxels": int(finding.lesion.mask.sum()),
        "volume_ml": _round_significant(finding.lesion.volume_ml),
        **dict.fromkeys(("longest_diameter_mm", "perpendicular_diameter_mm")),
        f"longest_diameter_{unit}": _round_significant(finding.longest_diameter),
        f"perpendicular_diameter_{unit}": _round_significant(finding.perpendicular_diameter),
        "plane": callipers and measures.plane,
        "slice_number": measures.get_slice_number(finding),
        "image_number": measures.get_image_number(finding),
        "slice": callipers and callipers.diameters.index,
        "callipers_by_hand": callipers and callipers.is_manual,
        "callipers_zyx": callipers and callipers.ends_zyx.round(2).tolist(),
        **{
            f"intensity_{each.name}": _round_significant(values.get(each.name))
            for each in fields(IntensityStatistics)
        },
        "intensity_unit": measures.intensity_unit,
        "subregions": [
            _build_finding_record(measures, each) | {"kind": "sub-region"}
            for each in finding.subregions
        ],
    }


def _build_change_record(comparison: StudyComparison, change: LesionChange | None) -> Record:
    earlier, geometry = change and change.earlier, comparison.earlier.measures.volume.geometry
    return {
        "comparison": change and change.status,
        "earlier_name": earlier and earlier.name,
        "earlier_longest_diameter_mm": _round_significant(earlier.longest_diameter)
        if earlier and geometry
        else None,
        "earlier_volume_ml": earlier and _round_significant(earlier.lesion.volume_ml),
        "diameter_change_percent": change and _round_significant(change.diameter_percent),
        "volume_change_percent": change and _round_significant(change.volume_percent),
    }


def _round_significant(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.7g}")
