"""Measuring a project's annotation, an annotation file or labels, and writing the table."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.editing.exchange import LabelContent, Labels
from delineo_engine.io.files import check_output
from delineo_engine.io.images.opening import Image
from delineo_engine.measurement import records
from delineo_engine.measurement.case import LabelOptions, get_measurer, measure_case
from delineo_engine.measurement.formatting import Table
from delineo_engine.measurement.results import MeasurementResult
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.counting_rules import CountingRules
from delineo_engine.storage.project import Project

__all__ = [
    "CountingRules",
    "LabelOptions",
    "MeasureAnnotationRequest",
    "MeasureFileRequest",
    "MeasureLabelsRequest",
    "MeasurementResult",
    "Table",
    "WriteTableRequest",
    "check_table_path",
    "measure_annotation",
    "measure_file",
    "measure_labels",
    "write_table",
]


@dataclass(frozen=True)
class MeasureAnnotationRequest:
    project: Project
    annotation: Annotation


@dataclass(frozen=True)
class MeasureFileRequest:
    image: Image
    path: Path
    options: LabelOptions = field(default_factory=LabelOptions)
    holds: LabelContent | None = None


@dataclass(frozen=True)
class MeasureLabelsRequest:
    image: Image
    labels: Labels
    options: LabelOptions = field(default_factory=LabelOptions)


@dataclass(frozen=True)
class WriteTableRequest:
    result: MeasurementResult
    path: Path
    overwrite: bool = False
    is_summary: bool = False
    """Write a slide's classes and regions instead of its objects."""


def measure_annotation(
    request: MeasureAnnotationRequest, on_progress: ProgressCallback = ignore_progress
) -> MeasurementResult:
    """A volume's result includes the comparison with the earlier study that the rater chose."""
    return measure_case(request.project, request.annotation, None, on_progress)


def measure_file(
    request: MeasureFileRequest, on_progress: ProgressCallback = ignore_progress
) -> MeasurementResult:
    image = request.image
    labels, warnings = get_measurer(image).read_labels(image, request.path, request.holds)
    result = measure_labels(MeasureLabelsRequest(image, labels, request.options), on_progress)
    return replace(result, input_warnings=(*result.input_warnings, *warnings))


def measure_labels(
    request: MeasureLabelsRequest, on_progress: ProgressCallback = ignore_progress
) -> MeasurementResult:
    measurer = get_measurer(request.image)
    return measurer.measure_labels(request.image, request.labels, request.options, on_progress)


def check_table_path(path: Path, overwrite: bool, image_path: Path) -> None:
    """Raise now what `write_table` would raise after the measurement."""
    records.require_csv(path)
    check_output(path, overwrite, image_path)


def write_table(request: WriteTableRequest) -> None:
    """Write the result as CSV."""
    result, path, overwrite = request.result, request.path, request.overwrite
    check_table_path(path, overwrite, result.source)
    if request.is_summary:
        records.write_records(path, result.list_summary_records(), list(result.warnings), overwrite)
    else:
        result.write_objects(path, overwrite)
