"""A labelled volume's truth, as a map of a card's structures."""

from collections.abc import Sequence

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.volumes.files import read_segments
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.models.card import Structure
from delineo_training.datasets.examples import Example
from delineo_training.datasets.image_labels import IGNORED
from delineo_training.recipe import DataSet


def read_labelled_volume(example: Example, structures: Sequence[Structure]) -> tuple[Volume, Array]:
    """The image, and for each voxel 0, IGNORED, or 1 plus the index of its innermost structure."""
    volume, data = open_volumes(example.image)[0], example.data
    truth = np.full(volume.shape, 0 if data.labelled else IGNORED, np.int8)
    if data.decoy or not data.labelled:
        return volume, truth
    ignored_names = [name.casefold() for name in data.ignore_classes]
    ignored = read_segments(example.ignore, volume)[0] if example.ignore else []
    segments: list[Segment] = []
    for segment in read_segments(example.label, volume)[0]:
        has_ignore_value = segment.value is not None and segment.value == data.ignore_value
        is_ignored = has_ignore_value or segment.name.casefold() in ignored_names
        (ignored if is_ignored else segments).append(segment)
    for index in get_labelled_indices(data, structures):
        for segment in segments:
            if _is_part_of(segment, structures[index], data):
                truth[segment.box][segment.mask] = index + 1
    for segment in ignored:
        truth[segment.box][segment.mask] = IGNORED
    return volume, truth


def open_companions(example: Example) -> dict[str, Volume]:
    return {name: open_volumes(path)[0] for name, path in example.companions}


def get_labelled_indices(data: DataSet, structures: Sequence[Structure]) -> list[int]:
    """The structures that a data set labels: those in its `structures`, or else all."""
    names = [each.name for each in structures]
    if unknown := sorted(data.structures.keys() - names):
        raise DelineoError(
            f"The data's structures name '{unknown[0]}', but the model has {', '.join(names)}."
        )
    return [index for index, name in enumerate(names) if name in (data.structures or names)]


def get_structure_mask(label_map: Array, structures: Sequence[Structure], index: int) -> Array:
    """The voxels of `structures[index]`, including those of the structures that it contains."""
    mask: Array = label_map == index + 1
    for value, each in enumerate(structures, 1):
        if each.parent == structures[index].name:
            mask |= label_map == value
    return mask


def _is_part_of(segment: Segment, structure: Structure, data: DataSet) -> bool:
    if data.structures:
        return segment.value in data.structures[structure.name]
    if structure.value is None:  # The only structure is the union of all labels.
        return True
    if segment.name.casefold() == structure.name.casefold():
        return True
    return segment.name == f"{UNNAMED_CLASS_PREFIX} {structure.value}"
