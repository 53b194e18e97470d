"""A torch network as an ONNX file's bytes."""

import io
import warnings

import torch
from torch import nn

from delineo_engine.models.card import Card


def to_onnx(network: nn.Module, card: Card) -> bytes:
    """For any batch, and for any size unless the card gives a window."""
    side = card.window_px or 64
    free_axes = {0: "batch"} if card.window_px else {0: "batch", 2: "height", 3: "width"}
    onnx = io.BytesIO()
    # The tracing exporter is deprecated, but the new one writes source paths into the file.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (torch.zeros(1, card.task.input_channels, side, side),),
            onnx,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=["logits"],
            dynamic_axes={"images": free_axes, "logits": free_axes},
            opset_version=17,
            dynamo=False,
        )
    return onnx.getvalue()
