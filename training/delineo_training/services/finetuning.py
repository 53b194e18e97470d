"""Turning a project's reviewed work into a data set or a fine-tuned model.

The window imports this module as it starts, so every heavy import is inside a function.
"""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_training.finetuning.request import DEFAULT_MINUTES, FinetuningJob, require_training

if TYPE_CHECKING:
    from delineo_engine.io.images.opening import Image
    from delineo_engine.models.registry import Model
    from delineo_engine.storage.project import Case, Project
    from delineo_training.dataset_export.provenance import DatasetProvenance, Subject
    from delineo_training.finetuning.comparison import Comparison

__all__ = [
    "DEFAULT_MINUTES",
    "Comparison",
    "DatasetExportRequest",
    "DatasetExportResult",
    "FinetuningJob",
    "FinetuningRequest",
    "Model",
    "TrainableSubject",
    "TrainingSurvey",
    "discard_candidate",
    "export_dataset",
    "finetune_model",
    "install_candidate",
    "read_candidate",
    "require_training",
    "survey_training_data",
    "train_candidate",
]


@dataclass(frozen=True)
class DatasetExportRequest:
    project: "Project"
    output_directory: Path
    overwrite: bool = False
    max_tile_count: int | None = None
    """For each slide."""
    absent_is_empty: bool = False


@dataclass(frozen=True)
class DatasetExportResult:
    datasets: tuple["DatasetProvenance", ...]
    warnings: tuple[str, ...]

    @property
    def case_count(self) -> int:
        return len({case.id for dataset in self.datasets for case in dataset.cases})


@dataclass(frozen=True)
class FinetuningRequest:
    training: FinetuningJob
    output_directory: Path
    overwrite: bool = False
    overrides: Sequence[str] = ()
    """Each is KEY=VALUE, for a key of the recipe."""


@dataclass(frozen=True)
class TrainableSubject:
    subject: "Subject"
    case_count: int
    patient_count: int
    initial_models: tuple["Model", ...]
    """The models that fine-tuning can start from, the most suitable first."""
    is_known: tuple[bool, ...]
    """For each of `initial_models`, whether it already predicts the subject."""


@dataclass(frozen=True)
class TrainingSurvey:
    subjects: tuple[TrainableSubject, ...] = ()
    unnamed_case_count: int = 0
    """Cases that name no patient, so that each counts as a patient of its own."""
    warnings: tuple[str, ...] = ()


def survey_training_data(
    project: "Project",
    open_image: Callable[["Case"], "Image"],
    on_progress: ProgressCallback = ignore_progress,
) -> TrainingSurvey:
    """List what the project's reviewed cases can teach, and to which models."""
    from delineo_engine.models.registry import list_models
    from delineo_training.dataset_export.survey import survey_project
    from delineo_training.finetuning import plan

    survey, models, subjects = (
        survey_project(project, open_image, False, on_progress),
        list_models(),
        [],
    )
    for export_target in survey.subject_cases:
        initial_models = tuple(plan.rank_initial_models(models, export_target.subject))
        is_known = tuple(
            plan.is_known_subject(model.card, export_target.subject) for model in initial_models
        )
        counts = len(export_target.cases), export_target.patient_count
        subjects.append(TrainableSubject(export_target.subject, *counts, initial_models, is_known))
    cases = [case for export_target in survey.subject_cases for case, _ in export_target.cases]
    unnamed_ids = {case.id for case in cases if case.patient_key == case.fingerprint}
    return TrainingSurvey(tuple(subjects), len(unnamed_ids), tuple(survey.notes))


def export_dataset(
    request: DatasetExportRequest, on_progress: ProgressCallback = ignore_progress
) -> DatasetExportResult:
    """Write the reviewed work as de-identified data sets, whole or not at all."""
    from delineo_training.dataset_export import dataset

    datasets, warnings = dataset.export_dataset(
        request.project,
        request.output_directory,
        overwrite=request.overwrite,
        max_tiles=request.max_tile_count or dataset.MAX_TILES,
        absent_is_empty=request.absent_is_empty,
        on_progress=on_progress,
    )
    return DatasetExportResult(tuple(datasets), tuple(warnings))


def finetune_model(
    request: FinetuningRequest, on_progress: ProgressCallback = ignore_progress
) -> "Comparison":
    """Write a candidate model, and compare it with the original on held-out patients."""
    from delineo_training.finetuning.comparison import has_comparison
    from delineo_training.output import replace_directory
    from delineo_training.recipe import parse_setting

    training, output = request.training, request.output_directory
    if output.exists() and Path(training.model).exists() and output.samefile(training.model):
        raise DelineoError(
            f"{output} is the old model, which always stays. Choose a new directory."
        )
    changes = training.changes | dict(map(parse_setting, request.overrides))
    training = replace(training, changes=changes)
    with replace_directory(output, request.overwrite, has_comparison) as staged_directory:
        from delineo_training.finetuning.finetune import run_finetuning

        return run_finetuning(training, staged_directory, on_progress)


def train_candidate(
    request: FinetuningJob, directory: Path, on_progress: ProgressCallback = ignore_progress
) -> "Comparison":
    """Fine-tune in a subprocess, so that the caller never imports torch. Replaces `directory`."""
    from delineo_training.finetuning.background import finetune_in_background

    return finetune_in_background(request, directory, on_progress)


def read_candidate(directory: Path) -> "Comparison | None":
    """None if `directory` has no readable candidate. The next training replaces a damaged one."""
    from delineo_training.finetuning.comparison import has_comparison, read_comparison

    with suppress(DelineoError):
        return read_comparison(directory) if has_comparison(directory) else None
    return None


def install_candidate(directory: Path) -> "Model":
    """Add the candidate to the user's models, and delete `directory`."""
    from delineo_engine.services.models import AddModelRequest, add_model, describe_model

    added = add_model(AddModelRequest(str(directory)))
    discard_candidate(directory)
    return describe_model(added.name).model


def discard_candidate(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
