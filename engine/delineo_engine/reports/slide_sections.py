"""The sections of a slide report."""

import numpy as np
import shapely

from delineo_engine.algorithms.drawing import WHITE_RGB
from delineo_engine.clinical.gleason.grading import Grading, format_percentage
from delineo_engine.core.gleason_patterns import PATTERNS
from delineo_engine.measurement import formatting as wording
from delineo_engine.measurement.heat_map import compute_heat_map
from delineo_engine.measurement.slide import SlideMeasures
from delineo_engine.reports.drawing import draw_histogram
from delineo_engine.reports.html_page import Bar, Figure, Section
from delineo_engine.reports.slide_figures import SlideCanvas, build_heat_map_figure
from delineo_engine.storage.slide_annotation import SlideAnnotation

_MAX_FOCUS_COUNT = 4
_FIELD_UM, _FOCUS_FIELD_UM = 160, 500
_ANALYSED_RGB = (120, 170, 255)


def build_slide_sections(
    annotation: SlideAnnotation, measures: SlideMeasures, grading: Grading | None
) -> list[Section]:
    sections = [_build_gleason_section(measures, grading)] if grading else []
    if measures.tiles or measures.coverage:
        sections.append(_build_nuclei_section(measures))
    if measures.regions.all:
        sections.append(_build_regions_section(measures))
    figures = [
        _build_overview_figure(measures, grading),
        *_build_nuclei_figures(annotation, measures),
    ]
    return [*sections, Section("Key images", figures=figures)]


def _build_nuclei_section(measures: SlideMeasures) -> Section:
    method = (
        "Density counts the nuclei where a model looked, over the stained tissue there: glass "
        "and lumina are left out. Axes are those of the matching ellipse, and circularity is "
        "1 for a disc."
    )
    return Section(
        "Nuclei",
        wording.format_density_summary(measures),
        table=wording.build_classes_table(measures),
        notes=[*measures.notes, method],
    )


def _build_regions_section(measures: SlideMeasures) -> Section:
    groups = measures.list_region_groups(wording.MAX_REGION_COUNT)
    lists_all_regions = len(groups) == len(measures.regions.all)
    table, _ = wording.build_groups_table(measures, groups, include_shape=False)
    notes = ["Area is of the whole outline, with any glass and lumina."]
    notes += ["A nucleus belongs to every region that holds its centre."] * bool(measures.tiles)
    return Section(
        "Regions",
        table=table,
        notes=notes + ["The CSV lists each region."] * (not lists_all_regions),
    )


def _build_overview_figure(measures: SlideMeasures, grading: Grading | None) -> Figure:
    view = SlideCanvas(measures.slide, measures.slide.bounds)
    if measures.coverage and not measures.coverage.area.covers(shapely.box(*view.bounds)):
        view.draw_outlines([measures.coverage.area], "Analysed area", _ANALYSED_RGB)
    view.draw_regions(measures.regions.objects)
    if grading:
        view.draw_outlines([core.area for core in grading.cores if core.area], "Cores", WHITE_RGB)
    return view.to_figure("The whole slide")


def _build_nuclei_figures(annotation: SlideAnnotation, measures: SlideMeasures) -> list[Figure]:
    if not measures.tiles:
        return []
    slide, heat = measures.slide, compute_heat_map(measures)
    rows = measures.tiles[len(measures.tiles) // 2].rows
    middle = rows[len(rows) // 2]
    x, y = heat.peak_xy if heat else (middle["x"], middle["y"])
    field = SlideCanvas.from_padded_bounds(
        slide, (x, y, x, y), _FIELD_UM / (slide.mpp_xy or (0.4,))[0]
    )
    field.draw_nuclei(annotation.nuclei.query_bounds(field.bounds), measures.classes)
    labels = [measures.classes[class_id] for class_id in measures.whole_slide.by_class]
    areas, class_ids = measures.get_column("area"), measures.get_column("class_id")
    series = [(areas[class_ids == label.id], label.rgb) for label in labels]
    plot = Figure(
        draw_histogram(series, max(float(np.quantile(areas, 0.99)), 1)),
        f"Nuclei by area ({'µm²' if slide.mpp_xy else 'px'})",
        "The last bar holds all larger ones.",
        {measures.get_class_name(label.id): label.rgb for label in labels if labels[1:]},
        is_plot=True,
    )
    title = "The densest field" if heat else "A field with nuclei"
    return [
        *([build_heat_map_figure(slide, heat)] if heat else []),
        field.to_figure(title, f"At x {x:,.0f}, y {y:,.0f}."),
        plot,
    ]


def _build_gleason_section(measures: SlideMeasures, grading: Grading) -> Section:
    cores, highest = grading.cores, grading.highest_core
    header = [
        "Core",
        "Score",
        *(f"Pattern {p}" for p in PATTERNS),
        "Tumour (mm²)",
        "Deciding focus",
    ]
    rows = [
        [
            core.name,
            core.summary,
            *(
                format_percentage(core.pattern_fractions[p])
                if core.pattern_fractions[p]
                else wording.UNKNOWN
                for p in PATTERNS
            ),
            wording.format_number(core.tumour_mm2),
            str(core.deciding_focus or wording.UNKNOWN),
        ]
        for core in cores
    ]
    lead = f"Highest: {highest.summary}, in {highest.name}." if cores[1:] else f"{highest.summary}."
    overrides = [f"{core.name}: {core.override_text}" for core in cores if core.override]
    figures: list[Figure] = []
    for core in sorted(cores, key=lambda core: core is not highest):
        if (focus := core.deciding_focus) and len(figures) < _MAX_FOCUS_COUNT:
            min_side_px = _FOCUS_FIELD_UM / (measures.slide.mpp_xy or (1,))[0]
            view = SlideCanvas.from_padded_bounds(measures.slide, focus.outline.bounds, min_side_px)
            view.draw_regions(measures.regions.objects)
            view.draw_outlines([focus.outline], "Deciding focus", WHITE_RGB, 3)
            figures.append(view.to_figure(f"{core.name}: the deciding focus", f"Of {focus}."))
    return Section(
        "Gleason grading",
        lead[0].upper() + lead[1:],
        [f"Rule: {grading.rule_text}", *overrides],
        table=wording.Table(header, rows, (0, 1, 6)),
        bars=[
            Bar(f"{highest.name}, pattern {p}", fraction, format_percentage(fraction))
            for p, fraction in highest.pattern_fractions.items()
            if 0 < fraction < 1
        ],
        figures=figures,
        notes=[f"{core.name}: {note}" for core in cores for note in core.notes],
    )
