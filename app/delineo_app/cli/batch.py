"""delineo batch"""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from delineo_app.cli import options
from delineo_app.cli.advice import format_error
from delineo_app.cli.console import print_result, print_warnings, show_progress
from delineo_engine.core.progress import ProgressCallback

if TYPE_CHECKING:
    from delineo_engine.services.cohort import SummaryRow

_MAX_NAME_WIDTH = 40


def run_batch(
    source: Annotated[
        Path, Argument(metavar="IMAGES", help="A folder, or a CSV file with a column 'path'.")
    ],
    model_name: options.ModelName,
    out: Annotated[
        Path | None,
        Option("--out", "-o", help="A folder for the results, or a .csv for the summary alone."),
    ] = None,
    suffix: Annotated[
        str | None, Option("--format", help="The results' extension, such as xml or dcm.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler to compute on.")
    ] = None,
    crf: options.Crf = False,
    rotations: options.Rotations = False,
    device: options.DeviceName = "auto",
    mpp: options.Mpp = None,
    project_directory: options.ProjectDirectory = None,
    reopen: options.Reopen = False,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Run a model on many images. Repeat the command to resume."""
    from delineo_engine.services.cohort import CohortRequest, segment_cohort

    with ExitStack() as stack:
        bars: list[ProgressCallback] = []

        def start_progress_bar(description: str) -> None:
            bars.append(
                stack.enter_context(show_progress(f"Segmenting, starting on {description}"))
            )

        request = CohortRequest(
            source=source,
            model=model_name,
            project_directory=project_directory,
            output_path=out,
            output_suffix=suffix,
            overwrite=overwrite,
            reopen=reopen,
            format_error=format_error,
            mpp=mpp,
            crf=crf,
            rotations=rotations,
            device=device,
            scheduler_address=scheduler,
            on_device=start_progress_bar,
        )
        result = segment_cohort(request, lambda fraction: bars[0](fraction))
    rows = result.rows
    counts = Counter(row.status for row in rows)
    total = ", ".join(f"{count} {status}" for status, count in counts.items())
    text, cases = "\n".join([*_format_table(rows), f"{total}."]), [asdict(row) for row in rows]
    print_warnings(result.warnings)
    print_result(as_json, text, cases=cases)
    if counts["failed"]:
        print(f"Error: {counts['failed']} of {len(rows)} images failed.", file=sys.stderr)
        raise Exit(1)


def _format_table(rows: Sequence[SummaryRow]) -> list[str]:
    width, lines = min(max(len(row.name) for row in rows), _MAX_NAME_WIDTH), []
    for row in rows:
        parts = [f"{row.nuclei:,} nuclei"] if row.nuclei or row.regions == 0 else []
        parts += [f"{row.regions:,} regions"] if row.regions else []
        parts += [] if row.volume_ml is None else [f"{row.volume_ml:,.1f} ml"]
        parts += [f"{name} {ml:,.1f} ml" for name, ml in (row.volumes_ml or {}).items()]
        outcome = row.problem or ", ".join([*parts, str(row.review)])
        lines.append(f"{row.name:{width}}  {row.status:12}  {outcome}")
        lines += [f"{'':{width}}  {'warning':12}  {row.warnings}"] if row.warnings else []
    return lines
