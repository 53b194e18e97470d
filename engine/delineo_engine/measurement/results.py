"""The result of a measurement. A slide's and a volume's have the same methods."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from delineo_engine.measurement import formatting, records
from delineo_engine.measurement.follow_up import StudyComparison
from delineo_engine.measurement.formatting import Table
from delineo_engine.measurement.records import Record
from delineo_engine.measurement.slide import SlideMeasures
from delineo_engine.measurement.volume import VolumeMeasures


@dataclass(frozen=True, eq=False, kw_only=True)
class SlideResult:
    kind: ClassVar[Literal["slide"]] = "slide"

    measures: SlideMeasures
    input_warnings: tuple[str, ...] = ()
    """From reading the image and the labels."""

    @property
    def source(self) -> Path:
        return self.measures.slide.source

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self.measures.warnings, *self.input_warnings)

    def format_overview(self) -> list[str | Table]:
        return formatting.format_slide_overview(self.measures)

    def iter_objects(self) -> Iterable[Record]:
        """One record for each nucleus and region, generated on demand."""
        return records.iter_slide_objects(self.measures)

    def list_groups(self) -> list[Record]:
        return list(records.iter_slide_groups(self.measures))

    def list_summary_records(self) -> list[Record]:
        return self.list_groups()

    def get_totals(self) -> Record:
        return {}

    def get_summary(self) -> Record:
        return records.summarise_slide(self.measures)

    def write_objects(self, path: Path, overwrite: bool) -> None:
        records.write_slide_objects(path, self.measures, overwrite)


@dataclass(frozen=True, eq=False, kw_only=True)
class VolumeResult:
    kind: ClassVar[Literal["volume"]] = "volume"

    measures: VolumeMeasures
    comparison: StudyComparison | None = None
    input_warnings: tuple[str, ...] = ()

    @property
    def source(self) -> Path:
        return self.measures.volume.source

    @property
    def warnings(self) -> tuple[str, ...]:
        comparison_warnings = self.comparison.warnings if self.comparison else []
        return (*self.measures.warnings, *comparison_warnings, *self.input_warnings)

    def format_overview(self) -> list[str | Table]:
        overview = formatting.format_volume_overview(self.measures)
        if change := self.comparison:
            overview += [
                formatting.build_changes_table(change),
                formatting.format_comparison_summary(change),
            ]
        return overview

    def iter_objects(self) -> Iterable[Record]:
        """One record for each lesion and organ."""
        return records.list_volume_objects(self.measures, self.comparison)

    def list_groups(self) -> list[Record]:
        return []

    def list_summary_records(self) -> list[Record]:
        """Each finding and its sub-regions, followed by the lesions that have vanished."""
        vanished = records.list_vanished_lesions(self.comparison) if self.comparison else []
        return records.flatten_subregions(self.iter_objects()) + vanished

    def get_totals(self) -> Record:
        return records.summarise_totals(self.measures)

    def get_summary(self) -> Record:
        comparison = self.comparison and records.summarise_comparison(self.comparison)
        return {"totals": self.get_totals(), "comparison": comparison}

    def write_objects(self, path: Path, overwrite: bool) -> None:
        records.write_records(path, self.list_summary_records(), list(self.warnings), overwrite)


MeasurementResult = SlideResult | VolumeResult
