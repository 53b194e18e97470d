"""Training as one of several processes, when `torchrun` started this one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from delineo_engine.models.runners.devices import Device, choose_device, fall_back_to_cpu


def get_rank() -> int:
    return int(os.environ.get("RANK", 0)) if distributed.is_torchelastic_launched() else 0


def get_process_count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def choose_training_device(requested: str) -> Device:
    device = choose_device(requested)
    if device.is_cpu or (device.torch_name and getattr(torch, device.torch_name).is_available()):
        return device
    return fall_back_to_cpu(requested, f"torch cannot use the {device.description}")


@contextmanager
def join_process_group(device: Device) -> Iterator[None]:
    """Join the process group. Each process uses the GPU of its local rank."""
    if not distributed.is_torchelastic_launched():
        yield
        return
    backend = "gloo"
    if device.torch_name == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        backend = "nccl" if distributed.is_nccl_available() else backend
    # Other ranks block while rank 0 calibrates and scores.
    distributed.init_process_group(backend, timeout=timedelta(hours=12))
    try:
        yield
    finally:
        distributed.destroy_process_group()


def run_on_rank_zero[Result](work: Callable[[], Result]) -> Result:
    """Run on rank 0 only, so that machines need not share the output directory."""
    result: list[Any] = [None if get_rank() else work()]
    if get_process_count() > 1:
        distributed.broadcast_object_list(result)
    broadcast_result: Result = result[0]
    return broadcast_result
