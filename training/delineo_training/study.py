"""Several trainings that make one answer: cross-validation and grid search."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.progress import ProgressCallback, create_stage_callback
from delineo_engine.models.card import CARD_FILE, ONNX_FILE, WEIGHTS_FILE, Card
from delineo_engine.models.registry import Model
from delineo_training import distributed as processes
from delineo_training.datasets.examples import assign_folds, hold_out_fold
from delineo_training.evaluation.curves import HISTORY_FILE
from delineo_training.evaluation.gleason_scores import write_core_scores
from delineo_training.evaluation.scores import Scores
from delineo_training.evaluation.scoring import average_scores, score_examples
from delineo_training.output import save_card
from delineo_training.recipe import Recipe
from delineo_training.train import (
    CHECKPOINT_FILE,
    Sets,
    TrainingContext,
    score_on_test,
    train_recipe,
)


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    recipe: Recipe
    directory: Path
    scores: Scores
    """Out of fold if there are folds, and otherwise on the validation split."""
    folds: list[Scores] = field(default_factory=list)


@dataclass(frozen=True)
class Study:
    card: Card
    trials: list[Trial]
    best: Trial


def run_study(
    recipe: Recipe,
    context: TrainingContext,
    directory: Path,
    on_progress: ProgressCallback,
    folds: int | None = None,
    test: bool = True,
) -> Study:
    """Train each point of the recipe's grid, and save the best model in `directory`.

    With `folds`, a point is judged by cross-validation, and the best is then trained once more on
    the usual split. Only the final model ever meets the test split.
    """
    if (directory / CARD_FILE).exists() and not any(directory.rglob(CHECKPOINT_FILE)):
        raise InvalidStateError(f"{directory} holds a model already. Use a new directory.")
    points = [
        (settings, recipe.apply_overrides({**settings, "grid": {}}))
        for settings in recipe.list_trials()
    ]
    runs, finished = len(points) * folds + 1 if folds else len(points), 0

    def train_trial(point: Recipe, sets: Sets, place: Path) -> Model:
        nonlocal finished
        card = train_recipe(
            point, sets, context, place, create_stage_callback(on_progress, finished, runs)
        )
        finished += 1
        return Model(place, card)

    trials, models = [], {}
    for number, (settings, point) in enumerate(points, 1):
        place = directory / f"trial-{number}" if recipe.grid else directory
        sets = context.find_sets(point)
        if folds:
            cases = _cross_validate(partial(train_trial, point), sets, context, place, folds)
            pooled_scores = average_scores([case for fold in cases for case in fold])
            trials.append(
                Trial(settings, point, place, pooled_scores, [*map(average_scores, cases)])
            )
        else:
            models[place] = train_trial(point, sets, place)
            trials.append(Trial(settings, point, place, models[place].card.scores["validation"]))
    best = max(trials, key=lambda trial: fmean(v for k, v in trial.scores.items() if k != "cases"))
    sets = context.find_sets(best.recipe)
    model = train_trial(best.recipe, sets, directory) if folds else models[best.directory]

    def save_best_model() -> Card:
        scores = {f"{folds}-fold cross-validation": best.scores} if folds else {}
        card = model.card.model_copy(update={"scores": model.card.scores | scores})
        for name in (ONNX_FILE, WEIGHTS_FILE, HISTORY_FILE) if model.directory != directory else ():
            (directory / name).unlink(missing_ok=True)
            if (model.directory / name).exists():
                shutil.copyfile(model.directory / name, directory / name)
        save_card(card, directory)
        return score_on_test(Model(directory, card), sets, context) if test else card

    return Study(processes.run_on_rank_zero(save_best_model), trials, best)


def _cross_validate(
    run: Callable[[Sets, Path], Model],
    sets: Sets,
    context: TrainingContext,
    directory: Path,
    folds: int,
) -> list[list[Scores]]:
    """Score each fold's cases with the model trained on the other folds."""
    patient_folds = assign_folds((e for each in sets for e in each if e.is_scored), folds)

    named: list[tuple[str, int, Scores]] = []

    def score_fold(fold: int) -> list[Scores]:
        split = [
            hold_out_fold(each, patient_folds, fold) if all(e.is_scored for e in each) else each
            for each in sets
        ]
        model = run(split, directory / f"fold-{fold + 1}-of-{folds}")
        held_out = [e for each in split for e in each if e.split == "test" and e.is_scored]
        cases = processes.run_on_rank_zero(
            lambda: score_examples(model.card, context.create_runner(model), held_out)
        )
        named.extend((e.id, fold + 1, case) for e, case in zip(held_out, cases, strict=True))
        return cases

    by_fold = [score_fold(fold) for fold in range(folds)]
    processes.run_on_rank_zero(lambda: write_core_scores(directory, named))
    return by_fold
