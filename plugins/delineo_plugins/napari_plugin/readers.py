"""napari's File menu: slides, scans, the outlines drawn on them, and the sample."""

from collections.abc import Callable
from pathlib import Path

import napari
from napari.layers import Image, Labels, Layer
from napari.utils.notifications import show_warning

import delineo
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.services import file_inspection
from delineo_engine.services.images import create_demo_slide
from delineo_plugins.napari_plugin import to_layers
from delineo_plugins.napari_plugin.image_layers import get_source_image, layer_to_image
from delineo_plugins.napari_plugin.link import get_layer_link
from delineo_plugins.napari_plugin.to_layers import LayerData

_MAX_IMAGE_COUNT = 32


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """None for a stack of files, a URL, and an N5 or Zarr store that holds no OME image."""
    if isinstance(path, list) or not Path(path).exists() or Path(path).suffix == ".n5":
        return None
    if file_inspection.is_zarr_store(Path(path)):
        try:
            delineo.open_all(path)
        except delineo.DelineoError:
            return None
    return read_layers


def read_layers(path: str) -> list[LayerData]:
    file = Path(path)
    if kind := file_inspection.detect_annotation_kind(file):
        has_own_grid = file_inspection.has_own_grid(file)
        return _load_outline_layers(
            file, kind, delineo.open(file, volume=0) if has_own_grid else None
        )
    first, *others = images = delineo.open_all(file)
    if others:
        return _build_multi_image_layers(images, file)
    if not isinstance(first.engine, Volume):
        if file_inspection.is_label_slide(first.engine):
            return _load_outline_layers(file, "slide", first)
        return _load_image_layers(first)
    voxels = first.to_array()
    if file_inspection.is_label_volume(file, voxels):
        return _load_outline_layers(file, "volume", first)
    return _load_image_layers(first, voxels)


def load_sample_slide() -> list[LayerData]:
    return read_layers(str(create_demo_slide()))


def _build_multi_image_layers(images: list[delineo.Image], source: Path) -> list[LayerData]:
    """Build lazy layers for `images`. Only the first that is not an overview is visible."""
    if len(images) > _MAX_IMAGE_COUNT:
        raise delineo.DelineoError(
            f"Expected at most {_MAX_IMAGE_COUNT} images, but {source.name} holds {len(images)}. "
            "Open fewer at a time, or use Delineo's own window, which lists them."
        )
    primary_image = images[file_inspection.find_primary_index([image.engine for image in images])]
    return [
        (
            data,
            settings | {"visible": image is primary_image and settings.get("visible", True)},
            kind,
        )
        for image in images
        for data, settings, kind in _load_image_layers(image)
    ]


def _load_image_layers(image: delineo.Image, voxels: Array | None = None) -> list[LayerData]:
    name = file_inspection.format_image_name(image.engine)
    for warning in image.warnings:
        show_warning(f"{name}: {warning}")
    return to_layers.build_image_layers(image, name, voxels)


def _load_outline_layers(
    file: Path, kind: str, file_grid: delineo.Image | None = None
) -> list[LayerData]:
    """Load `file` on the open image's grid, or on the file's grid if no image is open."""
    if (layer := _find_reference_layer(kind, file)) is not None:
        image, transform = layer_to_image(layer), to_layers.get_layer_transform(layer)
    elif file_grid:
        image, transform = file_grid, to_layers.get_image_transform(file_grid)
    else:
        raise InvalidStateError(
            f"{file.name} holds outlines. First open the {kind} that they were drawn on."
        )
    outlines = delineo.load(file, image)
    for warning in outlines.warnings:
        show_warning(f"{file.name}: {warning}")
    return to_layers.build_outline_layers(
        outlines, file_inspection.format_file_name(file), transform
    )


def _find_reference_layer(kind: str, file: Path) -> Layer | None:
    """Return the only image layer of `kind`, or else the selected one (or its labels')."""
    if (viewer := napari.current_viewer()) is None:
        return None
    images = [
        layer
        for layer in viewer.layers
        if isinstance(layer, Image)
        and (layer.ndim == 2 if kind == "slide" else layer.ndim == 3 and get_source_image(layer))
    ]
    if _count_images(images) > 1:
        selected = viewer.layers.selection
        linked_images = [
            link.image
            for each in selected
            if isinstance(each, Labels) and (link := get_layer_link(each))
        ]
        images = [
            each for each in images if each in selected or get_source_image(each) in linked_images
        ]
        if _count_images(images) != 1:
            raise InvalidStateError(
                f"Several images are open. Select the one that {file.name} was drawn on."
            )
    return images[0] if images else None


def _count_images(layers: list[Image]) -> int:
    """The channel layers of one slide count as one."""
    return len({id(get_source_image(layer) or layer) for layer in layers})
