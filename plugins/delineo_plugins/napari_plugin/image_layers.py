"""Converts any napari image layer to a Delineo image. An unknown pixel size stays unknown."""

import re
from typing import NamedTuple

import numpy as np
from napari.layers import Layer

import delineo
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError
from delineo_plugins.napari_plugin.link import get_layer_link, get_pyramid_levels, get_spatial_shape

SPACING_INPUT_KEY = "delineo_typed"
"""The key in a layer's metadata."""


class SpacingInput(NamedTuple):
    """The pixel size and the axis codes that the user entered for a layer, unparsed."""

    size: str = ""
    axes: str = "SPL"


def get_spacing_input(layer: Layer) -> SpacingInput:
    return SpacingInput(*layer.metadata.get(SPACING_INPUT_KEY, ()))


def get_source_image(layer: Layer) -> delineo.Image | None:
    """Return the image that Delineo opened as `layer`, or None if the layer has other data."""
    link = get_layer_link(layer)
    return link.image if link and link.data is get_pyramid_levels(layer)[0] else None


def get_layer_spacing(layer: Layer) -> tuple[float, ...] | None:
    """Return the spacing in axis order: microns in 2D, millimetres in 3D.

    Return None for a scale without a length unit, and for napari's default scale of 1.
    """
    if image := get_source_image(layer):
        return image.spacing
    steps = np.linalg.norm(get_data_to_world_matrix(layer)[:-1, :-1], axis=0)
    if np.allclose(steps, 1) or not all(unit.is_compatible_with("m") for unit in layer.units):
        return None
    target_unit = "um" if layer.ndim == 2 else "mm"
    return tuple(
        float((step * unit).m_as(target_unit))
        for step, unit in zip(steps, layer.units, strict=True)
    )


def layer_to_image(layer: Layer) -> delineo.Image:
    """Wrap `layer` as an image, without reading pixels."""
    if layer.ndim != 2 and (layer.ndim != 3 or layer.rgb):
        raise delineo.DelineoError(
            f"Expected a 2D picture or a grey 3D volume, but '{layer.name}' has the shape "
            f"{get_pyramid_levels(layer)[0].shape}. Split it into layers first."
        )
    spacing_input, source_image = get_spacing_input(layer), get_source_image(layer)
    size = _parse_spacing(spacing_input.size, layer.ndim)
    if source_image and source_image.kind == "slide":
        return source_image.with_mpp(size[0] if size else None)
    if source_image and (source_image.spacing or not size):
        return source_image
    size = size or get_layer_spacing(layer)
    if layer.ndim == 2:
        return delineo.slide_from_array(
            get_pyramid_levels(layer), mpp=(size[0], size[-1]) if size else None
        )
    voxels, modality = get_pyramid_levels(layer)[0], source_image.modality if source_image else None
    return delineo.volume_from_array(
        voxels, spacing_mm=size, axes=spacing_input.axes, modality=modality
    )


def get_data_to_world_matrix(layer: Layer) -> Array:
    """The matrix from the layer's indices to the viewer's coordinates, in the layer's units."""
    origin, *ends = map(layer.data_to_world, np.eye(layer.ndim + 1, layer.ndim, -1))
    matrix = np.eye(layer.ndim + 1)
    matrix[:-1] = np.column_stack([*np.subtract(ends, origin), origin])
    return matrix


def get_layer_to_image_matrix(layer: Layer, image_layer: Layer) -> Array:
    """The matrix from one layer's indices to the other's, by where napari shows them."""
    if layer.ndim != image_layer.ndim:
        raise GeometryError(
            f"'{layer.name}' has {layer.ndim} axes, and '{image_layer.name}' {image_layer.ndim}."
        )
    factors = [
        (1 * layer_unit).m_as(image_unit) if layer_unit.is_compatible_with(image_unit) else 1
        for layer_unit, image_unit in zip(layer.units, image_layer.units, strict=True)
    ]
    return np.linalg.solve(
        get_data_to_world_matrix(image_layer),
        np.diag([*factors, 1]) @ get_data_to_world_matrix(layer),
    )


def is_aligned_with(labels: Layer, image_layer: Layer) -> bool:
    """Return whether the pixel grids coincide. An identity transform needs only equal shapes."""
    if get_spatial_shape(labels) != get_spatial_shape(image_layer):
        return False
    identity = np.eye(labels.ndim + 1)
    return np.allclose(get_data_to_world_matrix(labels), identity) or np.allclose(
        get_layer_to_image_matrix(labels, image_layer), identity, atol=1e-4
    )


def _parse_spacing(text: str, axis_count: int) -> tuple[float, ...] | None:
    try:
        tokens = re.sub(r"[x×]|, ", " ", text).split()
        numbers = tuple(float(token.replace(",", ".")) for token in tokens)
    except ValueError:
        numbers = ()
    if len(numbers) == (1 if axis_count == 2 else 3) or not text.strip():
        return numbers or None
    example = (
        "microns, such as 0.25" if axis_count == 2 else "three millimetres, such as 2.5 0.7 0.7"
    )
    raise delineo.DelineoError(f"Expected the size in {example}, but it is '{text}'.")
