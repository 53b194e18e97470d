"""SegNet (Badrinarayanan et al., 2017): pooling indices instead of skip connections."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from delineo_engine.models.networks.blocks import NetworkOutputs, Segmenter, create_conv
from delineo_engine.models.networks.specs import PlainSpec


def max_pool(features: Tensor) -> tuple[Tensor, Tensor]:
    """The 2 x 2 maxima, and which of its four pixels each came from."""
    corners = torch.stack([features[..., y::2, x::2] for y in (0, 1) for x in (0, 1)], 2)
    maxima, indices = corners.max(2)
    return maxima, indices


def max_unpool(features: Tensor, indices: Tensor) -> Tensor:
    """Torch's own unpooling has no ONNX form."""
    corners = torch.stack([features * (indices == index) for index in range(4)], 2)
    return functional.pixel_shuffle(corners.flatten(1, 2), 2)


class SegNet(Segmenter):
    def __init__(self, spec: PlainSpec, channels_in: int, channels_out: int) -> None:
        super().__init__()
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for level, (finer, width) in enumerate(pairwise((channels_in, *spec.widths))):
            inner = [width] * (2 if level < 2 else 3)  # As in VGG-16.
            for stages, widths in (
                (self.down, [finer, *inner]),
                (self.up, [*inner, finer if level else width]),
            ):
                layers = (
                    create_conv(a, b, activation=spec.activation) for a, b in pairwise(widths)
                )
                stages.append(nn.Sequential(*layers))
        self.dropout = nn.Dropout(spec.dropout)
        self.head = nn.Conv2d(spec.widths[0], channels_out, 1)

    def compute_outputs(self, images: Tensor) -> NetworkOutputs:
        features, indices = images, []
        for stage in self.down:
            features, index = max_pool(stage(features))
            indices.append(index)
        features = self.dropout(features)
        for stage in self.up[::-1]:
            features = stage(max_unpool(features, indices.pop()))
        return NetworkOutputs(self.head(features), features)
