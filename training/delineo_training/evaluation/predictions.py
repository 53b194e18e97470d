"""A model's answer for a labelled example, through the same code that segments users' images."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from delineo_engine.algorithms.rasterization import rasterize_outlines
from delineo_engine.core.arrays import Array, Box3, compute_bounding_box
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.resampling import read_scaled
from delineo_engine.core.slides.slide import Slide
from delineo_engine.models.card import Card, ClassesTask, NucleiTask, VolumeTask
from delineo_engine.models.inference import nuclei_maps
from delineo_engine.models.inference import volume as volume_run
from delineo_engine.models.inference.slide_nuclei import NucleiInference
from delineo_engine.models.inference.slide_regions import predict_class_probabilities
from delineo_engine.models.inference.volume_grid import ModelGrid
from delineo_engine.models.inference.volume_logits import predict_logits
from delineo_engine.models.runners.runner import STRIDE_PX, Runner
from delineo_training.datasets.examples import Example
from delineo_training.datasets.image_labels import get_window_xywh, read_classes, read_instances
from delineo_training.datasets.images import compute_downsample, open_example_slide, read_rgb
from delineo_training.datasets.type_labels import TypeTable, build_type_table
from delineo_training.datasets.volume_labels import (
    get_labelled_indices,
    open_companions,
    read_labelled_volume,
)


@dataclass(frozen=True)
class EvaluatedCase:
    """Integer label maps on the example's grid: instances, classes or structures."""

    image: Array
    prediction: Array
    truth: Array
    spacing: tuple[float, ...]
    unit: str
    types: TypeTable | None = None
    labelled_indices: tuple[int, ...] = ()
    """Of the card's structures, those that the example's data set labels."""


@dataclass(frozen=True)
class ImagePrediction:
    """Unthresholded output at the model's resolution, with the truth on the source grid."""

    rgb: Array
    maps: Array
    """Bytes for nuclei, and probabilities for classes."""
    truth: Array
    source_px_per_px: float

    @property
    def scaled_truth(self) -> Array:
        size_wh = self.rgb.shape[1::-1]
        truth = self.truth.astype(np.float32)
        return cv2.resize(truth, size_wh, interpolation=cv2.INTER_NEAREST_EXACT).astype(np.int32)


@dataclass(frozen=True)
class VolumePrediction:
    voxels: Array
    grid: ModelGrid
    logits: Array
    truth: Array
    spacing_zyx: tuple[float, float, float]


def predict_case(example: Example, card: Card, runner: Runner, crf: bool = False) -> EvaluatedCase:
    """A model that needs a region is given the whole image, unless the data has region_margin."""
    if isinstance(card.task, VolumeTask):
        card = card.remove_input_constraints()  # A data set may hold other body parts as negatives.
        volume, truth = read_labelled_volume(example, card.structures)
        voxels, (_, geometry) = (
            volume.voxels.read_all(),
            volume_run.require_volume_task(volume, card),
        )
        region = _get_region(truth, example.data.region_margin)
        result = volume_run.segment_volume(
            volume,
            voxels,
            card,
            runner,
            region=region,
            crf=crf,
            companions=open_companions(example),
        )
        labelled = tuple(get_labelled_indices(example.data, card.structures))
        predicted_labels = np.zeros(volume.shape, np.int8)
        for index in labelled:
            predicted_labels[result.segments[index].box][result.segments[index].mask] = index + 1
        return EvaluatedCase(
            voxels, predicted_labels, truth, geometry.typical_spacing_zyx, "mm", None, labelled
        )
    slide, types = open_example_slide(example), None
    if isinstance(card.task, NucleiTask):
        compute_downsample(example, slide, card.task)
        truth = read_instances(example, slide)
        nuclei, predicted_labels = predict_nuclei(example, slide, card, runner, crf)
        if runner.nucleus_types:
            types = build_type_table(
                example, slide, runner.nucleus_types, nuclei, predicted_labels, truth
            )
    else:
        prediction = predict_image_maps(example, card.task, runner)
        predicted_labels, truth = _to_class_map(prediction, card, crf), prediction.truth
    spacing, unit = (slide.mpp_xy[::-1], "um") if slide.mpp_xy else ((1.0, 1.0), "px")
    return EvaluatedCase(read_rgb(example, slide), predicted_labels, truth, spacing, unit, types)


def predict_nuclei(
    example: Example, slide: Slide, card: Card, runner: Runner, crf: bool = False
) -> tuple[Nuclei, Array]:
    """Return nuclei with ids from 1, and their instance map over the example's window."""
    left, top, width, height = get_window_xywh(example, slide)
    run = NucleiInference(slide, card, runner, crf=crf)
    tiles = run.list_tiles(shapely.box(left, top, left + width, top + height))
    nuclei = run.collect_nuclei(tiles)
    nuclei, instances = (
        nuclei.replace_fields(id=1 + np.arange(len(nuclei))),
        np.zeros((height, width), "i4"),
    )
    rasterize_outlines(instances, nuclei, nuclei.records["id"], (left, top))
    return nuclei, instances


def predict_image_maps(
    example: Example, task: NucleiTask | ClassesTask, runner: Runner
) -> ImagePrediction:
    slide = open_example_slide(example)
    step = compute_downsample(example, slide, task)
    left, top, *size_wh = get_window_xywh(example, slide)
    width, height = (max(int(side / step + 1e-6), 1) for side in size_wh)
    padded_wh = width + -width % STRIDE_PX, height + -height % STRIDE_PX
    rgb = read_scaled(slide, (left, top), (step, step), padded_wh)
    if isinstance(task, NucleiTask):
        maps, truth = nuclei_maps.predict_maps(runner, rgb, task), read_instances(example, slide)
    else:
        maps, truth = (
            predict_class_probabilities(runner, rgb, task),
            read_classes(example, slide, task),
        )
    return ImagePrediction(rgb[:height, :width], maps[:, :height, :width], truth, step)


def predict_volume_logits(example: Example, card: Card, runner: Runner) -> VolumePrediction:
    volume, truth = read_labelled_volume(example, card.structures)
    task, geometry = volume_run.require_volume_task(volume, card.remove_input_constraints())
    region = _get_region(truth, example.data.region_margin if task.needs_region else None)
    voxels, truth, geometry = (
        volume.voxels.read_all()[region],
        truth[region],
        geometry.crop_to_box(region),
    )
    grid = ModelGrid(geometry, truth.shape, task)
    companions = volume_run.read_companions(volume, open_companions(example), task)
    on_grid = [None if each is None else grid.to_model(each) for each in companions]
    logits = predict_logits(runner, grid.to_model(voxels), task, companions=on_grid)
    return VolumePrediction(voxels, grid, logits, truth, geometry.typical_spacing_zyx)


def _get_region(truth: Array, margin: float | None) -> Box3:
    """Return the whole image, or the truth's box padded by that fraction of its size per side."""
    has_box = margin is not None and truth.max() > 0
    box = compute_bounding_box(truth > 0) if has_box else [slice(0, side) for side in truth.shape]
    extras = [math.ceil((margin or 0) * (span.stop - span.start)) for span in box]
    z, y, x = (
        slice(max(span.start - extra, 0), min(span.stop + extra, side))
        for span, extra, side in zip(box, extras, truth.shape, strict=True)
    )
    return z, y, x


def _to_class_map(prediction: ImagePrediction, card: Card, crf: bool) -> Array:
    maps = prediction.maps
    if crf:
        from delineo_engine.algorithms.crf.refinement import refine_probabilities

        labels = refine_probabilities(prediction.rgb, maps, weights=card.crf)
        maps = (labels == np.arange(len(maps))[:, None, None]).astype(np.float32)
    size_wh = prediction.truth.shape[::-1]
    return np.asarray(np.argmax([cv2.resize(each, size_wh) for each in maps], axis=0), np.int8)
