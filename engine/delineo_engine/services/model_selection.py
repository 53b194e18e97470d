"""The models that suit an image, and the one that is selected by default."""

from dataclasses import dataclass
from typing import Literal

from delineo_engine.models.card import VolumeTask
from delineo_engine.models.registry import Model, compare_with_student, list_models

__all__ = ["Model", "ModelOption", "ModelOptions", "ModelQuery", "list_model_options"]


@dataclass(frozen=True)
class ModelQuery:
    image_kind: Literal["slide", "volume"]
    modality: str | None
    """None if the file does not state it."""
    preferred_names: tuple[str, ...] = ()
    """Earlier choices, in order of precedence."""


@dataclass(frozen=True)
class ModelOption:
    model: Model
    warning: str
    """Not empty for a full model that scores no better than its student."""


@dataclass(frozen=True)
class ModelOptions:
    options: tuple[ModelOption, ...] = ()
    default_index: int | None = None
    """None if the user has to choose."""


def list_model_options(query: ModelQuery) -> ModelOptions:
    """Without a preferred name, the default is neither a demonstration nor an MRI model.

    Each MRI model is specific to a body part and a sequence, which the image does not state.
    """
    models = [
        model
        for model in list_models()
        if isinstance(model.card.task, VolumeTask) == (query.image_kind == "volume")
        and query.modality in (None, model.card.task.modality)
    ]
    models.sort(key=lambda model: (model.card.demonstration, model.card.task.kind == "classes"))
    has_default = (query.image_kind == "slide" or query.modality not in (None, "MR")) and any(
        not model.card.demonstration for model in models
    )
    names = [model.card.name for model in models]
    preferred_indices = (names.index(name) for name in query.preferred_names if name in names)
    return ModelOptions(
        tuple(ModelOption(model, compare_with_student(model, models)) for model in models),
        next(preferred_indices, 0 if has_default else None),
    )
