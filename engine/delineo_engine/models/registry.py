"""Model lookup: shipped models, installed models, and any directory with a card."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

import delineo_resources
from delineo_engine.core.directories import get_models_directory
from delineo_engine.core.errors import DelineoError, InvalidFileError, format_validation_error
from delineo_engine.models.card import CARD_FILE, ONNX_FILE, WEIGHTS_FILE, Card, NucleusType

if TYPE_CHECKING:
    from delineo_engine.models.nucleus_types.classifier import Classifier

SHIPPED_MODELS = Path(delineo_resources.__file__).parent / "models"
TYPES_FILE = "types.json"


@dataclass(frozen=True)
class Model:
    directory: Path
    card: Card

    @property
    def has_onnx(self) -> bool:
        return (self.directory / ONNX_FILE).is_file()

    @property
    def has_torch_weights(self) -> bool:
        return bool(self.card.network) and (self.directory / WEIGHTS_FILE).is_file()

    @cached_property
    def classifier(self) -> "Classifier | None":
        """The nucleus type classifier, if the model has one."""
        if self.card.task.kind != "nuclei" or not (self.directory / TYPES_FILE).is_file():
            return None
        from delineo_engine.models.nucleus_types.classifier import read_classifier

        return read_classifier(self.directory / TYPES_FILE)

    @property
    def nucleus_types(self) -> tuple[NucleusType, ...]:
        """Those that its classifier gives, or else its network. Empty if it gives none."""
        if self.classifier:
            return self.classifier.types
        return self.card.task.types if self.card.task.kind == "nuclei" else ()

    def with_rotations(self, enabled: bool) -> "Model":
        """Set `rotations` in the card, so that `version` differs from the plain model's.

        A model that was not trained on quarter turns is returned unchanged.
        """
        return (
            Model(self.directory, self.card.model_copy(update={"rotations": True}))
            if enabled and self.card.accepts_rotations
            else self
        )

    @cached_property
    def version(self) -> str:
        """Changes whenever the weights or the way they are used do."""
        settings = self.card.model_dump_json(
            include={"task", "crf", "network", "window_px", "rotations"}
        )
        settings += str(self.card.window_step_px or "")
        weights = (self.directory / (ONNX_FILE if self.has_onnx else WEIGHTS_FILE)).read_bytes()
        settings += self.classifier.version if self.classifier else ""
        return hashlib.sha256(weights + settings.encode()).hexdigest()[:12]


def list_models() -> list[Model]:
    return [read_model(directory) for directory in _list_model_directories().values()]


def load_model(name_or_directory: str | Path) -> Model:
    known = _list_model_directories()
    directory = known.get(str(name_or_directory).lower(), Path(name_or_directory))
    if not (directory / CARD_FILE).is_file():
        raise DelineoError(
            f"There is no model '{name_or_directory}'. "
            f"Give a directory with a {CARD_FILE}, or one of: {', '.join(known)}."
        )
    return read_model(directory)


def compare_with_student(model: Model, others: list[Model]) -> str:
    """A warning for a full model that scores no better than its student; otherwise empty."""
    card = model.card
    for student in (other.card for other in others if f"{other.card.name}-full" == card.name):
        gains = [
            scores["dice"] - student.scores[split]["dice"]
            for split, scores in card.scores.items()
            if split.startswith("test") and "dice" in scores.keys() & student.scores.get(split, {})
        ]
        if gains and sum(gains) <= 0:
            return f"It does not beat '{student.name}' on the test split, and is slower."
    return ""


def create_damaged_weights_error(card: Card) -> DelineoError:
    return DelineoError(f"The weights of '{card.name}' are damaged. Add or install it again.")


def _list_model_directories() -> dict[str, Path]:
    cards = [
        *SHIPPED_MODELS.glob(f"*/{CARD_FILE}"),
        *get_models_directory().glob(f"[!.]*/{CARD_FILE}"),
    ]
    return dict(sorted({card.parent.name.lower(): card.parent for card in cards[::-1]}.items()))


def read_model(directory: Path, display_name: str | None = None) -> Model:
    """Read and validate a model. Errors use the display name, if given, instead of the path."""
    location = display_name or directory
    try:
        card = Card.model_validate_json((directory / CARD_FILE).read_text("utf-8-sig", "replace"))
    except ValidationError as error:
        raise InvalidFileError(
            f"The {CARD_FILE} in {location} is wrong: {format_validation_error(error)}",
            directory / CARD_FILE,
        ) from error
    model = Model(directory, card)
    if not (model.has_onnx or model.has_torch_weights):
        raise InvalidFileError(
            f"The model in {location} has a card but no {ONNX_FILE}, "
            f"nor a {WEIGHTS_FILE} of a network that the card describes.",
            directory,
        )
    return model
