"""Measurements of an annotation that is being edited, as the summaries that a panel displays."""

from dataclasses import dataclass

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.lesions.grouping import Lesion
from delineo_engine.measurement import formatting
from delineo_engine.measurement.callipers import Callipers, CalliperStore
from delineo_engine.measurement.formatting import Table, format_number
from delineo_engine.measurement.heat_map import HeatMap, compute_heat_map
from delineo_engine.measurement.results import SlideResult
from delineo_engine.measurement.slide import NucleusGroup, SlideMeasurer, SlideMeasures
from delineo_engine.measurement.volume import Finding, VolumeMeasures, measure_volume
from delineo_engine.reports.html_page import Figure
from delineo_engine.reports.slide_figures import SIDE_PX, build_heat_map_figure
from delineo_engine.storage.class_roles import set_organ
from delineo_engine.storage.counting_rules import (
    CountingRules,
    read_counting_rules,
    write_counting_rules,
)
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation

__all__ = [
    "CalliperStore",
    "Callipers",
    "Finding",
    "HeatMapImage",
    "NucleusGroup",
    "SlideMeasures",
    "SlideOverview",
    "SlideOverviewBuilder",
    "VolumeMeasures",
    "VolumeOverview",
    "VolumeOverviewRequest",
    "build_volume_overview",
    "describe_finding",
    "get_calliper_store",
    "render_heat_map",
    "toggle_organ",
    "toggle_separate_classes",
    "toggle_specks",
]

_MAX_FINDING_COUNT = 300
_MAX_REGION_COUNT = 300


@dataclass(frozen=True, eq=False)
class SlideOverview:
    result: SlideResult
    text: str
    class_table: Table
    """The most frequent class first."""
    class_colours: list[str]

    @property
    def listed_groups(self) -> list[NucleusGroup]:
        return self.result.measures.groups[: _MAX_REGION_COUNT + 1]

    def build_group_table(self) -> tuple[Table, list[NucleusGroup]]:
        """Return the table of `listed_groups`, and the group of each row."""
        return formatting.build_groups_table(self.result.measures, self.listed_groups)


class SlideOverviewBuilder:
    """Caches each tile's measurements between edits. For one thread at a time."""

    def __init__(self, annotation: SlideAnnotation) -> None:
        self._measurer, self._warnings = SlideMeasurer(annotation), annotation.slide.notes

    def close(self) -> None:
        self._measurer.close()

    def build_overview(self, on_progress: ProgressCallback = ignore_progress) -> SlideOverview:
        measures = self._measurer.measure(on_progress)
        whole, regions = measures.whole_slide, formatting.format_regions_summary(measures)
        lines = [formatting.format_density_summary(measures)] * bool(
            whole.total.count or not regions
        )
        by_class = sorted(whole.by_class.items(), key=lambda item: -item[1].count)
        rows = [
            [
                measures.get_class_name(class_id),
                f"{counts.count:,}",
                format_number(whole.compute_density(counts)),
            ]
            for class_id, counts in by_class
        ]
        return SlideOverview(
            SlideResult(measures=measures, input_warnings=self._warnings),
            "\n".join([*lines, regions]).strip(),
            Table(["Class", "Nuclei", "Per mm²"], rows),
            [measures.classes[class_id].colour for class_id, _ in by_class],
        )


@dataclass(frozen=True, eq=False)
class HeatMapImage:
    heat_map: HeatMap
    figure: Figure

    def map_to_slide(self, fraction_xy: Array) -> Array | None:
        """Return level-0 pixels for fractions of the image's width, or None outside the map."""
        low, high = np.reshape(self.heat_map.bounds, (2, 2))
        xy: Array = low + fraction_xy * self.figure.picture.width * (high - low).max() / SIDE_PX
        return xy if (xy <= high).all() else None


def render_heat_map(measures: SlideMeasures, class_id: int | None) -> HeatMapImage | None:
    """Render the density of one class or of all. Return None if there is no density."""
    if (density := compute_heat_map(measures, class_id)) is None:
        return None
    title = "Nuclei" if class_id is None else measures.get_class_name(class_id)
    return HeatMapImage(density, build_heat_map_figure(measures.slide, density, title))


@dataclass(frozen=True)
class VolumeOverviewRequest:
    annotation: VolumeAnnotation
    voxels: Array | None
    """Without them there are no intensities."""
    lesions: list[Lesion] | None = None
    """The annotation's, if the caller has already listed them."""


@dataclass(frozen=True, eq=False)
class VolumeOverview:
    measures: VolumeMeasures
    counting_rules: CountingRules
    listed_findings: list[Finding]
    table: Table
    """One row for each of `listed_findings`."""
    notes: list[str]
    """The lesion total, and what it omits or counts once."""


def build_volume_overview(request: VolumeOverviewRequest) -> VolumeOverview:
    measures = measure_volume(request.annotation, request.voxels, request.lesions)
    findings = measures.findings[:_MAX_FINDING_COUNT]
    rows = [
        [f.name, formatting.format_diameters(f), format_number(f.lesion.volume_ml)]
        for f in findings
    ]
    return VolumeOverview(
        measures,
        read_counting_rules(request.annotation.history),
        findings,
        Table(["Name", f"Size ({measures.length_unit})", "ml"], rows),
        [formatting.format_lesion_total(measures), *formatting.format_counting_notes(measures)],
    )


def describe_finding(measures: VolumeMeasures, finding: Finding) -> list[str]:
    """Return lines for its slice, intensities, sub-regions and provenance."""
    lines = [finding.name]
    if finding.callipers:
        lines[0] += f", measured on slice {formatting.format_slice(measures, finding)}"
    if finding.intensity:
        (mean, value_range), unit = formatting.format_intensities(finding), measures.intensity_unit
        lines.append(f"Mean {mean}{f' {unit}' if unit else ''}, from {value_range}")
    lines += [
        f"{part.name}: {format_number(part.lesion.volume_ml)} ml, "
        f"{formatting.format_diameters(part)} {measures.length_unit}"
        for part in finding.subregions
    ]
    return [*lines, formatting.format_finding_source(finding)]


def get_calliper_store(annotation: VolumeAnnotation) -> CalliperStore:
    """Return the handle for moving and resetting the annotation's callipers."""
    return CalliperStore(annotation.history, annotation.volume)


def toggle_organ(annotation: VolumeAnnotation, finding: Finding) -> None:
    """Measure the finding's class as an organ if it is a lesion, and as lesions otherwise."""
    if finding.subregions:
        raise InvalidStateError(
            "This lesion has several classes. Choose 'Count each class separately' first."
        )
    set_organ(annotation, finding.label, finding.callipers is not None)


def toggle_specks(annotation: VolumeAnnotation) -> None:
    """Switch the minimum lesion size between zero and its default."""
    rules = read_counting_rules(annotation.history)
    min_lesion_mm = 0.0 if rules.min_lesion_mm else CountingRules.min_lesion_mm
    write_counting_rules(annotation.history, CountingRules(min_lesion_mm, rules.separate_classes))


def toggle_separate_classes(annotation: VolumeAnnotation) -> None:
    rules = read_counting_rules(annotation.history)
    write_counting_rules(
        annotation.history, CountingRules(rules.min_lesion_mm, not rules.separate_classes)
    )
