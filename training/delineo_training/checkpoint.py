"""The state of a run, saved so that it survives a kill."""

import json
from pathlib import Path
from typing import Any

import torch

from delineo_engine.core.errors import InvalidFileError, InvalidStateError
from delineo_engine.io.files import write_atomically
from delineo_training.recipe import Recipe

_IDENTITY_FIELDS: Any = {
    **dict.fromkeys(("data", "schedule", "augmentation", "loss", "distillation"), True),
    "card": {"network", "task"},
}


def save_checkpoint(path: Path, state: dict[str, Any], recipe: Recipe, origin: str) -> None:
    """Save the state. `origin` identifies inputs outside the recipe, such as teacher and fold."""
    identity = recipe.model_dump_json(include=_IDENTITY_FIELDS)
    with write_atomically(path, overwrite=True) as partial:
        torch.save({**state, "recipe": identity, "origin": origin}, partial)


def load_checkpoint(path: Path, recipe: Recipe, origin: str) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        saved = json.loads(state["recipe"])
        # Compared as recipes, so that a setting left out equals its default.
        saved_recipe = Recipe.model_validate(
            {**saved, "card": recipe.card.model_dump() | saved["card"]}
        )
    except Exception as error:  # A truncated zip or pickle can raise almost anything.
        raise InvalidFileError(f"{path} is damaged. Delete it to start again.", path) from error
    current_recipe = recipe.model_copy(update={"grid": {}})
    if (
        saved_recipe.model_dump(mode="json") != current_recipe.model_dump(mode="json")
        or state.get("origin", "") != origin
    ):
        raise InvalidStateError(
            f"{path.parent} holds a run of another recipe. Use a new directory."
        )
    return state
