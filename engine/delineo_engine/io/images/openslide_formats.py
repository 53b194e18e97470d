"""Vendor slide formats, through OpenSlide."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.icc import attach_icc_profile
from delineo_engine.core.slides.slide import DamagedTileError, PyramidLevel, Slide
from delineo_engine.io.files import FileStamp, compute_fingerprint

_TILE_PX = 512


class OpenSlideTiles:
    def __init__(self, path: Path, handle: openslide.OpenSlide) -> None:
        self._path = path
        self._handle, self._stamp = handle, FileStamp.from_path(path)
        self._downsamples = handle.level_downsamples
        self._background = "#" + handle.properties.get("openslide.background-color", "FFFFFF")

    def read_tile(self, level: int, column: int, row: int) -> Array:
        with suppress(FileNotFoundError):  # OpenSlide reports a missing file itself.
            self._stamp.check_unchanged(self._path)
        step = _TILE_PX * self._downsamples[level]
        try:
            rgba = self._handle.read_region(
                (round(column * step), round(row * step)), level, (_TILE_PX, _TILE_PX)
            )
        except openslide.OpenSlideError as error:
            # After one error a handle fails every read, even of intact tiles.
            self._handle = openslide.OpenSlide(self._path)
            raise DamagedTileError(str(error)) from error
        # Unscanned areas are transparent. As black pixels they would be detected as tissue.
        rgb = Image.new("RGB", rgba.size, self._background)
        rgb.paste(rgba, mask=rgba)
        return np.asarray(rgb)


def open_slides(path: Path, as_labels: bool) -> list[Slide]:
    is_supported = path.is_file() and openslide.OpenSlide.detect_format(path)
    return [open_with_openslide(path)] if is_supported else []


def open_with_openslide(path: Path) -> Slide:
    handle = openslide.OpenSlide(path)
    properties = {key.removeprefix("openslide."): value for key, value in handle.properties.items()}
    has_mpp = "mpp-x" in properties and "mpp-y" in properties
    slide = Slide(
        source=path,
        # A DICOM slide is several files, any of which opens the whole.
        fingerprint=properties["quickhash-1"]
        if properties["vendor"] == "dicom"
        else compute_fingerprint(path),
        levels=tuple(
            PyramidLevel(size_wh, (_TILE_PX, _TILE_PX), downsample)
            for size_wh, downsample in zip(
                handle.level_dimensions, handle.level_downsamples, strict=True
            )
        ),
        tiles=OpenSlideTiles(path, handle),
        stated_mpp_xy=(float(properties["mpp-x"]), float(properties["mpp-y"])) if has_mpp else None,
        objective_power=float(properties["objective-power"])
        if "objective-power" in properties
        else None,
        bounds_origin_xy=(int(properties.get("bounds-x", 0)), int(properties.get("bounds-y", 0))),
    )
    profile = handle.color_profile
    return attach_icc_profile(slide, profile.tobytes() if profile else None)
