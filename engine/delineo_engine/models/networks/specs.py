"""What a card's `network` table may say. This module alone does not need torch."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, TypeAdapter, model_validator

from delineo_engine.core.validation import Strict

_Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=2, max_length=5)]
_Dropout = Annotated[float, Field(ge=0, lt=1)]
_Encoder = Annotated[
    str,
    Field(pattern=r"^[\w.-]+(@[\w.-]+)?$", description="A timm model's name, and any @revision"),
]
"""With no colon or slash, so a card cannot make timm fetch a repository's settings."""
Activation = Literal["relu", "elu"]


class StudentSpec(Strict):
    """A timm encoder cut after stride 16, and the decoder's widths from coarse to fine."""

    architecture: Literal["student"]
    encoder: _Encoder
    decoder_widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
    context_dilations: tuple[PositiveInt, ...] = Field(
        default=(), description="A residual convolution at stride 16 for each"
    )


class TfssSpec(Strict):
    architecture: Literal["tfss"]
    encoder: _Encoder
    encoder_layers: PositiveInt | None = Field(default=None, description="The first ones; or all")
    patch_px: Literal[8, 16] = 16
    decoder: Literal["mask", "linear"] = "mask"
    decoder_layers: PositiveInt = 2
    detail_width: int = Field(default=64, ge=0, multiple_of=2, description="0 omits the branch")


class WmtSpec(Strict):
    architecture: Literal["wmt"]
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=2, max_length=4)]
    heads: PositiveInt = 8
    gates: bool = True
    branches: tuple[Literal["whole", "coarse", "fine"], ...] = Field(
        default=("coarse", "fine"), min_length=1
    )

    @model_validator(mode="after")
    def _check_widths(self) -> Self:
        if any(width % (2 * self.heads) for width in self.widths[1:]):
            raise ValueError("every width after the first must be a multiple of twice the heads")
        return self


class OsTransnetSpec(Strict):
    architecture: Literal["ostransnet"]
    widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (64, 128, 256, 512)
    encoder: _Encoder | None = Field(default=None, description="In place of the U-Net's own")
    layers: PositiveInt = 4
    heads: PositiveInt = 4
    boundary_block: bool = True


class PspNetSpec(Strict):
    architecture: Literal["pspnet"]
    encoder: _Encoder
    stages: Literal[3, 4] = Field(default=4, description="The last holds most of the weights")
    width: PositiveInt = 512
    bins: tuple[PositiveInt, ...] = Field(default=(1, 2, 3, 6), min_length=1)
    dropout: _Dropout = 0.1


class PlainSpec(Strict):
    """The networks that need only a width for each level, from fine to coarse."""

    architecture: Literal["unet", "segnet", "multiresunet"]
    widths: _Widths
    activation: Activation = "relu"
    dropout: _Dropout = 0.0


class RefineNetSpec(Strict):
    architecture: Literal["refinenet"]
    encoder: _Encoder
    width: PositiveInt = 256
    activation: Activation = "relu"
    dropout: _Dropout = 0.0


Spec = StudentSpec | TfssSpec | WmtSpec | OsTransnetSpec | PspNetSpec | PlainSpec | RefineNetSpec
_SPECS: TypeAdapter[Spec] = TypeAdapter(Annotated[Spec, Field(discriminator="architecture")])


def parse_network_spec(table: Mapping[str, Any]) -> Spec:
    """Raises pydantic's ValidationError."""
    return _SPECS.validate_python({"architecture": "student", **table})
