"""Open a file or directory of any image format. Readers are imported lazily."""

import gc
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from delineo_engine.core.errors import AmbiguousImageError, DelineoError, InvalidFileError
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.content_hash import has_same_content
from delineo_engine.io.images.dicom.entries import find_zarr_metadata, list_directory_entries
from delineo_engine.io.images.dicom.pixels import DicomVoxels
from delineo_engine.io.images.dicom.scan import DICOM_SUFFIXES
from delineo_engine.io.images.open_volume import is_volume_file, open_volumes
from delineo_engine.io.images.registry import IMAGE_SUFFIXES, find_unsupported_format
from delineo_engine.io.images.validation import translate_read_errors

if TYPE_CHECKING:
    from delineo_engine.core.slides.slide import Slide

type Image = "Slide | Volume"


class UnreadableFile(NamedTuple):
    path: Path
    reason: str


def iter_images(path: Path, *, keep_open: bool = False) -> Iterator["Image | UnreadableFile"]:
    """Yield lazy slides, which hold no file handle. `keep_open` leaves a single file's open."""
    with translate_read_errors(path, "image"):
        if not path.exists():
            raise InvalidFileError(f"Cannot find {path}. Check the path.", path)
    if not path.is_dir() or find_zarr_metadata(str(path)):
        yield from _open_file(path, keep_open)
        return
    try:
        series = open_volumes(path)
    except DelineoError as error:
        series = []
        yield UnreadableFile(path, str(error))
    yield from _append_unreadable_series(path, series)
    for file in _iter_non_dicom_files(path, series):
        try:
            yield from _open_file(file, keep_open=False)
        except DelineoError as error:
            yield UnreadableFile(file, str(error))


def open_images(path: Path, *, keep_open: bool = False) -> tuple[list[Image], list[str]]:
    """Return every image in a file or directory, and a message for each unreadable file."""
    images: list[Image] = []
    indices: dict[str, list[int]] = defaultdict(list)
    error_messages = []
    for image in iter_images(path, keep_open=keep_open):
        if isinstance(image, UnreadableFile):
            error_messages.append(f"{image.path.name}: " * (image.path != path) + image.reason)
        else:
            # Copies count once, but files can share a fingerprint and differ outside its samples.
            copies = (i for i in indices[image.fingerprint] if has_same_content(images[i], image))
            if (index := next(copies, None)) is None:
                indices[image.fingerprint].append(len(images))
                images.append(image)
            else:
                images[index] = image
    if not images:
        raise InvalidFileError(
            error_messages[0] if error_messages else f"There are no slides or scans in {path}.",
            path,
        )
    return images, error_messages


def open_image(path: Path, *, number: int | None = None, mpp: float | None = None) -> Image:
    """Open the only image at `path`, or the one at the zero-based index `number`.

    Without `number`, overviews and labels beside a single scan do not count.
    """
    images, _ = open_images(path, keep_open=True)
    scans = [image for image in images if not is_auxiliary(image)]
    if number is None and len(scans) == 1 and scans[0] is not images[0]:
        assert not isinstance(scans[0], Volume)
        return replace(scans[0], legacy_fingerprint=images[0].fingerprint).with_mpp(mpp)
    if number is None and len(scans) > 1:
        raise AmbiguousImageError(f"There are {len(images)} images here.", len(images))
    if not 0 <= (number or 0) < len(images):
        raise DelineoError(f"There is no image {number}: they run from 0 to {len(images) - 1}.")
    image = images[number or 0]
    if not isinstance(image, Volume):
        return image.with_mpp(mpp)
    omission_warnings = (
        f"Another series was left out: {reason}" for reason in image.unreadable_series
    )
    return replace(image, warnings=(*image.warnings, *omission_warnings))


def is_auxiliary(image: Image) -> bool:
    """True for an overview, label or thumbnail beside a file's scans."""
    return not isinstance(image, Volume) and image.is_auxiliary


def _append_unreadable_series(path: Path, series: list[Volume]) -> list["Image | UnreadableFile"]:
    return [
        *series,
        *(
            UnreadableFile(path, reason)
            for volume in series[:1]
            for reason in volume.unreadable_series
        ),
    ]


def _open_file(path: Path, keep_open: bool) -> list["Image | UnreadableFile"]:
    if not find_unsupported_format(path) and is_volume_file(path):
        return _append_unreadable_series(path, open_volumes(path))
    from delineo_engine.io.images.lazy_slide import to_lazy_slide
    from delineo_engine.io.images.open_slide import open_slides

    if keep_open:
        return [*open_slides(path)]
    lazy_slides = [to_lazy_slide(slide) for slide in open_slides(path)]
    gc.collect(0)  # tifffile's tile tables, megabytes a slide, are in small reference cycles.
    return [*lazy_slides]


def _iter_non_dicom_files(directory: Path, series: list[Volume]) -> Iterator[Path]:
    """Yield the image files that the DICOM series scan does not cover."""
    series_files = {
        (frame.tags.entry.directory, frame.tags.entry.name)
        for volume in series
        if isinstance(volume.voxels, DicomVoxels)
        for frame in volume.voxels.frames
    }
    other_files = {
        (entry.directory, entry.name) for entry in list_directory_entries(directory)
    } - series_files
    for file in sorted(Path(*parts) for parts in other_files):
        name = file.name.lower()
        if name.endswith(".seg.nrrd"):
            continue
        if name.endswith(DICOM_SUFFIXES) and is_volume_file(file):
            continue
        if name.endswith(IMAGE_SUFFIXES) or find_unsupported_format(file):
            yield file
