"""Running a model on every image of a directory or a table, here or on a Dask cluster."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from delineo_engine.cohort.local_executor import LocalExecutor
from delineo_engine.cohort.outputs import OutputOptions, parse_output_suffix
from delineo_engine.cohort.run import SummaryRow, run_batch, tabulate_rows
from delineo_engine.core.errors import InvalidFileError, describe_error, require_extra
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.io.files import check_output
from delineo_engine.io.tables import write_csv
from delineo_engine.models.registry import Model, load_model
from delineo_engine.services.projects import open_project

__all__ = ["CohortRequest", "CohortResult", "SummaryRow", "segment_cohort"]

_SUMMARY_FILE = "summary.csv"


@dataclass(frozen=True, kw_only=True)
class CohortRequest:
    source: Path
    """An image, a directory, or a CSV file with a column 'path'."""
    model: str | Path
    project_directory: Path | None = None
    """None is the user's default project."""
    output_path: Path | None = None
    """A directory for the results and the summary, or a .csv file for the summary alone."""
    output_suffix: str | None = None
    overwrite: bool = False
    reopen: bool = False
    mpp: float | None = None
    crf: bool = False
    rotations: bool = False
    device: str = "auto"
    scheduler_address: str | None = None
    format_error: Callable[[BaseException], str] = describe_error
    """Formats the error in a row's `problem`, so that a front end can add its own advice."""
    on_device: Callable[[str], None] = lambda description: None
    """Called with a description of the device or cluster, before any progress is reported."""


@dataclass(frozen=True)
class CohortResult:
    rows: tuple[SummaryRow, ...]
    """One for each image, and for each file that could not be opened."""
    warnings: tuple[str, ...]


def segment_cohort(
    request: CohortRequest, on_progress: ProgressCallback = ignore_progress
) -> CohortResult:
    """A repeated request resumes. An image that fails gets a row, and stops no other."""
    model, source = load_model(request.model).with_rotations(request.rotations), request.source
    suffix = request.output_suffix and parse_output_suffix(model.card, request.output_suffix)
    if not source.exists():
        raise InvalidFileError(f"Cannot find {source}. Check the path.", source)
    summary_path, outputs = request.output_path, None
    if summary_path and summary_path.suffix.lower() != ".csv":
        summary_path.mkdir(parents=True, exist_ok=True)
        outputs = OutputOptions(summary_path, suffix, request.overwrite)
        summary_path /= _SUMMARY_FILE
    if summary_path:
        check_output(summary_path, request.overwrite, source)
    with (
        closing(_create_executor(request, model)) as executor,
        open_project(request.project_directory, create=True) as project,
    ):
        request.on_device(executor.description)
        rows = run_batch(
            project,
            source,
            executor,
            request.mpp,
            outputs,
            on_progress,
            request.reopen,
            request.format_error,
        )
    if summary_path:
        write_csv(summary_path, *tabulate_rows(rows, model.card), request.overwrite)
    return CohortResult(tuple(rows), _group_warnings(rows))


def _create_executor(request: CohortRequest, model: Model) -> LocalExecutor:
    if not request.scheduler_address:
        return LocalExecutor(model, request.device, request.crf)
    require_extra("distributed", "cluster", "Running on a cluster")
    from delineo_engine.cohort.dask_executor import DaskExecutor

    return DaskExecutor(request.scheduler_address, model, request.device, request.crf)


def _group_warnings(rows: Sequence[SummaryRow]) -> tuple[str, ...]:
    """Each text once, since every series of a directory repeats the directory's warnings."""
    names = defaultdict(list)
    for row in rows:
        if row.warnings and row.status != "skipped":
            names[row.warnings].append(row.name)
    return tuple(
        f"{first}{f' and {len(others)} more' if others else ''}: {text}"
        for text, (first, *others) in names.items()
    )
