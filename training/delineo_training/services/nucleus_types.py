"""Training models that classify nuclei, and the radiomics study."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.models.registry import TYPES_FILE, load_model
from delineo_training.finetuning.request import require_training
from delineo_training.nucleus_types.recipes import RadiomicsRecipe, TypesRecipe, load_type_recipe
from delineo_training.output import replace_directory
from delineo_training.recipe import parse_setting

if TYPE_CHECKING:
    from delineo_training.nucleus_types.radiomics_study import RadiomicsStudy


@dataclass(frozen=True)
class TypeTrainingRequest:
    recipe: str
    data_directory: Path
    output_directory: Path
    overrides: Sequence[str] = ()
    should_test: bool = True
    overwrite: bool = False


@dataclass(frozen=True)
class TypeTrainingResult:
    scores_by_split: dict[str, dict[str, float]]


@dataclass(frozen=True)
class RadiomicsRequest:
    recipe: str
    data_directory: Path
    output_directory: Path
    overrides: Sequence[str] = ()
    device: str = "auto"


def train_type_model(
    request: TypeTrainingRequest, on_progress: ProgressCallback = ignore_progress
) -> TypeTrainingResult:
    """Write a model that outlines nuclei and classifies them, whole or not at all."""
    from delineo_training.nucleus_types.train import train_types

    settings = dict(map(parse_setting, request.overrides))
    recipe = load_type_recipe(TypesRecipe, request.recipe, settings)
    segmenter = load_model(recipe.outliner)
    with replace_directory(
        request.output_directory, request.overwrite, _is_type_model
    ) as directory:
        card = train_types(
            recipe, segmenter, request.data_directory, directory, on_progress, request.should_test
        )
    return TypeTrainingResult(card.scores)


def train_radiomics_model(
    request: RadiomicsRequest, on_progress: ProgressCallback = ignore_progress
) -> "RadiomicsStudy":
    require_training()
    from delineo_training.distributed import choose_training_device
    from delineo_training.nucleus_types.radiomics_study import run_radiomics_study
    from delineo_training.train import TrainingContext

    settings = dict(map(parse_setting, request.overrides))
    recipe = load_type_recipe(RadiomicsRecipe, request.recipe, settings)
    setting = TrainingContext(
        request.data_directory, choose_training_device(request.device).torch_name or "cpu"
    )
    return run_radiomics_study(recipe, setting, request.output_directory, on_progress)


def _is_type_model(directory: Path) -> bool:
    return (directory / TYPES_FILE).is_file()
