"""One tile of a slide to the network's two maps, and maps to outlines."""

import cv2
import numpy as np

from delineo_engine.algorithms.tracing import trace_subpixel_outlines
from delineo_engine.algorithms.watershed import split_nuclei
from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.nuclei import NUCLEUS_RECORD_DTYPE, Nuclei
from delineo_engine.models.card import NucleiTask, to_logit
from delineo_engine.models.inference.rgb_input import denoise_rgb, standardise_rgb
from delineo_engine.models.runners.runner import Runner

STEPS_PER_LOGIT = 16
"""Maps are quantised to uint8, with 128 for a logit of 0, to save memory and sort faster."""


def predict_maps(runner: Runner, rgb: Array, task: NucleiTask) -> Array:
    """Maps x height x width bytes: nucleus, depth inside it, and one for each of `task.types`."""
    logits = runner.predict_logits(standardise_rgb(denoise_rgb(rgb, task), task)[None])[0]
    if task.types:  # Only their differences matter, and these must fit the range of a byte.
        logits[2:] -= logits[2:].max(axis=0) - 7
    logits = logits.reshape(-1, rgb.shape[1])
    steps: Array = cv2.addWeighted(logits, STEPS_PER_LOGIT, logits, 0, 128, dtype=cv2.CV_8U)
    return steps.reshape(-1, *rgb.shape[:2])


def to_byte_threshold(probability: float) -> float:
    """Return a half-integer threshold, so that no uint8 value equals it."""
    return round(128 + STEPS_PER_LOGIT * to_logit(probability)) + 0.5


def compute_class_probabilities(nucleus_map: Array, task: NucleiTask) -> Array:
    """Background and nucleus, shifted so that they are equal at the model's threshold."""
    table = 1 / (1 + np.exp((to_byte_threshold(task.threshold) - np.arange(256)) / STEPS_PER_LOGIT))
    return np.stack([1 - table, table]).astype(np.float32)[:, nucleus_map]


def trace_nuclei(maps: Array, task: NucleiTask) -> Nuclei:
    """Return outlines in map pixel coordinates. Border pixels are excluded."""
    level = to_byte_threshold(task.threshold)
    labels, mean_strength = split_nuclei(
        maps[0],
        maps[1],
        level,
        to_byte_threshold(task.peak_threshold),
        STEPS_PER_LOGIT * task.peak_prominence_logit,
        task.min_area_um2 / task.mpp**2,
    )
    xy, point_counts, label_ids = trace_subpixel_outlines(labels, maps[0], level)
    nuclei = Nuclei(
        np.zeros(len(label_ids), NUCLEUS_RECORD_DTYPE),
        np.ones(len(label_ids), int),
        point_counts,
        xy,
    )
    confidence = 255 / (1 + np.exp((128 - mean_strength[label_ids]) / STEPS_PER_LOGIT))
    if not task.types or not len(nuclei):
        return nuclei.replace_fields(confidence=confidence)
    probabilities = _average_type_probabilities(maps[2:], labels)[:, label_ids]
    return nuclei.replace_fields(
        class_id=1 + probabilities.argmax(axis=0),
        confidence=np.minimum(confidence, 255 * probabilities.max(axis=0)),
    )


def _average_type_probabilities(type_maps: Array, labels: Array) -> Array:
    """Types x labels: the mean of the softmax over each label's pixels."""
    inside = np.flatnonzero(labels)
    pixel_labels = labels.ravel()[inside]
    table = np.exp((np.arange(256, dtype=np.float32) - 255) / STEPS_PER_LOGIT)
    weights = table[type_maps.reshape(len(type_maps), -1)[:, inside]]
    weights /= weights.sum(axis=0)
    sums = np.stack([np.bincount(pixel_labels, each) for each in weights])
    return np.asarray(sums / sums.sum(axis=0).clip(1))
