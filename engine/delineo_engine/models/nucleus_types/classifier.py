"""A classifier of nuclei: plain numbers in a JSON file, which NumPy alone can run."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, ValidationError, model_validator

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import InvalidFileError, LimitError, format_validation_error
from delineo_engine.core.validation import Strict
from delineo_engine.io.files import write_atomically
from delineo_engine.models.card import NucleusType

MAX_Z_SCORE = 5
"""Standardised features are clipped to this, so that one outlier cannot dominate."""
_MAX_FILE_BYTES = 64 << 20


class Layer(Strict):
    weights: list[list[float]] = Field(description="Outputs x inputs")
    biases: list[float] = Field(min_length=1)


class Classifier(Strict):
    """Standardised features go through the layers, with a ReLU between each two, to logits."""

    format_version: Literal[1] = 1
    name: str
    types: tuple[NucleusType, ...] = Field(min_length=2)
    mpp: float | None = Field(ge=0.1, le=4, description="None: the pixels of its own slide")
    accuracy: float | None = Field(default=None, description="Cross-validated, on its examples")
    features: tuple[str, ...] = Field(min_length=1)
    means: list[float]
    scales: list[PositiveFloat]
    layers: list[Layer] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if len({each.name.casefold() for each in self.types}) < len(self.types):
            raise ValueError("two types have the same name")
        widths = [len(self.features), *(len(layer.biases) for layer in self.layers)]
        if {len(self.means), len(self.scales)} != {widths[0]} or widths[-1] != len(self.types):
            raise ValueError("its numbers do not match its features and types")
        for layer, inputs in zip(self.layers, widths, strict=False):
            if [len(row) for row in layer.weights] != [inputs] * len(layer.biases):
                raise ValueError("a layer's weights do not match its neighbours")
        return self

    @property
    def version(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude={"name"}).encode()).hexdigest()[:12]

    def predict_types(self, features: Array) -> tuple[Array, Array]:
        """Return each row's type index and its probability. Columns are `self.features`."""
        values = standardise_features(features, np.array(self.means), np.array(self.scales))
        for depth, (weights, biases) in enumerate(self._layer_arrays):
            values = (values.clip(0) if depth else values) @ weights.T + biases
        exponentials = np.exp(values - values.max(axis=1, keepdims=True))
        return exponentials.argmax(axis=1), 1 / exponentials.sum(axis=1)

    @cached_property
    def _layer_arrays(self) -> list[tuple[Array, Array]]:
        return [(np.array(layer.weights), np.array(layer.biases)) for layer in self.layers]


def standardise_features(features: Array, means: Array, scales: Array) -> Array:
    return np.asarray(((features - means) / scales).clip(-MAX_Z_SCORE, MAX_Z_SCORE))


def read_classifier(path: Path) -> Classifier:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise LimitError(f"{path.name} is too large to be a classifier.", _MAX_FILE_BYTES)
    try:
        return Classifier.model_validate_json(path.read_text("utf-8-sig", "replace"))
    except ValidationError as error:
        stated = [each["input"] for each in error.errors() if each["loc"] == ("format_version",)]
        if any(isinstance(number, int) and number > 1 for number in stated):
            raise InvalidFileError(f"{path.name} needs a newer Delineo.", path) from error
        raise InvalidFileError(
            f"{path.name} is not a classifier: {format_validation_error(error)}", path
        ) from error


def write_classifier(classifier: Classifier, path: Path, overwrite: bool) -> None:
    with write_atomically(path, overwrite) as partial:
        partial.write_text(classifier.model_dump_json() + "\n", "utf-8")
