"""Label TIFFs with one channel for each class, as QuPath and training pipelines write them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import InvalidFileError
from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX
from delineo_engine.core.slides.slide import Slide
from delineo_engine.io.images.array_slide import create_array_slide
from delineo_engine.io.images.bitmap import MAX_UNTILED_PIXELS
from delineo_engine.io.images.validation import translate_read_errors

_BLOCK_PX = 2048
_MAX_CHANNEL_COUNT = 256
_UNSPECIFIED_AXES = "QI"


@dataclass(frozen=True)
class LabelChannels:
    images: dict[str, Slide]
    """One single-channel label image for each class name."""
    warnings: list[str]


class _Channel:
    """A lazy rows x columns view of one channel, on the first focal plane and time point."""

    def __init__(self, array: Any, axes: str, axis: str, index: int) -> None:
        self._array, self._axes, self._indices = array, axes, {axis: index}
        self.shape = tuple(array.shape[axes.index(axis_name)] for axis_name in "YX")
        self.dtype = array.dtype

    def __getitem__(self, window: tuple[slice, slice]) -> Array:
        indices = {**self._indices, "Y": window[0], "X": window[1]}
        return np.asarray(self._array[tuple(indices.get(axis, 0) for axis in self._axes)])


def has_label_channels(path: Path) -> bool:
    with open_label_channels(path) as channels:
        return channels is not None


@contextmanager
def open_label_channels(path: Path) -> Iterator[LabelChannels | None]:
    """Yield None for an image with one label a pixel, which is a number or a colour."""
    with translate_read_errors(path, "TIFF"):
        with path.open("rb") as file:
            is_tiff = file.read(2) in (b"II", b"MM")
        tiff = tifffile.TiffFile(path) if is_tiff else None
    if tiff is None:
        yield None
        return
    with tiff:
        with translate_read_errors(path, "TIFF"):
            channels = _find_channels(path, tiff)
        yield channels


def _find_channels(path: Path, tiff: tifffile.TiffFile) -> LabelChannels | None:
    series = tiff.series[0]
    sizes = {axis: size for axis, size in zip(series.axes, series.shape, strict=True) if size > 1}
    axis = next((axis_name for axis_name in f"C{_UNSPECIFIED_AXES}S" if axis_name in sizes), None)
    is_colour = series.keyframe.photometric in (2, 6)  # RGB or YCbCr
    if axis is None or (is_colour and sizes.get("S") == 3 and series.dtype == np.uint8):
        return None
    axes = series.axes
    if axes == "QYX" and series.shape[2] < min(series.shape[:2]) // 8:
        axes = "YXQ"  # tifffile stores a rows x columns x classes array as one page a row.
    channel_count = series.shape[axes.index(axis)]
    if channel_count > _MAX_CHANNEL_COUNT or np.prod(series.keyframe.chunks) > MAX_UNTILED_PIXELS:
        raise InvalidFileError(
            f"Expected at most {_MAX_CHANNEL_COUNT} channels and {MAX_UNTILED_PIXELS:,} values a "
            f"tile or strip, but {path.name} has the shape {series.shape}.",
            path,
        )
    array = _open_array(series)
    channels = [_Channel(array, axes, axis, index) for index in range(channel_count)]
    if axis == "S" and _is_colour_with_alpha(series.keyframe, channels):
        return None
    if channel_count == 3 and all((block == block[0]).all() for block in _read_blocks(channels)):
        return None
    names, warnings = read_channel_names(tiff, channel_count), []
    if axis in _UNSPECIFIED_AXES:
        warnings.append(f"The {channel_count} layers of the TIFF were read as one class each.")
    if (
        plane_count := np.prod(
            [n for axis_name, n in sizes.items() if axis_name not in f"YX{axis}"]
        )
        - 1
    ):
        warnings.append(f"Skipped planes after the first: {plane_count:.0f}.")
    if names[0].strip("*").lower() == "background" or (not names[0] and _is_one_hot(channels)):
        warnings.append("The first channel is the background, and was skipped.")
        names = [name or f"{UNNAMED_CLASS_PREFIX} {value}" for value, name in enumerate(names)][1:]
        channels = channels[1:]
    images: dict[str, Slide] = {}
    for number, (name, channel) in enumerate(zip(names, channels, strict=True), 1):
        name = f"{name} ({number})" if name in images else name or f"Channel {number}"
        images[name] = replace(create_array_slide([channel], path.name), source=path)
    return LabelChannels(images, warnings)


def _open_array(series: Any) -> Any:
    if series.size <= MAX_UNTILED_PIXELS:
        return series.asarray()
    import zarr

    return zarr.open_array(series.aszarr(level=0), mode="r")


def _read_blocks(channels: list[_Channel]) -> Iterator[Array]:
    """Yield channels x rows x columns."""
    height, width = channels[0].shape
    side = _BLOCK_PX if len(channels) <= 16 else _BLOCK_PX // 4
    for y in range(0, height, side):
        for x in range(0, width, side):
            yield np.stack([channel[y : y + side, x : x + side] for channel in channels])


def _is_colour_with_alpha(page: Any, channels: list[_Channel]) -> bool:
    """tifffile tags any four channels as RGBA. Real colour is visible: it has alpha above zero."""
    if page.extrasamples not in ((1,), (2,)) or len(channels) not in (2, 4):
        return False
    counts = np.zeros(2, int)
    for block in _read_blocks(channels):
        counts += np.bincount(block[-1][block[:-1].any(axis=0)] != 0, minlength=2)
    return bool(counts[1] > counts[0])


def _is_one_hot(channels: list[_Channel]) -> bool:
    """Return whether the first channel is nonzero exactly where all others are zero."""
    return all(((b[0] != 0) != b[1:].any(axis=0)).all() for b in _read_blocks(channels))


def read_channel_names(tiff: tifffile.TiffFile, channel_count: int) -> list[str]:
    """Return the names in the OME or ImageJ metadata, with '' where there is none."""
    names = (tiff.imagej_metadata or {}).get("Labels", [])
    if tiff.ome_metadata:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        names = [channel.get("Name", "") for channel in pixels.findall("{*}Channel")]
    if not isinstance(names, list) or len(names) < channel_count:
        return [""] * channel_count
    return [name.partition("\n")[0].strip() for name in names[:channel_count]]
