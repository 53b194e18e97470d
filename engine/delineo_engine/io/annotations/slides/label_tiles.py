"""Read and write the values of label images by tile, without tracing outlines."""

import json
import zlib
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, GeometryError, InvalidFileError, LimitError
from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX
from delineo_engine.core.slides.slide import Slide
from delineo_engine.io.images.bitmap import MAX_UNTILED_PIXELS
from delineo_engine.io.images.open_slide import open_slide

TILE_PX = 512
MAX_CLASS_COUNT = 32
"""An image with more values and no Delineo header is read as nuclei."""
MAX_COLOUR_COUNT = 256
MAX_INSTANCE_SIDE_PX = 100
GREY_MULTIPLIER = 0x010101
"""Multiplied by an intensity, it gives the packed RGB value of that grey."""

_ROUNDING_TOLERANCE = 0.05
"""Floating-point labels are only nearly integers after resampling."""
_DESCRIPTION_START = '{"delineo"'


def open_label_image(path: Path) -> Slide:
    try:
        return open_slide(path, as_labels=True)
    except DelineoError as error:
        raise InvalidFileError(f"{path.name}: {error}", path) from error


def read_label_header(image: Slide) -> dict[str, Any]:
    """Return the JSON header that Delineo wrote, or {} for another program's file."""
    is_delineo_header = image.description.startswith(_DESCRIPTION_START)
    return dict(json.loads(image.description)) if is_delineo_header else {}


def get_downsample(image: Slide, slide: Slide | None) -> float:
    """Return the slide's level-0 pixels per pixel of the label image."""
    for level in (slide or image).levels:
        if level.size_wh == image.size_wh:
            return level.downsample
    raise GeometryError(
        "The label image is {} x {} pixels, and the slide is {} x {}.".format(
            *image.size_wh, *(slide or image).size_wh
        )
    )


def read_values(image: Slide, x: int, y: int, width: int, height: int) -> Array:
    """Return one integer per pixel. RGB is packed with red in the lowest byte."""
    block = image.read_region(0, x, y, width, height)
    is_integer = True
    if block.dtype.kind == "f":
        is_integer = bool((abs(block - block.round()) <= _ROUNDING_TOLERANCE).all())
        block = block.round()
    if not is_integer or (block.dtype.kind != "u" and block.min() < 0):
        raise InvalidFileError(
            "A label image holds whole numbers of 0 or more, and this does not.", image.source
        )
    if image.channel_count == 3:
        return np.asarray(block.astype(np.int64) @ [1, 1 << 8, 1 << 16])
    return block[..., 0] if block.dtype.kind in "ui" else block[..., 0].astype(np.int64)


def get_classes(image: Slide, values: Collection[int]) -> dict[int, tuple[str, str | None]]:
    """The name and colour of each of the image's values, in order."""
    if image.channel_count == 3 and len(values) > MAX_COLOUR_COUNT:
        raise make_colour_image_error(image)
    # Colour images often hold one number: in all three channels, or in the red alone.
    is_grey = image.channel_count == 1 or all(v == (v & 255) * GREY_MULTIPLIER for v in values)
    is_numbers = is_grey or max(values, default=0) < 256
    declared_classes, classes = read_label_header(image).get("classes", {}), {}
    for value in sorted(values):
        number = value if image.channel_count == 1 else value & 255
        colour = None if is_numbers else "#" + value.to_bytes(3, "little").hex()
        name, colour = declared_classes.get(
            str(value), (colour or f"{UNNAMED_CLASS_PREFIX} {number}", colour)
        )
        classes[value] = name, colour
    return classes


def make_colour_image_error(image: Slide) -> InvalidFileError:
    return InvalidFileError(
        f"{image.source.name} is a colour image, not a label image.", image.source
    )


def write_tiles(
    path: Path,
    tiles: Iterator[Array],
    size_wh: tuple[int, int],
    mpp_xy: tuple[float, float] | None,
    description: str,
) -> None:
    """As PNG or TIFF, from tiles of TILE_PX, row by row. Those at the edges may be smaller."""
    if path.suffix.lower() == ".png":
        _write_png(path, tiles, size_wh, description)
        return
    import tifffile

    first = next(tiles)
    channels = first.shape[2:] if first.shape[2:] != (1,) else ()
    with path.open("wb") as file:
        tifffile.imwrite(
            file,
            chain([first], tiles),
            shape=(*size_wh[::-1], *channels),
            dtype=first.dtype,
            photometric="rgb" if channels and first.dtype == np.uint8 else "minisblack",
            planarconfig="contig" if channels else None,
            tile=(TILE_PX, TILE_PX),
            compression="zlib",
            compressionargs={"level": 1},
            bigtiff=size_wh[0] * size_wh[1] * first[0, 0].size > 2**30,
            description=description,
            metadata=None,
            resolution=(1e4 / mpp_xy[0], 1e4 / mpp_xy[1]) if mpp_xy else None,
            resolutionunit="centimeter" if mpp_xy else None,
            buffersize=2**24,
        )


def _write_png(
    path: Path, tiles: Iterator[Array], size_wh: tuple[int, int], description: str
) -> None:
    if size_wh[0] * size_wh[1] > MAX_UNTILED_PIXELS:
        raise LimitError(
            f"A PNG is limited to {MAX_UNTILED_PIXELS:,} pixels. Use .tif.", MAX_UNTILED_PIXELS
        )
    parts, column_count = list(tiles), -(-size_wh[0] // TILE_PX)
    pixels = np.vstack(
        [
            np.hstack(parts[start : start + column_count])
            for start in range(0, len(parts), column_count)
        ]
    )
    if pixels.dtype != np.uint8:
        if (max_value := int(pixels.max())) > np.iinfo(np.uint16).max:
            raise LimitError(
                f"A PNG counts to 65,535, and the labels reach {max_value:,}. Use .tif.",
                np.iinfo(np.uint16).max,
            )
        pixels = pixels.astype(np.uint16)
    text = PngImagePlugin.PngInfo()
    text.add_text("Description", description)
    png_image = Image.fromarray(pixels[: size_wh[1], : size_wh[0]])
    with path.open("wb") as file:
        png_image.save(file, "PNG", pnginfo=text, compress_type=zlib.Z_RLE)
