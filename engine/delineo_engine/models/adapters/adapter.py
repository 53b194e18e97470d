"""What each model adapter provides."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from delineo_engine.core.progress import ProgressCallback


@dataclass(frozen=True)
class AddModelRequest:
    source: str
    """A directory, a repository or a name, as the user gave it."""
    overwrite: bool = False
    copy_from: Path | None = None
    """A directory with the files that the adapter would otherwise download."""


@dataclass(frozen=True)
class AddedModel:
    name: str
    directory: Path
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModelAdapter:
    """An adapter for another tool's models writes a card and weights for `install_card_model`."""

    description: str
    """The sources that it accepts, as an error message lists them."""
    accepts: Callable[[str], bool]
    """Decides from `AddModelRequest.source` without a network call."""
    install: Callable[[AddModelRequest, ProgressCallback], AddedModel]
    supports_copy_from: bool = False
