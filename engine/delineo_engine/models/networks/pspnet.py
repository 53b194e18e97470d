"""PSPNet (Zhao et al., 2017): a dilated ResNet, pyramid pooling, and an auxiliary head."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from delineo_engine.models.networks.blocks import (
    NetworkOutputs,
    PyramidEncoder,
    Segmenter,
    create_conv,
    resize_like,
)
from delineo_engine.models.networks.specs import PspNetSpec


class _AdaptiveAveragePool(nn.Module):
    """Adaptive average pooling as two matrix products: ONNX has none for uneven bins."""

    weights: Tensor

    def __init__(self, side: int, bins: int) -> None:
        super().__init__()
        weights = functional.adaptive_avg_pool1d(torch.eye(side), bins)
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return self.weights.T @ features @ self.weights


class PyramidPooling(nn.Module):
    """The features, joined by their means over each grid of bins."""

    def __init__(self, channels: int, side: int, bins: tuple[int, ...]) -> None:
        super().__init__()
        level_width = channels // len(bins)
        self.channels_out = channels + level_width * len(bins)
        # No batch normalisation: the single bin of a batch of one has no spread.
        self.levels = nn.ModuleList(
            nn.Sequential(
                _AdaptiveAveragePool(side, count), nn.Conv2d(channels, level_width, 1), nn.ReLU()
            )
            for count in bins
        )

    def forward(self, features: Tensor) -> Tensor:
        pooled = [resize_like(level(features), features) for level in self.levels]
        return torch.cat([features, *pooled], 1)


class PspNet(Segmenter):
    def __init__(
        self, spec: PspNetSpec, channels_in: int, channels_out: int, side_px: int, pretrained: bool
    ) -> None:
        super().__init__()
        levels = range(spec.stages - 1, spec.stages + 1)
        self.encoder = PyramidEncoder(
            spec.encoder, channels_in, pretrained, levels, output_stride=8
        )
        earlier, last = self.encoder.widths
        self.pyramid = PyramidPooling(last, side_px // 8, spec.bins)
        self.mix = create_conv(self.pyramid.channels_out, spec.width)
        self.head = nn.Sequential(
            nn.Dropout2d(spec.dropout), nn.Conv2d(spec.width, channels_out, 1)
        )
        half = -(-spec.width // 2)
        self.auxiliary = nn.Sequential(
            create_conv(earlier, half), nn.Dropout2d(spec.dropout), nn.Conv2d(half, channels_out, 1)
        )

    def compute_outputs(self, images: Tensor) -> NetworkOutputs:
        earlier, last = self.encoder(images)
        features = self.mix(self.pyramid(last))
        auxiliary = [resize_like(self.auxiliary(earlier), images)] if self.training else []
        return NetworkOutputs(resize_like(self.head(features), images), features, auxiliary)
