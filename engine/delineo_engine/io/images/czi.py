"""Zeiss CZI through czifile. Each scene is a slide, with its origin at the scene's corner."""

import math
import struct
import threading
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import czifile
import numpy as np
from defusedxml import ElementTree

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, InvalidFileError
from delineo_engine.core.slides.channels import Channel, complete_channels, parse_colour
from delineo_engine.core.slides.slide import (
    DamagedTileError,
    PyramidLevel,
    Slide,
    StackedTileSource,
    derive_fingerprint,
    format_plane_notes,
)
from delineo_engine.io.files import FileStamp, compute_fingerprint

_TILE_PX = 1024
_CACHED_SUBBLOCK_COUNT = 8
"""A subblock spans several tiles, and JPEG XR is slow to decode."""
_SPATIAL_DIMENSIONS = "YXS"


class _SubblockReader:
    """Owns the file, which czifile does not read from several threads at once."""

    def __init__(self, czi: czifile.CziFile, path: Path) -> None:
        self._czi, self._path, self._stamp = czi, path.absolute(), FileStamp.from_path(path)
        self._lock = threading.Lock()
        czi.maxcache = _CACHED_SUBBLOCK_COUNT

    def __del__(self) -> None:
        self._czi.close()

    def read_subblock(self, entry: Any) -> tuple[Array, Array | None]:
        """Height x width x samples of its first plane, and the mask of valid pixels if any."""
        try:
            with self._lock:
                self._stamp.check_unchanged(self._path)
                subblock = entry.read_segment_data(self._czi)
                pixels, mask = subblock.data(), subblock.mask()
        except (ValueError, RuntimeError, OSError, AttributeError, struct.error) as error:
            raise DamagedTileError(str(error)) from error
        plane = tuple(slice(None) if name in _SPATIAL_DIMENSIONS else 0 for name in entry.dims)
        return pixels[plane][..., :3], mask


@dataclass(frozen=True)
class _Mosaic:
    """The subblocks of one channel at one pyramid level, in drawing order."""

    entries: list[Any]
    boxes_xyxy: Array
    """In the level's own pixels, from the scene's corner."""


@dataclass(frozen=True)
class _MosaicTiles:
    reader: _SubblockReader
    mosaics: list[_Mosaic]
    background: Array
    """One pixel of the area between subblocks."""

    def read_tile(self, level: int, column: int, row: int) -> Array:
        mosaic = self.mosaics[level]
        tile = np.tile(self.background, (_TILE_PX, _TILE_PX, 1))
        boxes = mosaic.boxes_xyxy - np.multiply((column, row, column, row), _TILE_PX)
        overlaps = (boxes[:, :2] < _TILE_PX).all(axis=1) & (boxes[:, 2:] > 0).all(axis=1)
        for index in np.flatnonzero(overlaps):
            pixels, mask = self.reader.read_subblock(mosaic.entries[index])
            left, top = boxes[index, :2]
            crop = np.s_[max(-top, 0) : _TILE_PX - top, max(-left, 0) : _TILE_PX - left]
            height, width = (pixels := pixels[crop]).shape[:2]
            target = tile[max(top, 0) :, max(left, 0) :][:height, :width]
            is_valid = True if mask is None else mask[crop][:height, :width, None]
            np.copyto(target, pixels, where=is_valid)
        return tile


def open_slides(path: Path, as_labels: bool) -> list[Slide]:
    with ExitStack() as on_failure:
        czi = on_failure.enter_context(czifile.CziFile(path, squeeze=False))
        if any(entry.file_part for entry in czi.subblock_directory):
            raise InvalidFileError(
                "The CZI is split into several files. Save it as one file in ZEN.", path
            )
        metadata = ElementTree.fromstring(czi.metadata() or "<ImageDocument/>")
        reader, file_fingerprint = _SubblockReader(czi, path), compute_fingerprint(path)
        slides = [
            _open_scene(path, file_fingerprint, reader, czi, index, metadata)
            for index in czi.scenes
        ]
        on_failure.pop_all()
    return slides


def _open_scene(
    path: Path,
    file_fingerprint: str,
    reader: _SubblockReader,
    czi: czifile.CziFile,
    scene_index: int,
    metadata: Any,
) -> Slide:
    scene = czi.scenes[scene_index]
    first_plane = {
        name: start
        for name, start in zip(scene.dims, scene.start, strict=True)
        if name not in f"C{_SPATIAL_DIMENSIONS}"
    }
    notes = format_plane_notes(math.prod(scene.sizes[name] for name in first_plane))
    subblocks = _group_subblocks(scene, first_plane)
    channel_indices = sorted(subblocks[1])
    pixel_types = [subblocks[1][index][0].pixel_type for index in channel_indices]
    declared_channels = [_read_channel(metadata, i, subblocks[1][i][0]) for i in channel_indices]
    is_colour = any(pixel_type.samples > 1 for pixel_type in pixel_types)
    if is_colour and len(channel_indices) > 1:
        notes += (f"Only the first of {len(channel_indices)} colour channels is shown.",)
        channel_indices, pixel_types, declared_channels = (
            channel_indices[:1],
            pixel_types[:1],
            declared_channels[:1],
        )
        is_colour = pixel_types[0].samples > 1
    dtype = np.result_type(*(pixel_type.dtype for pixel_type in pixel_types))
    if dtype.kind == "c":
        raise InvalidFileError(
            "The CZI holds complex numbers. Export it as real values from ZEN.", path
        )
    named_channels = () if is_colour else complete_channels(declared_channels, dtype)
    channel_count = 3 if is_colour else len(channel_indices)
    is_rgb = channel_count == 3 and not named_channels
    white = _get_max_value(metadata, dtype)
    background = np.full(3 if is_colour else 1, white if is_rgb else 0, dtype)
    x, y, width, height = scene.bbox
    # A level that lacks a channel would show it as background.
    downsamples = sorted(
        downsample for downsample in subblocks if set(channel_indices) <= set(subblocks[downsample])
    )
    sources = [
        _MosaicTiles(
            reader,
            [
                _build_mosaic(subblocks[downsample][index], (x, y), downsample)
                for downsample in downsamples
            ],
            background,
        )
        for index in channel_indices
    ]
    is_only_scene = len(czi.scenes) == 1
    scene_element = metadata.find(f".//Dimensions/S/Scenes/Scene[@Index='{scene_index}']")
    return Slide(
        source=path,
        fingerprint=(
            file_fingerprint if is_only_scene else derive_fingerprint(file_fingerprint, scene_index)
        ),
        legacy_fingerprint=None if is_only_scene else file_fingerprint,
        levels=tuple(
            PyramidLevel(
                (max(width // downsample, 1), max(height // downsample, 1)),
                (_TILE_PX, _TILE_PX),
                downsample,
            )
            for downsample in downsamples
        ),
        tiles=sources[0] if len(sources) == 1 else StackedTileSource(sources),
        channel_count=channel_count,
        dtype=dtype,
        stated_mpp_xy=scene.mpp,
        objective_power=scene.objective.get("NominalMagnification"),
        notes=notes,
        named_channels=named_channels,
        channel_tiles=tuple(sources) if named_channels else (),
        image_name=scene.name if scene_element is None else scene_element.get("Name", scene.name),
    )


def _group_subblocks(scene: Any, first_plane: dict[str, int]) -> dict[int, dict[int, list[Any]]]:
    """The directory entries of `first_plane`, by integer downsample and by channel index.

    czifile splits a pyramid level into several where the sizes of its edge subblocks are rounded.
    """
    groups: dict[int, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for level in scene.levels:
        for entry in level.directory_entries:
            starts = dict(zip(entry.dims, entry.start, strict=True))
            if any(starts.get(name, start) != start for name, start in first_plane.items()):
                continue
            stored, size = max(
                (entry.stored_shape[axis], entry.shape[axis])
                for axis in map(entry.dims.index, "XY")
            )
            if level is scene and stored != size:
                raise DelineoError(
                    "The CZI stores its pixels at another resolution than it states, as "
                    "unprocessed Airyscan and PALM data do. Process it in ZEN first."
                )
            groups[round(size / stored)][starts.get("C", 0)].append(entry)
    return groups


def _build_mosaic(entries: list[Any], origin_xy: tuple[int, int], downsample: int) -> _Mosaic:
    entries = sorted(entries, key=lambda entry: entry.mosaic_index)
    boxes = []
    for entry in entries:
        axes = [entry.dims.index(name) for name in "XY"]
        corner = np.round((np.take(entry.start, axes) - origin_xy) / downsample)
        boxes.append([*corner, *(corner + np.take(entry.stored_shape, axes))])
    return _Mosaic(entries, np.array(boxes, int))


def _get_max_value(metadata: Any, dtype: np.dtype[Any]) -> int:
    """Return the maximum for the camera's bit depth, which is often 12 or 14."""
    bit_count = int(metadata.findtext(".//Information/Image/ComponentBitCount") or 64)
    return 1 if dtype.kind == "f" else int(min(2**bit_count - 1, np.iinfo(dtype).max))


def _read_channel(metadata: Any, index: int, entry: Any) -> Channel:
    """Both lists of channels are in index order. Their Id attributes need not agree."""
    elements = [
        element
        for parent in ("DisplaySetting", "Information/Image/Dimensions")
        for element in metadata.findall(f".//{parent}/Channels/Channel")[index : index + 1]
    ]

    def find_text(tag: str) -> str:
        return next(
            filter(None, (element.get(tag) or element.findtext(tag) for element in elements)), ""
        )

    limits = None
    if find_text("High") and entry.pixel_type.dtype.kind == "u":
        # Low and High are fractions of the pixel type's range.
        maximum = np.iinfo(entry.pixel_type.dtype).max
        limits = float(find_text("Low") or 0) * maximum, float(find_text("High")) * maximum
    colour = "" if find_text("ColorMode") == "None" else parse_colour(find_text("Color"))
    return Channel(find_text("Name"), colour, limits, find_text("IsSelected") != "false")
