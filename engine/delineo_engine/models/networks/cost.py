"""A network's parameter count and floating-point operation count."""

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from delineo_engine.models.card import Card


def measure_network_cost(network: nn.Module, card: Card) -> dict[str, int]:
    """For one square input. A multiplication and its addition count as two operations."""
    side = card.window_px or 256
    # The counter cannot see inside the CPU's fused attention.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, card.task.input_channels, side, side))
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return {"parameters": parameters, "flops": counter.get_total_flops(), "input_px": side}
