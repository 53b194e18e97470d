"""delineo export-dataset and finetune"""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from delineo_app.cli import options
from delineo_app.cli.console import print_result, show_progress
from delineo_app.cli.training import Overrides
from delineo_engine.core.errors import DelineoError

_OutputDirectory = Annotated[Path, Option("--out", "-o", help="The folder to write.")]
_AbsentIsEmpty = Annotated[
    bool,
    Option(
        "--absent-is-empty",
        help="Every reviewed case was checked for every class, so having none of one is an answer.",
    ),
]


def export_dataset(
    out: _OutputDirectory,
    project_directory: options.ProjectDirectory = None,
    max_tile_count: Annotated[
        int | None, Option("--most-tiles", min=1, help="Of each slide; 64 unless given.")
    ] = None,
    absent_is_empty: _AbsentIsEmpty = False,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Write the reviewed work as training data that names nobody."""
    from delineo_training.services import finetuning as service

    with (
        options.open_project(project_directory) as project,
        show_progress("Exporting") as on_progress,
    ):
        request = service.DatasetExportRequest(
            project, out, overwrite, max_tile_count, absent_is_empty
        )
        result = service.export_dataset(request, on_progress)
    summaries = [
        {
            **dataset.subject.model_dump(),
            "folder": out / dataset.subject.name,
            "cases": len(dataset.cases),
            "held_out": sum(case.split == "test" for case in dataset.cases),
        }
        for dataset in result.datasets
    ]
    lines = [
        "{folder}: cases {cases}, held out {held_out}".format(**dataset) for dataset in summaries
    ]
    print_result(as_json, "\n".join(lines), out=out, sets=summaries, warnings=result.warnings)


def run_finetune(
    model_name: options.ModelName,
    out: _OutputDirectory,
    project_directory: options.ProjectDirectory = None,
    data: Annotated[
        Path | None, Option("--data", help="An exported or labelled folder, in place of a project.")
    ] = None,
    learn: Annotated[
        str | None, Option(help="A class that is new to the model, or 'regions'.")
    ] = None,
    name: Annotated[str | None, Option(help="The new model's.")] = None,
    minutes: Annotated[
        float | None, Option(help="The most to take, all told; 5 unless this or --steps is given.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="In place of the default.")] = None,
    changes: Overrides = None,
    absent_is_empty: _AbsentIsEmpty = False,
    device: options.DeviceName = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Train a model further on reviewed work, and compare old and new."""
    from delineo_training.services.finetuning import (
        DEFAULT_MINUTES,
        FinetuningJob,
        FinetuningRequest,
        finetune_model,
    )

    if data and project_directory:
        raise DelineoError("Give --data or --project, not both.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise DelineoError(f"--minutes should be above 0, but is {minutes:g}.")
    if data is None:
        with options.open_project(project_directory) as project:
            project_directory = project.directory
    source = data or project_directory
    assert source is not None
    overrides = {"schedule.steps": steps, "card.name": name, "card.title": name}
    request = FinetuningJob(
        model=model_name,
        source=source,
        is_project=data is None,
        learn=learn,
        minutes=minutes or (None if steps else DEFAULT_MINUTES),
        changes={k: v for k, v in overrides.items() if v},
        absent_is_empty=absent_is_empty,
        device=device,
    )
    with show_progress("Training") as on_progress:
        result = finetune_model(
            FinetuningRequest(request, out, overwrite, changes or ()), on_progress
        )
    lines = [
        f"{title}: {'' if old is None else f'{old:.3f} before, '}{new:.3f} now"
        for title, old, new in result.rows
    ]
    lines += [" ".join([result.verdict, *result.warnings]), f"Device: {result.device}."]
    lines += [f"To keep it as '{result.new_name}', beside the old one: delineo models add {out}"]
    print_result(
        as_json,
        "\n".join(lines),
        out=out,
        name=result.new_name,
        old=result.mean_old_scores,
        new=result.mean_new_scores,
        better=result.is_better,
        training_patients=result.training_patients,
        steps=result.steps,
        device=result.device,
        warnings=result.notes,
    )
