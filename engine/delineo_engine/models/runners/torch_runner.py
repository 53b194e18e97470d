"""Running a model's network with torch, which is how it reaches a CUDA or Apple GPU."""

import threading
from collections import deque
from concurrent.futures import Future

import numpy as np
import torch

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import ArgumentError
from delineo_engine.models.networks.build import load_network
from delineo_engine.models.registry import Model

_MAX_BATCH_PIXEL_COUNT = 8 << 20
"""The initial limit per batch. It is reduced after an out-of-memory error."""


class TorchRunner:
    """The thread that holds the device lock runs all pending requests as one batch."""

    def __init__(self, model: Model, device: str) -> None:
        self._device = torch.device(device)
        self.network = load_network(model).to(self._device)
        self.max_batch_pixel_count = _MAX_BATCH_PIXEL_COUNT
        self._use_half_precision = self._device.type != "cpu"
        self._device_lock = threading.Lock()
        self._pending: deque[tuple[Array, Future[Array]]] = deque()

    def predict_logits(self, batch: Array) -> Array:
        future: Future[Array] = Future()
        self._pending.append((batch, future))
        with self._device_lock:
            while not future.done():
                self._process_pending()
        return future.result()

    def _process_pending(self) -> None:
        group = [self._pending.popleft()]
        while self._pending and self._pending[0][0].shape[1:] == group[0][0].shape[1:]:
            group.append(self._pending.popleft())
        try:
            logits = self._run_in_batches(np.concatenate([batch for batch, _ in group]))
        except BaseException as error:  # Set it on each pending future, or its caller blocks.
            for _, future in group:
                future.set_exception(error)
            return
        for batch, future in group:
            future.set_result(logits[: len(batch)])
            logits = logits[len(batch) :]

    def _run_in_batches(self, images: Array) -> Array:
        pixels, results = images[0, 0].size, []
        while len(images):
            batch = images[: max(self.max_batch_pixel_count // pixels, 1)]
            try:
                results.append(self._forward(batch))
                images = images[len(batch) :]
            except RuntimeError as error:
                # Apple's backend has no exception of its own for this.
                if "out of memory" not in str(error):
                    raise
                if len(batch) == 1:
                    raise ArgumentError(
                        "The GPU has too little free memory for this model. Close other programs "
                        "that use it, or use the CPU.",
                        "device",
                        "cpu",
                    ) from error
                self.max_batch_pixel_count = len(batch) // 2 * pixels
        return np.concatenate(results)

    def _forward(self, batch: Array) -> Array:
        with (
            torch.inference_mode(),
            torch.autocast(self._device.type, torch.half, self._use_half_precision),
        ):
            logits: Array = (
                self.network(torch.tensor(batch, device=self._device)).float().cpu().numpy()
            )
        if self._use_half_precision and not np.isfinite(logits).all():
            self._use_half_precision = False  # This network's values overflow half precision.
            return self._forward(batch)
        return logits
