"""Validating an output path before long work starts. It is quick to import."""

from pathlib import Path

from delineo_engine.io.files import check_output


def check_output_path(path: Path, overwrite: bool, input_path: Path | None) -> None:
    """Raise if `path` is the input, is not writable, or exists without `overwrite`."""
    check_output(path, overwrite, input_path)
