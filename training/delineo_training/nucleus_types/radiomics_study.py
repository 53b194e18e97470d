"""The radiomics paper's three stages, cross-validated by patient, with its two ablations."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from delineo_engine.algorithms.metrics.classification import (
    compute_class_dice,
    compute_confusion_matrix,
)
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, InvalidStateError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.io.tables import write_csv
from delineo_engine.models.card import CARD_FILE, ClassesTask
from delineo_engine.models.registry import Model
from delineo_training.datasets.batches import BatchSampler, CropSampler
from delineo_training.datasets.examples import Example, assign_folds
from delineo_training.datasets.image_crops import PictureCrops
from delineo_training.datasets.patches import Patches, cut_patches
from delineo_training.evaluation.predictions import predict_case
from delineo_training.export import save_model
from delineo_training.nucleus_types.recipes import RadiomicsRecipe
from delineo_training.nucleus_types.retrieval import (
    CLASSIFIERS,
    FEATURE_SETS,
    predict_types,
    retrieve_patches,
    select_lasso_columns,
)
from delineo_training.output import save_card
from delineo_training.recipe import Recipe, load_recipe
from delineo_training.train import CHECKPOINT_FILE, TrainingContext, train_network

_EVERY_PATCH = "every-patch"
_RETRIEVED = {False: "retrieved", True: "retrieved-after-lasso"}
"""By whether LASSO chose the features."""

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class RadiomicsStudy:
    patches: int
    patients: int
    classifiers: Rows
    networks: Rows


def run_radiomics_study(
    recipe: RadiomicsRecipe,
    context: TrainingContext,
    directory: Path,
    on_progress: ProgressCallback = ignore_progress,
) -> RadiomicsStudy:
    """Writes both tables, and a model trained on the retrieved patches of all patients.

    Patients in the test split, if the network's recipe leaves one, are not touched.
    """
    network = load_recipe(recipe.network).apply_overrides(
        {"data.0.test_share": 0, **recipe.changes}
    )
    task = network.card.task
    if not isinstance(task, ClassesTask):
        raise DelineoError(
            f"The network's recipe must map classes, and '{recipe.network}' does not."
        )
    if (directory / CARD_FILE).exists() and not (directory / CHECKPOINT_FILE).exists():
        raise InvalidStateError(f"{directory} holds another model. Use a new directory.")
    whole = network.apply_overrides({f"data.{n}.patch_px": None for n in range(len(network.data))})
    images = [e for each in context.find_sets(whole) for e in each if e.split != "test"]
    patient_folds = assign_folds(images, recipe.folds)
    patches = cut_patches(
        images, task, recipe, directory / "patches", lambda d: on_progress(d / 20)
    )
    folds = np.array([patient_folds[patient] for patient in patches.patients])
    if any(len(set(patches.patients[folds != fold])) < 2 for fold in range(recipe.folds)):
        raise DelineoError("Too few patients have patches with nuclei for so many folds.")
    classifiers, chosen = _run_retrieval_stage(
        patches, folds, recipe, lambda d: on_progress(0.05 + d / 5)
    )
    _write_rows(directory / "classifiers.csv", classifiers)

    crops = [PictureCrops(each, task, network.augmentation) for each in patches.examples]
    runs, finished = sum(map(len, chosen.values())) + 1, 0

    def train_on_rows(rows: Array, place: Path) -> Model:
        nonlocal finished
        finished += 1
        return _fitted(
            network,
            [crops[row] for row in rows],
            context,
            place,
            f"{recipe.model_dump_json()} {rows.sum()}",
            lambda done: on_progress(0.25 + 0.75 * (finished - 1 + done) / runs),
        )

    networks = []
    for arm, by_fold in chosen.items():
        tables = [
            _table(train_on_rows(rows, directory / arm / f"fold-{fold + 1}"), context, held_out)
            for fold, rows in enumerate(by_fold)
            if (held_out := [each for each in images if patient_folds[each.patient] == fold])
        ]
        retained_count = round(float(np.mean([len(rows) for rows in by_fold])))
        networks.append(
            {"trained on": arm, "patches": retained_count, **_score_pixels(tables, task)}
        )
    _write_rows(directory / "networks.csv", networks)
    all_rows, columns = np.arange(len(folds)), np.flatnonzero(FEATURE_SETS["all"])
    best = retrieve_patches(
        patches, recipe.trees, all_rows, select_lasso_columns(patches, all_rows, columns)
    )
    scores = {name: networks[-1][name] for name in ("dice", "type_accuracy")}
    card = train_on_rows(best.retained, directory).card
    title = f"{recipe.folds}-fold cross-validation"
    save_card(card.model_copy(update={"scores": {title: scores}}), directory)
    return RadiomicsStudy(len(folds), len(patient_folds), classifiers, networks)


def _run_retrieval_stage(
    patches: Patches, folds: Array, recipe: RadiomicsRecipe, on_progress: ProgressCallback
) -> tuple[Rows, dict[str, list[Array]]]:
    """Each classifier's scores, and the patches that each fold's three networks train on."""
    predicted_types: dict[tuple[str, bool, str], Array] = defaultdict(
        lambda: np.zeros(len(folds), int)
    )
    used, chosen = defaultdict(list), defaultdict(list)
    for fold in range(recipe.folds):
        rows, held_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        chosen[_EVERY_PATCH].append(rows)
        for (family, is_in), lasso in product(FEATURE_SETS.items(), (False, True)):
            columns = np.flatnonzero(is_in)
            columns = select_lasso_columns(patches, rows, columns) if lasso else columns
            used[family, lasso].append(len(columns))
            for name in CLASSIFIERS if len(held_out) else ():
                predictions = predict_types(patches, name, recipe.trees, rows, columns, held_out)
                predicted_types[family, lasso, name][held_out] = predictions
            if family == "all":
                best = retrieve_patches(patches, recipe.trees, rows, columns)
                chosen[_RETRIEVED[lasso]].append(best.retained)
                predictions = predicted_types[family, lasso, best.classifier][held_out]
                predicted_types[family, lasso, "the best in training"][held_out] = predictions
        on_progress((fold + 1) / recipe.folds)
    predicted_types["none", False, "the commonest type"][:] = np.bincount(patches.types).argmax()
    table = [
        {"features": family, "lasso": lasso, "classifier": name}
        | {"features_used": round(float(np.mean(used[family, lasso] or 0)), 1)}
        | _score_patches(predictions, patches.types)
        for (family, lasso, name), predictions in predicted_types.items()
    ]
    return table, chosen


def _score_patches(predicted: Array, truth: Array) -> dict[str, float]:
    """Score patches. Sensitivity and precision are means over the types that occur."""
    table = compute_confusion_matrix(predicted, truth, truth.max() + 1)
    right, occurs = table.diagonal(), table.any(axis=1)
    return _round_scores(
        accuracy=right.sum() / table.sum(),
        sensitivity=(right / table.sum(axis=1).clip(1))[occurs].mean(),
        precision=(right / table.sum(axis=0).clip(1))[occurs].mean(),
    )


def _fitted(
    recipe: Recipe,
    crops: Sequence[CropSampler],
    context: TrainingContext,
    directory: Path,
    origin: str,
    on_progress: ProgressCallback,
) -> Model:
    """Train without validation patients, as nothing is calibrated. All arms use one seed."""
    if not crops:
        raise DelineoError("Retrieval kept no patch: each type needs several patients.")
    batches = BatchSampler(crops, np.full(len(crops), 1 / len(crops)), recipe)
    checkpoint = directory / CHECKPOINT_FILE
    network, _ = train_network(batches, context, checkpoint, on_progress, origin=origin)
    save_model(network, recipe.model_card, directory)
    return Model(directory, recipe.model_card)


def _table(model: Model, context: TrainingContext, images: list[Example]) -> Array:
    """Count true x predicted pixels over whole images, unfiltered by retrieval."""
    runner, classes = context.create_runner(model), model.card.task.output_channels
    cases = (predict_case(image, model.card, runner) for image in images)
    return np.asarray(
        sum(compute_confusion_matrix(case.prediction, case.truth, classes) for case in cases)
    )


def _score_pixels(tables: list[Array], task: ClassesTask) -> dict[str, float]:
    """Type accuracy is of the pixels that both the truth and the network call a nucleus."""
    table = np.sum(tables, axis=0)
    each, matched = compute_class_dice(table)[1:], table[1:, 1:]
    return _round_scores(
        dice=np.nanmean(each),
        nuclei_dice=2 * matched.sum() / (table[1:].sum() + table[:, 1:].sum()),
        type_accuracy=matched.trace() / max(matched.sum(), 1),
        commonest_type=matched.sum(axis=1).max() / max(matched.sum(), 1),
        **{f"dice {n}": v for n, v in zip([*task.classes][1:], each, strict=True) if v >= 0},
    )


def _round_scores(**scores: Any) -> dict[str, float]:
    return {name: round(float(value), 4) for name, value in scores.items()}


def _write_rows(path: Path, rows: Rows) -> None:
    header = list(dict.fromkeys(name for row in rows for name in row))
    write_csv(path, header, ([row.get(name) for name in header] for row in rows))
