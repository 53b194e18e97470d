"""An image's true labels, from a mask, from outlines, or from several raters' maps."""

import warnings
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely
from skimage import measure

from delineo_engine.algorithms.rasterization import rasterize_outlines
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, GeometryError
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.resampling import read_scaled
from delineo_engine.core.slides.slide import Slide
from delineo_engine.io.annotations.slides.files import read_slide_labels
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.models.card import ClassesTask
from delineo_training.datasets import rater_votes
from delineo_training.datasets.examples import Example
from delineo_training.datasets.layouts import OUTLINE_SUFFIXES, find_rater_maps
from delineo_training.datasets.point_labels import grow_instances, read_points

IGNORED = -1
"""In labels and in targets: nobody reviewed this pixel, so it teaches and scores nothing."""

_Values = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Outlines:
    """Outlines by descending area, so that a nested one is rasterised last."""

    shapes: Nuclei
    class_names: list[str]


def read_instances(example: Example, slide: Slide) -> Array:
    """Read an instance map. A binary mask or a class map yields its connected components."""
    if not example.data.labelled:
        return np.full(get_window_xywh(example, slide)[:1:-1], IGNORED, np.int32)
    if example.has_points:
        return _grow_from_points(example, slide)
    if example.label.is_dir():
        raise DelineoError("Raters' maps of classes cannot teach or score a model of nuclei.")
    if has_outlines(example):
        outlines = read_outlines(example, slide)
        return _rasterize_outlines(example, slide, outlines, 1 + np.arange(len(outlines.shapes)))
    labels = _read_mask(example, slide)
    inside = labels > 0
    if example.has_class_map or (inside.any() and labels[inside].min() == labels.max()):
        labels[inside] = measure.label(labels.clip(0), connectivity=1)[inside]
    return labels


def read_classes(example: Example, slide: Slide, task: ClassesTask) -> Array:
    """Read each pixel's index into the task's classes."""
    values = tuple(task.classes.values())
    if not example.data.labelled:
        return np.full(get_window_xywh(example, slide)[:1:-1], IGNORED, np.int8)
    if example.label.is_dir():
        return _read_consensus(example, slide, values)
    if not has_outlines(example):
        return _to_class_indices(_read_mask(example, slide), values, example.id)
    outlines = read_outlines(example, slide)
    indices = {name.casefold(): index for index, name in enumerate(task.classes)}
    known = {*indices, *(name.casefold() for name in example.data.ignore_classes)}
    if unknown := sorted(set(outlines.class_names) - known):
        raise DelineoError(
            f"'{example.id}' has outlines of class '{unknown[0]}'. "
            "Add it to the recipe's classes, or to ignore_classes."
        )
    numbers = np.array([indices.get(name, IGNORED) for name in outlines.class_names], int)
    return _rasterize_outlines(example, slide, outlines, numbers)


def has_outlines(example: Example) -> bool:
    return example.label.name.lower().endswith(OUTLINE_SUFFIXES)


def read_outlines(example: Example, slide: Slide) -> Outlines:
    changed_at = example.label.stat().st_mtime_ns
    origin_xy = slide.bounds_origin_xy if example.label.suffix.lower() != ".xml" else (0, 0)
    return _load_outlines(example.label, changed_at, origin_xy, example.data.min_area_px)


def get_window_xywh(example: Example, slide: Slide) -> tuple[int, int, int, int]:
    return example.patch_xywh or (0, 0, *slide.size_wh)


@lru_cache(2)
def _load_outlines(
    path: Path, _changed_at: int, origin_xy: tuple[float, float], min_area_px: float
) -> Outlines:
    """Read outlines with caching, since every patch of a slide needs them."""
    labels, reader_warnings = read_slide_labels(path, None, keep_attributes=False)
    for message in reader_warnings:
        warnings.warn(f"{path.name}: {message}", stacklevel=1)  # Python shows each one once.
    labels = labels.translate_by(*origin_xy)
    nuclei = Nuclei.concatenate_batches(list(labels.nuclei))
    geometries = np.array([*(shape.geometry for shape in labels.shapes), *nuclei.to_geometries()])
    class_ids = [*(shape.class_id for shape in labels.shapes), *nuclei.records["class_id"]]
    areas = shapely.area(geometries.astype(object))
    retained_indices = [i for i in np.argsort(-areas, kind="stable") if areas[i] > min_area_px]
    names = [labels.classes[class_ids[i]].name.casefold() for i in retained_indices]
    return Outlines(Nuclei.from_geometries(list(geometries[retained_indices])), names)


def _grow_from_points(example: Example, slide: Slide) -> Array:
    x, y, width, height = get_window_xywh(example, slide)
    points_xy = read_points(example.label) - (x, y)
    points_xy = points_xy[((points_xy >= 0) & (points_xy < (width, height))).all(axis=1)]
    rgb = read_scaled(slide, (x, y), (1, 1), (width, height))
    instances, unknown = grow_instances(rgb, points_xy, slide.require_mpp_xy()[0])
    instances[unknown] = IGNORED
    return _apply_ignore_mask(instances, example, slide)


def _rasterize_outlines(
    example: Example, slide: Slide, outlines: Outlines, numbers: Array
) -> Array:
    x, y, width, height = get_window_xywh(example, slide)
    outside = IGNORED if example.data.unlabelled == "ignore" else 0
    labels = np.full((height, width), outside, np.int32)
    skipped = np.isin(outlines.class_names, [n.casefold() for n in example.data.ignore_classes])
    rasterize_outlines(labels, outlines.shapes, np.where(skipped, IGNORED, numbers), (x, y))
    return _apply_ignore_mask(labels, example, slide)


def _read_mask(example: Example, slide: Slide) -> Array:
    window = get_window_xywh(example, slide)
    if example.whole_value is None:
        mask = open_slide(example.label, as_labels=True)
        _check_size(example, mask.size_wh, slide)
        labels = _read_label_values(mask, window, example.id)
    else:
        labels = np.full((window[3], window[2]), example.whole_value, np.int32)
    labels[labels == example.data.ignore_value] = IGNORED
    return _apply_ignore_mask(labels, example, slide)


def _apply_ignore_mask(labels: Array, example: Example, slide: Slide) -> Array:
    if example.ignore:
        mask = open_slide(example.ignore, as_labels=True)
        _check_size(example, mask.size_wh, slide)
        labels[_read_label_values(mask, get_window_xywh(example, slide), example.id) != 0] = IGNORED
    return labels


def _read_label_values(mask: Slide, window: tuple[int, int, int, int], key: str) -> Array:
    pixels = mask.read_region(0, *window)
    if np.ptp(pixels, axis=2).any():
        raise DelineoError(f"The mask of '{key}' is in colour. Save it with one number a pixel.")
    return np.asarray(pixels[..., 0].astype(np.int32))


def _check_size(example: Example, size_wh: tuple[int, ...], slide: Slide) -> None:
    if size_wh != slide.size_wh:
        raise GeometryError(
            "'{}': the label is {} x {} pixels, but the image is {} x {}.".format(
                example.id, *size_wh, *slide.size_wh
            )
        )


def _to_class_indices(mask: Array, values: _Values, key: str) -> Array:
    classes = np.full(mask.shape, IGNORED, np.int8)
    for index, each in enumerate(values):
        classes[np.isin(mask, each)] = index
    if (unknown := mask[(classes == IGNORED) & (mask != IGNORED)]).size:
        raise DelineoError(
            f"The mask of '{key}' holds the value {unknown[0]}. "
            "Add it to one of the recipe's classes, or give it as ignore_value."
        )
    return classes


def _read_consensus(example: Example, slide: Slide, values: _Values) -> Array:
    raters, key = example.data.raters, example.id.partition("@")[0]
    known, consensus_classes = _compute_consensus_table(example.label, raters, values)
    codes = _read_vote_codes(find_rater_maps(example.label, raters), key, values)
    _check_size(example, codes.shape[::-1] or slide.size_wh, slide)
    x, y, width, height = get_window_xywh(example, slide)
    codes = np.broadcast_to(codes, slide.size_wh[::-1])[y : y + height, x : x + width]
    return np.asarray(consensus_classes[np.searchsorted(known, codes)])


@lru_cache(2)
def _compute_consensus_table(
    directory: Path, raters: tuple[str, ...], values: _Values
) -> tuple[Array, Array]:
    """Return each vote pattern and its consensus class, estimated over the whole data set."""
    maps, vote_counts = find_rater_maps(directory, raters), Counter({0: 0})
    for key in sorted({key for each in maps for key in each}):
        codes, counts = np.unique_counts(_read_vote_codes(maps, key, values))
        vote_counts.update(dict(zip(codes.tolist(), counts.tolist(), strict=True)))
    known, counts = np.transpose(sorted(vote_counts.items()))
    votes = rater_votes.decode_votes(known, len(maps), len(values))
    return known, rater_votes.run_staple(votes, counts, len(values)).astype(np.int8)


def _read_vote_codes(maps: list[dict[str, Path]], key: str, values: _Values) -> Array:
    masks = [open_slide(each[key], as_labels=True) if key in each else None for each in maps]
    if len({mask.size_wh for mask in masks if mask}) > 1:
        raise GeometryError(f"The raters' maps of '{key}' differ in size.")
    votes = [
        None
        if mask is None
        else _to_class_indices(_read_label_values(mask, (0, 0, *mask.size_wh), key), values, key)
        for mask in masks
    ]
    return rater_votes.encode_votes(votes, len(values))
