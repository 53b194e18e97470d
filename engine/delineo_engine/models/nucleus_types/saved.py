"""Classifiers saved by name, for use on other slides."""

import re
from pathlib import Path

from delineo_engine.core.directories import get_home_directory
from delineo_engine.core.errors import DelineoError, InvalidFileError
from delineo_engine.models.nucleus_types.classifier import (
    Classifier,
    read_classifier,
    write_classifier,
)


def get_classifiers_directory() -> Path:
    return get_home_directory() / "classifiers"


def list_classifier_names() -> list[str]:
    return [path.stem for path in _list_classifier_files().values()]


def resolve_classifier_path(name: str, overwrite: bool = False) -> Path:
    """Return the path for `name`. Raise if it is invalid, or exists without `overwrite`."""
    if not re.fullmatch(r"\w([\w .,+()-]{0,58}[\w)+])?", name):
        raise DelineoError(
            f"'{name}' cannot name a classifier. Use up to 60 letters, digits, spaces and hyphens."
        )
    if (existing := _list_classifier_files().get(name.casefold())) and not overwrite:
        raise DelineoError(f"There is a classifier '{existing.stem}' already. Choose another name.")
    return existing or get_classifiers_directory() / f"{name}.json"


def save_classifier(classifier: Classifier, name: str, overwrite: bool = False) -> Path:
    if classifier.mpp is None:
        raise DelineoError(
            "This classifier was learned at an unknown pixel size, so it suits no other slide. "
            "Give the pixel size, and learn it again."
        )
    path = resolve_classifier_path(name, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_classifier(classifier.model_copy(update={"name": name}), path, overwrite)
    return path


def load_classifier(name_or_file: str | Path) -> Classifier:
    path = _list_classifier_files().get(str(name_or_file).casefold(), Path(name_or_file))
    if not path.is_file():
        known = (
            f", or one of: {', '.join(list_classifier_names())}"
            if _list_classifier_files()
            else ", or keep one first"
        )
        raise DelineoError(f"There is no classifier '{name_or_file}'. Give its file{known}.")
    classifier = read_classifier(path)
    if classifier.mpp is None:
        raise InvalidFileError(f"{path.name} gives no pixel size, so it suits no slide.", path)
    return classifier


def _list_classifier_files() -> dict[str, Path]:
    return dict(
        sorted((p.stem.casefold(), p) for p in get_classifiers_directory().glob("[!.]*.json"))
    )
