"""The model adapters. The first that accepts a source installs it."""

from pathlib import Path

from delineo_engine.core.errors import DelineoError, InvalidFileError
from delineo_engine.models.adapters import card_directory, hugging_face, sam
from delineo_engine.models.adapters.adapter import ModelAdapter
from delineo_engine.models.card import CARD_FILE

ADAPTERS = [sam.ADAPTER, card_directory.ADAPTER, hugging_face.ADAPTER]


def find_adapter(source: str) -> ModelAdapter:
    if adapter := next((each for each in ADAPTERS if each.accepts(source)), None):
        return adapter
    if (path := Path(source)).is_dir():
        raise InvalidFileError(f"{source} has no {CARD_FILE}, so it is not a Delineo model.", path)
    expected = ", or ".join(each.description for each in ADAPTERS)
    raise DelineoError(f"Expected {expected}, but found '{source}'.")
