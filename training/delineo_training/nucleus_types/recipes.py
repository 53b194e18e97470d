"""The recipes for nucleus types: a typing model, and the radiomics paper's three stages."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from delineo_engine.core.validation import Strict
from delineo_training.recipe import SHIPPED_RECIPES, DataSet, read_toml, validate_recipe


class TypesRecipe(Strict):
    name: str
    title: str
    description: str
    training_data: str
    outliner: str = Field(description="The nuclei model whose outlines are typed")
    types: dict[str, PositiveInt] = Field(min_length=2, description="Names to mask values")
    data: DataSet = DataSet()
    restains: int = Field(default=3, ge=0, le=20, description="Copies in other stainings")
    hidden: int = Field(default=64, ge=0, le=1024, description="Units; 0 for a linear model")
    folds: int | None = Field(default=None, ge=2, description="Cross-validate the types first")

    @model_validator(mode="after")
    def _has_distinct_types(self) -> Self:
        names = {name.strip().casefold() for name in self.types} - {""}
        if not len(names) == len(set(self.types.values())) == len(self.types):
            raise ValueError("each type needs a name and a mask value of its own")
        return self


class RadiomicsRecipe(Strict):
    network: str = Field(description="The recipe of a network that maps classes")
    changes: dict[str, Any] = Field(default={}, description="To that recipe, by dotted key")
    patch_px: int = Field(default=128, ge=32, le=1024)
    step_px: int = Field(default=200, ge=16)
    min_nuclei_px: PositiveInt = Field(default=100, description="A patch with fewer is dropped")
    bin_width: PositiveFloat = 25.0
    folds: int = Field(default=5, ge=2, description="Of patients, for the scores")
    trees: PositiveInt = Field(default=50, description="For bagging and boosting")


_DIRECTORIES = {TypesRecipe: "types", RadiomicsRecipe: "radiomics"}


def load_type_recipe[Recipe: (TypesRecipe, RadiomicsRecipe)](
    kind: type[Recipe], name_or_path: str, settings: Mapping[str, Any] | None = None
) -> Recipe:
    """By name or by path. A dotted key of `settings` is one of `data`, or of the network."""
    written, source = read_toml(name_or_path, SHIPPED_RECIPES / _DIRECTORIES[kind])
    tree = validate_recipe(kind, written, source).model_dump()
    for key, value in (settings or {}).items():
        if "." not in key:
            tree[key] = value
        elif kind is TypesRecipe:
            tree["data"] = {**tree["data"], key.removeprefix("data."): value}
        else:
            tree["changes"] = {**tree["changes"], key: value}
    return validate_recipe(kind, tree, source)
