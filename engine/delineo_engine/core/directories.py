"""The per-user data directories. DELINEO_HOME overrides their root."""

import os
from pathlib import Path

from platformdirs import user_data_path


def get_home_directory() -> Path:
    return Path(os.environ.get("DELINEO_HOME") or user_data_path("Delineo", appauthor=False))


def get_default_project_directory() -> Path:
    return get_home_directory() / "project"


def get_models_directory() -> Path:
    return get_home_directory() / "models"


def get_samples_directory() -> Path:
    return get_home_directory() / "samples"
