"""Images and outlines as napari's layer data."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from napari.layers import Layer

import delineo
from delineo_engine.core.slides.display import compute_auto_limits
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.core.volumes.window import compute_initial_window
from delineo_plugins.napari_plugin.link import METADATA_KEY, LayerLink

LayerData = tuple[Any, dict[str, Any], str]
LayerTransform = dict[str, Any]
"""The layer arguments that define its data-to-world transform."""

MAX_EDITABLE_PIXEL_COUNT = 25_000_000
"""A larger slide's labels are a pyramid, which napari can show but not paint on."""


def get_image_transform(image: delineo.Image) -> LayerTransform:
    """Return scale and units only: with an oblique affine, napari's brush misses the slice."""
    return {"scale": image.spacing, "units": image.unit} if image.spacing else {}


def get_layer_transform(layer: Layer) -> LayerTransform:
    names = ("scale", "translate", "rotate", "shear", "units")
    return {name: getattr(layer, name) for name in names} | {"affine": layer.affine.affine_matrix}


def build_image_layers(image: delineo.Image, name: str, voxels: Any = None) -> list[LayerData]:
    """One layer, or an additive layer for each channel of a fluorescence slide."""
    slide = image.engine
    if isinstance(slide, Volume) or not slide.named_channels:
        return [build_image_layer(image, name, voxels)]
    layers = []
    for index, channel in enumerate(slide.named_channels):
        levels = replace(image, engine=slide.select_channel(index)).pyramid()
        settings = {
            "rgb": False,
            "blending": "additive",
            "colormap": {"name": channel.colour, "colors": ["#000000", channel.colour]},
            "contrast_limits": channel.contrast_limits or compute_auto_limits(slide, index),
            "visible": channel.visible,
        }
        link, title = LayerLink(image, None, levels[0]), f"{name}: {channel.name}"
        layers.append(_build_layer_data(levels, link, title, settings | get_image_transform(image)))
    return layers


def build_image_layer(image: delineo.Image, name: str, voxels: Any = None) -> LayerData:
    """Build a lazy layer, or an in-memory layer if `voxels` is given."""
    levels = image.pyramid() if voxels is None else [voxels]
    style: dict[str, Any] = {"rgb": image.kind == "slide" and levels[0].ndim == 3}
    if isinstance(volume := image.engine, Volume):
        sample_voxels = (
            np.asarray(levels[0][volume.shape[0] // 2])[None] if voxels is None else voxels
        )
        width, level = compute_initial_window(volume, sample_voxels)
        style["contrast_limits"] = level - width / 2, level + width / 2
        style["colormap"] = "gray_r" if volume.is_inverted else "gray"
    elif volume.channel_count == 1 and volume.dtype != np.uint8:
        style["contrast_limits"] = compute_auto_limits(volume, 0)
    return _build_layer_data(
        levels, LayerLink(image, None, levels[0]), name, style | get_image_transform(image)
    )


def build_outline_layers(
    outlines: delineo.Outlines, name: str, transform: LayerTransform
) -> list[LayerData]:
    """Build a labels layer for each non-overlapping part, then layers for lines and points."""
    image, parts, marks = outlines.image, outlines.without_marks().layers(), outlines.marks
    layers = []
    for part in parts if len(marks) < len(outlines) or not marks else []:
        is_small = image.kind == "volume" or math.prod(image.shape) <= MAX_EDITABLE_PIXEL_COUNT
        levels, names = [part.to_array()] if is_small else part.pyramid(), part.names
        classes = list(dict.fromkeys(names.values()))
        layer_name = f"{name}: {', '.join(classes[:3])}" if len(parts) > 1 else name
        layer_name += " (not reviewed)" * part.is_unreviewed
        # napari shows these for the value under the cursor.
        features = {"index": [0, *names], "class": ["Background", *names.values()]}
        link = LayerLink(image, part, levels[0])
        layers.append(
            _build_layer_data(levels, link, layer_name, {"features": features, **transform})
        )
    return layers + _build_mark_layers(marks, name, transform)


def _build_layer_data(
    levels: list[Any], link: LayerLink, name: str, settings: dict[str, Any]
) -> LayerData:
    is_pyramid = len(levels) > 1
    settings = {
        "name": name,
        "multiscale": is_pyramid,
        "metadata": {METADATA_KEY: link},
        **settings,
    }
    kind = "image" if link.outlines is None else "labels"
    return levels if is_pyramid else levels[0], settings, kind


def _build_mark_layers(
    marks: list[tuple[Any, str]], name: str, transform: LayerTransform
) -> list[LayerData]:
    # napari uses (y, x) order, with the origin at the first pixel's centre.
    components = [
        (shapely.get_coordinates(component)[:, ::-1] - 0.5, label)
        for geometry, label in marks
        for component in shapely.get_parts(geometry)
    ]
    layers: list[LayerData] = []
    if lines := [component for component in components if len(component[0]) > 1]:
        paths, classes = map(list, zip(*lines, strict=True))
        style = {"name": f"{name}: lines", "shape_type": "path", "edge_width": 3}
        layers.append((paths, style | {"features": {"class": classes}} | transform, "shapes"))
    if points := [component for component in components if len(component[0]) == 1]:
        positions, classes = map(list, zip(*points, strict=True))
        style = {"name": f"{name}: points", "features": {"class": classes}}
        layers.append((np.concatenate(positions), style | transform, "points"))
    return layers
