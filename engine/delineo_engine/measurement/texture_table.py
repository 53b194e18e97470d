"""A table of texture features, with a row for each region of a mask file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from delineo_engine.algorithms.colour_scaling import compute_luminance
from delineo_engine.algorithms.texture import (
    DEFAULT_BIN_WIDTH,
    FEATURE_NAMES,
    check_bin_width,
    compute_texture_features,
)
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import ArgumentError, InvalidFileError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.opening import Image
from delineo_engine.io.tables import write_numeric_csv

if TYPE_CHECKING:
    from delineo_engine.core.slides.slide import Slide
    from delineo_engine.measurement.texture_regions import RegionFile, SlideRegions

MAX_SIDE_PX = 5000
"""A region's bounding box is loaded at once, so its area is limited to this value squared."""
_TILE_PX = 1024
_ROW_BATCH_SIZE, _MAX_PATCH_COUNT = 50_000, 20_000_000

FeatureRow = tuple[list[object], Array]
"""The cells that identify a region, and the values of `FEATURE_NAMES`."""


@dataclass(frozen=True)
class FeatureTable:
    header: tuple[str, ...]
    rows: Iterator[FeatureRow]
    """Computed lazily."""
    warnings: list[str]

    def write_csv(self, path: Path, overwrite: bool) -> int:
        """Write the table as CSV, and return the row count."""
        return write_numeric_csv(path, self.header, self.rows, overwrite)


def compute_feature_table(
    image: Image,
    mask: Path,
    *,
    bin_width: float = DEFAULT_BIN_WIDTH,
    in_plane: bool = False,
    patch_px: int | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> FeatureTable:
    """Compute features by ascending label. `patch_px` splits slide regions on that grid."""
    check_bin_width(bin_width)
    if isinstance(image, Volume):
        if patch_px:
            raise ArgumentError("Patches are for slides, and this is a volume.", "patch")
        return _compute_volume_table(image, mask, bin_width, in_plane, on_progress)
    from delineo_engine.measurement.texture_regions import read_regions

    if len(image.named_channels) > 1:
        note = f"Features are of the first channel only, {image.named_channels[0].name}."
        image = replace(image.select_channel(0), notes=(*image.notes, note))
    file = read_regions(mask, image)
    _require_regions(file.count, mask)
    rows = _iter_slide_rows(image, file, bin_width, patch_px, on_progress)
    header = ("label", "class", "x", "y", "pixels", "area_um2", *FEATURE_NAMES)
    return FeatureTable(header, rows, [*image.notes, *file.warnings])


def _require_regions(count: int, mask: Path) -> None:
    if not count:
        raise InvalidFileError(f"{mask.name} holds no region.", mask)


def _compute_volume_table(
    volume: Volume,
    mask: Path,
    bin_width: float,
    in_plane: bool,
    on_progress: ProgressCallback,
) -> FeatureTable:
    from delineo_engine.io.annotations.volumes.files import read_segments
    from delineo_engine.measurement.warnings import UNREVIEWED_FILE_WARNING

    segments, warnings = read_segments(mask, volume)
    _require_regions(sum(bool(segment.mask.any()) for segment in segments), mask)
    warnings += [UNREVIEWED_FILE_WARNING] * any(
        each.provenance.has_unreviewed_output for each in segments
    )
    labels = [segment.value or 0 for segment in segments]
    if 0 in labels or len(set(labels)) < len(labels):
        labels = list(range(1, len(segments) + 1))

    def rows() -> Iterator[FeatureRow]:
        voxels = volume.voxels.read_all()
        for done, index in enumerate(np.argsort(labels), 1):
            segment = segments[index]
            mask = volume.exclude_padding(voxels, segment.box, segment.mask)
            feature_values = compute_texture_features(
                voxels[segment.box], mask, bin_width, in_plane
            )
            yield [labels[index], segment.name, int(mask.sum())], feature_values
            on_progress(done / len(segments))

    header = ("label", "class", "voxels", *FEATURE_NAMES)
    return FeatureTable(header, rows(), [*volume.warnings, *warnings])


def _iter_slide_rows(
    slide: "Slide",
    file: "RegionFile",
    bin_width: float,
    patch_px: int | None,
    on_progress: ProgressCallback,
) -> Iterator[FeatureRow]:
    done = 0.0
    for regions in file.batches:
        region_indices, boxes = _split_into_patches(regions, patch_px)
        scale = slide.levels[regions.level].downsample
        pixel_um2 = slide.mpp_xy[0] * slide.mpp_xy[1] * scale**2 if slide.mpp_xy else np.nan
        for start in range(0, len(region_indices), _ROW_BATCH_SIZE):
            batch_indices, batch_boxes = (
                each[start : start + _ROW_BATCH_SIZE] for each in (region_indices, boxes)
            )
            feature_values, pixels = (
                np.empty((len(batch_indices), len(FEATURE_NAMES))),
                np.empty(len(batch_indices), int),
            )
            for group in _group_by_tile(batch_boxes):
                feature_values[group], pixels[group] = _compute_group_features(
                    slide, regions, batch_indices[group], batch_boxes[group], bin_width
                )
                done += len(group) / len(region_indices) * len(regions.labels) / file.count
                on_progress(min(done, 1))
            centres_xy = ((batch_boxes[:, :2] + batch_boxes[:, 2:]) * scale / 2).tolist()
            for index, xy, count, features in zip(
                batch_indices, centres_xy, pixels.tolist(), feature_values, strict=True
            ):
                if count or not patch_px:
                    descriptor = int(regions.labels[index]), regions.class_names[index], *xy
                    yield [*descriptor, count, count * pixel_um2], features


def _compute_group_features(
    slide: "Slide", regions: "SlideRegions", region_indices: Array, boxes: Array, bin_width: float
) -> tuple[Array, Array]:
    """The features and the number of pixels in each box, from one read of the slide."""
    feature_values, pixels = (
        np.full((len(region_indices), len(FEATURE_NAMES)), np.nan),
        np.zeros(len(region_indices), int),
    )
    x, y = boxes[:, :2].min(axis=0).tolist()
    right, bottom = boxes[:, 2:].max(axis=0).tolist()
    masks, grey = regions.open_mask_reader((x, y, right, bottom)), None
    for row, (region_index, box) in enumerate(
        zip(region_indices.tolist(), boxes.tolist(), strict=True)
    ):
        mask = masks(region_index, box)
        if count := np.count_nonzero(mask):
            if grey is None:
                grey = compute_luminance(
                    slide.read_region(regions.level, x, y, right - x, bottom - y)
                )
            inside = grey[box[1] - y : box[3] - y, box[0] - x : box[2] - x]
            feature_values[row], pixels[row] = (
                compute_texture_features(inside, mask, bin_width),
                count,
            )
    return feature_values, pixels


def _split_into_patches(regions: "SlideRegions", patch_px: int | None) -> tuple[Array, Array]:
    """Return the region index and the box of each output row."""
    region_indices, boxes = np.arange(len(regions.boxes)), regions.boxes
    if patch_px:
        first = boxes[:, :2] // patch_px
        across, down = (-(-boxes[:, 2:] // patch_px) - first).T
        counts = across * down
        if counts.sum() > _MAX_PATCH_COUNT:
            raise ArgumentError(
                f"That would be {counts.sum():,} patches. They need to be larger.", "patch"
            )
        region_indices = np.repeat(region_indices, counts)
        along = np.arange(len(region_indices)) - (counts.cumsum() - counts)[region_indices]
        corners = (
            first[region_indices] + np.transpose(np.divmod(along, across[region_indices])[::-1])
        ) * patch_px
        whole = boxes[region_indices]
        boxes = np.hstack([corners.clip(whole[:, :2]), (corners + patch_px).clip(0, whole[:, 2:])])
    sides = boxes[:, 2:] - boxes[:, :2]
    for row in np.flatnonzero(sides.prod(axis=1) > MAX_SIDE_PX**2)[:1]:
        raise ArgumentError(
            f"Label {regions.labels[region_indices[row]]} spans "
            f"{sides[row, 0]:,} x {sides[row, 1]:,} "
            f"pixels, and the limit is {MAX_SIDE_PX:,} x {MAX_SIDE_PX:,}. "
            "It needs to be cut into patches.",
            "patch",
            512,
        )
    return region_indices, boxes


def _group_by_tile(boxes: Array) -> list[Array]:
    """Group the indices of `boxes` by origin tile, for one read each. Large boxes are alone."""
    tiles = boxes[:, 1] // _TILE_PX * 2**20 + boxes[:, 0] // _TILE_PX
    is_large = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) > _TILE_PX
    tiles[is_large] = -1 - np.flatnonzero(is_large)
    order = np.argsort(tiles, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1)
