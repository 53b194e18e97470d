"""Scoring a model on labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from delineo_engine.core.errors import ArgumentError, OutputExistsError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.models.registry import Model, load_model
from delineo_engine.models.runners.runner import Runner
from delineo_training.evaluation import scoring
from delineo_training.evaluation.report import write_report
from delineo_training.evaluation.scores import Scores, compute_all_scores
from delineo_training.recipe import parse_dataset, parse_setting


@dataclass(frozen=True)
class EvaluationRequest:
    model: str
    data_directories: Sequence[Path]
    split: str = "test"
    output_directory: Path | None = None
    """Receives a table, overlays and curves."""
    ignore_value: int | None = None
    overrides: Sequence[str] = ()
    """Each is KEY=VALUE, for a key of a recipe's [[data]]."""
    rotations: bool = False
    crf: bool = False
    device: str = "auto"
    mpp: float | None = None
    overwrite: bool = False


@dataclass(frozen=True)
class EvaluationResult:
    model_name: str
    is_gleason: bool
    device: str
    scores_by_case: dict[str, Scores]
    mean: Scores
    intervals: dict[str, tuple[float, float] | None]
    """The 95% confidence interval of each mean."""
    cost: dict[str, int] | None
    warnings: tuple[str, ...]


def evaluate_model(
    request: EvaluationRequest, on_progress: ProgressCallback = ignore_progress
) -> EvaluationResult:
    output = request.output_directory
    if request.mpp is not None and request.mpp <= 0:
        raise ArgumentError(f"The pixel size should be above 0, but is {request.mpp:g}.", "mpp")
    if output and output.exists() and not output.is_dir():
        raise ArgumentError(f"{output} exists, and is not a directory.", "out")
    if output and output.exists() and any(output.iterdir()) and not request.overwrite:
        raise OutputExistsError(f"{output} exists.", output)
    model, overrides = load_model(request.model), dict(map(parse_setting, request.overrides))
    dataset = parse_dataset({"mpp": request.mpp, "ignore_value": request.ignore_value, **overrides})
    by_name = scoring.find_named_examples(
        model.card, request.data_directories, dataset, request.split
    )
    runner = Runner(model.with_rotations(request.rotations), request.device)
    examples = list(by_name.values())
    scores = scoring.score_examples(
        model.card,
        runner,
        examples,
        crf=request.crf,
        score=compute_all_scores,
        on_case=lambda done_count: on_progress(done_count / len(examples)),
    )
    by_case = dict(zip(by_name, scores, strict=True))
    warnings = write_report(output, model, runner, by_name, by_case, request.crf) if output else []
    return EvaluationResult(
        model.card.name,
        getattr(model.card.task, "gleason", False),
        runner.device.description,
        by_case,
        scoring.average_scores(scores),
        scoring.compute_intervals(scores, examples),
        _compute_cost(model),
        tuple(warnings),
    )


def _compute_cost(model: Model) -> dict[str, int] | None:
    """Counting parameters and FLOPs needs the torch form of the network."""
    if not (model.has_torch_weights and find_spec("torch") and find_spec("timm")):
        return None
    from delineo_engine.models.networks.build import load_network
    from delineo_engine.models.networks.cost import measure_network_cost

    return measure_network_cost(load_network(model), model.card)
