"""A recipe to a finished model: train, export, calibrate, and score on the test split."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.parallel import get_cpu_count
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.models.card import Card, VolumeTask
from delineo_engine.models.networks.blocks import Segmenter
from delineo_engine.models.networks.build import build_network, load_network
from delineo_engine.models.registry import Model
from delineo_engine.models.runners.runner import Runner
from delineo_training import distributed as processes
from delineo_training.calibration import calibrate_card
from delineo_training.datasets.batches import BatchSampler, CropSampler
from delineo_training.datasets.examples import Example
from delineo_training.datasets.image_crops import PictureCrops
from delineo_training.datasets.images import passes_screening
from delineo_training.datasets.volume_crops import RegionCropSampler, VolumeCropSampler
from delineo_training.evaluation.scoring import average_scores, find_model_examples, score_examples
from delineo_training.export import save_history, save_model
from delineo_training.losses.objective import Objective
from delineo_training.output import create_directory, save_card
from delineo_training.recipe import Recipe
from delineo_training.trainer import fit_objective
from delineo_training.weights import blend_weights

CHECKPOINT_FILE = "checkpoint.pt"

Sets = list[list[Example]]
"""The examples of each of a recipe's data sets."""


@dataclass(frozen=True)
class TrainingContext:
    """The inputs of a training run other than its recipe."""

    data_root: Path
    device: str = "cpu"
    """Torch's name for it."""
    teacher: Model | None = None
    initial_model: Model | None = None
    """The model whose weights the network begins with."""

    @property
    def origin(self) -> str:
        """Identify the inputs, other than the recipe, that a checkpoint must match."""
        teacher = self.teacher.version if self.teacher else ""
        return teacher + (f" from {self.initial_model.version}" if self.initial_model else "")

    def find_sets(self, recipe: Recipe) -> Sets:
        return [find_model_examples(recipe.card, self.data_root, data) for data in recipe.data]

    def create_runner(self, model: Model) -> Runner:
        return Runner(model, "cpu" if self.device == "cpu" else "auto")


def train_recipe(
    recipe: Recipe,
    sets: Sets,
    context: TrainingContext,
    directory: Path,
    on_progress: ProgressCallback,
) -> Card:
    """Train a model into `directory`, resuming from its checkpoint if there is one."""
    checkpoint, card = directory / CHECKPOINT_FILE, recipe.model_card
    validation, validation_shares = _select_split(_select_scored(sets), "val")
    batches = create_batch_sampler(recipe, sets)
    network, history = train_network(batches, context, checkpoint, on_progress)

    def save_and_calibrate() -> Card:
        save_model(network, card, directory)
        save_history(history, directory)
        runner = context.create_runner(Model(directory, card))
        calibrated = calibrate_card(card, runner, validation, validation_shares)
        save_card(calibrated, directory)
        return calibrated

    return processes.run_on_rank_zero(save_and_calibrate)


def create_batch_sampler(recipe: Recipe, sets: Sets) -> BatchSampler:
    """Reads the training split into memory."""
    training, sampling_weights = _select_split(
        [_screen_examples(examples, recipe.card) for examples in sets], "train"
    )
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        return BatchSampler(
            list(pool.map(partial(_create_crop_sampler, recipe=recipe), training)),
            sampling_weights,
            recipe,
        )


def train_network(
    batches: BatchSampler,
    context: TrainingContext,
    checkpoint: Path | None,
    on_progress: ProgressCallback,
    seconds: float = math.inf,
    origin: str = "",
) -> tuple[Segmenter, list[float]]:
    """Return the network and per-step losses. A checkpoint must also match `origin`."""
    recipe, teacher, start = batches.recipe, context.teacher, context.initial_model
    resuming = checkpoint is not None and processes.run_on_rank_zero(checkpoint.exists)
    torch.manual_seed(recipe.schedule.seed)
    pretrained = recipe.schedule.pretrained and not (resuming or start)
    network = build_network(recipe.model_card, pretrained)
    if start:
        blend_weights(network, start, head=not recipe.schedule.new_head)
    objective = Objective(network, recipe, load_network(teacher) if teacher else None)
    if checkpoint:
        processes.run_on_rank_zero(lambda: create_directory(checkpoint.parent))
    device, origin = context.device, context.origin + origin
    history = fit_objective(objective, batches, checkpoint, on_progress, device, origin, seconds)
    if start and recipe.schedule.start_share:
        blend_weights(network, start, recipe.schedule.start_share, not recipe.schedule.new_head)
    return network, history


def score_on_test(model: Model, sets: Sets, context: TrainingContext) -> Card:
    """Adds the scores to the card: each set's, and all together if there are several."""
    runner, by_set = context.create_runner(model), {}
    for examples in _select_scored(sets):
        if held_out := [example for example in examples if example.split == "test"]:
            name = (context.data_root / held_out[0].data.folder).resolve().name
            by_set[name] = score_examples(model.card, runner, held_out)
    if len(by_set) > 1:
        by_set["all"] = [case for cases in by_set.values() for case in cases]
    scores = {f"test: {name}": average_scores(cases) for name, cases in by_set.items()}
    card = model.card.model_copy(update={"scores": model.card.scores | scores})
    save_card(card, model.directory)
    return card


def _select_scored(sets: Sets) -> Sets:
    return [[example for example in examples if example.is_scored] for examples in sets]


def _screen_examples(examples: list[Example], card: Card) -> list[Example]:
    """Filter training tiles only: filtering other splits would inflate the scores."""
    if isinstance(card.task, VolumeTask):
        return examples
    return [e for e in examples if e.split != "train" or not e.data.screen or passes_screening(e)]


def _select_split(sets: Sets, split: str) -> tuple[list[Example], Array]:
    """Return the split's examples and sampling weights: each set's weight, divided equally."""
    chosen, sampling_weights = [], []
    for examples in sets:
        inside = [example for example in examples if example.split == split]
        chosen += inside
        sampling_weights += [example.data.weight / len(inside) for example in inside]
    if not chosen:
        raise DelineoError(
            f"No usable image is in the '{split}' split. Add patients, or set it in index.csv."
        )
    return chosen, np.divide(sampling_weights, sum(sampling_weights))


def _create_crop_sampler(example: Example, recipe: Recipe) -> CropSampler:
    task, pipeline = recipe.card.task, recipe.augmentation.pipeline
    if not isinstance(task, VolumeTask):
        return PictureCrops(example, task, recipe.augmentation)
    if task.needs_region:
        return RegionCropSampler(example, recipe.card, pipeline != "none")
    seek = recipe.augmentation.seek_organ
    return VolumeCropSampler(example, recipe.card, pipeline != "none", seek)
