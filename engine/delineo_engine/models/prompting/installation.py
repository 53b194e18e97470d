"""Atomic installation of the click-to-segment model."""

import json
import shutil
from pathlib import Path
from typing import Any

from delineo_engine.core.directories import get_models_directory
from delineo_engine.core.errors import (
    Cancelled,
    DelineoError,
    InvalidFileError,
    MissingModelError,
    require_extra,
)
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.io.scratch import create_scratch_directory

NAME = "sam2.1-tiny"
REPOSITORY = "facebook/sam2.1-hiera-tiny"
REVISION = "de431c4043854a71d8101e17995dfe596bf101a5"
SIZE_MB = 156
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"


def get_install_directory() -> Path:
    return get_models_directory() / NAME


def is_installed(directory: Path | None = None) -> bool:
    directory = directory or get_install_directory()
    return (directory / CONFIG_FILE).is_file() and (directory / WEIGHTS_FILE).is_file()


def install_model(on_progress: ProgressCallback, source: Path | None = None) -> None:
    """Download the model, or copy it from the directory `source`.

    `on_progress` gets the fraction done, and may raise `Cancelled`.
    """
    require_extra("transformers", "torch", "Click-to-segment")
    if source is not None and not is_installed(source):
        raise InvalidFileError(f"Expected {CONFIG_FILE} and {WEIGHTS_FILE} in {source}.", source)
    target_directory = get_install_directory()
    on_progress(0.0)
    try:
        target_directory.parent.mkdir(parents=True, exist_ok=True)
        with create_scratch_directory(target_directory.parent) as scratch:
            staged = scratch / NAME
            staged.mkdir()
            if source is None:
                source = scratch
                _download_files(source, on_progress)
            for name in (CONFIG_FILE, WEIGHTS_FILE):
                shutil.copyfile(source / name, staged / name)
            read_config(staged)
            on_progress(1.0)
            if target_directory.exists():
                target_directory.rename(scratch / "replaced")
            staged.rename(target_directory)
    except OSError as error:
        raise DelineoError(
            f"Cannot install into {target_directory}: {error.strerror or error}."
        ) from error


def read_config(directory: Path) -> dict[str, Any]:
    """Return the configuration, after validating its model type and the weights file."""
    from safetensors import SafetensorError, safe_open

    try:
        config: dict[str, Any] = json.loads((directory / CONFIG_FILE).read_bytes())
        with safe_open(directory / WEIGHTS_FILE, "np"):
            if config["model_type"] in ("sam2", "sam2_video"):
                return config
    except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
        raise create_damaged_model_error() from error
    raise create_damaged_model_error()


def create_damaged_model_error() -> DelineoError:
    return MissingModelError(
        f"The click-to-segment files are damaged, or are not {REPOSITORY}.", NAME
    )


def _download_files(directory: Path, on_progress: ProgressCallback) -> None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    max_byte_count = 0

    class Reporter(tqdm):
        """A silent progress bar: the hub reports only through bars, at times two per file."""

        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})  # type: ignore[no-untyped-call]

        def update(self, size: int) -> None:
            nonlocal max_byte_count
            self.n += size
            max_byte_count = max(max_byte_count, self.n)
            on_progress(min(max_byte_count / (SIZE_MB * 1e6), 1.0))

    try:
        for name in (CONFIG_FILE, WEIGHTS_FILE):
            hf_hub_download(
                REPOSITORY, name, revision=REVISION, local_dir=directory, tqdm_class=Reporter
            )
    except Cancelled:
        raise
    except Exception as error:  # The hub lets its HTTP library's errors through, of many kinds.
        raise DelineoError(
            f"Cannot download {REPOSITORY} ({type(error).__name__}). "
            "Check the connection, or add the model from a directory."
        ) from error
