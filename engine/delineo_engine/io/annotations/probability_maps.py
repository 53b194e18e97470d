"""Read another tool's probability maps from a floating-point TIFF, NIfTI or NRRD file.

One map is the probability of a single class. Several are the classes in order: with the background
first if they sum to 1, and otherwise without it, as `merge` writes them.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile

from delineo_engine.algorithms.label_maps import LABEL_TOLERANCE
from delineo_engine.algorithms.volume_resampling import resample_volume
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError, InvalidFileError, LimitError
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.slides.label_channels import read_channel_names
from delineo_engine.io.annotations.volumes.coordinate_spaces import select_shared_space
from delineo_engine.io.annotations.volumes.nrrd_slicer import SLICER_SUFFIX
from delineo_engine.io.images.bitmap import MAX_UNTILED_PIXELS
from delineo_engine.io.images.open_volume import NIFTI_SUFFIXES, NRRD_SUFFIXES, open_volumes
from delineo_engine.io.images.opening import Image
from delineo_engine.io.images.validation import translate_read_errors

_FLOAT_TOLERANCE = 1e-4

_MIN_PROBABILITY_SUM = 0.98
_MERGE_DESCRIPTION_PREFIX = '{"delineo"'


def read_probabilities(path: Path, image: Image) -> Array | None:
    """Return maps on the image's grid, class axis first, or None if the file is a label mask."""
    maps = (
        _read_volume_maps(path, image)
        if isinstance(image, Volume)
        else _read_slide_maps(path, image.size_wh)
    )
    if maps is None:
        return None
    # NaN marks voxels outside a volume's maps. The sum test ignores them.
    has_background = len(maps) > 1 and not (maps.sum(axis=0) < _MIN_PROBABILITY_SUM).any()
    if isinstance(image, Volume):
        maps = np.nan_to_num(maps, copy=False)
    if not 0 <= maps.min() <= maps.max() <= 1.001:
        raise InvalidFileError(
            f"{path.name} holds fractions, so it should be probabilities from 0 to 1, "
            f"but it runs from {maps.min():.3g} to {maps.max():.3g}.",
            path,
        )
    maps = np.minimum(maps, 1, dtype=np.float32)
    if has_background:
        return np.asarray(maps)
    return np.concatenate([(1 - maps.sum(axis=0, keepdims=True)).clip(0), maps])


def read_class_names(path: Path, class_count: int) -> list[str]:
    """Return a name for each class of a slide's probabilities, or '' where the TIFF has none."""
    with translate_read_errors(path, "TIFF"), tifffile.TiffFile(path) as tiff:
        if (description := tiff.pages.first.description).startswith(_MERGE_DESCRIPTION_PREFIX):
            return ["", *(name for name, _ in json.loads(description)["classes"].values())]
        if any(names := read_channel_names(tiff, class_count)):
            return names
        return ["", *read_channel_names(tiff, class_count - 1)]


def _read_slide_maps(path: Path, size_wh: tuple[int, int]) -> Array | None:
    if path.suffix.lower() not in (".tif", ".tiff"):
        return None
    with translate_read_errors(path, "TIFF"), tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        if series.dtype.kind != "f":
            return None
        if series.size > MAX_UNTILED_PIXELS:
            raise LimitError(
                f"A file of probabilities is limited to {MAX_UNTILED_PIXELS:,} values.",
                MAX_UNTILED_PIXELS,
            )
        maps, is_from_merge = (
            series.asarray(),
            tiff.pages.first.description.startswith(_MERGE_DESCRIPTION_PREFIX),
        )
    if not (is_from_merge or _has_fractions(maps)):
        return None
    if maps.shape[-2:] != size_wh[::-1]:
        maps = np.moveaxis(maps, -1, 0)
    if maps.shape[-2:] != size_wh[::-1] or maps.ndim > 3:
        raise GeometryError(
            "{} does not have the image's size, {} x {}.".format(path.name, *size_wh)
        )
    return maps.reshape(-1, *size_wh[::-1])


def _read_volume_maps(path: Path, volume: Volume) -> Array | None:
    name = path.name.lower()
    if not name.endswith((*NIFTI_SUFFIXES, *NRRD_SUFFIXES)) or name.endswith(SLICER_SUFFIX):
        return None
    parts = open_volumes(path)
    if not any(_has_fractions(part.voxels.read_all()) for part in parts):
        return None
    if (geometries := select_shared_space(path.name, parts[0], volume)) is None:
        return np.stack([np.nan_to_num(part.voxels.read_all(), copy=False) for part in parts])
    parts = [replace(part, geometry=geometries[0]) for part in parts]
    volume = replace(volume, geometry=geometries[1])
    maps = np.stack(
        [resample_volume(part, volume, lambda _: None, fill_value=np.nan) for part in parts]
    )
    if np.isnan(maps).all():
        raise GeometryError(f"{path.name} lies wholly outside the image. Is it of another scan?")
    return maps


def _has_fractions(values: Array) -> bool:
    """False for labels that are nearly integers after resampling. NaN counts as an integer."""
    if values.dtype.kind != "f":
        return False
    tolerance = LABEL_TOLERANCE if (values > 1.001).any() else _FLOAT_TOLERANCE
    return bool((np.abs(values - values.round()) > tolerance).any())
