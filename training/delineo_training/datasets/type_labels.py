"""The true type of each nucleus, and the scores of the types that a model gives."""

from dataclasses import dataclass, replace

import numpy as np

from delineo_engine.algorithms.metrics.classification import compute_confusion_matrix
from delineo_engine.algorithms.metrics.overlap import match_instances
from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.slide import Slide
from delineo_engine.models.card import ClassesTask, NucleusType
from delineo_training.datasets.examples import Example
from delineo_training.datasets.image_labels import has_outlines, read_classes, read_outlines
from delineo_training.datasets.layouts import pair_files


class Ratio(float):
    """A ratio that retains its denominator, so that cases can be pooled exactly."""

    denominator: int

    @classmethod
    def from_counts(cls, part: int, whole: int) -> "Ratio":
        fraction = cls(part / whole)
        fraction.denominator = int(whole)
        return fraction


@dataclass(frozen=True)
class TypeTable:
    names: list[str]
    counts: Array
    """True type x found type, of the nuclei that match a true one."""

    def compute_scores(self) -> dict[str, float]:
        right, either = self.counts.diagonal(), self.counts.sum(axis=0) + self.counts.sum(axis=1)
        ratios = {"type_accuracy": (right.sum(), self.counts.sum())}
        ratios |= {f"f1 {name}": (2 * right[i], either[i]) for i, name in enumerate(self.names)}
        return {
            name: Ratio.from_counts(part, whole) for name, (part, whole) in ratios.items() if whole
        }


def read_types(example: Example, slide: Slide, types: tuple[NucleusType, ...]) -> Array | None:
    """Each pixel's type, counted from 1, or None if the example gives no types.

    They come from a mask in classes/, beside that of the instances, or from the outlines' classes.
    """
    if not example.is_scored or not example.data.has_types:
        return None
    if has_outlines(example):
        if not {t.name.casefold() for t in types} & {*read_outlines(example, slide).class_names}:
            return None
    else:
        _, labels = pair_files(example.label.parents[1], by_class=True)
        label = labels.get(example.id.partition("@")[0] if example.patch_xywh else example.id)
        if label is None or (label == example.label and not example.has_class_map):
            return None
        example = replace(example, label=label)
    values = {each.name: (each.mask_value or n,) for n, each in enumerate(types, 1)}
    task = ClassesTask(kind="classes", modality="H&E", mpp=1, classes={"": (0,), **values})
    return read_classes(example, slide, task)


def find_majority_types(instances: Array, types: Array, count: int) -> Array:
    """For instances 1 to `count`: the value of `types` on most of its pixels, or 0."""
    inside, width = instances > 0, max(int(types.max()), 0) + 1
    pairs = instances[inside].astype(np.intp) * width + types[inside].clip(0)
    votes = np.bincount(pairs, minlength=(count + 1) * width).reshape(-1, width)
    return np.asarray(votes.argmax(axis=1)[1:])


def build_type_table(
    example: Example,
    slide: Slide,
    nucleus_types: tuple[NucleusType, ...],
    nuclei: Nuclei,
    predicted: Array,
    truth: Array,
) -> TypeTable | None:
    """`predicted` numbers `nuclei` from 1. None if the example gives no types."""
    if (types := read_types(example, slide, nucleus_types)) is None:
        return None
    values, numbers = np.unique_inverse(np.append(truth.clip(0), 0))
    truth = numbers[:-1].reshape(truth.shape)
    predicted_indices, true = match_instances(predicted, truth)
    true_types = find_majority_types(truth, types, len(values) - 1)[true - 1]
    names = [each.name for each in nucleus_types]
    counts = compute_confusion_matrix(
        nuclei.records["class_id"][predicted_indices - 1] - 1, true_types - 1, len(names)
    )
    return TypeTable(names, counts)
