"""RefineNet (Lin et al., 2017): four blocks that refine a ResNet's maps, coarse to fine."""

from torch import Tensor, nn
from torch.nn import functional

from delineo_engine.models.networks.blocks import (
    NetworkOutputs,
    PyramidEncoder,
    Segmenter,
    create_activation,
    resize_like,
)
from delineo_engine.models.networks.specs import Activation, RefineNetSpec


def _create_conv3x3(channels_in: int, channels_out: int) -> nn.Conv2d:
    return nn.Conv2d(channels_in, channels_out, 3, padding=1, bias=False)


class _ResidualUnit(nn.Module):
    def __init__(self, width: int, activation: Activation) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            create_activation(activation),
            _create_conv3x3(width, width),
            create_activation(activation),
            _create_conv3x3(width, width),
        )

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.layers(features)
        return features + change


class ChainedPooling(nn.Module):
    """Each link pools the previous link's output, which widens the receptive field."""

    def __init__(self, width: int, activation: Activation) -> None:
        super().__init__()
        self.start = create_activation(activation)
        self.links = nn.ModuleList(_create_conv3x3(width, width) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        total: Tensor = self.start(features)
        pooled = total
        for link in self.links:
            pooled = link(functional.max_pool2d(pooled, 5, 1, 2))
            total = total + pooled
        return total


class _RefineBlock(nn.Module):
    def __init__(self, skip: int, coarse: int | None, width: int, activation: Activation) -> None:
        super().__init__()

        def create_units(width: int) -> list[nn.Module]:
            return [_ResidualUnit(width, activation) for _ in range(2)]

        self.skip = nn.Sequential(_create_conv3x3(skip, width), *create_units(width))
        if coarse:
            self.skip.append(_create_conv3x3(width, width))
            self.coarse = nn.Sequential(*create_units(coarse), _create_conv3x3(coarse, width))
        self.finish = nn.Sequential(
            ChainedPooling(width, activation), _ResidualUnit(width, activation)
        )

    def forward(self, skip: Tensor, coarse: Tensor | None) -> Tensor:
        fused = self.skip(skip)
        if coarse is not None:
            fused = fused + resize_like(self.coarse(coarse), fused)
        refined: Tensor = self.finish(fused)
        return refined


class RefineNet(Segmenter):
    def __init__(
        self, spec: RefineNetSpec, channels_in: int, channels_out: int, pretrained: bool
    ) -> None:
        super().__init__()
        self.encoder = PyramidEncoder(spec.encoder, channels_in, pretrained, range(1, 5))
        widths = [2 * spec.width, *[spec.width] * 3]
        self.blocks = nn.ModuleList(
            _RefineBlock(*sizes, spec.activation)
            for sizes in zip(self.encoder.widths[::-1], [None, *widths], widths, strict=False)
        )
        self.head = nn.Sequential(
            *(_ResidualUnit(spec.width, spec.activation) for _ in range(2)),
            nn.Dropout(spec.dropout),
            nn.Conv2d(spec.width, channels_out, 1),
        )

    def compute_outputs(self, images: Tensor) -> NetworkOutputs:
        skips = self.encoder(images)
        features = self.blocks[0](skips.pop(), None)
        for block in self.blocks[1:]:
            features = block(skips.pop(), features)
        return NetworkOutputs(resize_like(self.head(features), images), features)
