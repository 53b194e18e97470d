"""TFSS: a ViT under a mask transformer, joined by a shallow high-resolution branch."""

import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from delineo_engine.core.errors import DelineoError
from delineo_engine.models.networks.blocks import (
    NetworkOutputs,
    Segmenter,
    create_conv,
    create_upscaling_head,
    resize_like,
)
from delineo_engine.models.networks.encoders import create_encoder
from delineo_engine.models.networks.specs import TfssSpec


class MaskTransformer(nn.Module):
    """Patches and learned class embeddings attend to each other. A mask is their scalar product."""

    def __init__(self, width: int, classes: int, layers: int) -> None:
        super().__init__()
        self.classes = nn.Parameter(0.02 * torch.randn(1, classes, width))
        self.enter = nn.Linear(width, width)
        blocks = (Block(width, max(width // 64, 1), qkv_bias=True) for _ in range(layers))
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.to_patch, self.to_class = (nn.Linear(width, width, bias=False) for _ in range(2))
        # Cosines lie within 1 of zero, too near to be logits. Segmenter normalises across the
        # classes instead, which would erase a lone map and tie independent ones together.
        self.scale = nn.Parameter(torch.full((classes,), 5.0))
        self.bias = nn.Parameter(torch.zeros(classes))

    def compute_cosines(self, patches: Tensor) -> Tensor:
        count = self.classes.shape[1]
        classes = self.classes.expand(patches.shape[0], -1, -1)
        tokens = self.layers(torch.cat([self.enter(patches), classes], 1))
        patches = functional.normalize(self.to_patch(tokens[:, :-count]), dim=2)
        classes = functional.normalize(self.to_class(tokens[:, -count:]), dim=2)
        return patches @ classes.transpose(1, 2)

    def forward(self, patches: Tensor) -> Tensor:
        return self.compute_cosines(patches) * self.scale + self.bias


class GuidedAggregation(nn.Module):
    """BiSeNet V2's junction: the semantic branch gates the detail at both of their resolutions."""

    def __init__(self, width: int) -> None:
        super().__init__()

        def create_separable_conv() -> nn.Module:
            return nn.Sequential(
                create_conv(width, width, 3, None, groups=width), nn.Conv2d(width, width, 1)
            )

        self.fine_detail, self.coarse_gate = create_separable_conv(), create_separable_conv()
        self.coarse_detail = create_conv(width, width, 3, None, stride=2)
        self.fine_gate = create_conv(width, width, 3, None)
        self.mix = create_conv(width, width)

    def forward(self, detail: Tensor, semantic: Tensor) -> Tensor:
        fine = self.fine_detail(detail) * resize_like(self.fine_gate(semantic), detail).sigmoid()
        coarse = self.coarse_detail(detail)
        coarse = functional.avg_pool2d(coarse, int(coarse.shape[2] // semantic.shape[2]))
        coarse = coarse * self.coarse_gate(semantic).sigmoid()
        mixed: Tensor = self.mix(fine + resize_like(coarse + semantic, detail))
        return mixed


class _Refinement(nn.Module):
    """Restores sub-patch detail. The body is the low-frequency part, and the edge the residual."""

    def __init__(self, channels_in: int, semantic: int, width: int, channels_out: int) -> None:
        super().__init__()
        half = width // 2
        self.halved = nn.Sequential(
            create_conv(channels_in, half, stride=2), create_conv(half, half)
        )
        self.quartered = nn.Sequential(
            create_conv(half, width, stride=2), create_conv(width, width)
        )
        self.semantic = create_conv(semantic, width, 1)
        self.aggregation = GuidedAggregation(width)
        self.narrow = nn.Conv2d(width, half, 1)
        self.body = create_conv(half, half, stride=2)
        self.edge = create_conv(2 * half, half)
        self.body_head, self.edge_head = (create_upscaling_head(half, 1, 2) for _ in range(2))
        self.head = create_upscaling_head(half, channels_out, 2)

    def forward(self, images: Tensor, semantic: Tensor, masks: Tensor) -> NetworkOutputs:
        fine = self.halved(images)
        joined = self.narrow(self.aggregation(self.quartered(fine), self.semantic(semantic)))
        body = resize_like(self.body(joined), fine)
        edge = self.edge(torch.cat([resize_like(joined, fine) - body, fine], 1))
        features = body + edge
        logits = masks + self.head(features)
        if not self.training:
            return NetworkOutputs(logits, features)
        body_and_edge = torch.cat([self.body_head(body), self.edge_head(edge)], 1)
        return NetworkOutputs(logits, features, [masks], body_and_edge)


class Tfss(Segmenter):
    def __init__(
        self, spec: TfssSpec, channels_in: int, channels_out: int, side_px: int, pretrained: bool
    ) -> None:
        super().__init__()
        encoder = create_encoder(
            spec.encoder,
            pretrained=pretrained,
            in_chans=channels_in,
            img_size=side_px,
            patch_size=spec.patch_px,
            num_classes=0,
        )
        if not isinstance(encoder, VisionTransformer):
            raise DelineoError(f"TFSS needs a plain ViT, and '{spec.encoder}' is not one.")
        encoder.blocks = encoder.blocks[: spec.encoder_layers]
        self.encoder, self._patches_a_side = encoder, side_px // spec.patch_px
        width = encoder.embed_dim
        self.decoder = (
            MaskTransformer(width, channels_out, spec.decoder_layers)
            if spec.decoder == "mask"
            else nn.Linear(width, channels_out)
        )
        self.refinement = (
            _Refinement(channels_in, width, spec.detail_width, channels_out)
            if spec.detail_width
            else None
        )

    def compute_outputs(self, images: Tensor) -> NetworkOutputs:
        patches = self.encoder.forward_features(images)[:, self.encoder.num_prefix_tokens :]
        semantic, masks = self._to_feature_map(patches), self._to_feature_map(self.decoder(patches))
        masks = resize_like(masks, images)
        if self.refinement is None:
            return NetworkOutputs(masks, semantic)
        refined: NetworkOutputs = self.refinement(images, semantic, masks)
        return refined

    def _to_feature_map(self, tokens: Tensor) -> Tensor:
        side = self._patches_a_side
        return tokens.transpose(1, 2).reshape(-1, tokens.shape[2], side, side)
