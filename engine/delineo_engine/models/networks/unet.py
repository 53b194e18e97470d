"""U-Net (Ronneberger et al., 2015) and MultiResUNet (Ibtehaz and Rahman, 2020)."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from delineo_engine.models.networks.blocks import (
    NetworkOutputs,
    Segmenter,
    create_activation,
    create_conv,
    create_double_conv,
    run_contracting_path,
)
from delineo_engine.models.networks.specs import Activation, PlainSpec


class ExpandingPath(nn.Module):
    """A U-Net decoder: up-convolution, skip concatenation and a block. `widths` are fine first."""

    def __init__(self, widths: Sequence[int], block: Callable[[int, int], nn.Module]) -> None:
        super().__init__()
        steps = list(pairwise(widths[::-1]))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for coarse, fine in steps)
        self.blocks = nn.ModuleList(block(2 * fine, fine) for _, fine in steps)

    def forward(self, levels: list[Tensor]) -> Tensor:
        *skips, features = levels
        for up, block in zip(self.ups, self.blocks, strict=True):
            features = block(torch.cat([up(features), skips.pop()], 1))
        return features


class MultiResBlock(nn.Module):
    """Three chained 3 x 3 convolutions stand for 3, 5 and 7 pixel kernels, side by side."""

    def __init__(self, channels_in: int, channels_out: int, activation: Activation) -> None:
        super().__init__()
        first, second = max(channels_out // 6, 1), max(channels_out // 3, 1)
        widths = channels_in, first, second, channels_out - first - second
        self.chain = nn.ModuleList(
            create_conv(a, b, activation=activation) for a, b in pairwise(widths)
        )
        self.shortcut = create_conv(channels_in, channels_out, 1, None)
        self.finish = nn.Sequential(create_activation(activation), nn.BatchNorm2d(channels_out))

    def forward(self, features: Tensor) -> Tensor:
        scales = [features]
        for layer in self.chain:
            scales.append(layer(scales[-1]))
        mixed: Tensor = self.finish(torch.cat(scales[1:], 1) + self.shortcut(features))
        return mixed


class _ResPathStep(nn.Module):
    def __init__(self, width: int, activation: Activation) -> None:
        super().__init__()
        self.wide, self.shortcut = (
            create_conv(width, width, 3, activation),
            create_conv(width, width, 1, None),
        )
        self.finish = nn.Sequential(create_activation(activation), nn.BatchNorm2d(width))

    def forward(self, features: Tensor) -> Tensor:
        mixed: Tensor = self.finish(self.wide(features) + self.shortcut(features))
        return mixed


class UNet(Segmenter):
    """MultiResUNet has MultiRes blocks, and residual skip paths, longer at finer levels."""

    def __init__(self, spec: PlainSpec, channels_in: int, channels_out: int) -> None:
        super().__init__()
        multi_res, widths = spec.architecture == "multiresunet", spec.widths

        def block(a: int, b: int) -> nn.Module:
            return (MultiResBlock if multi_res else create_double_conv)(a, b, spec.activation)

        self.down = nn.ModuleList(block(a, b) for a, b in pairwise((channels_in, *widths)))
        lengths = range(len(widths) - 1, 0, -1) if multi_res else [0] * (len(widths) - 1)
        self.paths = nn.ModuleList(
            nn.Sequential(*(_ResPathStep(width, spec.activation) for _ in range(length)))
            for width, length in zip(widths, lengths, strict=False)
        )
        self.paths.append(nn.Dropout(spec.dropout))
        self.up = ExpandingPath(widths, block)
        self.head = nn.Conv2d(widths[0], channels_out, 1)

    def compute_outputs(self, images: Tensor) -> NetworkOutputs:
        levels = run_contracting_path(self.down, images)
        features = self.up([path(level) for path, level in zip(self.paths, levels, strict=True)])
        return NetworkOutputs(self.head(features), features)
