"""Creates timm encoders, with pretrained weights from a fixed commit of each hub repository."""

from typing import Any

import timm
from torch import nn

ENCODER_REVISIONS = {
    "mobilenetv4_conv_small.e2400_r224_in1k": "331fb803779522b685cf942e15f914fb6741c1eb",
    "resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "vit_base_patch16_224.augreg_in21k_ft_in1k": "2ec9fb3d7bb664aac471ac44582c94d18de33780",
    "vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k": "7d3afdd0cf93ad84d986eb2d6bcc5812ebd0b106",
}


def create_encoder(name: str, pretrained: bool, **options: Any) -> nn.Module:
    """`name` is timm's, and may end in '@REVISION', which takes precedence over the table."""
    name, _, revision = name.partition("@")
    if pretrained and (revision := revision or ENCODER_REVISIONS.get(name, "")):
        config = timm.get_pretrained_cfg(name)
        repository = config.hf_hub_id if config else None
        if repository:
            options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{repository}@{revision}"}
    encoder: nn.Module = timm.create_model(name, pretrained=pretrained, **options)
    return encoder
