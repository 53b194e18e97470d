"""Delivering batches to the training device, drawn by worker processes if it is a GPU."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from delineo_engine.core.parallel import get_cpu_count
from delineo_training import distributed as processes
from delineo_training.datasets.batches import BatchSampler

_MAX_WORKER_COUNT = 15


@dataclass(frozen=True)
class _BatchesByStep(Dataset[list[Tensor]]):
    batches: BatchSampler
    rank: int
    process_count: int

    def __getitem__(self, step: int) -> list[Tensor]:
        return [
            *map(torch.from_numpy, self.batches.sample_batch(step, self.rank, self.process_count))
        ]


def get_worker_count(device: str) -> int:
    """Return 0 on the CPU, where workers would compete with torch for cores.

    None without `fork` either, since each worker would need its own copy of the training split.
    """
    if device == "cpu" or sys.platform != "linux":
        return 0
    return min(get_cpu_count() // processes.get_process_count() - 1, _MAX_WORKER_COUNT)


def load_batches(batches: BatchSampler, steps: range, device: str) -> Iterator[list[Tensor]]:
    """The images and targets of each of `steps`, which do not depend on the worker count."""
    worker_count = max(get_worker_count(device), 0)
    if worker_count:
        cv2.setNumThreads(0)  # OpenCV's thread pool does not survive a fork.
    loader = DataLoader(
        _BatchesByStep(batches, processes.get_rank(), processes.get_process_count()),
        batch_size=None,
        sampler=steps,
        num_workers=worker_count,
        multiprocessing_context="fork" if worker_count else None,
        pin_memory=device == "cuda",
        generator=torch.Generator(),  # So that it leaves the global random state alone.
    )
    for tensors in loader:
        on_device = (tensor.to(device, non_blocking=device == "cuda") for tensor in tensors)
        yield [tensor.contiguous(memory_format=torch.channels_last) for tensor in on_device]
