"""Grading the cores of a slide from its regions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from delineo_engine.algorithms.stains.tissue_map import TissueMap
from delineo_engine.clinical.gleason.cores import (
    MIN_FOCUS_MM2,
    OUTSIDE_CORES_KEY,
    WHOLE_SLIDE_KEY,
    Core,
    Override,
    validate_min_focus,
)
from delineo_engine.clinical.gleason.foci import Focus, compute_pattern_areas
from delineo_engine.clinical.gleason.rules import (
    RULE_DESCRIPTIONS,
    Score,
    Specimen,
    compute_pattern_fractions,
    compute_score,
    describe_guideline_difference,
)
from delineo_engine.core.arrays import Array
from delineo_engine.core.gleason_patterns import PATTERNS, is_ungraded_tumour, parse_pattern
from delineo_engine.core.slides.shapes import Geometry, extract_polygons

Region = tuple[str, Geometry]
"""A class's name and an outline."""

_NOT_GRADED = "not graded"
_MAX_SPECK_FRACTION = 0.05
_MIN_OVERLAP_PX = 1e-6


@dataclass(frozen=True)
class CoreGrade:
    key: str
    name: str
    area: Geometry | None
    """None for the whole slide, and for what lies outside every core."""
    pattern_fractions: dict[int, float]
    """Of the tumour's tissue area, by pattern."""
    tumour_mm2: float | None
    computed_score: Score | None
    """By the rule. None where there is tumour or a proposal, but no pattern to grade."""
    deciding_focus: Focus | None
    """The largest focus of the highest pattern in the computed score."""
    excluded_foci: tuple[Focus, ...]
    """The largest focus of each pattern that was left out as specks in a model's output."""
    notes: tuple[str, ...]
    off_tissue_foci: tuple[Focus, ...] = ()
    """The largest outline of each pattern that is outlined only where there is no tissue."""
    override: Override | None = None

    @property
    def score(self) -> Score | None:
        """The override's score if there is one, or else the computed score."""
        return self.override.score if self.override else self.computed_score

    @property
    def percent_pattern_4(self) -> float | None:
        return (
            round(100 * self.pattern_fractions[4], 2)
            if any(self.pattern_fractions.values())
            else None
        )

    @property
    def computed_score_text(self) -> str:
        """The computed score in words."""
        return self.computed_score.description if self.computed_score else _NOT_GRADED

    @property
    def summary(self) -> str:
        return (
            f"{self.override.score.description} (override)"
            if self.override
            else self.computed_score_text
        )

    @property
    def fractions_text(self) -> str:
        return ", ".join(
            f"{format_percentage(s)} pattern {p}" for p, s in self.pattern_fractions.items() if s
        )

    @property
    def override_text(self) -> str:
        if (override := self.override) is None:
            return ""
        since = (
            ""
            if override.replaced == self.computed_score_text
            else f" It then gave {override.replaced}."
        )
        return (
            f'Overridden by {override.by} on {override.at[:10]}: "{override.reason}". '
            f"The rule gives {self.computed_score_text}.{since}"
        )

    def format_details(self) -> list[str]:
        """Return the evidence for `summary`, one line for each item."""
        size = f" of {self.tumour_mm2:.3g} mm²" if self.tumour_mm2 else ""
        lines = [
            self.fractions_text and f"Graded tumour{size}: {self.fractions_text}.",
            f"Deciding focus: {self.deciding_focus}." if self.deciding_focus else "",
            self.override_text,
        ]
        return [*filter(None, lines), *self.notes]

    def to_dict(self) -> dict[str, Any]:
        """Return a JSON-serialisable dictionary."""
        score, focus, override = self.score or Score(), self.deciding_focus, self.override
        return {
            "name": self.name,
            "primary": score.primary,
            "secondary": score.secondary,
            "score": score.total,
            "grade_group": score.grade_group,
            "minor": score.minor,
            "benign": self.score == Score(),
            "summary": self.summary,
            "shares": {
                str(pattern): round(share, 6) for pattern, share in self.pattern_fractions.items()
            },
            "percent_pattern_4": self.percent_pattern_4,
            "tumour_mm2": self.tumour_mm2,
            "deciding_focus": focus and _serialize_focus(focus),
            "too_small": [_serialize_focus(each) for each in self.excluded_foci],
            "override": override and {**vars(override), "score": str(override.score)},
            "notes": list(self.notes),
        }


@dataclass(frozen=True)
class Grading:
    specimen: Specimen
    min_focus_mm2: float | None
    """None where the pixel size is unknown, so that it could not be applied."""
    cores: tuple[CoreGrade, ...]
    """At least one: with no cores marked, the whole slide."""
    unaccepted_region_count: int = 0
    """A model's regions that nobody has accepted."""
    warnings: tuple[str, ...] = ()
    is_tissue_measured: bool = False
    """False if fractions are of the outlines' whole area."""

    @property
    def rule_text(self) -> str:
        """The grading rule, the area basis and the minimum focus, as text."""
        basis = (
            "tissue, without glass or lumina" if self.is_tissue_measured else "the outlined area"
        )
        foci = "Every focus counts, however small."
        if self.min_focus_mm2:
            foci = (
                "Every drawn focus counts, and a model's pattern needs a focus of "
                f"{self.min_focus_mm2:g} mm²."
            )
        return f"{RULE_DESCRIPTIONS[self.specimen]} Percentages are of {basis}. {foci}"

    @property
    def highest_core(self) -> CoreGrade:
        """The core of the highest grade group. One that is not graded outranks a benign one."""

        def rank(core: CoreGrade) -> tuple[float, ...]:
            if (score := core.score) is None:
                return (0.5,)
            return score.grade_group or 0, score.total or 0, score.primary or 0, score.minor or 0

        return max(self.cores, key=rank)


def format_percentage(fraction: float) -> str:
    """Use one decimal where rounding could cross a threshold of the grading rules."""
    if 0 < fraction < 0.0005:
        return "<0.1%"
    return f"{fraction:.1%}" if fraction < 0.1 or 0.99 < fraction < 1 else f"{fraction:.0%}"


def grade_regions(
    regions: Sequence[Region],
    specimen: Specimen,
    mpp_xy: tuple[float, float] | None,
    *,
    min_focus_mm2: float = MIN_FOCUS_MM2,
    cores: Sequence[Core] = (),
    overrides: Mapping[str, Override] | None = None,
    model_regions: Sequence[Region] = (),
    proposed_regions: Sequence[Region] = (),
    tissue_map: TissueMap | None = None,
    is_reviewed: Callable[[Geometry | None], bool] = lambda core: True,
) -> Grading:
    """`regions` always count, and `model_regions` subject to `min_focus_mm2`.

    `proposed_regions` regions are not graded, but a core that has only those is not called benign.
    Nor is one that has no pattern because nobody has looked. None stands for the whole slide.
    """
    validate_min_focus(min_focus_mm2)
    mm2_per_px = mpp_xy[0] * mpp_xy[1] / 1e6 if mpp_xy else None
    drawn = {
        pattern: shapely.STRtree(
            [outline for name, outline in regions if parse_pattern(name) == pattern]
        )
        for pattern in PATTERNS
    }
    regions = [*regions, *model_regions]
    areas = {
        pattern: shapely.STRtree(members)
        for pattern, members in compute_pattern_areas(regions).items()
    }
    proposal_tree = shapely.STRtree(
        [each for name, each in proposed_regions if parse_pattern(name) and each.area]
    )
    ungraded = {
        name: shapely.STRtree([outline for members, outline in regions if members == name])
        for name in sorted(filter(is_ungraded_tumour, {name for name, _ in regions}))
    }
    marked = shapely.union_all([core.area for core in cores])
    shapely.prepare(marked)

    def create_focus(pattern: int, outline: Geometry) -> Focus:
        area_px = tissue_map.measure_tissue_area(outline) if tissue_map else outline.area
        nearby = drawn[pattern].geometries[drawn[pattern].query(outline)]
        is_drawn = not model_regions or any(
            (outline & each).area > _MIN_OVERLAP_PX for each in nearby
        )
        return Focus(pattern, outline, area_px, mm2_per_px and area_px * mm2_per_px, is_drawn)

    def grade_area(key: str, name: str, area: Geometry | None) -> CoreGrade:
        def clip_outlines(outlines: shapely.STRtree) -> Array:
            if not cores:
                return np.asarray(outlines.geometries)
            if area is None:
                outside = outlines.geometries[~shapely.covers(marked, outlines.geometries)]
                parts = shapely.difference(outside, marked)
            else:
                near = outlines.geometries[np.sort(outlines.query(area))]
                parts = shapely.intersection(near, area)
            return np.asarray(parts[shapely.area(parts) > _MIN_OVERLAP_PX])

        foci = [
            create_focus(pattern, component)
            for pattern in PATTERNS
            for component in extract_polygons(clip_outlines(areas[pattern]))
        ]
        core_warnings = [
            f"'{each}' names no pattern, and is not graded."
            for each, outlines in ungraded.items()
            if len(clip_outlines(outlines))
        ]
        if unaccepted := len(clip_outlines(proposal_tree)):
            core_warnings.append(f"Model regions left out until accepted: {unaccepted:,}.")
        if not (foci or core_warnings or key == OUTSIDE_CORES_KEY or is_reviewed(area)):
            core_warnings.append("No pattern is outlined. It is benign once you accept it.")
        core = _grade_core(key, name, area, foci, specimen, min_focus_mm2, core_warnings)
        return replace(core, override=(overrides or {}).get(key))

    core_grades = [grade_area(core.key, core.name, core.area) for core in cores]
    rest = (
        grade_area(OUTSIDE_CORES_KEY, "Outside the cores", None)
        if cores
        else grade_area(WHOLE_SLIDE_KEY, "Whole slide", None)
    )
    if not cores or rest.notes or rest.override or any(rest.pattern_fractions.values()):
        core_grades.append(rest)
    warnings = []
    if mm2_per_px is None and min_focus_mm2 and model_regions:
        warnings.append(
            "The pixel size is unknown, so the least focus was not applied: "
            "even one pixel of a model's pattern counts. Set the pixel size."
        )
    if cores and WHOLE_SLIDE_KEY in (overrides or {}):
        warnings.append("The override of the whole slide does not apply now that it has cores.")
    applied = None if mm2_per_px is None else min_focus_mm2
    return Grading(
        specimen, applied, tuple(core_grades), len(proposal_tree), tuple(warnings), bool(tissue_map)
    )


def _grade_core(
    key: str,
    name: str,
    area: Geometry | None,
    foci: list[Focus],
    specimen: Specimen,
    min_focus_mm2: float,
    core_warnings: list[str],
) -> CoreGrade:
    """A pattern that is not left out as specks counts with all of its area.

    Dropping each small focus would bias the fractions where glands are outlined one by one.
    """
    by_pattern = {p: [focus for focus in foci if focus.pattern == p] for p in PATTERNS}
    largest = {
        pattern: max(members, key=lambda focus: (focus.area_px, focus.outline.area))
        for pattern, members in by_pattern.items()
        if members
    }
    all_fractions = compute_pattern_fractions(
        {p: sum(f.area_px for f in members) for p, members in by_pattern.items()}
    )
    off_tissue = {pattern: focus for pattern, focus in largest.items() if not focus.area_px}
    too_small = {
        pattern: focus
        for pattern, focus in largest.items()
        if focus.area_px and _are_specks(by_pattern[pattern], all_fractions[pattern], min_focus_mm2)
    }
    counted = [focus for focus in foci if focus.area_px and focus.pattern not in too_small]
    areas = {p: sum(f.area_px for f in counted if f.pattern == p) for p in PATTERNS}
    notes = [
        f"The model's pattern {pattern} ({format_percentage(all_fractions[pattern])} "
        "of the tumour) is left "
        f"out: its largest focus is {focus.area_mm2:.2g} mm², under {min_focus_mm2:g}."
        for pattern, focus in too_small.items()
    ]
    notes += [
        f"Pattern {pattern} is outlined only on glass, a lumen or ink. Correct the outline, or "
        "override the score."
        for pattern in off_tissue
    ]
    if foci and not counted:
        notes.append("No gradable tumour remains.")
    # A drawn pattern with no tissue is a stray stroke or missed tissue: neither may be assumed.
    is_ambiguous = any(focus.is_drawn for pattern in off_tissue for focus in by_pattern[pattern])
    is_graded = not is_ambiguous and bool(counted or not (foci or core_warnings))
    score = compute_score(areas, specimen) if is_graded else None
    if score and (difference := describe_guideline_difference(areas, specimen)):
        notes.append(difference)
    sizes = [focus.area_mm2 for focus in counted if focus.area_mm2 is not None]
    return CoreGrade(
        key,
        name,
        area,
        compute_pattern_fractions(areas),
        sum(sizes) if sizes else None,
        score,
        largest.get(max(score.primary or 0, score.secondary or 0)) if score else None,
        tuple(too_small.values()),
        (*notes, *core_warnings),
        tuple(off_tissue.values()),
    )


def _are_specks(foci: list[Focus], tumour_fraction: float, min_focus_mm2: float) -> bool:
    """Whether one pattern's `foci` are all a model's, each small, and together negligible."""
    sizes_mm2 = [focus.area_mm2 for focus in foci if focus.area_mm2 is not None]
    if not sizes_mm2 or any(focus.is_drawn and focus.area_px for focus in foci):
        return False
    size_mm2 = sum(sizes_mm2) if tumour_fraction >= _MAX_SPECK_FRACTION else max(sizes_mm2)
    return round(size_mm2, 12) < min_focus_mm2


def _serialize_focus(focus: Focus) -> dict[str, Any]:
    return {
        "pattern": focus.pattern,
        "area_px": round(focus.area_px, 2),
        "area_mm2": focus.area_mm2,
        "point_xy": [round(each, 1) for each in focus.point_xy],
        "bounds": [round(each, 1) for each in focus.outline.bounds],
    }
