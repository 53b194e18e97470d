"""Classifying a file as an image or an annotation, for a front end with a single Open command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.slides.label_tiles import read_label_header
from delineo_engine.io.annotations.slides.registry import is_outline_file
from delineo_engine.io.annotations.volumes.files import is_mask_file
from delineo_engine.io.files import get_stem
from delineo_engine.io.images.dicom.entries import find_zarr_metadata
from delineo_engine.io.images.open_volume import NIFTI_SUFFIXES, NRRD_SUFFIXES
from delineo_engine.io.images.opening import Image, is_auxiliary

_MAX_MASK_VALUE_COUNT = 128


def detect_annotation_kind(path: Path) -> Literal["slide", "volume"] | None:
    """Return the kind of image that the file annotates, if its format is one of annotations."""
    if is_outline_file(path):
        return "slide"
    return "volume" if is_mask_file(path) else None


def has_own_grid(annotation_path: Path) -> bool:
    """Whether a volume's annotation file can also be opened as a volume."""
    return annotation_path.name.lower().endswith(NRRD_SUFFIXES)


def is_zarr_store(path: Path) -> bool:
    return bool(find_zarr_metadata(str(path)))


def is_label_slide(slide: Slide) -> bool:
    """Whether its metadata identifies it as a label image that Delineo wrote."""
    return bool(read_label_header(slide))


def is_label_volume(path: Path, voxels: Array) -> bool:
    """NIfTI and NRRD do not state it. A mask is mostly zero, with a few positive integers."""
    if not path.name.lower().endswith((*NIFTI_SUFFIXES, *NRRD_SUFFIXES)):
        return False
    if voxels.min() < 0 or np.count_nonzero(voxels) > voxels.size / 2:
        return False
    values = np.unique(voxels[voxels != 0])
    return len(values) <= _MAX_MASK_VALUE_COUNT and not (values % 1).any()


def find_primary_index(images: Sequence[Image]) -> int:
    """Return the index of the first image that is not an overview or a slide label."""
    return next((index for index, image in enumerate(images) if not is_auxiliary(image)), 0)


def format_file_name(path: Path) -> str:
    """Return the name without its format's suffixes."""
    return get_stem(path)


def format_image_name(image: Image) -> str:
    """Return a name that distinguishes `image` from the others of its file or directory."""
    name = format_file_name(image.source)
    if isinstance(image, Volume):
        description = image.metadata.series_description
        return f"{image.modality or name} {description}" if description else name
    return f"{name} ({image.image_name})" if image.image_name else name
