"""OSTransnet: a U-Net with transformed skips, and a boundary block on each decoder stage."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from delineo_engine.models.networks.blocks import (
    NetworkOutputs,
    PyramidEncoder,
    Segmenter,
    create_conv,
    create_double_conv,
    create_upscaling_head,
    resize_like,
    run_contracting_path,
)
from delineo_engine.models.networks.channel_transformer import (
    ChannelCrossAttention,
    ChannelTransformer,
)
from delineo_engine.models.networks.specs import OsTransnetSpec

_TOKEN_PX = 16


def compute_edge_map(probabilities: Tensor) -> Tensor:
    """For a hard mask, the pixels outside it that touch it."""
    return functional.max_pool2d(probabilities, 3, 1, 1) - probabilities


class BoundaryBlock(nn.Module):
    """Equations 8 and 9. The edge comes from this stage's prediction, never the ground truth."""

    def __init__(self, width: int, coarser: int, classes: int) -> None:
        super().__init__()
        self.enter = create_conv(width, width, 1)
        self.guess = nn.Conv2d(width, classes, 1)
        self.with_edge = create_conv(width + classes, width)
        self.with_coarser = create_conv(width + coarser, width)
        self.where = nn.Conv2d(width, 1, 1)
        half = -(-width // 2)
        self.which = nn.Sequential(nn.Conv2d(width, half, 1), nn.ReLU(), nn.Conv2d(half, width, 1))

    def forward(self, stage: Tensor, coarser: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the enhanced features and this stage's logits."""
        features = self.enter(stage)
        stage_logits = self.guess(features)
        features = self.with_edge(
            torch.cat([features, compute_edge_map(stage_logits.sigmoid())], 1)
        )
        if coarser is not None:
            features = torch.cat([features, functional.interpolate(coarser, scale_factor=2.0)], 1)
        features = self.with_coarser(features)
        channels = self.which(features.mean((2, 3), keepdim=True)).sigmoid()
        return features * self.where(features).sigmoid() * channels, stage_logits


class _DecoderStage(nn.Module):
    def __init__(self, coarse: int, width: int) -> None:
        super().__init__()
        self.up = nn.ConvTranspose2d(coarse, width, 2, 2)
        self.gate = ChannelCrossAttention(width)
        self.mix = create_double_conv(2 * width, width)

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        decoder = self.up(coarse)
        mixed: Tensor = self.mix(torch.cat([decoder, self.gate(skip, decoder)], 1))
        return mixed


class OsTransnet(Segmenter):
    def __init__(
        self,
        spec: OsTransnetSpec,
        channels_in: int,
        channels_out: int,
        side_px: int,
        pretrained: bool,
    ) -> None:
        super().__init__()
        self.unet_only = False
        """Set for the first phase of training, which leaves out the transformer and the blocks."""
        widths, stride = spec.widths, 2 if spec.encoder else 1
        self.encoder = None
        if spec.encoder:
            self.encoder = PyramidEncoder(spec.encoder, channels_in, pretrained, range(4))
            stages = (
                create_conv(a, b, 1) for a, b in zip(self.encoder.widths, widths, strict=True)
            )
        else:
            stages = (create_double_conv(a, b) for a, b in pairwise((channels_in, *widths)))
        self.down = nn.ModuleList(stages)
        self.bottom = nn.Sequential(nn.MaxPool2d(2), create_double_conv(widths[3], widths[3]))
        self.transformer = ChannelTransformer(
            widths, _TOKEN_PX // stride, side_px // _TOKEN_PX, spec.layers, spec.heads
        )
        decoder_widths = widths[::-1]
        self.up = nn.ModuleList(
            _DecoderStage(a, b) for a, b in pairwise((widths[3], *decoder_widths))
        )
        self.boundary = nn.ModuleList(
            BoundaryBlock(width, coarser, channels_out)
            for coarser, width in pairwise((0, *decoder_widths))
            if spec.boundary_block
        )
        self.head = create_upscaling_head(widths[0], channels_out, stride)

    def compute_outputs(self, images: Tensor) -> NetworkOutputs:
        if self.encoder is None:
            skips = run_contracting_path(self.down, images)
        else:
            skips = [fit(level) for fit, level in zip(self.down, self.encoder(images), strict=True)]
        features = self.bottom(skips[-1])
        if not self.unet_only:
            skips = self.transformer(skips)
        enhanced, auxiliary_logits = None, []
        for level, stage in enumerate(self.up):
            features = stage(features, skips.pop())
            if self.boundary and not self.unet_only:
                enhanced, stage_logits = self.boundary[level](features, enhanced)
                auxiliary_logits += [resize_like(stage_logits, images)] if self.training else []
        if enhanced is not None:
            features = features + enhanced
        return NetworkOutputs(self.head(features), features, auxiliary_logits)
