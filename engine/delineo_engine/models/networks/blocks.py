"""The parts that several networks share."""

from dataclasses import dataclass, field

from torch import Tensor, nn
from torch.nn import functional

from delineo_engine.models.networks.encoders import create_encoder
from delineo_engine.models.networks.specs import Activation


@dataclass(frozen=True)
class NetworkOutputs:
    logits: Tensor
    features: Tensor
    """The last wide feature map, which distillation compares."""
    auxiliary: list[Tensor] = field(default_factory=list)
    """Logits from earlier, coarser stages, for deep supervision."""
    body_and_edge: Tensor | None = None
    """Two logit maps, made only in training."""


class Segmenter(nn.Module):
    """Images to logits of the same size. Training reads `compute_outputs` for the rest."""

    def compute_outputs(self, images: Tensor) -> NetworkOutputs:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        return self.compute_outputs(images).logits


class PyramidEncoder(nn.Module):
    """A timm classifier's feature maps at the given levels, where level 0 has stride 2."""

    def __init__(
        self, name: str, channels_in: int, pretrained: bool, levels: range, **options: int
    ) -> None:
        super().__init__()
        self.model = create_encoder(
            name,
            pretrained=pretrained,
            in_chans=channels_in,
            features_only=True,
            out_indices=tuple(levels),
            **options,
        )
        features = self.model.feature_info.get_dicts()  # type: ignore[union-attr,operator]
        if hasattr(self.model, "blocks"):
            # timm keeps, and runs, the MobileNet stages after the last feature asked for.
            self.model.blocks = self.model.blocks[: features[-1]["stage"]]  # type: ignore[index]
        self.widths: list[int] = [feature["num_chs"] for feature in features]

    def forward(self, images: Tensor) -> list[Tensor]:
        return list(self.model(images))


def create_activation(activation: Activation, in_place: bool = False) -> nn.Module:
    return nn.ReLU(in_place) if activation == "relu" else nn.ELU(inplace=in_place)


def create_conv(
    channels_in: int,
    channels_out: int,
    kernel_size: int = 3,
    activation: Activation | None = "relu",
    stride: int = 1,
    groups: int = 1,
    dilation: int = 1,
) -> nn.Sequential:
    """Convolution, batch normalisation and, unless it is None, the activation."""
    return nn.Sequential(
        nn.Conv2d(
            channels_in,
            channels_out,
            kernel_size,
            stride,
            kernel_size // 2 * dilation,
            dilation,
            groups,
            bias=False,
        ),
        nn.BatchNorm2d(channels_out),
        *([create_activation(activation, in_place=True)] if activation else []),
    )


def create_double_conv(
    channels_in: int, channels_out: int, activation: Activation = "relu"
) -> nn.Sequential:
    return nn.Sequential(
        create_conv(channels_in, channels_out, activation=activation),
        create_conv(channels_out, channels_out, activation=activation),
    )


def create_upscaling_head(channels_in: int, channels_out: int, factor: int) -> nn.Sequential:
    """A pixel shuffle: a full-resolution convolution would cost as much as a small encoder."""
    return nn.Sequential(
        nn.Conv2d(channels_in, factor**2 * channels_out, 1), nn.PixelShuffle(factor)
    )


def resize_like(maps: Tensor, reference: Tensor) -> Tensor:
    resampled: Tensor = functional.interpolate(maps, reference.shape[2:], mode="bilinear")
    return resampled


def run_contracting_path(stages: nn.ModuleList, images: Tensor) -> list[Tensor]:
    """Each stage's output, with a 2 x 2 max pooling between one stage and the next."""
    levels = [stages[0](images)]
    for stage in stages[1:]:
        levels.append(stage(functional.max_pool2d(levels[-1], 2)))
    return levels
