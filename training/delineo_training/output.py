"""Writing into a run's directory, and writing a directory whole or not at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from delineo_engine.core.errors import DelineoError, OutputExistsError
from delineo_engine.io.files import write_atomically
from delineo_engine.io.scratch import create_scratch_directory
from delineo_engine.models.card import CARD_FILE, Card


def create_directory(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DelineoError(f"Cannot make {directory}: {error.strerror}.") from error


def write_bytes_atomically(path: Path, data: bytes) -> None:
    with write_atomically(path, overwrite=True) as partial:
        partial.write_bytes(data)


def save_card(card: Card, directory: Path) -> None:
    write_bytes_atomically(directory / CARD_FILE, card.model_dump_json(indent=2).encode() + b"\n")


@contextmanager
def replace_directory(
    path: Path, overwrite: bool, is_replaceable: Callable[[Path], bool]
) -> Iterator[Path]:
    """Yield a hidden staging directory, which becomes `path` only if the block succeeds.

    `is_replaceable` tells an earlier output of the same kind. No other folder is ever replaced.
    """
    path = path.resolve()
    _check_output_directory(path, overwrite, is_replaceable)
    create_directory(path.parent)
    try:
        with create_scratch_directory(path.parent) as scratch:
            staged, replaced = scratch / "new", scratch / "replaced"
            staged.mkdir()
            yield staged
            _check_output_directory(path, overwrite, is_replaceable)
            try:
                if path.exists():
                    path.rename(replaced)
                staged.rename(path)
            finally:
                if replaced.exists() and not path.exists():
                    replaced.rename(path)
    except OSError as error:
        raise DelineoError(f"Cannot write {path}: {error.strerror or error}.") from error


def _check_output_directory(
    path: Path, overwrite: bool, is_replaceable: Callable[[Path], bool]
) -> None:
    if path == Path.cwd():
        raise DelineoError("The output cannot be the current directory. Name a new one inside it.")
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not (path.is_dir() and is_replaceable(path)):
        raise DelineoError(f"{path} exists, and holds something else. Choose a new directory.")
    if not overwrite:
        raise OutputExistsError(f"{path} exists.", path)
