"""Inference on Dask workers, which read images from shared storage and never open the project."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, KilledWorker
from distributed.comm.core import CommClosedError

from delineo_engine.cohort.local_executor import LocalExecutor
from delineo_engine.core.errors import (
    DelineoError,
    InvalidFileError,
    UnrecoverableError,
    describe_error,
)
from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.slides.tile_grid import TileIndex
from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.opening import Image, open_images
from delineo_engine.models.inference.slide_nuclei import TileResult
from delineo_engine.models.inference.volume import VolumeResult
from delineo_engine.models.registry import Model, load_model
from delineo_engine.storage.image_identity import strip_variant

BLOCK_TILES = 8
"""Tiles per side of a task. It also runs the row above and the left column: 25% overhead."""
_TIMEOUT_S = 30
_POLL_INTERVAL_S = 1
_MAX_CONCURRENT_CASES = 200


@dataclass(frozen=True)
class _Companion:
    name: str
    path: str
    fingerprint: str
    geometry: VolumeGeometry | None
    """In the primary image's coordinates, which may differ from the file's."""


@dataclass(frozen=True)
class _Task:
    model: str
    model_version: str
    rotations: bool
    device: str
    crf: bool
    path: str
    fingerprint: str
    batch_id: str
    mpp: float | None
    tiles: list[TileIndex] | None
    companions: tuple[_Companion, ...]

    def __repr__(self) -> str:
        return "Task"  # Dask logs a failed task's arguments, and a path may name a patient.


class DaskExecutor(LocalExecutor):
    def __init__(self, address: str, model: Model, device: str, crf: bool) -> None:
        super().__init__(model, device, crf)
        try:
            self._client = Client(address, timeout=_TIMEOUT_S, set_as_default=False)
        except FileNotFoundError:
            raise DelineoError("A certificate or key in Dask's TLS settings is missing.") from None
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise DelineoError(f"Cannot connect to a scheduler at {address}: {error}") from None
        try:
            self._client.wait_for_workers(1, _TIMEOUT_S)
        except TimeoutError:
            self.close()
            raise DelineoError(f"The scheduler at {address} has no worker. Start one.") from None
        self._slot_count = sum(self._client.nthreads().values())
        self.max_concurrent_cases = min(2 * self._slot_count, _MAX_CONCURRENT_CASES)

    @property
    def description(self) -> str:
        return f"a Dask cluster of {self._slot_count} task slots"

    def segment_tiles(self, slide: Slide, tiles: list[TileIndex]) -> Iterator[TileResult]:
        blocks = defaultdict(list)
        for column, row in tiles:
            blocks[column // BLOCK_TILES, row // BLOCK_TILES].append((column, row))
        for outlines in self._iter_results(
            [self._submit_task(slide, block) for block in blocks.values()]
        ):
            yield from outlines

    def predict_masks(self, volume: Volume, companions: Mapping[str, Volume]) -> VolumeResult:
        references = tuple(
            _Companion(
                name, str(each.source.absolute()), strip_variant(each.fingerprint), each.geometry
            )
            for name, each in companions.items()
        )
        result: VolumeResult = next(
            self._iter_results([self._submit_task(volume, None, references)])
        )
        return result

    def close(self) -> None:
        self._client.close()

    def _iter_results(self, futures: list[Any]) -> Iterator[Any]:
        """Yield each result as it arrives. It empties `futures`, so that Dask frees the results."""
        finished: SimpleQueue[Any] = SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        try:
            while futures:
                try:
                    future = finished.get(timeout=_POLL_INTERVAL_S)
                except Empty:
                    self._require_worker()
                    continue
                result = _unwrap_result(partial(self._fetch_result, future))
                futures.remove(future)
                future.release()
                yield result
        finally:
            for future in futures:
                future.release()

    def _fetch_result(self, future: Any) -> Any:
        """A result that is lost with its worker blocks until another worker recomputes it."""
        timeout_s = _TIMEOUT_S
        while True:
            try:
                return future.result(timeout=timeout_s)
            except TimeoutError:
                self._require_worker()
                timeout_s *= 2  # The timeout cancels the transfer, which may only have been slow.

    def _require_worker(self) -> None:
        """Wait for a worker, which may be restarting. Without one, tasks stay pending forever."""
        deadline = time.monotonic() + _TIMEOUT_S
        while not self._count_workers():
            if time.monotonic() > deadline:
                raise UnrecoverableError(
                    f"The cluster has had no worker for {_TIMEOUT_S} "
                    "seconds. Finished work is kept: "
                    "start a worker, and run this again to resume."
                )
            time.sleep(_POLL_INTERVAL_S)

    def _count_workers(self) -> int:
        if self._client.status != "running" or (scheduler := self._client.scheduler) is None:
            raise _create_disconnect_error()
        try:
            return len(self._client.sync(scheduler.ncores, callback_timeout=_TIMEOUT_S))
        except (OSError, CancelledError, RuntimeError):
            raise _create_disconnect_error() from None

    def _submit_task(
        self, image: Image, tiles: list[TileIndex] | None, companions: tuple[_Companion, ...] = ()
    ) -> Any:
        model, mpp = self.model, None if isinstance(image, Volume) else image.user_mpp
        model_fields = str(model.directory.absolute()), model.version, model.card.rotations
        image_fields = (
            str(image.source.absolute()),
            strip_variant(image.fingerprint),
            str(self._client.id),
        )
        task = _Task(*model_fields, self.device, self.crf, *image_fields, mpp, tiles, companions)
        if self._client.status != "running":
            raise _create_disconnect_error()
        return self._client.submit(_run_task, task, pure=False)


def _unwrap_result(wait: Callable[[], Any]) -> Any:
    try:
        result = wait()
    except KilledWorker:
        raise DelineoError("Several workers died on it. They may need more memory.") from None
    except (CancelledError, CommClosedError):
        raise _create_disconnect_error() from None
    if isinstance(result, str):
        raise DelineoError(f"On a worker: {result}")
    return result


def _create_disconnect_error() -> UnrecoverableError:
    return UnrecoverableError(
        "The scheduler has gone. Finished work is kept: run this again to resume."
    )


def _run_task(task: _Task) -> list[TileResult] | VolumeResult | str:
    """Run `task` on a worker. Errors are returned as text, to keep them out of its log."""
    try:
        executor = _load_executor(
            task.model, task.model_version, task.rotations, task.device, task.crf
        )
        image = _find_image(task.path, task.fingerprint, task.batch_id)
        if isinstance(image, Volume):
            companions = {}
            for each in task.companions:
                other = _find_image(each.path, each.fingerprint, task.batch_id)
                assert isinstance(other, Volume)
                companions[each.name] = replace(other, geometry=each.geometry)
            return executor.predict_masks(image, companions)
        return list(executor.segment_tiles(image.with_mpp(task.mpp), task.tiles or []))
    except Exception as error:
        return describe_error(error)


def _find_image(path: str, fingerprint: str, batch_id: str) -> Image:
    if (image := _open_images_cached(path, batch_id).get(fingerprint)) is None:
        _open_images_cached.cache_clear()
        raise InvalidFileError("Another image lies at that path.", Path(path))
    return image


@lru_cache(maxsize=1)
def _load_executor(
    model_directory: str, version: str, rotations: bool, device: str, crf: bool
) -> LocalExecutor:
    """A shipped model may be installed under another path here."""
    model = load_model(
        model_directory if Path(model_directory).is_dir() else Path(model_directory).name
    )
    if (model := model.with_rotations(rotations)).version != version:
        raise DelineoError(f"Its '{model.card.name}' is another version. Install the same Delineo.")
    return LocalExecutor(model, device, crf)


@lru_cache(maxsize=2)
def _open_images_cached(path: str, batch_id: str) -> dict[str, Image]:
    """`batch_id` is in the cache key because a worker outlives a batch, and files change."""
    return {image.fingerprint: image for image in open_images(Path(path))[0]}
