"""A Hugging Face repository with a card and weights."""

import json
import re
from functools import partial
from pathlib import Path

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.models.adapters.adapter import AddedModel, AddModelRequest, ModelAdapter
from delineo_engine.models.card import CARD_FILE
from delineo_engine.models.installation import MODEL_FILES, install_card_model

SOURCE_FILE = "source.json"
"""The repository and commit that a downloaded model came from."""


def _is_repository_id(source: str) -> bool:
    is_match = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?", source)
    return bool(is_match) and not Path(source).is_dir()


def _install_repository(request: AddModelRequest, on_progress: ProgressCallback) -> AddedModel:
    return install_card_model(request, partial(_download_files, request.source), (SOURCE_FILE,))


def _download_files(source: str, directory: Path) -> Path:
    """Resolve the revision once, so that a push during the download cannot mix two commits."""
    from huggingface_hub import hf_hub_download, model_info

    repository, _, revision = source.partition("@")
    try:
        info = model_info(repository, revision=revision or None)
        present = set(MODEL_FILES).intersection(file.rfilename for file in info.siblings or ())
        for name in present if CARD_FILE in present else ():
            hf_hub_download(repository, name, revision=info.sha, local_dir=directory)
    except Exception as error:  # The hub lets its HTTP library's errors through.
        raise DelineoError(
            f"There is no directory '{source}', and no such repository or revision could be "
            f"downloaded ({type(error).__name__}). Check the name and the connection."
        ) from error
    record = {"repository": repository, "revision": info.sha}
    (directory / SOURCE_FILE).write_text(json.dumps(record), encoding="utf-8")
    return directory


ADAPTER = ModelAdapter(
    "a Hugging Face repository as owner/name or owner/name@revision",
    _is_repository_id,
    _install_repository,
)
