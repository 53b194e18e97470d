"""The one training loop: for every network, on one device or many, with or without a teacher."""

import math
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from delineo_engine.core.errors import ArgumentError, DelineoError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.models.networks.ostransnet import OsTransnet
from delineo_training import distributed as processes
from delineo_training.checkpoint import load_checkpoint, save_checkpoint
from delineo_training.datasets.batch_loader import load_batches
from delineo_training.datasets.batches import BatchSampler
from delineo_training.losses.objective import Objective
from delineo_training.optimisers import compute_learning_rate, create_optimiser

_SECONDS_BETWEEN_CHECKPOINTS = 60
_GPU_STEPS_BETWEEN_SYNCS = 50
"""Reading a loss waits for the GPU, which would then wait for the next step's kernels."""


def fit_objective(
    objective: Objective,
    batches: BatchSampler,
    checkpoint: Path | None,
    on_progress: ProgressCallback,
    device: str = "cpu",
    origin: str = "",
    seconds: float = math.inf,
) -> list[float]:
    """Train in place, from the checkpoint if there is one. Returns every step's loss.

    If the steps would take longer than `seconds`, the schedule follows the clock and some are left
    out. That is for one process alone, since others' clocks would differ.
    """
    recipe, steps, network = batches.recipe, len(batches), objective.network
    schedule, rank, count = recipe.schedule, processes.get_rank(), processes.get_process_count()
    if schedule.batch_size % count:
        raise DelineoError(f"{count} processes cannot share a batch of {schedule.batch_size}.")
    objective.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = create_optimiser(objective.named_parameters(), schedule)
    rate_factors = [group.pop("share") for group in optimiser.param_groups]
    mixed = schedule.precision == "mixed" or (schedule.precision == "auto" and device != "cpu")
    has_bfloat16 = device == "cpu" or (device == "cuda" and torch.cuda.is_bf16_supported(False))
    half = torch.bfloat16 if has_bfloat16 else torch.float16
    torch.backends.cudnn.benchmark = True  # Every batch has the same shape.
    scaler = torch.GradScaler(device, enabled=mixed and half == torch.float16)
    parts: dict[str, nn.Module | torch.optim.Optimizer | torch.GradScaler] = {
        "network": network,
        "optimiser": optimiser,
        "loss": objective.learned,
        "scaler": scaler,
    }
    state = processes.run_on_rank_zero(
        lambda: checkpoint and load_checkpoint(checkpoint, recipe, origin)
    )
    state = state or {}
    for name, part in parts.items():
        if state.get(name):
            part.load_state_dict(state[name])
    history: list[float] = state.get("history", [])
    forward: nn.Module = objective
    if count > 1:
        forward = DistributedDataParallel(objective, find_unused_parameters=True)

    remaining = range(state.get("step", 0), steps)
    start_time = saved_at = time.monotonic()
    position: float = remaining.start
    unread_losses: list[torch.Tensor] = []
    sync_interval = 1 if device == "cpu" else _GPU_STEPS_BETWEEN_SYNCS
    for step, tensors in zip(remaining, load_batches(batches, remaining, device), strict=True):
        torch.manual_seed(np.random.default_rng([schedule.seed, step, rank]).integers(1 << 62))
        if isinstance(network, OsTransnet):
            network.unet_only = position < int(schedule.unet_first_share * steps)
        for group, rate_factor in zip(optimiser.param_groups, rate_factors, strict=True):
            group["lr"] = rate_factor * compute_learning_rate(schedule, position, steps)
        try:
            with torch.autocast(device, half, mixed):
                loss = forward(*tensors)
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            if schedule.max_gradient_norm:
                scaler.unscale_(optimiser)
                nn.utils.clip_grad_norm_(objective.parameters(), schedule.max_gradient_norm)
            scaler.step(optimiser)
        except torch.OutOfMemoryError as error:
            raise ArgumentError(
                "The GPU ran out of memory, and needs a smaller batch.",
                "set",
                "schedule.batch_size=2",
            ) from error
        scaler.update()
        unread_losses.append(loss.detach())
        is_due = step + 1 == steps or time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS
        position = max(step + 1, steps * (time.monotonic() - start_time) / seconds)
        if len(unread_losses) == sync_interval or position >= steps or (checkpoint and is_due):
            _record_losses(unread_losses, history)
        if checkpoint and is_due:
            if rank == 0:
                state = {name: part.state_dict() for name, part in parts.items()}
                save_checkpoint(
                    checkpoint, {**state, "step": step + 1, "history": history}, recipe, origin
                )
            saved_at = time.monotonic()
        on_progress(min(position / steps, 1))
        if position >= steps:
            break
    objective.cpu().eval()
    return history


def _record_losses(unread_losses: list[torch.Tensor], history: list[float]) -> None:
    """Moves `unread_losses` to `history`, and raises DelineoError at one that is not finite."""
    for loss in torch.stack(unread_losses).tolist():
        history.append(loss)
        if not math.isfinite(loss):
            raise DelineoError(
                f"Training diverged at step {len(history)}. Lower the learning rate."
            )
    unread_losses.clear()
