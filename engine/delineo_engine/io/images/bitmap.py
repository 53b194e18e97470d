"""PNG, JPEG, BMP and WebP images, which can only be decoded whole."""

import struct
import threading
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import LimitError
from delineo_engine.core.slides.icc import attach_icc_profile
from delineo_engine.core.slides.orientation import parse_orientation
from delineo_engine.core.slides.slide import (
    DamagedTileError,
    PyramidLevel,
    Slide,
    format_plane_notes,
)
from delineo_engine.io.files import FileStamp, compute_fingerprint

MAX_UNTILED_PIXELS = 150_000_000
_TILE_PX = 512
_GREY_DTYPES = {"1": np.uint8, "L": np.uint8, "I;16": np.uint16, "I": np.int32, "P": np.uint8}

Image.MAX_IMAGE_PIXELS = None  # `MAX_UNTILED_PIXELS` applies instead, with a clearer message.


class BitmapTiles:
    def __init__(self, path: Path, is_colour: bool, as_labels: bool) -> None:
        self._as_labels = as_labels
        self._path, self._is_colour, self._stamp = path, is_colour, FileStamp.from_path(path)
        self._lock = threading.Lock()
        self._pixels: Array | None = None

    def read_tile(self, level: int, column: int, row: int) -> Array:
        with self._lock:
            if self._pixels is None:
                self._pixels = self._decode_pixels()
        top, left = row * _TILE_PX, column * _TILE_PX
        return self._pixels[top : top + _TILE_PX, left : left + _TILE_PX].copy()

    def _decode_pixels(self) -> Array:
        try:
            self._stamp.check_unchanged(self._path)
            with Image.open(self._path) as image:
                if image.mode == "1" and not self._as_labels:
                    return np.asarray(image.convert("L"))[..., None]
                if not self._is_colour:
                    return np.asarray(image, _GREY_DTYPES[image.mode])[..., None]
                if not image.has_transparency_data:
                    return np.asarray(image.convert("RGB"))
                background = Image.new("RGBA", image.size, "white")
                return np.asarray(
                    Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
                )
        except (OSError, SyntaxError, ValueError) as error:
            raise DamagedTileError(str(error)) from error


def open_slides(path: Path, as_labels: bool) -> list[Slide]:
    """A bitmap's DPI describes a screen or a printer, so its pixel size is always unknown."""
    with Image.open(path, formats=["PNG", "JPEG", "BMP", "WEBP"]) as image:
        if image.width * image.height > MAX_UNTILED_PIXELS:
            raise LimitError(
                f"The image has over {MAX_UNTILED_PIXELS:,} pixels. Save it as a tiled TIFF.",
                MAX_UNTILED_PIXELS,
            )
        is_colour = image.mode not in _GREY_DTYPES or (image.mode == "P" and not as_labels)
        frame_count = getattr(image, "n_frames", 1)
        slide = Slide(
            source=path,
            fingerprint=compute_fingerprint(path),
            levels=(PyramidLevel(image.size, (_TILE_PX, _TILE_PX), 1),),
            tiles=BitmapTiles(path, is_colour, as_labels),
            channel_count=3 if is_colour else 1,
            dtype=np.dtype(np.uint8 if is_colour else _GREY_DTYPES[image.mode]),
            description=str(image.info.get("Description", "")),
            # The further frames of a phone's JPEG are previews and gain maps.
            notes=format_plane_notes(1 if image.format == "MPO" else frame_count),
            orientation=_read_orientation(image),
        )
        image.verify()
        return [attach_icc_profile(slide, None if as_labels else image.info.get("icc_profile"))]


def _read_orientation(image: Image.Image) -> int:
    """Viewers show an image with corrupt EXIF data as stored."""
    try:
        with warnings.catch_warnings(action="ignore"):
            # The PNG subclass would decode every pixel in search of a misplaced eXIf chunk.
            return parse_orientation(Image.Image.getexif(image).get(ExifTags.Base.Orientation))
    except (SyntaxError, ValueError, struct.error):
        return 1
