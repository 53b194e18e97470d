"""A directory with a card and weights."""

from pathlib import Path

from delineo_engine.core.progress import ProgressCallback
from delineo_engine.models.adapters.adapter import AddedModel, AddModelRequest, ModelAdapter
from delineo_engine.models.card import CARD_FILE
from delineo_engine.models.installation import install_card_model


def _has_card(source: str) -> bool:
    return (Path(source) / CARD_FILE).is_file()


def _install_directory(request: AddModelRequest, on_progress: ProgressCallback) -> AddedModel:
    return install_card_model(request, lambda _: Path(request.source))


ADAPTER = ModelAdapter("a model directory", _has_card, _install_directory)
