"""One tile or strip of a TIFF page: decompression and its photometric interpretation."""

import math
from typing import Any

import numpy as np
import simplejpeg
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TIFF

from delineo_engine.core.arrays import Array

_ADOBE_MARKER_FOR_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_DEFAULT_LUMA_COEFFICIENTS = (299, 1000, 587, 1000, 114, 1000)
_DEFAULT_REFERENCE_BLACK_WHITE = (0, 1, 255, 1, 128, 1, 255, 1, 128, 1, 255, 1)


def get_segment_wh(keyframe: Any) -> tuple[int, int]:
    if keyframe.is_tiled:
        return keyframe.tilewidth, keyframe.tilelength
    return keyframe.imagewidth, min(keyframe.rowsperstrip, keyframe.imagelength)


def has_raw_ycbcr(keyframe: Any) -> bool:
    """Image codecs such as JPEG return RGB. LZW, Deflate and the like return the samples."""
    is_image_codec = keyframe.compression in TIFF.IMAGE_COMPRESSIONS
    return bool(keyframe.photometric == PHOTOMETRIC.YCBCR and not is_image_codec)


def decode_segment(data: bytes, page: Any, index: int) -> Array:
    """Height x width x samples. Raises ValueError or RuntimeError for corrupt `data`."""
    keyframe = page.keyframe
    if keyframe.compression == COMPRESSION.JPEG and keyframe.bitspersample == 8:
        return _decode_jpeg(data, page)
    if has_raw_ycbcr(keyframe) and keyframe.is_subsampled:
        return _decode_subsampled(data, keyframe)
    return np.asarray(keyframe.decode(data, index, jpegtables=page.jpegtables)[0][0])


def convert_ycbcr_to_rgb(ycbcr: Array, keyframe: Any) -> Array:
    """By section 21 of TIFF 6.0, for 8-bit samples."""
    red, green, blue = _read_rationals(keyframe, "YCbCrCoefficients", _DEFAULT_LUMA_COEFFICIENTS)
    reference = _read_rationals(keyframe, "ReferenceBlackWhite", _DEFAULT_REFERENCE_BLACK_WHITE)
    black, white = reference[::2], reference[1::2]
    scale = np.array([255, 127, 127], np.float32) / (white - black)
    y, cb, cr = np.moveaxis((ycbcr[..., :3] - black) * scale, 2, 0)
    r, b = y + cr * (2 - 2 * red), y + cb * (2 - 2 * blue)
    rgb = np.dstack([r, (y - red * r - blue * b) / green, b])
    return np.asarray(np.clip(rgb + 0.5, 0, 255), np.uint8)


def convert_to_min_is_black(samples: Array, keyframe: Any) -> Array:
    """Inverts MinIsWhite, and stretches samples of under 8 bits to bytes."""
    maximum = 2**keyframe.bitspersample - 1
    if samples.dtype.kind == "b":
        samples = samples.astype(np.uint8)
    if keyframe.photometric == PHOTOMETRIC.MINISWHITE:
        samples = {"u": maximum, "i": -1, "f": 1}[samples.dtype.kind] - samples
    return (samples * (255 / maximum)).round().astype(np.uint8) if maximum < 255 else samples


def read_palette(keyframe: Any) -> Array:
    """Entries x RGB bytes. Some writers store 8-bit values in the 16-bit table."""
    colormap = keyframe.colormap.T
    return np.asarray(colormap >> 8 if colormap.max() > 255 else colormap, np.uint8)


def _read_rationals(keyframe: Any, tag: str, default: tuple[int, ...]) -> Array:
    values = np.ravel(keyframe.tags.valueof(tag, default)).astype(np.float32)
    return values[::2] / values[1::2] if len(values) == len(default) else values


def _decode_subsampled(data: bytes, keyframe: Any) -> Array:
    """Each data unit is a block of luma samples, followed by one Cb and one Cr sample."""
    unit_w, unit_h = keyframe.subsampling or (2, 2)
    unit_count, luma_count = math.ceil(get_segment_wh(keyframe)[0] / unit_w), unit_w * unit_h
    samples = np.frombuffer(TIFF.DECOMPRESSORS[keyframe.compression](data), np.uint8)
    units = samples.reshape(-1, unit_count, luma_count + 2)
    row_count = len(units) * unit_h
    last_strip_height = keyframe.imagelength % get_segment_wh(keyframe)[1]
    if row_count < get_segment_wh(keyframe)[1] and not 0 <= row_count - last_strip_height < unit_h:
        raise ValueError("a tile has the wrong size")
    luma = units[..., :-2].reshape(-1, unit_count, unit_h, unit_w).swapaxes(1, 2)
    chroma = units[..., -2:].repeat(unit_h, axis=0).repeat(unit_w, axis=1)
    width, height = get_segment_wh(keyframe)
    return np.dstack([luma.reshape(row_count, -1), chroma])[:height, :width]


def _decode_jpeg(data: bytes, page: Any) -> Array:
    """tifffile's decoder silently fills a corrupt tile with grey."""
    keyframe = page.keyframe
    is_colour = keyframe.samplesperpixel > 1 and keyframe.planarconfig == PLANARCONFIG.CONTIG
    marker = _ADOBE_MARKER_FOR_RGB if is_colour and keyframe.photometric == PHOTOMETRIC.RGB else b""
    stream = data[:2] + marker + (page.jpegtables or b"")[2:-2] + data[2:]
    height, width, _, _ = simplejpeg.decode_jpeg_header(stream)
    if width != get_segment_wh(keyframe)[0] or height > get_segment_wh(keyframe)[1]:
        raise ValueError("a tile has the wrong size")
    return np.asarray(simplejpeg.decode_jpeg(stream, "RGB" if is_colour else "GRAY", strict=True))
