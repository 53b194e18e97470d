"""OME-Zarr through zarr: single images, bioformats2raw collections and plates."""

import hashlib
import json
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import InvalidFileError
from delineo_engine.core.slides.channels import Channel, complete_channels, parse_colour
from delineo_engine.core.slides.slide import (
    DamagedTileError,
    PyramidLevel,
    Slide,
    format_plane_notes,
)
from delineo_engine.core.slides.units import convert_to_microns
from delineo_engine.io.images.dicom.entries import ZARR_METADATA_FILES, find_zarr_metadata

_MIN_TILE_PX, _MAX_TILE_PX = 256, 2048
_MAX_GROUP_DEPTH = 3
"""A plate's rows, wells and fields."""
_FINGERPRINT_FILE_COUNT, _FINGERPRINT_BYTES = 64, 65_536


@dataclass(frozen=True)
class _ZarrTiles:
    arrays: list[Any]
    levels: tuple[PyramidLevel, ...]
    axes: list[str]
    channel_selection: slice
    directory: Path

    def read_tile(self, level: int, column: int, row: int) -> Array:
        tile_w, tile_h = self.levels[level].tile_wh
        selection = {
            "y": slice(row * tile_h, (row + 1) * tile_h),
            "x": slice(column * tile_w, (column + 1) * tile_w),
            "c": self.channel_selection,
        }
        if not self.directory.is_dir():  # zarr would return its fill value for every chunk.
            raise InvalidFileError(
                "The OME-Zarr directory has been moved or deleted. Open it again.", self.directory
            )
        try:
            tile = self.arrays[level][tuple(selection.get(axis, 0) for axis in self.axes)]
        except (ValueError, RuntimeError, OSError, EOFError, zlib.error) as error:
            raise DamagedTileError(str(error)) from error
        axes = [axis for axis in self.axes if axis in selection]
        order = [axes.index(axis) for axis in "yxc" if axis in axes]
        return np.atleast_3d(np.asarray(tile).transpose(order))


def open_slides(path: Path, as_labels: bool) -> list[Slide]:
    """`path` is the store's directory, or the metadata file in it."""
    root = path.parent if path.name in ZARR_METADATA_FILES else path
    if not root.is_dir() or not find_zarr_metadata(str(root)):
        return []
    node = zarr.open(LocalStore(root, read_only=True), mode="r")
    groups = list(_find_image_groups(root, node, 0)) if isinstance(node, zarr.Group) else []
    if not groups:
        raise InvalidFileError(
            f"{root.name} is a Zarr store with no OME 'multiscales' metadata. "
            "Save it as OME-Zarr or OME-TIFF.",
            root,
        )
    return [_open_image_group(root, group) for group in groups]


def _get_ome_attributes(group: zarr.Group) -> dict[str, Any]:
    """From version 0.5 on, they are nested under 'ome'."""
    attributes: dict[str, Any] = group.attrs.asdict()
    return dict(attributes.get("ome", attributes))


def _find_image_groups(root: Path, group: zarr.Group, depth: int) -> Iterator[zarr.Group]:
    if _get_ome_attributes(group).get("multiscales"):
        yield group
    elif depth < _MAX_GROUP_DEPTH:
        directory = root / group.path
        names = [entry.name for entry in directory.iterdir() if find_zarr_metadata(str(entry))]
        for name in sorted(names, key=lambda name: (len(name), name)):
            if isinstance(child := group.get(name), zarr.Group):
                yield from _find_image_groups(root, child, depth + 1)


def _open_image_group(root: Path, group: zarr.Group) -> Slide:
    attributes = _get_ome_attributes(group)
    multiscale = attributes["multiscales"][0]
    arrays: list[Any] = [group[dataset["path"]] for dataset in multiscale["datasets"]]
    axes = _parse_axes(multiscale, arrays[0].ndim)
    names = [axis["name"] for axis in axes]
    sizes = dict(zip(names, arrays[0].shape, strict=True))
    if not {"x", "y"} <= sizes.keys() or arrays[0].dtype.kind not in "buif":
        raise InvalidFileError(
            f"Expected real numbers with x and y axes, but the OME-Zarr holds {arrays[0].dtype} "
            f"with axes {', '.join(names)}.",
            root,
        )
    dtype = np.dtype(np.uint8 if arrays[0].dtype == bool else arrays[0].dtype).newbyteorder("=")
    levels = tuple(_get_level(array, names, (sizes["x"], sizes["y"])) for array in arrays)
    channel_count = sizes.get("c", 1)
    declared_channels = [
        _parse_channel(channel) for channel in attributes.get("omero", {}).get("channels", [])
    ]
    named_channels = complete_channels(
        declared_channels
        if len(declared_channels) == channel_count
        else [Channel()] * channel_count,
        dtype,
    )
    notes = format_plane_notes(
        math.prod(arrays[0].shape) // sizes["x"] // sizes["y"] // channel_count
    )
    directory = (root / group.path).absolute()
    if (directory / "labels").is_dir():
        notes += ("The label images inside the OME-Zarr are not imported.",)
    return Slide(
        source=root,
        fingerprint=_compute_fingerprint(group.path, arrays, root / arrays[-1].path),
        levels=levels,
        tiles=_ZarrTiles(arrays, levels, names, slice(None), directory),
        channel_count=channel_count,
        dtype=dtype,
        stated_mpp_xy=_parse_mpp_xy(multiscale, axes),
        notes=notes,
        named_channels=named_channels,
        channel_tiles=tuple(
            _ZarrTiles(arrays, levels, names, slice(index, index + 1), directory)
            for index in range(len(named_channels))
        ),
        # bioformats2raw numbers its images. Other writers repeat one name under distinct paths.
        image_name=str(multiscale.get("name", "")) if group.path.isdigit() else group.path,
    )


def _parse_axes(multiscale: dict[str, Any], axis_count: int) -> list[dict[str, Any]]:
    """Versions before 0.3 have no axes, 0.3 has names, and 0.6 has coordinate systems."""
    declared_axes = multiscale.get("axes") or list("tczyx"[-axis_count:])
    if systems := multiscale.get("coordinateSystems"):
        output = multiscale["datasets"][0]["coordinateTransformations"][0].get("output")
        output = output.get("name") if isinstance(output, dict) else output
        declared_axes = next(
            (system for system in systems if system["name"] == output), systems[0]
        )["axes"]
    axes = [{"name": axis} if isinstance(axis, str) else axis for axis in declared_axes]
    return [
        axis | {"name": "c" if axis.get("type") == "channel" else axis["name"].lower()}
        for axis in axes
    ]


def _parse_mpp_xy(
    multiscale: dict[str, Any], axes: list[dict[str, Any]]
) -> tuple[float, float] | None:
    """The product of the finest level's scale and of the scale that all levels share."""
    transforms = list(multiscale["datasets"][0].get("coordinateTransformations", []))
    if "coordinateSystems" not in multiscale:  # In 0.6 these lead to other coordinate systems.
        transforms += multiscale.get("coordinateTransformations", [])
    steps = [
        step for transform in transforms for step in transform.get("transformations", [transform])
    ]
    scales = [step["scale"] for step in steps if "scale" in step]
    if not scales:
        return None
    microns = {
        axis["name"]: convert_to_microns(scale, axis.get("unit"))
        for axis, scale in zip(axes, np.prod(scales, axis=0).tolist(), strict=True)
    }
    x, y = microns["x"], microns["y"]
    return (x, y) if x and y else None


def _parse_channel(channel: dict[str, Any]) -> Channel:
    window = channel.get("window") or {}
    start, end = window.get("start"), window.get("end")
    return Channel(
        str(channel.get("label") or ""),
        parse_colour(channel.get("color")),
        None if start is None or end is None else (float(start), float(end)),
        bool(channel.get("active", True)),
    )


def _get_level(array: Any, axes: list[str], finest_wh: tuple[int, int]) -> PyramidLevel:
    """Tiles are aligned with chunks, so that each chunk is decoded once."""
    x, y = axes.index("x"), axes.index("y")
    tile_w, tile_h = (
        min(array.chunks[axis] * math.ceil(_MIN_TILE_PX / array.chunks[axis]), _MAX_TILE_PX)
        for axis in (x, y)
    )
    return PyramidLevel.from_sizes(finest_wh, (array.shape[x], array.shape[y]), (tile_w, tile_h))


def _compute_fingerprint(group_path: str, arrays: list[Any], coarsest_directory: Path) -> str:
    """From the coarsest level's chunks. Attributes are excluded, because viewers rewrite them."""
    files = sorted(
        file
        for file in coarsest_directory.rglob("*")
        if file.name[0] in "0123456789c" and file.is_file()
    )
    properties = [group_path, [array.shape for array in arrays], [f.stat().st_size for f in files]]
    digest = hashlib.sha256(json.dumps(properties).encode())
    for file in files[:: max(len(files) // _FINGERPRINT_FILE_COUNT, 1)]:
        with file.open("rb") as stream:
            digest.update(stream.read(_FINGERPRINT_BYTES))
    return digest.hexdigest()[:32]
