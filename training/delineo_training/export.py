"""From a trained network to a model directory."""

from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import save
from torch import nn

from delineo_engine.models.card import ONNX_FILE, WEIGHTS_FILE, Card
from delineo_engine.models.networks.onnx_export import to_onnx
from delineo_training.evaluation.curves import HISTORY_FILE
from delineo_training.output import save_card, write_bytes_atomically

_HALF_LIMIT = 60_000


def save_model(network: nn.Module, card: Card, directory: Path) -> None:
    """Half-precision safetensors, and for a student an ONNX file with the same rounded values."""
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    for name, tensor in weights.items():
        # Normalisation's vectors are few, and a variance can leave half precision's range.
        if tensor.ndim > 1 and tensor.abs().max() < _HALF_LIMIT:
            weights[name] = tensor.half()
    if card.window_px is None:
        network.load_state_dict(weights)
        write_bytes_atomically(directory / ONNX_FILE, to_onnx(network, card))
    write_bytes_atomically(directory / WEIGHTS_FILE, save(weights))
    save_card(card, directory)


def save_history(losses: Sequence[float], directory: Path) -> None:
    if rows := [f"{step},{loss:.5g}\n" for step, loss in enumerate(losses, 1)]:
        write_bytes_atomically(directory / HISTORY_FILE, "".join(["step,loss\n", *rows]).encode())
