"""The parts of a report that differ between slides and volumes, behind the same methods."""

from dataclasses import dataclass
from functools import cached_property

from delineo_engine.clinical.gleason.grading import Grading
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.slides.origin import Origin
from delineo_engine.measurement.case import MeasuredCase, MeasuredSlide, MeasuredVolume
from delineo_engine.measurement.records import Record
from delineo_engine.measurement.slide_grading import grade_slide
from delineo_engine.measurement.volume import FindingSource
from delineo_engine.reports.html_page import Section
from delineo_engine.reports.slide_sections import build_slide_sections
from delineo_engine.reports.volume_sections import build_volume_sections

_MAX_NAME_COUNT = 6


@dataclass(frozen=True)
class SlideContent:
    measured: MeasuredSlide
    title = "Slide report"

    @cached_property
    def _grading(self) -> Grading | None:
        return grade_slide(self.measured.annotation)

    def list_warnings(self) -> list[str]:
        warnings = list(self.measured.warnings)
        if self._grading:
            warnings += self._grading.warnings
            if self.measured.annotation.runs.get_verdict() is None:
                warnings.append("The case has not been accepted, so its grade is provisional.")
        return list(dict.fromkeys(warnings))

    def list_records(self) -> list[Record]:
        records = self.measured.list_summary_records()
        if (grading := self._grading) is None:
            return records
        return records + [
            {
                "region": core.name,
                "gleason": core.summary,
                "grade_group": core.score and core.score.grade_group,
                **{
                    f"percent_pattern_{p}": round(100 * each, 2)
                    for p, each in core.pattern_fractions.items()
                },
                "tumour_mm2": core.tumour_mm2,
                "gleason_rule": grading.rule_text,
                "gleason_notes": " ".join(filter(None, (core.override_text, *core.notes))),
            }
            for core in grading.cores
        ]

    def build_sections(self) -> list[Section]:
        return build_slide_sections(self.measured.annotation, self.measured.measures, self._grading)

    def describe_image(self) -> str:
        slide = self.measured.measures.slide
        size = "{:,} × {:,} pixels".format(*slide.size_wh)
        if slide.mpp_xy is None:
            return f"{size} of unknown size"
        pixel = " × ".join(dict.fromkeys(f"{side:.3g}" for side in slide.mpp_xy))
        return f"{size} of {pixel} µm{', as set by hand' if slide.user_mpp else ''}"

    def describe_manual_work(self) -> list[str]:
        measures = self.measured.measures
        region_count = sum(each.origin == Origin.HAND for each in measures.regions.objects)
        counts = {
            "Nuclei drawn, corrected or classed": measures.whole_slide.total.manual_count,
            "Regions drawn, corrected or imported": region_count,
        }
        return [f"{description}: {count:,}." for description, count in counts.items() if count]

    def get_file_provenance(self) -> Provenance:
        return self.measured.measures.provenance


@dataclass(frozen=True)
class VolumeContent:
    measured: MeasuredVolume
    title = "Lesion report"

    def list_warnings(self) -> list[str]:
        return list(dict.fromkeys(self.measured.warnings))

    def list_records(self) -> list[Record]:
        return self.measured.list_summary_records()

    def build_sections(self) -> list[Section]:
        measured = self.measured
        verdict = measured.annotation.runs.get_verdict()
        return build_volume_sections(
            measured.measures, measured.voxels, measured.comparison, verdict
        )

    def describe_image(self) -> str:
        volume = self.measured.measures.volume
        size = "{2} × {1} × {0} voxels".format(*volume.shape)
        if volume.geometry is None:
            return f"{size} of unknown size"
        x, y, z = volume.geometry.spacing_xyz
        return f"{size} of {x:.3g} × {y:.3g}{f' × {z:.3g}' if z else ''} mm"

    def describe_manual_work(self) -> list[str]:
        findings = self.measured.measures.findings
        groups = {
            "Drawn": [each.name for each in findings if each.source == FindingSource.HAND],
            "Edited": [each.name for each in findings if each.source == FindingSource.EDITED],
            "Callipers set": [f.name for f in findings if f.callipers and f.callipers.is_manual],
        }
        return [f"{title}: {_format_names(names)}." for title, names in groups.items() if names]

    def get_file_provenance(self) -> Provenance:
        return self.measured.annotation.get_provenance()


ReportContent = SlideContent | VolumeContent


def get_content(measured: MeasuredCase) -> ReportContent:
    return SlideContent(measured) if measured.kind == "slide" else VolumeContent(measured)


def _format_names(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= _MAX_NAME_COUNT else f"{len(names):,} outlines"
