"""WMT: U-Nets with gated axial attention, over 4 coarse blocks and 16 fine ones of an image."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from delineo_engine.models.networks.blocks import (
    NetworkOutputs,
    Segmenter,
    create_conv,
    run_contracting_path,
)
from delineo_engine.models.networks.specs import WmtSpec
from delineo_engine.models.networks.unet import ExpandingPath

_BLOCKS_PER_SIDE = {"whole": 1, "coarse": 2, "fine": 4}


class AxialAttention(nn.Module):
    """Attention within each row, with relative position terms for query, key and value."""

    offsets: Tensor
    gates: Tensor

    def __init__(self, width: int, heads: int, length: int, gated: bool) -> None:
        super().__init__()
        self._heads, self._length = heads, length
        self._sizes = [width // heads // 2, width // heads // 2, width // heads]
        self.project = create_conv(width, 2 * width, 1, None)
        self.relative = nn.Parameter(torch.randn(sum(self._sizes), 2 * length - 1) / 2)
        positions = torch.arange(length)
        self.register_buffer(
            "offsets", positions - positions[:, None] + length - 1, persistent=False
        )
        # For query position, key position, value and value position. The position terms start
        # near zero, since they converge slowly on a small data set.
        if gated:
            self.gates = nn.Parameter(torch.tensor([0.1, 0.1, 1.0, 0.1]))
        else:
            self.register_buffer("gates", torch.ones(4), persistent=False)

    def compute_attention(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """The paper's equation 7, on rows x channels x length."""
        for_query, for_key, for_value = self.relative[:, self.offsets].split(self._sizes)  # type: ignore[no-untyped-call]
        gate_query, gate_key, gate_value, gate_position = self.gates.unbind()
        scores = (
            query.transpose(1, 2) @ key
            + torch.einsum("nci,cij->nij", query, gate_query * for_query)
            + torch.einsum("ncj,cij->nij", key, gate_key * for_key)
        )
        weights = scores.softmax(2)
        by_position = torch.einsum("nij,cij->nci", weights, gate_position * for_value)
        return gate_value * (value @ weights.transpose(1, 2)) + by_position

    def forward(self, features: Tensor) -> Tensor:
        rows = self.project(features).transpose(1, 2).reshape(-1, sum(self._sizes), self._length)
        mixed = self.compute_attention(*rows.split(self._sizes, 1))
        width = self._heads * self._sizes[2]
        return mixed.reshape(-1, self._length, width, self._length).transpose(1, 2)


class _AxialBlock(nn.Module):
    def __init__(self, channels_in: int, width: int, side: int, spec: WmtSpec) -> None:
        super().__init__()
        self.enter = create_conv(channels_in, width, 1)
        self.along_height, self.along_width = (
            AxialAttention(width, spec.heads, side, spec.gates) for _ in range(2)
        )
        self.leave = create_conv(width, width, 1, None)

    def forward(self, features: Tensor) -> Tensor:
        features = self.enter(features)
        mixed = self.along_width(self.along_height(features.transpose(2, 3)).transpose(2, 3))
        return functional.relu(features + self.leave(mixed))


class Branch(nn.Module):
    """One U-Net that processes each block of the image independently."""

    def __init__(self, spec: WmtSpec, channels_in: int, side_px: int, blocks_a_side: int) -> None:
        super().__init__()
        self._count, self._side = blocks_a_side, side_px // blocks_a_side
        self.down = nn.ModuleList([create_conv(channels_in, spec.widths[0])])
        for level, (finer, width) in enumerate(pairwise(spec.widths), 1):
            self.down.append(_AxialBlock(finer, width, self._side >> level, spec))
        self.up = ExpandingPath(spec.widths, create_conv)

    def forward(self, images: Tensor) -> Tensor:
        count, side = self._count, self._side
        blocks = images.reshape(-1, images.shape[1], count, side, count, side)
        blocks = blocks.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
        features: Tensor = self.up(run_contracting_path(self.down, blocks))
        features = features.reshape(-1, count, count, features.shape[1], side, side)
        return features.permute(0, 3, 1, 4, 2, 5).flatten(4, 5).flatten(2, 3)


class Wmt(Segmenter):
    def __init__(self, spec: WmtSpec, channels_in: int, channels_out: int, side_px: int) -> None:
        super().__init__()
        self.branches = nn.ModuleDict(
            {
                name: Branch(spec, channels_in, side_px, _BLOCKS_PER_SIDE[name])
                for name in spec.branches
            }
        )
        self.head = nn.Conv2d(spec.widths[0], channels_out, 1)

    def compute_outputs(self, images: Tensor) -> NetworkOutputs:
        first, *others = (branch(images) for branch in self.branches.values())
        features = sum(others, first)
        return NetworkOutputs(self.head(features), features)
