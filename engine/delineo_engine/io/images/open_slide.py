"""Choosing the reader for a slide file."""

import importlib
import logging
import math
import re
from dataclasses import replace
from pathlib import Path

from delineo_engine.core.errors import DelineoError, InvalidFileError
from delineo_engine.core.slides.orientation import apply_orientation
from delineo_engine.core.slides.slide import Slide
from delineo_engine.io.images.registry import IMAGE_FORMATS, SLIDE_FORMATS, find_unsupported_format

# These libraries log file names, which can identify a patient. Fatal errors are still raised.
logging.getLogger("tifffile").disabled = True
logging.getLogger("czifile").disabled = True

_UNREADABLE_MESSAGE = (
    "The file is cut off or damaged, or is not an image that Delineo reads "
    f"({'; '.join(image_format.name for image_format in IMAGE_FORMATS)})."
)
_AUXILIARY_NAME = re.compile(r"(slide[ _]?)?(macro|label|overview|thumbnail|preview|map)( image)?")
_MIN_OVERVIEW_DOWNSAMPLE = 3.9


def open_slides(path: Path, *, as_labels: bool = False) -> list[Slide]:
    """Read the headers of every image in `path`, in the file's order.

    With `as_labels`, pixel values are as stored: a palette image gives its indices.
    """
    slides = [apply_orientation(slide) for slide in _read_headers(path, as_labels)]
    if len(slides) == 1:
        return [replace(slides[0], image_name="")]
    largest = max(
        [slide for slide in slides if not _has_auxiliary_name(slide)] or slides,
        key=lambda slide: math.prod(slide.size_wh),
    )
    return [
        replace(
            slide,
            image_name=slide.image_name or f"image {index}",
            is_auxiliary=slide is not largest and _is_auxiliary(slide, largest),
        )
        for index, slide in enumerate(slides)
    ]


def open_slide(path: Path, *, as_labels: bool = False) -> Slide:
    """Open the file's only image, not counting overviews and labels."""
    scans = [slide for slide in open_slides(path, as_labels=as_labels) if not slide.is_auxiliary]
    if len(scans) > 1:
        raise InvalidFileError(
            f"Expected one image in {path.name}, but it holds {len(scans)}. "
            "Save the one that is meant as a file of its own.",
            path,
        )
    return scans[0]


def open_legacy_slide(path: Path) -> Slide:
    """The pixel grid on which projects of formats 1 and 2 stored a file's annotations.

    That is the file's first image with no EXIF rotation, and for CZI all scenes on one canvas.
    """
    first = _read_headers(path, as_labels=False)[0]
    if first.legacy_fingerprint:
        import openslide

        from delineo_engine.io.images.openslide_formats import open_with_openslide

        if openslide.OpenSlide.detect_format(path) == "zeiss":
            return open_with_openslide(path)
        return replace(first, fingerprint=first.legacy_fingerprint, legacy_fingerprint=None)
    if first.orientation == 1:
        return open_slides(path)[0]
    note = (
        "This image is shown without the rotation that its file asks for, because the work on it "
        "was begun that way. Exported outlines fit the upright image."
    )
    return replace(
        first,
        orientation=1,
        ignored_orientation=first.orientation,
        image_name="",
        notes=(*first.notes, note),
    )


def _read_headers(path: Path, as_labels: bool) -> list[Slide]:
    if unsupported := find_unsupported_format(path):
        raise InvalidFileError(unsupported.format_error(), path)
    header = b""
    try:
        if not path.is_dir():
            with path.open("rb") as file:
                header = file.read(16)
    except OSError as error:
        raise InvalidFileError(f"Cannot read the file: {error.strerror}.", path) from error
    try:
        for image_format in SLIDE_FORMATS:
            if header.startswith(image_format.signatures):
                reader = importlib.import_module(image_format.module)
                if slides := reader.open_slides(path, as_labels):
                    return list(slides)
    except (DelineoError, ImportError):
        raise
    except Exception as error:  # Parsers raise every type of exception on garbled input.
        raise InvalidFileError(_UNREADABLE_MESSAGE, path) from error
    raise InvalidFileError(_UNREADABLE_MESSAGE, path)


def _has_auxiliary_name(slide: Slide) -> bool:
    return bool(_AUXILIARY_NAME.fullmatch(slide.image_name.strip().lower()))


def _is_auxiliary(slide: Slide, largest: Slide) -> bool:
    """Decide by name, or else by a much larger or missing pixel size relative to `largest`."""
    if slide.is_auxiliary or _has_auxiliary_name(slide):
        return True
    if slide.stated_mpp_xy and largest.mpp_xy:
        return slide.stated_mpp_xy[0] >= _MIN_OVERVIEW_DOWNSAMPLE * largest.mpp_xy[0]
    area_ratio = math.prod(largest.size_wh) / math.prod(slide.size_wh)
    return area_ratio >= (2 if largest.mpp_xy else _MIN_OVERVIEW_DOWNSAMPLE**2)
