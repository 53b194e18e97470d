"""Training crops of slides and images, with the maps that the network learns."""

import math

import cv2
import numpy as np
from numpy.random import Generator
from scipy import ndimage

from delineo_engine.core.arrays import Array
from delineo_engine.models.card import ClassesTask, NucleiTask
from delineo_engine.models.inference.rgb_input import denoise_rgb, standardise_rgb
from delineo_training.augmentation import paper_transforms as paper_augment
from delineo_training.augmentation import transforms as augment
from delineo_training.augmentation.stain_simulation import add_ink, simulate_immunostain
from delineo_training.datasets.examples import Example
from delineo_training.datasets.image_labels import IGNORED, read_classes, read_instances
from delineo_training.datasets.images import compute_downsample, open_example_slide, read_rgb
from delineo_training.datasets.type_labels import read_types
from delineo_training.recipe import Augmentation

_PIPELINES = {
    "mspinet": paper_augment.augment_mspinet,
    "resize-mirror": paper_augment.resize_mirror,
    "none": paper_augment.crop_randomly,
}


def create_target_maps(instances: Array) -> Array:
    """Return height x width x 2 maps, 0 to 255: nucleus mask, and depth normalised per nucleus.

    Depth falls to zero between touching nuclei, which is what parts them.
    """
    maps = np.zeros((*instances.shape, 2), np.uint8)
    maps[..., 0] = 255 * (instances > 0)
    padded = np.pad(instances, 1, mode="edge")
    for label, box in enumerate(ndimage.find_objects(instances.clip(0)), 1):
        if box is None:
            continue
        rows, columns = box
        inside = padded[rows.start : rows.stop + 2, columns.start : columns.stop + 2] == label
        depth = cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        depth, inside = depth[1:-1, 1:-1], inside[1:-1, 1:-1]
        maps[rows, columns, 1][inside] = 255 * (depth[inside] - 0.5) / (depth.max() - 0.5)
    return maps


class PictureCrops:
    """Samples augmented crops from one labelled image.

    Its maps are bytes that can be interpolated, and are all zero for background: those of nuclei
    or one for each other class, and then, if any pixel is ignored, one for that.
    """

    def __init__(
        self, example: Example, task: NucleiTask | ClassesTask, augmentation: Augmentation
    ) -> None:
        slide, pipeline = open_example_slide(example), augmentation.pipeline
        self._task, self._pipeline, self._ink = task, pipeline, augmentation.ink
        # Simulated DAB needs an H&E image and every nucleus's mask.
        self._immunostain = augmentation.immunostain * example.is_scored
        self._source_px_per_px = compute_downsample(example, slide, task)
        if isinstance(task, NucleiTask):
            labels = read_instances(example, slide)
            maps = create_target_maps(labels)
            if task.types and (types := read_types(example, slide, task.types)) is not None:
                one_hot = types[..., None] == 1 + np.arange(len(task.types))
                maps = np.dstack([maps, one_hot * np.uint8(255)])
        else:
            labels = read_classes(example, slide, task)
            maps = (labels[..., None] == np.arange(1, len(task.classes))) * np.uint8(255)
        self._lacks_depth = isinstance(task, NucleiTask) and example.has_class_map
        self._map_count = maps.shape[2]
        if (labels == IGNORED).any():
            maps = np.dstack([maps, (labels == IGNORED) * np.uint8(255)])
        size_wh = None
        # One warp from the source is sharper than two, but would skip pixels at over two to one.
        if pipeline != "scanners" or task.denoise or self._source_px_per_px > 2:
            width, height = (max(round(n / self._source_px_per_px), 1) for n in labels.shape[::-1])
            size_wh, self._source_px_per_px = (width, height), 1
            planes = [cv2.resize(m, size_wh, interpolation=cv2.INTER_AREA) for m in cv2.split(maps)]
            maps = np.dstack(planes)
        rgb = read_rgb(example, slide, size_wh)
        self._rgb, self._maps = denoise_rgb(rgb, task), maps

    def count_epoch_crops(self, side_px: int) -> int:
        return math.ceil(self._rgb[..., 0].size / (side_px * self._source_px_per_px) ** 2)

    def sample_crop(self, rng: Generator, side_px: int) -> tuple[Array, Array]:
        if self._pipeline == "scanners":
            rgb, maps = self._sample_augmented_crop(rng, side_px)
        else:
            rgb, maps = _PIPELINES[self._pipeline](rng, self._rgb, self._maps, side_px)
        planes = maps.transpose(2, 0, 1).astype(np.float32) / 255
        target = planes[: self._map_count]
        if isinstance(self._task, ClassesTask):
            target = np.concatenate([np.maximum(1 - target.sum(0, keepdims=True), 0), target])
        elif self._task.types:
            types = np.full((len(self._task.types), side_px, side_px), IGNORED, np.float32)
            if len(target) > 2:
                np.copyto(types, target[2:], where=target[2:].sum(axis=0) > 0.5)
            target = np.concatenate([target[:2], types])
        if self._lacks_depth:
            target[1] = IGNORED
        target[:, (planes[self._map_count :] > 0).any(0)] = IGNORED
        return standardise_rgb(rgb, self._task), target

    def _sample_augmented_crop(self, rng: Generator, side_px: int) -> tuple[Array, Array]:
        centre_xy = rng.uniform(0.05, 0.95, 2) * self._rgb.shape[1::-1]
        matrix = augment.sample_affine_matrix(
            rng, centre_xy, side_px, self._source_px_per_px, 180, True
        )
        rgb = augment.warp_affine(self._rgb, matrix, side_px)
        maps = np.atleast_3d(augment.warp_affine(self._maps, matrix, side_px))
        if self._immunostain and rng.random() < self._immunostain:
            rgb = simulate_immunostain(rng, rgb, maps[..., 0] > 127)
        if rng.random() < 0.04:
            # The sets hold little bare glass and few tissue edges; slides are full of both.
            edge = rng.integers(side_px)
            rgb[edge:], maps[edge:] = rng.integers(215, 256), 0
        rgb = augment.perturb_stains(rng, rgb)
        if self._ink and rng.random() < self._ink:
            rgb, hidden = add_ink(rng, rgb)
            maps[hidden] = 0
        return augment.simulate_slide_scanner(rng, rgb), maps
