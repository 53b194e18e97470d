"""Listing, describing and adding models."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.opening import Image
from delineo_engine.models import registry
from delineo_engine.models.adapters.adapter import AddedModel, AddModelRequest
from delineo_engine.models.card import Card
from delineo_engine.models.prompting import installation as prompt_installation
from delineo_engine.models.registry import Model

__all__ = [
    "AddModelRequest",
    "AddedModel",
    "Card",
    "Model",
    "ModelDescription",
    "PromptModelStatus",
    "add_model",
    "describe_model",
    "get_prompt_model_status",
    "list_models",
]


@dataclass(frozen=True)
class ModelDescription:
    model: Model
    note: str
    """Empty, unless this is a full model that scores no better than its student."""


@dataclass(frozen=True)
class PromptModelStatus:
    name: str
    is_installed: bool
    download_size_mb: int


def list_models(image: Image | None = None) -> tuple[ModelDescription, ...]:
    """Return the shipped and added models, or those for the kind and modality of `image`."""
    models = registry.list_models()
    modality = image.modality if isinstance(image, Volume) else None
    return tuple(
        _create_description(model, models)
        for model in models
        if image is None or not model.card.describe_mismatch(image.kind, modality)
    )


def describe_model(name_or_directory: str | Path) -> ModelDescription:
    return _create_description(registry.load_model(name_or_directory), registry.list_models())


def get_prompt_model_status() -> PromptModelStatus:
    return PromptModelStatus(
        prompt_installation.NAME, prompt_installation.is_installed(), prompt_installation.SIZE_MB
    )


def add_model(
    request: AddModelRequest, on_progress: ProgressCallback = ignore_progress
) -> AddedModel:
    """Install a model atomically, through the adapter that accepts `request.source`."""
    from delineo_engine.models.adapters.registry import ADAPTERS, find_adapter

    adapter = find_adapter(request.source)
    if request.copy_from and not adapter.supports_copy_from:
        supported = " and ".join(each.description for each in ADAPTERS if each.supports_copy_from)
        raise DelineoError(
            f"Copying from a second directory is for {supported}. "
            "Give another model's directory alone."
        )
    return adapter.install(request, on_progress)


def _create_description(model: Model, others: Sequence[Model]) -> ModelDescription:
    return ModelDescription(model, registry.compare_with_student(model, list(others)))
