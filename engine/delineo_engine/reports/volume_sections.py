"""The sections of a volume report."""

from delineo_engine.core.arrays import Array
from delineo_engine.measurement import formatting as wording
from delineo_engine.measurement.follow_up import StudyComparison
from delineo_engine.measurement.volume import VolumeMeasures
from delineo_engine.reports.html_page import Bar, Section
from delineo_engine.reports.volume_figures import render_key_image
from delineo_engine.storage.runs import Verdict

_MAX_ROW_COUNT, _MAX_IMAGE_COUNT, _MAX_BAR_COUNT = 60, 9, 12
_EARLIER_RGB = (170, 180, 194)


def build_volume_sections(
    measures: VolumeMeasures,
    voxels: Array,
    comparison: StudyComparison | None,
    verdict: Verdict | None,
) -> list[Section]:
    sections = [_build_lesions_section(measures, verdict, plot=comparison is None)]
    if comparison:
        sections.append(_build_changes_section(comparison))
    organs = [each for each in measures.findings if not each.callipers]
    if organs:
        sections.append(Section("Organs", table=wording.build_findings_table(measures, organs)))
    largest = sorted(measures.lesions, key=lambda each: -(each.longest_diameter or 0))
    if illustrated := [*largest, *organs][:_MAX_IMAGE_COUNT]:
        figures = [render_key_image(measures, each, voxels) for each in illustrated]
        truncation_notes = [f"The {_MAX_IMAGE_COUNT} largest lesions are shown."] * (
            len(largest) > _MAX_IMAGE_COUNT
        )
        column_count = 2 if len(figures) in (1, 2, 4) else 3
        sections.append(
            Section("Key images", figures=figures, across=column_count, notes=truncation_notes)
        )
    return sections


def _build_lesions_section(
    measures: VolumeMeasures, verdict: Verdict | None, plot: bool
) -> Section:
    lesions, unit = measures.lesions, measures.length_unit
    if not lesions:
        is_negative = verdict == Verdict.NO_LESION
        return Section(
            "Lesions", "Reviewed: no lesion." if is_negative else "No lesion is outlined."
        )
    largest = sorted(lesions, key=lambda each: -(each.longest_diameter or 0))
    has_image_numbers = measures.axis == 0 and measures.volume.instance_numbers
    rule = (
        f"Diameters are the longest within one {measures.plane} slice, as RECIST 1.1 measures, and "
        "the longest at right angles to it in that slice. "
        + (
            "Slice numbers are the series' image numbers."
            if has_image_numbers
            else "Slices are counted from 1."
        )
    )
    listed = set(largest[:_MAX_ROW_COUNT])
    truncation_notes = [f"The {_MAX_ROW_COUNT} largest are listed. The CSV has all."] * (
        len(lesions) > _MAX_ROW_COUNT
    )
    bars = [
        Bar(each.name, each.longest_diameter or 0, f"{each.longest_diameter:.1f} {unit}")
        for each in largest[:_MAX_BAR_COUNT]
    ]
    return Section(
        "Lesions",
        wording.format_lesion_total(measures),
        table=wording.build_findings_table(measures, [each for each in lesions if each in listed]),
        bars=bars if plot and len(bars) > 1 else [],
        notes=[*wording.format_counting_notes(measures), rule, *truncation_notes],
    )


def _build_changes_section(comparison: StudyComparison) -> Section:
    case, days = comparison.earlier.case, comparison.interval_days
    study = ", ".join(
        filter(None, (case.study, case.name, f"{days:,} days before" if days else ""))
    )
    bars = []
    for change in comparison.changes:
        if change.earlier and change.current and change.diameter_percent is not None:
            before, after = (
                change.earlier.longest_diameter or 0,
                change.current.longest_diameter or 0,
            )
            percent = wording.format_signed_percent(change.diameter_percent)
            bars += [
                Bar(f"{change.current.name}, earlier", before, f"{before:.1f} mm", _EARLIER_RGB),
                Bar(f"{change.current.name}, now", after, f"{after:.1f} mm ({percent})"),
            ]
    note = (
        "A lesion is new or vanished when it has no partner among the other study's outlines. "
        "No response category is given: that needs target lesions and the smallest sum so far."
    )
    return Section(
        "Change from the earlier study",
        wording.format_comparison_summary(comparison),
        [f"Compared with {study}."],
        table=wording.build_changes_table(comparison),
        bars=bars[:_MAX_BAR_COUNT],
        notes=[note],
    )
