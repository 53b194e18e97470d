"""Counts and sizes, as records, as text and as CSV."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from delineo._errors import append_api_advice
from delineo._image import Image, PathName
from delineo._outlines import Outlines
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.services import measurement
from delineo_engine.services.measurement import CountingRules, MeasurementResult, Table


@dataclass(frozen=True, eq=False, repr=False)
class Measurements:
    """Printing it gives the tables of `delineo measure`."""

    image: Image
    _result: MeasurementResult
    warnings: tuple[str, ...]
    """Warnings that qualify the measurements."""

    def __repr__(self) -> str:
        return "\n\n".join([*map(str, self.overview), *self.warnings])

    @cached_property
    def objects(self) -> list[dict[str, Any]]:
        """Each nucleus and region, or each lesion and organ. A key names its unit."""
        return list(self._result.iter_objects())

    @property
    def groups(self) -> list[dict[str, Any]]:
        """Counts and densities for a whole slide, its classes and its regions."""
        return self._result.list_groups()

    @property
    def overview(self) -> list[str | Table]:
        """Sentences, and tables with a `header` and `rows` of text, for a person to read."""
        return self._result.format_overview()

    @property
    def totals(self) -> dict[str, Any]:
        """A volume's lesion count and total volumes, which count a voxel once."""
        return self._result.get_totals()

    @append_api_advice()
    def save(self, path: PathName, *, overwrite: bool = False) -> None:
        """Write a CSV file with one row for each of `objects`."""
        measurement.write_table(measurement.WriteTableRequest(self._result, Path(path), overwrite))


def measure(
    outlines: Outlines,
    *,
    organs: Sequence[str] = (),
    min_lesion_mm: float = CountingRules.min_lesion_mm,
    separate_classes: bool = False,
    on_progress: ProgressCallback = ignore_progress,
) -> Measurements:
    """Without a pixel size, sizes are in pixels, and those in microns or millilitres are None.

    `organs` names a volume's segments that are each one organ, and not lesions with diameters.
    A part smaller than a sphere of diameter `min_lesion_mm` is a speck, and no lesion.
    With `separate_classes`, no segment is a sub-region of another's lesion.
    """
    rules = CountingRules(min_lesion_mm, separate_classes)
    labels, analysed_area = outlines._get_labels()
    options = measurement.LabelOptions(tuple(organs), rules, analysed_area)
    request = measurement.MeasureLabelsRequest(outlines.image.engine, labels, options)
    result = measurement.measure_labels(request, on_progress)
    return Measurements(outlines.image, result, result.warnings)
