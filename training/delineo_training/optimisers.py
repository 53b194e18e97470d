"""The optimisers, and how their learning rate changes."""

import math
from collections.abc import Iterable
from typing import Any

from torch import nn, optim

from delineo_training.recipe import Schedule


def create_optimiser(
    named: Iterable[tuple[str, nn.Parameter]], schedule: Schedule
) -> optim.Optimizer:
    groups: dict[float, list[nn.Parameter]] = {}
    for name, parameter in named:
        if parameter.requires_grad:
            rate_factor = schedule.encoder_rate_share if ".encoder." in name else 1.0
            groups.setdefault(rate_factor, []).append(parameter)
    listed: list[dict[str, Any]] = [
        {"params": p, "share": rate_factor} for rate_factor, p in groups.items()
    ]
    decay = schedule.weight_decay
    match schedule.optimiser:
        case "adamw":
            return optim.AdamW(listed, weight_decay=decay, fused=True)
        case "sgd":
            return optim.SGD(listed, momentum=schedule.momentum, weight_decay=decay)
        case "nadam":
            return optim.NAdam(listed, weight_decay=decay)
        case "adamax":
            return optim.Adamax(listed, weight_decay=decay)


def compute_learning_rate(schedule: Schedule, step: float, steps: int) -> float:
    """Return the learning rate: a linear warm-up multiplied by the decay."""
    warm_up = min(1.0, (step + 1) / max(schedule.warm_up_share * steps, 1))
    decay = {
        "cosine": (1 + math.cos(math.pi * step / steps)) / 2,
        "polynomial": math.pow(1 - step / steps, schedule.power),
        "constant": 1.0,
    }
    return schedule.learning_rate * warm_up * decay[schedule.decay]
