"""OSTransnet's skips: attention between the channels of four scales (CCT), and their gate (CCA)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from delineo_engine.models.networks.blocks import create_conv


class ChannelAttention(nn.Module):
    """Queries come from each scale, and keys and values from all scales. Heads are averaged."""

    def __init__(self, widths: Sequence[int], heads: int) -> None:
        super().__init__()
        self._heads, total = heads, sum(widths)
        self.queries = nn.ModuleList(nn.Linear(w, heads * w, bias=False) for w in widths)
        self.key, self.value = (nn.Linear(total, heads * total, bias=False) for _ in range(2))

    def forward(self, scales: list[Tensor]) -> list[Tensor]:
        """Each is batch x patches x channels."""
        joined = torch.cat(scales, 2)
        key, value = self._split_heads(self.key(joined)), self._split_heads(self.value(joined))
        attended = []
        for tokens, query in zip(scales, self.queries, strict=True):
            # Equation 4 also divides by a constant, which this instance normalisation undoes.
            scores = self._split_heads(query(tokens)).transpose(2, 3) @ key
            weights = functional.layer_norm(scores, [int(n) for n in scores.shape[2:]]).softmax(3)
            attended.append((value @ weights.transpose(2, 3)).mean(1))
        return attended

    def _split_heads(self, tokens: Tensor) -> Tensor:
        _, patches, channels = map(int, tokens.shape)
        return tokens.reshape(-1, patches, self._heads, channels // self._heads).transpose(1, 2)


class _TransformerLayer(nn.Module):
    def __init__(self, widths: Sequence[int], heads: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in widths)
        self.attention = ChannelAttention(widths, heads)
        self.mlps = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(w), nn.Linear(w, 4 * w), nn.GELU(), nn.Linear(4 * w, w))
            for w in widths
        )

    def forward(self, scales: list[Tensor]) -> list[Tensor]:
        attended = self.attention([norm(s) for norm, s in zip(self.norms, scales, strict=True)])
        scales = [tokens + update for tokens, update in zip(scales, attended, strict=True)]
        return [tokens + mlp(tokens) for tokens, mlp in zip(scales, self.mlps, strict=True)]


class ChannelTransformer(nn.Module):
    """The patch size halves at each scale, so that a token covers the same area in all four."""

    def __init__(
        self, widths: Sequence[int], patch: int, patches_a_side: int, layers: int, heads: int
    ) -> None:
        super().__init__()
        self._side = patches_a_side
        self.embed = nn.ModuleList(
            nn.Conv2d(w, w, patch >> level, patch >> level) for level, w in enumerate(widths)
        )
        self.places = nn.ParameterList(torch.zeros(patches_a_side**2, w) for w in widths)
        self.layers = nn.Sequential(*(_TransformerLayer(widths, heads) for _ in range(layers)))
        self.restore = nn.ModuleList(create_conv(w, w, 1, None) for w in widths)
        for stage in self.restore:
            # So that a U-Net which was trained first is unchanged when the transformer joins.
            nn.init.zeros_(stage.get_parameter("1.weight"))

    def forward(self, skips: list[Tensor]) -> list[Tensor]:
        scales = [
            embed(skip).flatten(2).transpose(1, 2) + places
            for embed, skip, places in zip(self.embed, skips, self.places, strict=True)
        ]
        fused = []
        for skip, tokens, restore in zip(skips, self.layers(scales), self.restore, strict=True):
            change = restore(tokens.transpose(1, 2).unflatten(2, (self._side, self._side)))
            fused.append(skip + functional.interpolate(change, skip.shape[2:]))
        return fused


class ChannelCrossAttention(nn.Module):
    """Weighs a skip's channels by its own global means and the decoder's."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_skip, self.from_decoder = (nn.Conv2d(width, width, 1) for _ in range(2))

    def forward(self, skip: Tensor, decoder: Tensor) -> Tensor:
        skip_means, decoder_means = (maps.mean((2, 3), keepdim=True) for maps in (skip, decoder))
        return skip * torch.sigmoid(self.from_skip(skip_means) + self.from_decoder(decoder_means))
