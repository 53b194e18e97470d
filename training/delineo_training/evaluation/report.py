"""An evaluation as files: a table, overlays of the best and worst cases, and curves."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy.special import expit
from skimage.segmentation import find_boundaries

from delineo_engine.algorithms.metrics.classification import compute_threshold_curves
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError
from delineo_engine.models.card import Card, NucleiTask, VolumeTask
from delineo_engine.models.inference.nuclei_maps import STEPS_PER_LOGIT
from delineo_engine.models.registry import Model
from delineo_engine.models.runners.runner import Runner
from delineo_training.datasets.examples import Example
from delineo_training.datasets.volume_labels import get_labelled_indices
from delineo_training.evaluation.curves import HISTORY_FILE, render_line_chart, render_loss_chart
from delineo_training.evaluation.predictions import (
    EvaluatedCase,
    predict_case,
    predict_image_maps,
    predict_volume_logits,
)
from delineo_training.evaluation.scores import Scores, mask_ignored
from delineo_training.evaluation.scoring import list_score_names
from delineo_training.output import create_directory, write_bytes_atomically

TRUTH_RGB, PREDICTION_RGB = (0, 230, 77), (255, 213, 0)
_OVERLAY_COUNT = 3
_MIN_SIDE_PX = 512
_BINS = 1000


def write_report(
    directory: Path,
    model: Model,
    runner: Runner,
    examples: Mapping[str, Example],
    scores: Mapping[str, Scores],
    crf: bool,
) -> list[str]:
    """Return warnings. Cases are predicted again, so that a large set need not fit in memory."""
    create_directory(directory)
    ranked = sorted(scores, key=lambda name: scores[name]["dice"])
    overlay_count = min(_OVERLAY_COUNT, -(-len(ranked) // 2))
    files, captions = {}, {}
    for side, names in (("worst", ranked[:overlay_count]), ("best", ranked[::-1][:overlay_count])):
        for index, name in enumerate(names, 1):
            bgr = render_overlay(predict_case(examples[name], model.card, runner, crf))[..., ::-1]
            captions[name] = f"{side}-{index}.png"
            files[captions[name]] = cv2.imencode(".png", bgr)[1].tobytes()
    table = io.StringIO()
    writer = csv.DictWriter(table, ["id", *list_score_names([*scores.values()]), "overlay"])
    writer.writeheader()
    writer.writerows(
        {"id": n, **each, "overlay": captions.get(n, "")} for n, each in scores.items()
    )
    files["cases.csv"] = table.getvalue().encode()
    curves = compute_threshold_curves(_compute_histogram([*examples.values()], model.card, runner))
    recall, precision, false_rate = (
        curves["recall"],
        curves["precision"],
        curves["false_positive_rate"],
    )
    files["precision-recall.svg"] = render_line_chart(recall, precision, "Recall", "Precision")
    files["roc.svg"] = render_line_chart(false_rate, recall, "False positive rate", "Recall")
    warnings = []
    if (model.directory / HISTORY_FILE).is_file():
        try:
            files["loss.svg"] = render_loss_chart(model.directory / HISTORY_FILE)
        except DelineoError as error:
            warnings.append(f"loss.svg was not drawn. {error}")
    if "loss.svg" not in files:
        (directory / "loss.svg").unlink(missing_ok=True)  # Stale output of an earlier report.
    for name, data in files.items():
        write_bytes_atomically(directory / name, data)
    return warnings


def render_overlay(case: EvaluatedCase) -> Array:
    """RGB with both outlines. Of a volume, the slice where the two together cover the most."""
    image, (predicted, truth) = case.image, mask_ignored(case.prediction, case.truth)
    if predicted.ndim == 3:
        k = ((predicted > 0) | (truth > 0)).sum(axis=(1, 2)).argmax()
        grey = np.interp(image[k], np.percentile(image[k], (1, 99.5)), (0, 255)).astype(np.uint8)
        image, predicted, truth = np.dstack([grey] * 3), predicted[k], truth[k]
    zoom = -(-_MIN_SIDE_PX // max(predicted.shape))
    rgb = cv2.resize(image, None, fx=zoom, fy=zoom)
    for labels, colour in ((truth, TRUTH_RGB), (predicted, PREDICTION_RGB)):
        rgb[find_boundaries(labels.repeat(zoom, 0).repeat(zoom, 1), mode="inner")] = colour
    return rgb


def _compute_histogram(examples: Sequence[Example], card: Card, runner: Runner) -> Array:
    """Plot foreground probability on the model's grid, for true background and foreground."""
    counts, task = np.zeros((2, _BINS), np.int64), card.task
    for example in examples:
        if isinstance(task, VolumeTask):
            volume = predict_volume_logits(example, card, runner)
            labelled = get_labelled_indices(example.data, card.structures)
            foreground_probabilities, truth = (
                expit(volume.logits[labelled].max(axis=0)),
                volume.grid.to_model(np.sign(volume.truth)).round(),
            )
        else:
            image = predict_image_maps(example, task, runner)
            first, truth = image.maps[0], np.sign(image.scaled_truth)
            is_bytes = isinstance(task, NucleiTask)
            foreground_probabilities = (
                expit((first - 128.0) / STEPS_PER_LOGIT) if is_bytes else 1 - first
            )
        for value in (0, 1):
            counts[value] += np.histogram(foreground_probabilities[truth == value], _BINS, (0, 1))[
                0
            ]
    return counts
