"""The radiomics paper's first stage: labelled images into patches, each of one main type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from delineo_engine.algorithms.colour_scaling import compute_luminance
from delineo_engine.algorithms.texture import compute_texture_features
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.models.card import ClassesTask
from delineo_training.datasets.examples import Example
from delineo_training.datasets.image_labels import read_classes
from delineo_training.datasets.images import compute_downsample, open_example_slide, read_rgb
from delineo_training.nucleus_types.recipes import RadiomicsRecipe
from delineo_training.output import create_directory


@dataclass(frozen=True)
class Patches:
    examples: list[Example]
    types: Array
    """The class, counted from 1, that has the most pixels in each."""
    features: Array
    """Of the pixels of all its nuclei, whatever their type."""
    patients: Array


def cut_patches(
    images: Sequence[Example],
    task: ClassesTask,
    recipe: RadiomicsRecipe,
    directory: Path,
    on_progress: ProgressCallback,
) -> Patches:
    """Write patches to `directory`, so that each source image is decoded only once."""
    values = [each[0] for each in task.classes.values()]
    ignored = max(255, *(value + 1 for each in task.classes.values() for value in each))
    table = np.array([*values, ignored], np.min_scalar_type(ignored))  # IGNORED is index -1.
    examples: list[Example] = []
    types, features = [], []
    for name in ("images", "classes"):
        create_directory(directory / name)
    for done, source_example in enumerate(images, 1):
        slide = open_example_slide(source_example)
        compute_downsample(
            source_example, slide, task
        )  # An unknown scale is refused before any training.
        rgb, classes = read_rgb(source_example, slide), read_classes(source_example, slide, task)
        data = source_example.data.model_copy(update={"ignore_value": ignored})
        for box in _iter_boxes(classes.shape, recipe):
            inside = classes[box] > 0
            if np.count_nonzero(inside) < recipe.min_nuclei_px:
                continue
            key = f"{len(examples):06}"
            image, label = directory / "images" / f"{key}.png", directory / "classes" / f"{key}.png"
            Image.fromarray(rgb[box]).save(image, compress_level=1)
            Image.fromarray(table[classes[box]]).save(label, compress_level=1)
            patch = Example(key, image, label, source_example.patient, "train", None, data)
            examples.append(replace(patch, mpp=slide.mpp_xy[0]) if slide.mpp_xy else patch)
            types.append(np.bincount(classes[box][inside]).argmax())
            features.append(
                compute_texture_features(compute_luminance(rgb[box]), inside, recipe.bin_width)
            )
        on_progress(done / len(images))
    if len(set(types)) < 2:
        raise DelineoError("Expected patches of two or more types. Is min_nuclei_px too high?")
    patients = np.array([example.patient for example in examples])
    return Patches(examples, np.array(types), np.nan_to_num(features), patients)


def _iter_boxes(shape: tuple[int, ...], recipe: RadiomicsRecipe) -> Iterator[tuple[slice, slice]]:
    """List patch boxes. An image smaller than a patch yields one box."""
    starts = (range(0, max(side - recipe.patch_px, 0) + 1, recipe.step_px) for side in shape)
    for y, x in product(*starts):
        yield slice(y, y + recipe.patch_px), slice(x, x + recipe.patch_px)
