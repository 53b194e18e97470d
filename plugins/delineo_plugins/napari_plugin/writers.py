"""Saving labels, shapes and points in Delineo's formats, on their image's geometry."""

import napari
from napari.layers import Image, Labels, Layer
from napari.utils.notifications import show_warning

import delineo
from delineo_engine.core.errors import InvalidStateError
from delineo_plugins.napari_plugin.image_layers import is_aligned_with, layer_to_image
from delineo_plugins.napari_plugin.link import get_layer_link, get_pyramid_levels
from delineo_plugins.napari_plugin.outline_layers import labels_to_outlines, layer_to_outlines
from delineo_plugins.napari_plugin.to_layers import LayerData


def write_layers(path: str, layers: list[LayerData]) -> list[str]:
    """Write `layers` and return the paths. napari has already confirmed overwriting `path`."""
    outlines = delineo.combine([_convert_layer(Layer.create(*each)) for each in layers])
    result = outlines.write_files(path, overwrite=True)
    for warning in result.warnings:
        show_warning(warning)
    return [str(each) for each in result.paths]


def _convert_layer(layer: Layer) -> delineo.Outlines:
    is_labels = isinstance(layer, Labels)
    if is_labels and (link := get_layer_link(layer)):
        return labels_to_outlines(layer, link.image)
    viewer = napari.current_viewer()
    images = [each for each in viewer.layers if isinstance(each, Image)] if viewer else []
    if (
        is_labels and layer.ndim == 2 and not images
    ):  # With no image open, the labels define the pixel grid.
        return labels_to_outlines(layer, delineo.slide_from_array(get_pyramid_levels(layer)))
    candidates = [
        each
        for each in images
        if (is_aligned_with(layer, each) if is_labels else each.ndim == layer.ndim)
    ]
    image_layer = _choose_equivalent_layer(candidates) or _choose_equivalent_layer(
        [each for each in candidates if each.visible]
    )
    if image_layer is None:
        advice = "Hide all images but that one." if candidates else "Open that image, under it."
        raise InvalidStateError(f"Cannot tell what '{layer.name}' was drawn on. {advice}")
    return layer_to_outlines(layer, image_layer, layer_to_image(image_layer))


def _choose_equivalent_layer(layers: list[Layer]) -> Layer | None:
    """Return a layer (file-backed first) if all share a grid and a transform, or else None."""
    ranked = sorted(layers, key=lambda layer: layer_to_image(layer).path is None)
    are_equivalent = all(
        is_aligned_with(each, ranked[0])
        and layer_to_image(each).shares_grid_with(layer_to_image(ranked[0]))
        for each in ranked[1:]
    )
    return ranked[0] if ranked and are_equivalent else None
