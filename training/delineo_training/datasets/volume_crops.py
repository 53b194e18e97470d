"""Training crops of MRI and CT: a few neighbouring axial slices, and the middle one's mask."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from delineo_engine.core.arrays import Array, compute_bounding_box
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.values import has_ct_value_range
from delineo_engine.models.card import Card, Structure, VolumeTask
from delineo_engine.models.inference.box_input import append_position_channel, normalise_region
from delineo_engine.models.inference.volume import read_companions
from delineo_engine.models.inference.volume_grid import (
    BACKGROUND,
    ModelGrid,
    normalise_intensities,
    stack_neighbours,
)
from delineo_training.augmentation import transforms as augment
from delineo_training.datasets.examples import Example
from delineo_training.datasets.image_labels import IGNORED
from delineo_training.datasets.volume_labels import (
    get_labelled_indices,
    get_structure_mask,
    open_companions,
    read_labelled_volume,
)

_MAX_SEED_COUNT = 2000


def _load_on_grid(
    example: Example, task: VolumeTask, structures: Sequence[Structure]
) -> tuple[Array, list[Array | None], Array]:
    """The values, those of further sequences, and byte maps: each structure, then ignored."""
    volume, truth = read_labelled_volume(example, structures)
    if volume.geometry is None:
        raise DelineoError(f"'{example.id}' has no voxel size, so it cannot be trained on.")
    grid = ModelGrid(volume.geometry, volume.shape, task)
    values = grid.to_model(volume.voxels.read_all())
    companions = read_companions(volume, open_companions(example), task)
    maps = np.zeros((len(structures) + 1, *values.shape), np.uint8)
    for index, planes in enumerate(maps):
        is_last = index == len(structures)
        mask = truth == IGNORED if is_last else get_structure_mask(truth, structures, index)
        if mask.any():
            planes[:] = (255 * grid.to_model(mask)).round()
    return values, [None if c is None else grid.to_model(c) for c in companions], maps


def _create_target(maps: Sequence[Array]) -> Array:
    target: Array = np.stack(maps[:-1]) / np.float32(255)
    if maps[-1].any():
        target[:, maps[-1] > 2] = IGNORED
    return target


def _get_volume_task(card: Card) -> VolumeTask:
    assert isinstance(card.task, VolumeTask)
    return card.task


def _simulate_scanner(rng: Generator, signal: Array, task: VolumeTask) -> Array:
    if task.window_hu is None:
        # Region intensities are normalised to the lesion, so small contrasts must be preserved.
        return augment.simulate_mr_scanner(rng, signal, 0.35 if task.needs_region else 1.0)
    return augment.simulate_ct_scanner(rng, signal)


class VolumeCropSampler:
    """Samples augmented crops from one labelled volume.

    A decoy is other anatomy of any modality, with an empty mask. It teaches the model to find
    nothing beyond the part of the body that the labelled scans cover.
    """

    def __init__(
        self, example: Example, card: Card, augmented: bool = True, seek_organ: bool = False
    ) -> None:
        task, structures, negative_example = (
            _get_volume_task(card),
            card.structures,
            example.data.decoy,
        )
        values, companions, self._maps = _load_on_grid(example, task, structures)
        self._companions = [
            None if each is None else normalise_intensities(each, task) for each in companions
        ]
        # A negative example of the model's modality is normalised as in inference.
        self._is_other_modality = negative_example and has_ct_value_range(values) != (
            task.modality == "CT"
        )
        scaling = task.model_copy(update={"window_hu": None}) if self._is_other_modality else task
        self._slices = normalise_intensities(values, scaling)
        seeks = seek_organ or task.kind == "lesion" or len(structures) > 1
        seeds = [np.argwhere(planes > 127) for planes in self._maps[:-1]] if seeks else []
        self._seeds_zyx = [s[:: -(-len(s) // _MAX_SEED_COUNT)] for s in seeds if len(s)]
        reviewed = (self._maps[-1] < 128).any(axis=(1, 2))
        self._reviewed_slices = np.flatnonzero(reviewed if reviewed.any() else ~reviewed)
        self._labelled = get_labelled_indices(example.data, structures)
        names = [each.name for each in structures]
        self._parents = {i: names.index(s.parent) for i, s in enumerate(structures) if s.parent}
        self._lesions = [i for i in self._parents if structures[i].kind == "lesion"]
        self._task, self._is_negative_example, self._augmented = task, negative_example, augmented

    def count_epoch_crops(self, side_px: int) -> int:
        return len(self._slices)

    def sample_crop(self, rng: Generator, side_px: int) -> tuple[Array, Array]:
        k, centre_xy = self._sample_position(rng)
        context = self._task.context_slices
        # The network must also work on a single slice, and without any of the further sequences.
        is_single_slice, companion_probability = rng.random() < 0.05, rng.uniform(-0.3, 1.7)
        companions = [c if rng.random() < companion_probability else None for c in self._companions]
        depth, planes = 2 * context + 1, []
        for slices in (self._slices, *companions):
            if slices is not None:
                stack = stack_neighbours(slices, k, context) - BACKGROUND
                planes += [stack[context]] * depth if is_single_slice else [*stack]
        planes += [*self._maps[:, k]]
        if self._augmented:
            matrix = augment.sample_affine_matrix(
                rng, centre_xy, side_px, 1.0, 20, self._task.mirror
            )
            planes = augment.warp_elastic(rng, planes, matrix, side_px)
        else:
            matrix = np.column_stack([np.eye(2), (centre_xy - side_px / 2).round()])
            planes = augment.warp_elastic(rng, planes, matrix, side_px, max_px=0)
        signal, target = np.stack(planes[:depth]), _create_target(planes[-len(self._maps) :])
        self._ignore_unlabelled(target)
        if self._is_negative_example and (self._is_other_modality or rng.random() < 0.3):
            signal = augment.remap_intensities(rng, signal)
        elif self._augmented and len(target) == 1 and self._task.kind == "organ":
            signal = augment.simulate_organ_disease(rng, signal, target[0].clip(0))
        elif self._augmented and self._lesions and rng.random() < 0.15:
            index = int(rng.choice(self._lesions))
            signal, lesion = augment.insert_lesions(rng, signal, target[self._parents[index]])
            target[index] = np.where(lesion > target[index].clip(0.01), lesion, target[index])
        image = np.full((1 + len(companions), *signal.shape), BACKGROUND, np.float32)
        present = [0, *(index for index, each in enumerate(companions, 1) if each is not None)]
        for position, index in enumerate(present):
            if position:
                signal = np.stack(planes[position * depth : (position + 1) * depth])
            image[index] += (
                _simulate_scanner(rng, signal, self._task) if self._augmented else signal
            )
        return image.reshape(-1, side_px, side_px), target

    def _ignore_unlabelled(self, target: Array) -> None:
        """A structure that the set does not label is absent only where the other labels say so."""
        for index in set(range(len(target))).difference(self._labelled):
            if (parent := self._parents.get(index)) in self._labelled:
                target[index][target[parent] > 0] = IGNORED
            else:
                target[index][target[self._labelled].max(axis=0) < 0.99] = IGNORED

    def _sample_position(self, rng: Generator) -> tuple[int, Array]:
        count, *size_hw = self._slices.shape
        middle_xy = np.array(size_hw[::-1]) * rng.uniform(0.3, 0.7, 2)
        if self._seeds_zyx and rng.random() < 0.5:
            seeds_zyx = self._seeds_zyx[rng.integers(len(self._seeds_zyx))]
            k, y, x = seeds_zyx[rng.integers(len(seeds_zyx))]
            k = np.clip(k + round(rng.normal(0, 1.5)), 0, count - 1)
            return int(k), (middle_xy + np.array([x, y])) / 2
        return int(self._reviewed_slices[rng.integers(len(self._reviewed_slices))]), middle_xy


class RegionCropSampler:
    """Samples boxes around a volume's lesion with random margin and offset, as users draw them."""

    def __init__(self, example: Example, card: Card, augmented: bool = True) -> None:
        self._task, self._augmented = _get_volume_task(card), augmented
        self._values, _, self._maps = _load_on_grid(example, self._task, card.structures)
        box = compute_bounding_box(self._maps[0] > 127)
        self._low, self._high = np.transpose([(span.start, span.stop) for span in box])
        if (self._low == self._high).any():
            raise DelineoError(f"'{example.id}' has no lesion to draw a region around.")

    def count_epoch_crops(self, side_px: int) -> int:
        return len(self._values)

    def sample_crop(self, rng: Generator, side_px: int) -> tuple[Array, Array]:
        margins = (self._high - self._low) * rng.uniform(0.03, 0.65) * rng.uniform(0.3, 1.4, (2, 3))
        low = np.maximum(self._low - margins[0], 0).round().astype(int)
        high = np.minimum(self._high + margins[1], self._values.shape).round().astype(int)
        slices = self._values[low[0] : high[0]]
        k = int(rng.integers(len(slices)))
        region = slices[::2, low[1] : high[1] : 2, low[2] : high[2] : 2]
        stack = stack_neighbours(slices, k, self._task.context_slices)
        signal = normalise_region(stack, region, self._task) - BACKGROUND
        planes = [*signal, *self._maps[:, low[0] + k]]
        linear = np.diag((high - low)[:0:-1] / side_px)
        if self._augmented:
            # Limbs lie at any angle and either way up, unlike the trunk.
            turn = augment.create_rotation_matrix(rng.uniform(-20, 20) + 90 * int(rng.integers(4)))
            linear = linear @ turn * [rng.choice([-1, 1]), 1]
        centre_xy = (high + low - 1)[:0:-1] / 2
        matrix = np.column_stack([linear, centre_xy - linear @ np.full(2, (side_px - 1) / 2)])
        max_px = 0.04 * float(np.mean((high - low)[1:])) * self._augmented
        planes = augment.warp_elastic(rng, planes, matrix, side_px, max_px)
        signal, target = np.stack(planes[: len(stack)]), _create_target(planes[len(stack) :])
        if self._augmented:
            signal = augment.perturb_lesion_contrast(
                rng, signal[:: rng.choice([-1, 1])], target[0].clip(0)
            )
            signal = _simulate_scanner(rng, signal, self._task)
        return append_position_channel(signal + BACKGROUND, k, len(slices)).astype(
            np.float32
        ), target
