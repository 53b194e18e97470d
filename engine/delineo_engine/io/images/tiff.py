"""TIFF slides through tifffile, which decodes about twice as fast as OpenSlide."""

import math
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import openslide
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, LimitError
from delineo_engine.core.slides.channels import Channel, complete_channels
from delineo_engine.core.slides.icc import attach_icc_profile
from delineo_engine.core.slides.orientation import parse_orientation
from delineo_engine.core.slides.slide import (
    DamagedTileError,
    PyramidLevel,
    Slide,
    StackedTileSource,
    derive_fingerprint,
    format_plane_notes,
)
from delineo_engine.io.files import FileStamp, compute_fingerprint
from delineo_engine.io.images import tiff_decoding, tiff_metadata
from delineo_engine.io.images.bitmap import MAX_UNTILED_PIXELS
from delineo_engine.io.images.tiff_decoding import get_segment_wh
from delineo_engine.io.images.tiff_rows import is_row_per_page, open_row_per_page

_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_COLOUR = (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_SINGLE_SCAN_KINDS = ("svs", "qpi")
"""The further series of these files are always the thumbnail, the label and the macro image."""


class _SegmentReader:
    """Owns the file handles of a TIFF, and of its companion files if it is an OME-TIFF set."""

    def __init__(self, tiff: tifffile.TiffFile) -> None:
        self._tiff = tiff
        self._lock = threading.Lock()
        self._stamps = {tiff.filehandle: FileStamp.from_path(tiff.filehandle.path)}

    def __del__(self) -> None:
        self._tiff.close()

    def register_page(self, page: Any) -> None:
        """Reject a page that is missing, too large to decode or truncated."""
        if page is None:
            raise DelineoError(
                "A channel of the OME-TIFF is missing. Keep all files of the set in one directory."
            )
        file, keyframe = page.parent.filehandle, page.keyframe
        if file not in self._stamps:
            self._stamps[file] = FileStamp.from_path(file.path)
        if math.prod(get_segment_wh(keyframe)) > MAX_UNTILED_PIXELS:
            raise LimitError(
                f"The TIFF holds over {MAX_UNTILED_PIXELS:,} pixels in one tile or strip. "
                "Save it with tiles.",
                MAX_UNTILED_PIXELS,
            )
        ends = np.add(page.dataoffsets, page.databytecounts)
        if len(ends) < math.prod(keyframe.chunked) or ends.max() > self._stamps[file].size:
            raise DelineoError("The file is cut off: its last tiles are missing. Copy it again.")

    def read_segment(self, page: Any, index: int) -> Array:
        file = page.parent.filehandle
        with self._lock:
            file.open()  # tifffile closes companion files once it has read their headers.
            self._stamps[file].check_unchanged(file.fileno())
            file.seek(page.dataoffsets[index])
            data = file.read(page.databytecounts[index])
        try:
            return tiff_decoding.decode_segment(data, page, index)
        except (ValueError, RuntimeError, NotImplementedError) as error:
            raise DamagedTileError(str(error)) from error


@dataclass(frozen=True)
class _PageTiles:
    """A range of samples from one page per pyramid level."""

    reader: _SegmentReader
    pages: list[Any]
    samples: range
    convert: Callable[[Array, Any], Array] | None
    """Maps (samples, keyframe) to pixel values."""
    background: int
    """The value of areas that were never scanned."""

    def read_tile(self, level: int, column: int, row: int) -> Array:
        page = self.pages[level]
        keyframe = page.keyframe
        tile_w, tile_h = get_segment_wh(keyframe)
        column_count = math.ceil(keyframe.imagewidth / tile_w)
        tile_count = column_count * math.ceil(keyframe.imagelength / tile_h)
        is_planar = keyframe.planarconfig == PLANARCONFIG.SEPARATE
        indices = [
            sample * tile_count + row * column_count + column
            for sample in (self.samples if is_planar else [0])
        ]
        if not any(page.databytecounts[index] for index in indices):
            shape = tile_h, tile_w, min(len(self.samples), 3)
            return np.full(shape, self.background, keyframe.dtype)
        segments = [self.reader.read_segment(page, index) for index in indices]
        selection = slice(self.samples.start, self.samples.stop)
        tile = np.dstack(segments) if is_planar else segments[0][..., selection]
        return self.convert(tile, keyframe) if self.convert else tile


def open_slides(path: Path, as_labels: bool) -> list[Slide]:
    """Return [] for vendor TIFFs and Aperio's YCbCr JPEG 2000, which OpenSlide reads."""
    if openslide.OpenSlide.detect_format(path) not in (None, "generic-tiff", "aperio"):
        return []
    with ExitStack() as on_failure:
        tiff = on_failure.enter_context(tifffile.TiffFile(path))
        first = tiff.pages.first
        if first.compression == COMPRESSION.APERIO_JP2000_YCBC:
            return []
        # Every file of an OME-TIFF set opens the whole set, so its first file identifies it.
        first_page = tiff.series[0][0]
        first_file = Path((first if first_page is None else first_page).parent.filehandle.path)
        reader, file_fingerprint = _SegmentReader(tiff), compute_fingerprint(first_file)
        is_aperio = tiff_metadata.read_description(first).startswith("Aperio")
        is_single = as_labels or is_aperio or tiff.series[0].kind in _SINGLE_SCAN_KINDS
        slides, errors = [], []
        for index, ome_pixels in enumerate(
            tiff_metadata.find_ome_pixels(tiff)[: 1 if is_single else None]
        ):
            # The first image keeps the file's fingerprint, under which projects store its work.
            image_fingerprint = (
                derive_fingerprint(file_fingerprint, index) if index else file_fingerprint
            )
            try:
                slides.append(
                    _open_series(
                        path, image_fingerprint, reader, tiff, index, ome_pixels, as_labels
                    )
                )
            except DelineoError as error:
                # Skip an unreadable thumbnail. An unreadable full-resolution scan is an error.
                if not _is_reduced_copy(tiff, index):
                    raise
                errors.append(f"A smaller image in the file is left out. {error}")
        slides[0] = replace(slides[0], notes=(*slides[0].notes, *errors))
        if not first_file.samefile(path):
            slides[0] = replace(slides[0], legacy_fingerprint=compute_fingerprint(path))
        on_failure.pop_all()
    return slides


def _open_series(
    path: Path,
    image_fingerprint: str,
    reader: _SegmentReader,
    tiff: tifffile.TiffFile,
    series_index: int,
    ome_pixels: Any,
    as_labels: bool,
) -> Slide:
    series: Any = tiff.series[series_index]
    keyframe = series.keyframe
    _check_supported(keyframe)
    if not as_labels and is_row_per_page(series):
        return open_row_per_page(path, image_fingerprint, series, series_index)
    is_colour = keyframe.photometric in _COLOUR and keyframe.samplesperpixel >= 3
    page_indices = [0] if is_colour else _find_channel_pages(series)
    if as_labels and (series.axes, len(page_indices), series.dtype) != ("CYX", 3, np.uint8):
        page_indices = [0]
    pages = [[level[index] for level in series.levels] for index in page_indices]
    for channel_pages in pages:
        for page in channel_pages:
            reader.register_page(page)
    sample_count = keyframe.samplesperpixel - sum(
        extra_sample in _ALPHA for extra_sample in keyframe.extrasamples
    )
    is_palette = keyframe.photometric == PHOTOMETRIC.PALETTE and len(pages) == 1 and not as_labels
    is_bytes = is_palette or (keyframe.dtype == bool and not as_labels)
    dtype = np.dtype(np.uint8 if is_bytes else keyframe.dtype)
    notes = format_plane_notes(_count_planes(series) // len(pages))
    channel_count = 3
    named_channels: tuple[Channel, ...] = ()
    if is_colour:
        # A fourth sample that the file does not declare as alpha is data, and may well be zero.
        used_count = 4 if (sample_count, keyframe.samplesperpixel) == (3, 4) else 3
        sources = [_PageTiles(reader, pages[0], range(used_count), _convert_colour, 255)]
        if sample_count > 3:
            notes += (f"Only the red, green and blue of {sample_count} samples are shown.",)
    elif is_palette:
        lookup = partial(_apply_palette, tiff_decoding.read_palette(keyframe))
        sources = [_PageTiles(reader, pages[0], range(1), lookup, 0)]
    else:
        channel_count = len(pages) * sample_count
        if not as_labels:
            first_pages = [channel_pages[0] for channel_pages in pages]
            declared_channels = tiff_metadata.read_channels(
                tiff, first_pages, ome_pixels, channel_count
            )
            named_channels = complete_channels(declared_channels, dtype)
        elif channel_count not in (1, 3):
            notes, channel_count = format_plane_notes(channel_count * _count_planes(series)), 1
        to_grey = None if as_labels else tiff_decoding.convert_to_min_is_black
        background = 255 if channel_count == 3 and not (named_channels or as_labels) else 0
        sources = [
            _PageTiles(reader, channel_pages, range(sample, sample + 1), to_grey, background)
            for channel_pages in pages
            for sample in range(sample_count)
        ][:channel_count]
    # Microscopy software ignores the Orientation tag. Cameras and photo editors apply it.
    is_photo = series.kind in ("generic", "uniform") and len(series.levels) == 1
    slide = Slide(
        source=path,
        fingerprint=image_fingerprint,
        levels=tuple(_get_level(page.keyframe, keyframe) for page in pages[0]),
        tiles=sources[0] if len(sources) == 1 else StackedTileSource(sources),
        channel_count=channel_count,
        dtype=dtype,
        stated_mpp_xy=tiff_metadata.read_mpp_xy(tiff, keyframe, ome_pixels),
        objective_power=tiff_metadata.read_objective_power(keyframe),
        description=tiff_metadata.read_description(keyframe),
        notes=notes,
        named_channels=named_channels,
        channel_tiles=tuple(sources) if named_channels else (),
        image_name=series.name,
        is_auxiliary=_is_reduced_copy(tiff, series_index),
        orientation=parse_orientation(keyframe.tags.valueof("Orientation")) if is_photo else 1,
    )
    return attach_icc_profile(slide, None if as_labels else keyframe.iccprofile)


def _check_supported(keyframe: Any) -> None:
    is_known = keyframe.photometric in (*_GREY, *_COLOUR, PHOTOMETRIC.PALETTE)
    if not is_known or keyframe.dtype is None or keyframe.dtype.kind == "c":
        raise DelineoError("The TIFF is neither RGB nor grey. Save it as RGB.")
    if tiff_decoding.has_raw_ycbcr(keyframe):
        is_plain = keyframe.predictor == 1 and keyframe.planarconfig == PLANARCONFIG.CONTIG
        if keyframe.bitspersample != 8 or (keyframe.is_subsampled and not is_plain):
            raise DelineoError(
                "The TIFF's YCbCr samples are not 8-bit, or are subsampled with a predictor or "
                "in separate planes. Save it as RGB."
            )


def _is_reduced_copy(tiff: tifffile.TiffFile, series_index: int) -> bool:
    """A plain TIFF's later and smaller pages are thumbnails or irregular pyramid levels."""
    first, page = tiff.series[0].keyframe, tiff.series[series_index].keyframe
    area_ratio = first.imagewidth * first.imagelength / (page.imagewidth * page.imagelength)
    return bool(series_index and not tiff.is_ome and (page.is_reduced or area_ratio > 3.5))


def _count_planes(series: Any) -> int:
    """From the shape, because an ImageJ stack of over 4 GB has only one page."""
    keyframe = series.keyframe
    return int(series.size // (keyframe.size // keyframe.imagedepth))


def _find_channel_pages(series: Any) -> list[int]:
    """The index in `series` of each channel's page, at the first focal plane and time point."""
    plane_axes = series.axes.partition("Y")[0]
    if "C" not in plane_axes or series.is_truncated:
        return [0]
    axis = plane_axes.index("C")
    # A series may name the samples of a planar page as its channel axis.
    stride = math.prod(series.shape[axis + 1 :]) // series.keyframe.size
    return [index * stride for index in range(series.shape[axis])] if stride else [0]


def _get_level(keyframe: Any, finest: Any) -> PyramidLevel:
    finest_wh, size_wh = ((frame.imagewidth, frame.imagelength) for frame in (finest, keyframe))
    return PyramidLevel.from_sizes(finest_wh, size_wh, get_segment_wh(keyframe))


def _convert_colour(samples: Array, keyframe: Any) -> Array:
    """Convert to RGB, with fully transparent pixels as white."""
    if tiff_decoding.has_raw_ycbcr(keyframe):
        return tiff_decoding.convert_ycbcr_to_rgb(samples, keyframe)
    if samples.shape[2] == 4 and samples.dtype == np.uint8:
        return np.where(samples[..., 3:] == 0, np.uint8(255), samples[..., :3])
    return samples[..., :3]


def _apply_palette(palette: Array, indices: Array, keyframe: Any) -> Array:
    return np.asarray(palette[indices[..., 0].astype(np.intp)])
