"""delineo merge"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from delineo_app.cli import options
from delineo_app.cli.console import print_written_paths, show_progress
from delineo_engine.core.rater_scores import ConsensusScores


def run_merge(
    masks: Annotated[
        list[Path], Argument(metavar="MASK...", help="A file for each rater, the senior first.")
    ],
    out: options.OutputPath,
    method: Annotated[
        Literal["staple", "majority"], Option(help="staple weighs raters by how well they do.")
    ] = "staple",
    ignore: Annotated[
        str | None, Option(metavar="VALUE", help="The value or class that means not reviewed.")
    ] = None,
    image_path: Annotated[
        Path | None, Option("--image", help="What the masks were drawn on.")
    ] = None,
    probabilities: Annotated[
        Path | None, Option(help="Also write each class's probability.")
    ] = None,
    review: Annotated[Path | None, Option(help="Also write where seniority decided.")] = None,
    holds: Annotated[
        Literal["classes", "nuclei"] | None, Option(help="What masks contain, if they do not say.")
    ] = None,
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Merge several raters' masks into one, and score the raters."""
    from delineo_engine.services.consensus import FileMergeRequest, merge_files

    for path in filter(None, (out, review, probabilities)):
        options.check_output(path, overwrite, image_path)
    image = None
    if image_path:
        image = options.open_calibrated_image(image_path, volume, mpp, project_directory)
    request = FileMergeRequest(
        masks, out, review, probabilities, method, ignore, image, mpp, holds, overwrite
    )
    with show_progress("Merging") as on_progress:
        result = merge_files(request, on_progress)
    first, *further = map(asdict, result.scores)
    print_written_paths(
        as_json,
        out,
        result.paths,
        *map(_format_scores, result.scores),
        method=method,
        **first,
        further=further,
        warnings=result.warnings,
    )


def _format_scores(scores: ConsensusScores) -> str:
    lines = [
        f"{', '.join(scores.classes)}: {scores.for_review:,} {scores.unit} for review.",
        "  sensitivity  specificity",
    ]
    for rater in scores.raters:
        rates = rater.sensitivity, rater.specificity
        cells = ("-" if rate is None else f"{rate:.3f}" for rate in rates)
        lines.append("".join(cell.rjust(13) for cell in cells) + f"  {rater.name}")
    return "\n".join(lines)
