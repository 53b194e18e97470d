"""delineo train, distill and evaluate"""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from delineo_app.cli import options
from delineo_app.cli.console import print_result, show_progress

if TYPE_CHECKING:
    from delineo_training.services.training import TrainingRequest

_RecipeName = Annotated[
    str, Argument(metavar="RECIPE", help="A TOML file, or a shipped recipe's name.")
]
_DataDirectory = Annotated[
    Path, Option("--data", help="The folder that holds the recipe's data sets.")
]
_OutputDirectory = Annotated[
    Path, Option("--out", "-o", help="The model's folder. A stopped run resumes there.")
]
_StepCount = Annotated[int | None, Option("--steps", min=1, help="In place of the recipe's.")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change the recipe, as in schedule.seed=1."),
]
_FoldCount = Annotated[
    int | None, Option("--folds", min=2, help="Cross-validate by patient first.")
]
_InitialModel = Annotated[
    str | None,
    Option("--start-from", metavar="MODEL", help="Begin with the weights of this model."),
]
_TestFlag = Annotated[bool, Option("--test/--no-test", help="Score the model on the test split.")]
_COST_TEMPLATE = "{parameters:,} parameters; {flops:,} FLOPs for a {input_px} px square."


def run_train(
    recipe: _RecipeName,
    data: _DataDirectory,
    out: _OutputDirectory,
    steps: _StepCount = None,
    changes: Overrides = None,
    folds: _FoldCount = None,
    start: _InitialModel = None,
    test: _TestFlag = True,
    device: options.DeviceName = "auto",
    as_json: options.JsonFlag = False,
) -> None:
    """Train a model from a recipe."""
    from delineo_training.services.training import TrainingRequest

    request = TrainingRequest(recipe, data, out, steps, changes or (), start, test, device, folds)
    _run_training(request, as_json)


def run_distill(
    recipe: _RecipeName,
    teacher: Annotated[str, Option(help="A name from 'delineo models', or a model's folder.")],
    data: _DataDirectory,
    out: _OutputDirectory,
    steps: _StepCount = None,
    changes: Overrides = None,
    start: _InitialModel = None,
    test: _TestFlag = True,
    device: options.DeviceName = "auto",
    as_json: options.JsonFlag = False,
) -> None:
    """Train a recipe's model to imitate a larger one, as well as the labels."""
    from delineo_training.services.training import TrainingRequest

    request = TrainingRequest(
        recipe, data, out, steps, changes or (), start, test, device, teacher=teacher
    )
    _run_training(request, as_json)


def _run_training(request: TrainingRequest, as_json: bool) -> None:
    from delineo_training.services.training import plan_training, train_model

    plan = plan_training(request)
    if not plan.is_rank_zero:
        train_model(plan)
        return
    device, out = plan.device.description, request.output_directory
    with show_progress(f"Training {plan.recipe.card.name} on {device}") as on_progress:
        result = train_model(plan, on_progress)
    lines = [f"{t.settings}: {format_scores(t.scores)}" for t in result.trials if plan.recipe.grid]
    lines += [
        f"Fold {n}: {format_scores(each)}" for n, each in enumerate(result.best_trial.folds, 1)
    ]
    lines += [
        f"{split}: {format_scores(scores)}" for split, scores in result.scores_by_split.items()
    ]
    print_result(
        as_json,
        "\n".join([*lines, f"The model is in {out}. Device: {device}."]),
        out=out,
        device=device,
        scores=result.scores_by_split,
        chosen=result.best_trial.settings,
        trials=[asdict(trial) for trial in result.trials],
    )


def run_evaluate(
    model_name: options.ModelName,
    data: Annotated[list[Path], Option(help="A folder of images and labels. May be repeated.")],
    split: Annotated[
        Literal["train", "val", "test", "all"], Option(help="As index.csv says.")
    ] = "test",
    out: Annotated[
        Path | None, Option("--out", "-o", help="A folder for a table, overlays and curves.")
    ] = None,
    ignore: Annotated[int | None, Option(help="The mask value that means not reviewed.")] = None,
    changes: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="KEY=VALUE", help="A key of a recipe's [[data]], such as patch_px."
        ),
    ] = None,
    rotations: options.Rotations = False,
    crf: options.Crf = False,
    device: options.DeviceName = "auto",
    mpp: options.Mpp = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Score a model on labelled images."""
    from delineo_training.services.evaluation import EvaluationRequest, evaluate_model

    request = EvaluationRequest(
        model_name, data, split, out, ignore, changes or (), rotations, crf, device, mpp, overwrite
    )
    with show_progress("Scoring") as on_progress:
        result = evaluate_model(request, on_progress)
    score_count = 6 if result.is_gleason else 3  # Gleason adds both pattern pairs.
    lines = [
        f"{name}: {format_scores(dict([*scores.items()][:score_count]))}"
        for name, scores in result.scores_by_case.items()
    ]
    lines += _format_means(result.mean, result.intervals)
    if result.cost:
        lines += [_COST_TEMPLATE.format(**result.cost)]
    print_result(
        as_json,
        "\n".join([*lines, f"Device: {result.device}."]),
        model=result.model_name,
        split=split,
        device=result.device,
        mean=result.mean,
        intervals=result.intervals,
        cost=result.cost,
        cases=result.scores_by_case,
        warnings=result.warnings,
    )


def _format_means(
    mean: Mapping[str, float], intervals: Mapping[str, tuple[float, float] | None]
) -> list[str]:
    lines = [f"Means of {mean['cases']} cases, with 95% intervals:"]
    for name in (name for name in mean if name != "cases"):
        interval_text = (
            " ({:.3f} to {:.3f})".format(*bounds) if (bounds := intervals.get(name)) else ""
        )
        lines += [f"    {name} {mean[name]:.3f}{interval_text}"]
    return lines


def format_scores(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in scores.items())
