"""Running a model's network: with ONNX Runtime, or on a GPU with torch."""

import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from delineo_engine.core.arrays import Array
from delineo_engine.core.directories import get_home_directory
from delineo_engine.core.errors import DelineoError, require_extra
from delineo_engine.io.files import write_atomically
from delineo_engine.models.card import ONNX_FILE, Card
from delineo_engine.models.registry import SHIPPED_MODELS, Model, create_damaged_weights_error
from delineo_engine.models.runners.activations import invert_output_activation
from delineo_engine.models.runners.devices import (
    DIRECTML_PROVIDER,
    Device,
    choose_device,
    create_cpu_device,
    fall_back_to_cpu,
    is_gpu_faster,
)
from delineo_engine.models.runners.sliding_window import (
    Forward,
    average_rotations,
    run_sliding_window,
)

__all__ = ["STRIDE_PX", "Device", "Runner", "choose_device"]

STRIDE_PX = 16
"""An input's sides are multiples of this."""


class Runner:
    """Each call uses one core. One tile per thread is faster than intra-operator parallelism."""

    def __init__(self, model: Model, device: str = "auto") -> None:
        """With 'auto', a GPU that needs torch is not started until `announce_work` warrants it."""
        self.classifier, self.nucleus_types = model.classifier, model.nucleus_types
        self.device = choose_device(device, has_torch_weights=model.has_torch_weights)
        self._model, self._lock = model, threading.Lock()
        self._deferred_gpu: Device | None = None
        self._announced_pixel_count = 0
        if device == "auto" and self.device.torch_name and _get_onnx_path(model).is_file():
            self._deferred_gpu = self.device
            self.device = create_cpu_device("quicker than starting the GPU for a job of this size")
        self._forward = self._start_device(device)

    def announce_work(self, pixel_count: int) -> None:
        """Call before a job, with its number of input pixels.

        Jobs add up, so a long series of small images moves to the GPU too.
        """
        with self._lock:
            self._announced_pixel_count += pixel_count
            if self._deferred_gpu and is_gpu_faster(self._model.card, self._announced_pixel_count):
                self.device, self._deferred_gpu = self._deferred_gpu, None
                self._forward = self._start_device("auto")

    def predict_logits(self, batch: Array) -> Array:
        """Float32 images to logits, both batch x channels x height x width."""
        return self._forward(batch)

    def _start_device(self, requested: str) -> Forward:
        model, card = self._model, self._model.card
        forward = self._start_torch(model, requested) or self._start_onnx(model, requested)
        if side_px := card.window_px:
            batch_size = 64 if self.device.torch_name else 1
            forward = partial(
                run_sliding_window, forward, side_px, batch_size, step_px=card.window_step_px
            )
        return partial(average_rotations, forward) if card.rotations else forward

    def _start_torch(self, model: Model, requested: str) -> Forward | None:
        if self.device.torch_name is None:
            return None
        from delineo_engine.models.runners.torch_runner import TorchRunner

        side = model.card.window_px or 2 * STRIDE_PX
        try:
            runner = TorchRunner(model, self.device.torch_name)
            # A GPU that is too old for this torch fails only when it is first used.
            runner.predict_logits(
                np.zeros((1, model.card.task.input_channels, side, side), np.float32)
            )
        except (RuntimeError, AssertionError):
            self.device = fall_back_to_cpu(
                requested, f"the {self.device.description} did not start"
            )
            return None
        return runner.predict_logits

    def _start_onnx(self, model: Model, requested: str) -> Forward:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # It plans anew for each input size, and keeps them all.
        # DirectML requires this, and the memory pattern off.
        options.execution_mode = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
        options.log_severity_level = 4
        onnxruntime.disable_telemetry_events()
        weights = _read_onnx_bytes(model)
        try:
            session = onnxruntime.InferenceSession(
                weights, options, [self.device.provider], enable_fallback=not self.device.is_cpu
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            if self.device.is_cpu:
                raise create_damaged_weights_error(model.card) from error
            self.device = fall_back_to_cpu(
                requested, f"the {self.device.description} did not start"
            )
            return self._start_onnx(model, requested)
        if session.get_providers()[0] != self.device.provider:
            self.device = fall_back_to_cpu(
                requested, f"the {self.device.description} did not start"
            )
        inputs, card = session.get_inputs(), model.card
        if len(inputs) != 1 or len(inputs[0].shape) != 4:
            raise DelineoError(
                f"The weights of '{card.name}' should take one input, "
                "of batch x channels x height x width."
            )
        if (
            isinstance(channel_count := inputs[0].shape[1], int)
            and channel_count != card.task.input_channels
        ):
            raise DelineoError(
                f"The card of '{card.name}' describes {card.task.input_channels} "
                f"input channels, but its weights take {channel_count}."
            )
        forward: Forward = partial(_run_checked, session, inputs[0].name, card)
        if self.device.provider == DIRECTML_PROVIDER:
            forward = partial(_run_locked, threading.Lock(), forward)
        if model.has_onnx and model.directory.parent != SHIPPED_MODELS:
            forward = invert_output_activation(forward, card)
        return forward


def _run_locked(lock: threading.Lock, forward: Forward, batch: Array) -> Array:
    """A DirectML session allows one `run` call at a time."""
    with lock:
        return forward(batch)


def _run_checked(session: Any, input_name: str, card: Card, batch: Array) -> Array:
    try:
        logits = np.asarray(session.run(None, {input_name: batch})[0])
    except Exception as error:
        raise DelineoError(
            f"The weights of '{card.name}' failed on float32 of shape {batch.shape}. "
            "If they take one size only, give it in the card as window_px."
        ) from error
    expected = (len(batch), card.task.output_channels, *batch.shape[2:])
    if logits.shape != expected or logits.dtype != np.float32:
        raise DelineoError(
            f"The card of '{card.name}' calls for float32 logits of shape {expected}, "
            f"but its weights give {logits.dtype} of {logits.shape}."
        )
    return logits


def _get_onnx_path(model: Model) -> Path:
    if model.has_onnx:
        return model.directory / ONNX_FILE
    return get_home_directory() / "cache" / f"{model.card.name}-{model.version}.onnx"


def _read_onnx_bytes(model: Model) -> bytes:
    """Return the ONNX graph. A full model's torch weights are exported once, and cached."""
    derived = _get_onnx_path(model)
    if not derived.is_file():
        for module in ("torch", "timm", "onnx"):
            require_extra(module, "torch", f"The full model '{model.card.name}'")
        from delineo_engine.models.networks.build import load_network
        from delineo_engine.models.networks.onnx_export import to_onnx

        weights = to_onnx(load_network(model), model.card)
        derived.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(derived, overwrite=True) as partial_file:
            partial_file.write_bytes(weights)
    return derived.read_bytes()
