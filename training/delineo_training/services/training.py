"""Training or distilling a model from a recipe. Importing this module does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.models.registry import Model, load_model
from delineo_engine.models.runners.devices import Device
from delineo_training.finetuning.request import require_training
from delineo_training.lineage import attach_initial_model, attach_teacher
from delineo_training.recipe import Recipe, load_recipe, parse_setting


@dataclass(frozen=True)
class TrainingRequest:
    recipe: str
    """A shipped recipe's name, or the path of a TOML file."""
    data_directory: Path
    output_directory: Path
    step_count: int | None = None
    overrides: Sequence[str] = ()
    """Each is KEY=VALUE, for a key of the recipe."""
    initial_model: str | None = None
    should_test: bool = True
    device: str = "auto"
    fold_count: int | None = None
    teacher: str | None = None
    """The model to distill."""


@dataclass(frozen=True)
class TrainingPlan:
    request: TrainingRequest
    recipe: Recipe
    device: Device
    teacher: Model | None
    initial_model: Model | None
    is_rank_zero: bool
    """Under torchrun every process trains, and only this one should report."""


@dataclass(frozen=True)
class TrialResult:
    settings: dict[str, Any]
    scores: dict[str, float]
    folds: list[dict[str, float]]


@dataclass(frozen=True)
class TrainingResult:
    scores_by_split: dict[str, dict[str, float]]
    trials: tuple[TrialResult, ...]
    """One for each point of the recipe's grid."""
    best_trial: TrialResult


def plan_training(request: TrainingRequest) -> TrainingPlan:
    """Load the recipe and the models, and choose the device. Nothing is written."""
    require_training()
    settings = dict(map(parse_setting, request.overrides))
    if request.step_count:
        settings["schedule.steps"] = request.step_count
    recipe = load_recipe(request.recipe).apply_overrides(settings)
    teacher = None if request.teacher is None else load_model(request.teacher)
    initial_model = None if request.initial_model is None else load_model(request.initial_model)
    if initial_model:
        recipe = attach_initial_model(recipe, initial_model.card)
    if teacher:
        recipe = attach_teacher(recipe, teacher.card)
    from delineo_training.distributed import choose_training_device, get_rank

    device = choose_training_device(request.device)
    return TrainingPlan(request, recipe, device, teacher, initial_model, get_rank() == 0)


def train_model(
    plan: TrainingPlan, on_progress: ProgressCallback = ignore_progress
) -> TrainingResult:
    """A run that was stopped resumes from its checkpoint in the output directory."""
    from delineo_training import distributed
    from delineo_training.study import run_study
    from delineo_training.train import TrainingContext

    request, torch_device = plan.request, plan.device.torch_name or "cpu"
    setting = TrainingContext(
        request.data_directory, torch_device, plan.teacher, plan.initial_model
    )
    with distributed.join_process_group(plan.device):
        study = run_study(
            plan.recipe,
            setting,
            request.output_directory,
            on_progress,
            request.fold_count,
            request.should_test,
        )
    best, *trials = (
        TrialResult(t.settings, t.scores, t.folds) for t in (study.best, *study.trials)
    )
    return TrainingResult(study.card.scores, tuple(trials), best)
