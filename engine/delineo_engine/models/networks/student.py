"""The student: a pretrained encoder to stride 16 under a thin additive decoder."""

from torch import Tensor, nn
from torch.nn import functional

from delineo_engine.models.networks.blocks import (
    NetworkOutputs,
    PyramidEncoder,
    Segmenter,
    create_conv,
    create_upscaling_head,
)
from delineo_engine.models.networks.specs import StudentSpec


class _DecoderStage(nn.Module):
    """Doubles the resolution. Channels are cut before upsampling, where that is cheap."""

    def __init__(self, coarse: int, skip: int, width: int) -> None:
        super().__init__()
        self.coarse = nn.Conv2d(coarse, width, 1)
        self.skip = nn.Conv2d(skip, width, 1, bias=False)
        self.mix = create_conv(width, width)

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        joined = functional.interpolate(self.coarse(coarse), scale_factor=2.0) + self.skip(skip)
        mixed: Tensor = self.mix(functional.relu(joined))
        return mixed


class Student(Segmenter):
    """The only network that takes any size, so long as its sides are multiples of 16."""

    def __init__(
        self, spec: StudentSpec, channels_in: int, channels_out: int, pretrained: bool
    ) -> None:
        super().__init__()
        pyramid = PyramidEncoder(spec.encoder, channels_in, pretrained, range(4))
        self.encoder = pyramid.model
        skips, widths = pyramid.widths[::-1], spec.decoder_widths
        self.bottom = nn.Conv2d(skips[0], widths[0], 1)
        self.context = nn.ModuleList(
            create_conv(widths[0], widths[0], dilation=each) for each in spec.context_dilations
        )
        self.stages = nn.ModuleList(
            _DecoderStage(widths[i], skips[i + 1], widths[i + 1]) for i in range(3)
        )
        self.head = create_upscaling_head(widths[3], channels_out, 2)

    def compute_outputs(self, images: Tensor) -> NetworkOutputs:
        *skips, features = self.encoder(images)
        features = self.bottom(features)
        for block in self.context:
            features = features + block(features)
        for stage in self.stages:
            features = stage(features, skips.pop())
        return NetworkOutputs(self.head(features), features)
