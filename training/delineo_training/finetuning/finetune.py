"""From a request to a new model's directory, with its comparison. The old model is only read."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

from delineo_engine.core.errors import ArgumentError, DelineoError, InvalidStateError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.models.card import WEIGHTS_FILE, Card, ClassesTask, VolumeTask
from delineo_engine.models.registry import TYPES_FILE, Model, list_models, load_model
from delineo_engine.storage.project import Project
from delineo_training.dataset_export.dataset import NOTHING_REVIEWED, write_sets
from delineo_training.dataset_export.provenance import CaseRecord, Subject, read_provenance
from delineo_training.dataset_export.survey import survey_project
from delineo_training.datasets.examples import Example
from delineo_training.datasets.layouts import find_exported_datasets
from delineo_training.evaluation.scoring import average_scores, find_model_examples
from delineo_training.finetuning import plan
from delineo_training.finetuning.comparison import COMPARISON_FILE, Comparison, score_patients
from delineo_training.finetuning.request import FinetuningJob, require_training
from delineo_training.lineage import attach_initial_model
from delineo_training.output import save_card, write_bytes_atomically

_MAX_IMAGES, _MAX_VOLUMES = 160, 32
"""To train on. They are held in memory, and reading more would use up the time."""
_MAX_TILES = 24
_MIN_FRACTION_FOR_TRAINING = 0.25


@dataclass(frozen=True)
class _TrainingData:
    directory: Path
    subject: Subject | None = None
    cases: Sequence[CaseRecord] = ()
    notes: Sequence[str] = ()


def run_finetuning(
    request: FinetuningJob, directory: Path, on_progress: ProgressCallback
) -> Comparison:
    """Write the model to `directory`. Held-out patients select no threshold, step or blend."""
    deadline = time.monotonic() + 60 * (request.minutes or math.inf)
    require_training()
    old = load_model(request.model)
    if not old.has_torch_weights:
        raise DelineoError(f"'{old.card.name}' cannot be trained: it has no {WEIGHTS_FILE}.")
    with TemporaryDirectory(dir=directory) as scratch:
        if request.is_project:
            data = _export_project_data(
                request, old, Path(scratch), _scale_progress(on_progress, 0, 0.04)
            )
        else:
            data = _find_directory_data(request, old)
        return _train_and_compare(request, old, data, directory, deadline, on_progress)


def _train_and_compare(
    request: FinetuningJob,
    old: Model,
    data: _TrainingData,
    directory: Path,
    ends_at: float,
    on_progress: ProgressCallback,
) -> Comparison:
    names = [model.card.name for model in list_models()]
    recipe = plan.build_recipe(old.card, data.subject, data.cases, names, request.changes)
    recipe = attach_initial_model(recipe, old.card)
    card = recipe.model_card
    training, held_out, notes = _split_examples(
        card, find_model_examples(card, data.directory, recipe.data[0]), data
    )
    from delineo_training import distributed as processes  # Imported lazily: torch is slow to load.
    from delineo_training import (
        export,  # Imported lazily: torch is slow to load.
        train,  # Imported lazily: torch is slow to load.
    )

    device = processes.choose_training_device(request.device)
    setting = train.TrainingContext(data.directory, device.torch_name or "cpu", initial_model=old)
    is_known = data.subject is None or plan.is_known_subject(old.card, data.subject)
    scoring_at, old_scores = time.monotonic(), None
    if is_known:
        scored = _copy_classes(old.card, card)
        runner = setting.create_runner(old)
        old_scores = score_patients(
            scored, runner, held_out, _scale_progress(on_progress, 0.04, 0.08)
        )
    budget = 60 * (request.minutes or math.inf)
    for_scoring = 5 + (1.5 * (time.monotonic() - scoring_at) if is_known else 2 * len(held_out))
    batches = train.create_batch_sampler(recipe, [training])
    seconds = max(ends_at - time.monotonic() - for_scoring, _MIN_FRACTION_FOR_TRAINING * budget)
    network, history = train.train_network(
        batches, setting, None, _scale_progress(on_progress, 0.08, 0.95), seconds
    )
    export.save_model(network, card, directory)
    export.save_history(history, directory)
    runner = setting.create_runner(Model(directory, card))
    comparison = Comparison(
        old_name=old.card.name,
        new_name=card.name,
        old=old_scores,
        new=score_patients(card, runner, held_out, _scale_progress(on_progress, 0.95, 1)),
        training_patients=len({example.patient for example in training}),
        steps=len(history),
        device=device.description,
        notes=(*data.notes, *notes),
    )
    save_card(
        _attach_comparison(_copy_classes(card, old.card) if is_known else card, comparison),
        directory,
    )
    if is_known and old.classifier:  # It reads outlines and pixels, so it suits the new ones too.
        write_bytes_atomically(directory / TYPES_FILE, (old.directory / TYPES_FILE).read_bytes())
    write_bytes_atomically(
        directory / COMPARISON_FILE, comparison.model_dump_json(indent=2).encode()
    )
    return comparison


def _export_project_data(
    request: FinetuningJob, old: Model, scratch: Path, on_progress: ProgressCallback
) -> _TrainingData:
    """Export through the regular data set files, so that only reviewed labels reach training."""
    with Project(request.source) as project:
        images = project.create_image_opener()
        survey = survey_project(project, images, request.absent_is_empty, lambda _: on_progress(0))
        if not survey.subject_cases:
            raise InvalidStateError(" ".join(survey.notes) or NOTHING_REVIEWED)
        subject = plan.choose_subject(
            old, [each.subject for each in survey.subject_cases], request.learn
        )
        export_targets = [each for each in survey.subject_cases if each.subject == subject]
        sets = write_sets(project, export_targets, images, scratch, _MAX_TILES, on_progress)
    if not sets:
        raise InvalidStateError(f"What was reviewed of {subject.title} is too small to train on.")
    return _TrainingData(scratch / subject.name, subject, sets[0].cases, survey.notes)


def _find_directory_data(request: FinetuningJob, old: Model) -> _TrainingData:
    sets = {
        directory: read_provenance(directory)
        for directory in find_exported_datasets(request.source)
    }
    if not sets:
        if request.learn:
            raise ArgumentError(
                "Choosing what to learn needs a project, or an exported data set.", "learn"
            )
        return _TrainingData(request.source)
    subject = plan.choose_subject(old, [each.subject for each in sets.values()], request.learn)
    return next(
        _TrainingData(f, subject, each.cases) for f, each in sets.items() if each.subject == subject
    )


def _split_examples(
    card: Card, examples: list[Example], data: _TrainingData
) -> tuple[list[Example], list[Example], list[str]]:
    """Return training examples, held-out examples and notes. No validation split is needed."""
    task, notes = card.task, []
    empty = {case.id for case in data.cases if not case.objects and task.needs_region}
    finest = math.inf if isinstance(task, VolumeTask) else 2 * (task.mpp or math.inf)
    usable = [
        e for e in examples if e.id.rpartition("-")[0] not in empty and (e.mpp or 0) <= finest
    ]
    if len(usable) < len(examples):
        reason = "have nothing to draw a region around" if empty else "are too coarse for it"
        notes.append(f"{len(examples) - len(usable)} of {len(examples)} images {reason}.")
    training = [replace(example, split="train") for example in usable if example.split != "test"]
    held_out = [example for example in usable if example.split == "test"]
    if not (training and held_out):
        missing_purpose = "hold out for the comparison" if training else "train on"
        raise InvalidStateError(
            " ".join(
                [*notes, f"There is no patient to {missing_purpose}. Review a new patient's case."]
            )
        )
    max_example_count = _MAX_VOLUMES if isinstance(task, VolumeTask) else _MAX_IMAGES
    if len(training) > max_example_count or len(held_out) > max_example_count // 4:
        notes.append(
            f"At most {max_example_count} images are trained on and "
            f"{max_example_count // 4} compared, taken evenly from "
            "the patients. Training from a recipe uses all of an export."
        )
    return (
        _interleave_patients(training)[:max_example_count],
        _interleave_patients(held_out)[: max_example_count // 4],
        notes,
    )


def _interleave_patients(examples: list[Example]) -> list[Example]:
    """Interleave examples round-robin by patient."""
    by_patient = defaultdict(list)
    for example in examples:
        by_patient[example.patient].append(example)
    return [example for example in chain(*zip_longest(*by_patient.values())) if example]


def _copy_classes(card: Card, other: Card) -> Card:
    """Copy the class values, which belong to the data set and not to the model."""
    if not (isinstance(card.task, ClassesTask) and isinstance(other.task, ClassesTask)):
        return card
    task = card.task.model_copy(update={"classes": other.task.classes})
    return card.model_copy(update={"task": task})


def _attach_comparison(card: Card, comparison: Comparison) -> Card:
    """Record the training data and new scores, replacing the base model's scores."""
    scores = {"your held-out patients": average_scores(comparison.new)}
    if comparison.old:
        scores[f"{comparison.old_name} on the same"] = average_scores(comparison.old)
    source = f"Your cases: {comparison.training_patients} patients, {comparison.steps} steps"
    return card.model_copy(
        update={"scores": scores, "training_data": (*card.training_data, source)}
    )


def _scale_progress(on_progress: ProgressCallback, low: float, high: float) -> ProgressCallback:
    return lambda done: on_progress(low + (high - low) * done)
