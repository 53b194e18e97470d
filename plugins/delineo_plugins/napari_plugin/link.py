"""The link from a layer to the Delineo image and outlines that it was created from."""

from dataclasses import dataclass
from typing import Any, Self

from napari.layers import Layer

import delineo

METADATA_KEY = "delineo"
"""The key of the `LayerLink` in a layer's metadata."""


@dataclass(frozen=True, eq=False)
class LayerLink:
    image: delineo.Image
    outlines: delineo.Outlines | None
    data: Any
    """The layer's original level 0. Other plugins copy metadata to layers with other data."""

    def __repr__(self) -> str:
        return repr(self.image if self.outlines is None else self.outlines)

    def __deepcopy__(self, _: object) -> Self:
        """Return self: the link is immutable and holds open files."""
        return self


def get_layer_link(layer: Layer) -> LayerLink | None:
    """Return the link of an image or labels layer, or None if its shape is not the image's."""
    link = layer.metadata.get(METADATA_KEY)
    return (
        link
        if isinstance(link, LayerLink) and link.image.shape == get_spatial_shape(layer)
        else None
    )


def get_pyramid_levels(layer: Layer) -> list[Any]:
    return list(layer.data) if layer.multiscale else [layer.data]


def get_spatial_shape(layer: Layer) -> tuple[int, ...]:
    """Return the shape of level 0 without the RGB axis."""
    return tuple(get_pyramid_levels(layer)[0].shape[: layer.ndim])
