"""Installing a model with a card, atomically."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from delineo_engine.core.directories import get_models_directory
from delineo_engine.core.errors import DelineoError, InvalidFileError, OutputExistsError
from delineo_engine.io.scratch import create_scratch_directory
from delineo_engine.models.adapters.adapter import AddedModel, AddModelRequest
from delineo_engine.models.card import CARD_FILE, ONNX_FILE, WEIGHTS_FILE
from delineo_engine.models.registry import (
    SHIPPED_MODELS,
    TYPES_FILE,
    Model,
    create_damaged_weights_error,
    read_model,
)
from delineo_engine.models.runners.runner import STRIDE_PX, Runner

MODEL_FILES = (CARD_FILE, ONNX_FILE, WEIGHTS_FILE, TYPES_FILE)
"""No other file is downloaded or copied, so no pickle or code is installed."""


def install_card_model(
    request: AddModelRequest, prepare: Callable[[Path], Path], extra_files: Sequence[str] = ()
) -> AddedModel:
    """Install a model under its card's name, after a test run.

    `prepare` takes an empty scratch directory, and returns the directory with the card and weights.
    """
    get_models_directory().mkdir(parents=True, exist_ok=True)
    with create_scratch_directory(get_models_directory()) as scratch:
        (scratch / "source").mkdir()
        directory = prepare(scratch / "source")
        if not (directory / CARD_FILE).is_file():
            raise InvalidFileError(
                f"{request.source} has no {CARD_FILE}, so it is not a Delineo model.", directory
            )
        model = read_model(directory, display_name=request.source)
        target = _resolve_target_directory(model.card.name, request.overwrite)
        validate_inference(model)
        staged = scratch / "model"
        staged.mkdir()
        for name in (*MODEL_FILES, *extra_files):
            if (directory / name).is_file():
                shutil.copyfile(directory / name, staged / name)
        if target.exists():
            target.rename(scratch / "replaced")
        staged.rename(target)
    return AddedModel(model.card.name, target)


def _resolve_target_directory(name: str, overwrite: bool) -> Path:
    target = get_models_directory() / name.lower()
    is_other_kind = target.exists() and not (target / CARD_FILE).exists()
    if is_other_kind or (SHIPPED_MODELS / name.lower()).exists():
        raise DelineoError(f"'{name}' is one of Delineo's own. Change the name in {CARD_FILE}.")
    if target.exists() and not overwrite:
        raise OutputExistsError(f"There is a model '{name}' already.", target)
    return target


def validate_inference(model: Model) -> None:
    """Run at two input sizes, since a card without `window_px` must accept any size."""
    runner, rng = Runner(model, "cpu"), np.random.default_rng(0)
    for size in ((4 * STRIDE_PX, 4 * STRIDE_PX), (3 * STRIDE_PX, 5 * STRIDE_PX)):
        batch = rng.standard_normal((1, model.card.task.input_channels, *size), np.float32)
        if not np.isfinite(runner.predict_logits(batch)).all():
            raise create_damaged_weights_error(model.card)
