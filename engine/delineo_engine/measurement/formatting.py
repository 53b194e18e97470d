"""Formatted measurement tables, shared by the window, the command line and reports."""

from collections.abc import Sequence
from dataclasses import dataclass

from delineo_engine.core.slides.origin import Origin
from delineo_engine.measurement.counts import NucleusStatistics
from delineo_engine.measurement.follow_up import (
    LesionChange,
    PairStatus,
    StudyComparison,
    compute_percent_change,
)
from delineo_engine.measurement.regions import format_class_name
from delineo_engine.measurement.slide import NucleusGroup, SlideMeasures
from delineo_engine.measurement.volume import Finding, VolumeMeasures

UNKNOWN = "–"
MAX_REGION_COUNT = 25

_STATUS = {
    PairStatus.CONFIRMED: "Confirmed pair",
    PairStatus.SUGGESTED: "Unconfirmed pair",
    PairStatus.NEW: "New",
    PairStatus.VANISHED: "Vanished",
}


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    words: tuple[int, ...] = (0,)
    """The indices of the non-numeric columns."""

    def drop_empty_columns(self, *excluded_indices: int) -> "Table":
        """Return a copy without empty columns and the columns at the given indices."""
        columns = (i for i in range(len(self.header)) if i not in excluded_indices)
        column_indices = [i for i in columns if {row[i] for row in self.rows} - {"", UNKNOWN}]
        return Table(
            [self.header[i] for i in column_indices],
            [[row[i] for i in column_indices] for row in self.rows],
            tuple(at for at, i in enumerate(column_indices) if i in self.words),
        )

    def __str__(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join(
                cell.ljust(width) if i in self.words else cell.rjust(width)
                for i, (cell, width) in enumerate(zip(line, widths, strict=True))
            ).rstrip()
            for line in lines
        )


def format_number(value: float | None) -> str:
    """Format `value` with three significant digits, or as an integer from 100."""
    if value is None:
        return UNKNOWN
    if abs(value) >= 99.95 or value == 0:
        return f"{value:,.0f}"
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:.{min(2 - exponent, 5)}f}"


def format_signed_percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{round(value):+,}%".replace("+0%", "0%")


def format_diameters(finding: Finding) -> str:
    if finding.callipers is None:
        return UNKNOWN
    return f"{finding.longest_diameter:.1f} × {finding.perpendicular_diameter:.1f}"


def format_finding_source(finding: Finding) -> str:
    moved = finding.callipers and finding.callipers.is_manual
    parts = [str(finding.source), *["not reviewed"] * finding.is_unreviewed]
    return ", ".join(parts).capitalize() + ("; callipers set by hand" if moved else "")


def format_intensities(finding: Finding) -> tuple[str, str]:
    """Return the texts 'mean ± SD' and 'min to max'."""
    if (values := finding.intensity) is None:
        return UNKNOWN, UNKNOWN
    mean, sd, low, high = (
        f"{round(each):,}" if max(values.max, -values.min) >= 20 else format_number(each)
        for each in (values.mean, values.sd, values.min, values.max)
    )
    return f"{mean} ± {sd}", f"{low} to {high}"


def format_slice(measures: VolumeMeasures, finding: Finding) -> str:
    """A reformatted slice is not in the PACS, so the series' own image number follows it."""
    if (number := measures.get_slice_number(finding)) is None:
        return UNKNOWN
    image_number = measures.get_image_number(finding) if measures.axis else None
    return str(number) if image_number is None else f"{number} (image {image_number})"


def build_findings_table(measures: VolumeMeasures, findings: Sequence[Finding]) -> Table:
    unit = f" ({measures.intensity_unit})" if measures.intensity_unit else ""
    sizes = [f"Diameters ({measures.length_unit})", "Volume (ml)", "Voxels"]
    return Table(
        ["Name", "Slice", *sizes, f"Mean ± SD{unit}", f"Range{unit}", "Outline"],
        [
            [
                each.name if each is finding else f"{finding.name}: {each.name}",
                format_slice(measures, each),
                format_diameters(each),
                format_number(each.lesion.volume_ml),
                "" if each.lesion.volume_ml else f"{each.lesion.mask.sum():,}",
                *format_intensities(each),
                format_finding_source(each),
            ]
            for finding in findings
            for each in (finding, *finding.subregions)
        ],
        (0, 7),
    ).drop_empty_columns()


def format_lesion_total(measures: VolumeMeasures) -> str:
    """Such as '3 lesions, of 12.5 ml in all.' Empty if there is none."""
    count, total_ml = len(measures.lesions), measures.totals.lesions_ml
    size = f", of {format_number(total_ml)} ml{' in all' * (count > 1)}" if total_ml else ""
    noun = "outline" if measures.totals.unidentified_classes else "lesion"
    return f"{count:,} {noun}{'s' * (count > 1)}{size}." if count else ""


def format_counting_notes(measures: VolumeMeasures) -> list[str]:
    """What the count and the total leave out, or count once."""
    totals, notes = measures.totals, []
    if unidentified := totals.unidentified_classes:
        listed = ", ".join(unidentified[:5]) + " and more" * (len(unidentified) > 5)
        notes.append(
            f"Nothing says which of these are organs, so all are measured as lesions: {listed}."
        )
    names = dict.fromkeys(part.name for each in measures.lesions for part in each.subregions)
    if names:
        notes.append(f"Counted as sub-regions of one lesion where they touch: {', '.join(names)}.")
    if any(each.lesion.tumour_mask is not None for each in measures.lesions):
        notes.append("A lesion's volume includes its oedema, and its diameters do not.")
    summed_ml = sum(each.lesion.volume_ml or 0 for each in measures.findings)
    if totals.outlined_ml and summed_ml > totals.outlined_ml * (1 + 1e-6):
        notes.append(
            f"Some outlines overlap. Together they cover {format_number(totals.outlined_ml)} ml, "
            "and totals count each voxel once."
        )
    if count := totals.speck_count:
        size = f" ({format_number(totals.specks_ml)} ml)" if totals.specks_ml else ""
        notes.append(
            f"Not counted as lesions: {count:,} speck{'s' * (count > 1)}{size} smaller than a "
            f"{totals.min_lesion_mm:g} {measures.length_unit} sphere."
        )
    return notes


def format_volume_overview(measures: VolumeMeasures) -> list[str | Table]:
    """The table of findings, and then the totals."""
    if not measures.findings:
        return ["Nothing is outlined."]
    summary = " ".join([format_lesion_total(measures), *format_counting_notes(measures)])
    return [build_findings_table(measures, measures.findings), *filter(None, [summary.strip()])]


def build_changes_table(comparison: StudyComparison) -> Table:
    """Build a table with one row per entry of `comparison.changes`."""
    header = ["Now", "Earlier", "Finding", "Longest (mm)", "Change", "Volume (ml)", "Change"]
    return Table(
        header, [_format_change_row(comparison, each) for each in comparison.changes], (0, 1, 2)
    )


def format_comparison_summary(comparison: StudyComparison) -> str:
    counts = {s: sum(each.status == s for each in comparison.changes) for s in PairStatus}
    words = {PairStatus.CONFIRMED: "paired", PairStatus.SUGGESTED: "to confirm"}
    parts = [f"{count} {words.get(status, status)}" for status, count in counts.items() if count]
    text = f"Lesions: {', '.join(parts)}." if parts else "Neither study has a lesion outlined."
    if sums := comparison.diameter_sums_mm:
        text += (
            f" The confirmed pairs' sum of longest diameters went from {sums[0]:.1f} to "
            f"{sums[1]:.1f} mm ({format_signed_percent(compute_percent_change(*sums))})."
        )
    return text


def build_classes_table(measures: SlideMeasures) -> Table:
    rows = [cells for _, cells in _format_group_rows(measures, measures.whole_slide)]
    return Table(_build_nuclei_header(measures), rows).drop_empty_columns()


def build_groups_table(
    measures: SlideMeasures, groups: Sequence[NucleusGroup], include_shape: bool = True
) -> tuple[Table, list[NucleusGroup]]:
    """Return the table and each row's group. Without shape columns it fits an A4 page."""
    header = ["Region", f"Area ({measures.area_unit})", "Analysed tissue (mm²)"]
    rows, row_groups = [], []
    for group in groups:
        region = group.region
        proposed = " (not reviewed)" if region and region.origin == Origin.MODEL else ""
        first = [
            group.name + proposed,
            format_number(measures.get_region_area(region)),
            format_number(group.tissue_mm2),
        ]
        for number, cells in _format_group_rows(measures, group):
            rows.append((["", "", ""] if number else first) + (cells if measures.tiles else []))
            row_groups.append(group)
    header += _build_nuclei_header(measures) if measures.tiles else []
    return Table(header, rows, (0, 3)).drop_empty_columns(
        *() if include_shape else (5, 8)
    ), row_groups


def format_slide_overview(measures: SlideMeasures) -> list[str | Table]:
    """Return a summary, the class table and the region table (by class, if regions are many)."""
    tables = [build_classes_table(measures)] if measures.tiles else []
    tables.append(
        build_groups_table(
            measures, measures.list_region_groups(MAX_REGION_COUNT), include_shape=False
        )[0]
    )
    return [" ".join([format_density_summary(measures), *measures.notes]), *filter(str, tables)]


def format_density_summary(measures: SlideMeasures) -> str:
    whole, count = measures.whole_slide, measures.whole_slide.total.count
    text = f"{count:,} {'nucleus' if count == 1 else 'nuclei'}"
    if (density := whole.compute_density(whole.total)) is None:
        return f"{text}."
    return (
        f"{text}: {format_number(density)} per mm², in "
        f"{format_number(whole.tissue_mm2)} mm² of analysed tissue."
    )


def format_regions_summary(measures: SlideMeasures) -> str:
    largest = sorted(measures.regions.by_class, key=lambda region: -region.area)
    areas = [
        f"{format_class_name(each.label)}: "
        f"{format_number(measures.get_region_area(each))} {measures.area_unit}"
        for each in largest[:4]
    ]
    suffix = " and more" * (len(largest) > 4)
    return f"{'; '.join(areas)}{suffix}, including any glass." if areas else ""


def _build_nuclei_header(measures: SlideMeasures) -> list[str]:
    unit = measures.length_unit
    area = "µm²" if measures.slide.mpp_xy else "px"
    shape = [f"Mean area ± SD ({area})", f"Axes ({unit})", "Circularity"]
    return ["Class", "Nuclei", "Share", "Per mm²", *shape, "Not reviewed"]


def _format_group_rows(measures: SlideMeasures, group: NucleusGroup) -> list[tuple[int, list[str]]]:
    """Return one indexed row per class, after a total row unless there is exactly one class."""

    def cells(name: str, statistics: NucleusStatistics, show_fraction: bool) -> list[str]:
        means = statistics.means
        return [
            name,
            f"{statistics.count:,}",
            f"{statistics.count / group.total.count:.1%}" if show_fraction else "",
            format_number(group.compute_density(statistics)),
            f"{format_number(means['area'])} ± {format_number(statistics.area_sd)}"
            if means
            else UNKNOWN,
            f"{means['major_axis']:.1f} × {means['minor_axis']:.1f}" if means else UNKNOWN,
            f"{means['circularity']:.2f}" if means else UNKNOWN,
            f"{statistics.unreviewed_count:,}" if statistics.unreviewed_count else "",
        ]

    has_multiple_classes = len(group.by_class) > 1
    classes_by_count = sorted(group.by_class.items(), key=lambda each: -each[1].count)
    rows = [
        cells(measures.get_class_name(key), statistics, has_multiple_classes)
        for key, statistics in classes_by_count
    ]
    return list(enumerate(rows if len(rows) == 1 else [cells("All", group.total, False), *rows]))


def _format_change_row(comparison: StudyComparison, change: LesionChange) -> list[str]:
    sides = [(change.earlier, comparison.earlier), (change.current, comparison.current)]
    lengths = [
        f"{each.longest_diameter:.1f}" if each and study.measures.volume.geometry else UNKNOWN
        for each, study in sides
    ]
    volumes = [format_number(each.lesion.volume_ml if each else None) for each, _ in sides]
    return [
        *(each.name if each else UNKNOWN for each in (change.current, change.earlier)),
        _STATUS[change.status],
        " → ".join(lengths),
        format_signed_percent(change.diameter_percent),
        " → ".join(volumes),
        format_signed_percent(change.volume_percent),
    ]
