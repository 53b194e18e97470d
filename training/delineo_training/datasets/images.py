"""A labelled image's pixels: whole or in patches, and whether they are worth training on."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import MissingPixelSizeError
from delineo_engine.core.slides.nuclei import detect_intersecting_boxes
from delineo_engine.core.slides.resampling import read_scaled
from delineo_engine.core.slides.slide import Slide
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.models.card import ClassesTask, NucleiTask
from delineo_training.datasets.examples import Example
from delineo_training.datasets.image_labels import get_window_xywh, has_outlines, read_outlines

_MAX_UNPATCHED_PX = 8192
_DEFAULT_PATCH_PX = 1024
_MAX_UNUSABLE_FRACTION = 0.7


def open_example_slide(example: Example) -> Slide:
    return open_slide(example.image).with_mpp(example.mpp)


def compute_downsample(example: Example, slide: Slide, task: NucleiTask | ClassesTask) -> float:
    """Return the number of source pixels per model pixel."""
    if isinstance(task, ClassesTask) and task.short_side_px:
        return min(slide.size_wh) / task.short_side_px
    if slide.mpp_xy is None or task.mpp is None:
        raise MissingPixelSizeError(
            f"The pixel size of '{example.id}' is unknown: "
            "neither index.csv nor the recipe gives 'mpp'."
        )
    return task.mpp / (example.mpp or slide.mpp_xy[0])


def read_rgb(example: Example, slide: Slide, size_wh: tuple[int, int] | None = None) -> Array:
    """Read the example's image region, resized to `size_wh` if given."""
    x, y, width, height = get_window_xywh(example, slide)
    size_wh = size_wh or (width, height)
    return read_scaled(slide, (x, y), (width / size_wh[0], height / size_wh[1]), size_wh)


def split_into_patches(example: Example) -> Iterator[Example]:
    """Split large slides into patches. With outlines, only annotated patches are retained."""
    slide, data = open_slide(example.image), example.data
    if data.patch_px is None and max(slide.size_wh) <= _MAX_UNPATCHED_PX:
        yield example
        return
    side = data.patch_px or _DEFAULT_PATCH_PX
    width, height = (min(side, length) for length in slide.size_wh)
    columns, rows = (
        sorted({*range(0, last, data.step_px or side), last})
        for last in (slide.size_wh[0] - width, slide.size_wh[1] - height)
    )
    boxes = read_outlines(example, slide).shapes.boxes if has_outlines(example) else None
    for y, x in product(rows, columns):
        if boxes is None or detect_intersecting_boxes(boxes, (x, y, x + width, y + height)).any():
            yield replace(example, id=f"{example.id}@{x},{y}", patch_xywh=(x, y, width, height))


def find_unusable_pixels(rgb: Array) -> Array:
    """Mask background glass and colours outside H&E: black dirt, and green or blue ink."""
    red, green, blue = (rgb[..., channel].astype(np.int16) for channel in range(3))
    glass = (rgb.min(axis=2) > 210) & (np.ptp(rgb, axis=2) < 16)
    ink = (green > red + 30) | (blue > red + 110)
    return np.asarray(glass | (rgb.max(axis=2) < 30) | ink)


def passes_screening(example: Example) -> bool:
    return bool(
        find_unusable_pixels(read_rgb(example, open_example_slide(example))).mean()
        <= _MAX_UNUSABLE_FRACTION
    )
