"""Converts any napari labels, shapes or points layer to Delineo outlines."""

from collections.abc import Iterator

import numpy as np
import shapely
from napari.layers import Labels, Layer, Points

import delineo
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError, InvalidStateError
from delineo_engine.core.slides.shapes import Geometry
from delineo_plugins.napari_plugin.image_layers import get_layer_to_image_matrix, is_aligned_with
from delineo_plugins.napari_plugin.link import get_layer_link, get_pyramid_levels, get_spatial_shape

_NAME_COLUMNS = ("class", "name")
_DEFAULT_CLASS_NAME = "Region"


def layer_to_outlines(layer: Layer, image_layer: Layer, image: delineo.Image) -> delineo.Outlines:
    """`image` is the one that `image_layer` shows."""
    if not isinstance(layer, Labels):
        return _convert_shapes(layer, image_layer, image)
    if not is_aligned_with(layer, image_layer):
        raise GeometryError(
            f"'{layer.name}' does not lie on '{image_layer.name}' pixel for pixel. Their shapes "
            f"are {get_spatial_shape(layer)} and {get_spatial_shape(image_layer)}, "
            "and they must share one scale."
        )
    return labels_to_outlines(layer, image)


def labels_to_outlines(layer: Labels, image: delineo.Image) -> delineo.Outlines:
    """Convert `layer`. Unedited parts of a linked layer retain their geometry and provenance."""
    data, link = get_pyramid_levels(layer)[0], get_layer_link(layer)
    if link and link.outlines is not None:
        if not layer.multiscale:
            return link.outlines.on(image).edited(data)
        if link.data is data:
            return link.outlines.on(image)
    values = layer.features["index"] if "index" in layer.features else range(len(layer.features))
    names = {
        int(v): name for v, name in zip(values, _get_class_names(layer), strict=False) if v and name
    }
    # A name that several values share is a nucleus type, not a class with one label value.
    has_unique_names = image.kind == "volume" or len(set(names.values())) == len(names)
    return delineo.outlines_from_array(data, image, names=names if has_unique_names else None)


def compute_bounding_region(shapes: Layer, image_layer: Layer) -> list[float]:
    """Return the bounding box of `shapes` in image indices, x first, for `delineo.segment`."""
    if not len(shapes.data):
        raise InvalidStateError(f"Nothing is drawn in '{shapes.name}'. Draw the region first.")
    points = _transform_points(
        np.concatenate(shapes.data), get_layer_to_image_matrix(shapes, image_layer)
    )
    low, high = np.floor(points.min(axis=0) + 0.5), np.floor(points.max(axis=0) + 1.5)
    return [*low[::-1].tolist(), *high[::-1].tolist()]


def _convert_shapes(layer: Layer, image_layer: Layer, image: delineo.Image) -> delineo.Outlines:
    shapes = _iter_shapes(layer, get_layer_to_image_matrix(layer, image_layer))
    if image.kind == "slide":
        return delineo.outlines_from_shapes(
            [(_build_geometry(p, kind), n) for p, kind, n in shapes], image
        )
    masks: dict[str, Array] = {}
    for points, kind, name in shapes:
        constant_axes = np.flatnonzero(np.ptp(points, axis=0) < 0.01)
        if kind != "polygon" or not constant_axes.size:
            raise GeometryError(
                f"On a volume, each shape must enclose an area within one slice, "
                f"and one in '{layer.name}' does not."
            )
        planes = np.moveaxis(
            masks.setdefault(name, np.zeros(image.shape, bool)), constant_axes[0], 0
        )
        if not 0 <= (k := round(points[0, constant_axes[0]])) < len(planes):
            raise GeometryError(f"A shape in '{layer.name}' lies outside the volume.")
        outline = _build_geometry(np.delete(points, constant_axes[0], axis=1), kind)
        plane = delineo.slide_from_array(planes[k])
        planes[k] |= delineo.outlines_from_shapes([(outline, name)], plane).to_array() > 0
    parts = [delineo.outlines_from_array(m, image, names={1: name}) for name, m in masks.items()]
    if not parts:
        raise InvalidStateError(f"Nothing is drawn in '{layer.name}'.")
    return delineo.combine(parts)


def _iter_shapes(layer: Layer, matrix: Array) -> Iterator[tuple[Array, str, str]]:
    """Yield each shape's vertices in image indices, kind ('polygon', 'path', 'point') and class."""
    kinds = ["point"] * len(layer.data) if isinstance(layer, Points) else layer.shape_type
    names = _get_class_names(layer) or [_DEFAULT_CLASS_NAME] * len(kinds)
    for points, kind, name in zip(layer.data, kinds, names, strict=True):
        if kind == "ellipse":  # Given by the corners of its box.
            angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
            half_sides = (points[[1, 3]] - points[0]) / 2
            unit_circle = np.column_stack([np.cos(angles), np.sin(angles)])
            points = points.mean(axis=0) + unit_circle @ half_sides
        geometry_kind = {"line": "path", "path": "path", "point": "point"}.get(kind, "polygon")
        yield (
            _transform_points(np.atleast_2d(points), matrix),
            geometry_kind,
            name or _DEFAULT_CLASS_NAME,
        )


def _build_geometry(points_yx: Array, kind: str) -> Geometry:
    xy = points_yx[:, ::-1] + 0.5  # The origin moves from pixel centre to pixel corner.
    return {"point": shapely.Point, "path": shapely.LineString}.get(kind, shapely.Polygon)(xy)


def _transform_points(points: Array, matrix: Array) -> Array:
    return np.asarray(points @ matrix[:-1, :-1].T + matrix[:-1, -1])


def _get_class_names(layer: Layer) -> list[str]:
    """Return the class name of each feature row, or [] if there is no name column."""
    for column in _NAME_COLUMNS:
        if column in layer.features:
            return [name if isinstance(name, str) else "" for name in layer.features[column]]
    return []
