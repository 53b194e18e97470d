"""A volume model's logits on its own grid, as structures x slices x height x width."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import ndimage

from delineo_engine.core.arrays import Array, compute_bounding_box
from delineo_engine.core.parallel import get_cpu_count, map_ordered
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.models.card import VolumeTask, to_logit
from delineo_engine.models.inference.volume_grid import (
    BACKGROUND,
    normalise_intensities,
    stack_neighbours,
)
from delineo_engine.models.runners.runner import STRIDE_PX, Runner

_MAX_LOGIT = 8.0
"""Larger magnitudes add no information, and shift the boundary when they are interpolated."""


def predict_logits(
    runner: Runner,
    values: Array,
    task: VolumeTask,
    on_progress: ProgressCallback = ignore_progress,
    companions: Sequence[Array | None] = (),
) -> Array:
    """`values` are a scan's on the model's grid, or its region's if the model needs one.

    `companions` are those of `task.sequences[1:]`, with None for one that the case lacks.
    """
    if task.needs_region:
        return _predict_region(runner, values, task, on_progress)
    return _predict_scan(runner, values, companions, task, on_progress)


def _predict_region(
    runner: Runner, values: Array, task: VolumeTask, on_progress: ProgressCallback
) -> Array:
    from delineo_engine.models.inference.box_input import (
        append_position_channel,
        normalise_region,
        resize_slices,
    )

    count, height, width = values.shape
    slices = normalise_region(resize_slices(values, (task.region_px, task.region_px)), values, task)

    def get_input(k: int) -> Array:
        return append_position_channel(stack_neighbours(slices, k, task.context_slices), k, count)

    logits = np.empty((1, *slices.shape), np.float32)
    _predict_slices(runner, task, get_input, logits, (0, 0), on_progress)
    # A lesion fills much of its box, so smoothing across slices removes noise and little else.
    smoothed = ndimage.gaussian_filter1d(resize_slices(logits[0], (width, height)), 1.0, axis=0)
    return np.asarray(smoothed[None])


def _predict_scan(
    runner: Runner,
    values: Array,
    companions: Sequence[Array | None],
    task: VolumeTask,
    on_progress: ProgressCallback,
) -> Array:
    """Air around the body is not computed. Half precision halves the memory of many structures."""
    slices = normalise_intensities(values, task)
    dtype = np.float16 if task.structures else np.float32
    logits = np.full((task.output_channels, *slices.shape), -_MAX_LOGIT, dtype)
    rows, columns = compute_bounding_box(slices.max(axis=0) > BACKGROUND + 0.3)
    body = slices[:, rows, columns]
    if not body.size:
        return logits
    extra_hw = [STRIDE_PX + -side % STRIDE_PX for side in body.shape[1:]]
    padding = [(0, 0), *((extra // 2, extra - extra // 2) for extra in extra_hw)]
    padded = [np.pad(body, padding, constant_values=BACKGROUND)]
    for each in companions:
        if each is None:
            padded.append(np.broadcast_to(np.float32(BACKGROUND), padded[0].shape))
        else:
            body = normalise_intensities(each, task)[:, rows, columns]
            padded.append(np.pad(body, padding, constant_values=BACKGROUND))

    def get_input(k: int) -> Array:
        return np.concatenate([stack_neighbours(each, k, task.context_slices) for each in padded])

    offset_yx = padding[1][0], padding[2][0]
    _predict_slices(runner, task, get_input, logits[:, :, rows, columns], offset_yx, on_progress)
    return logits


def _predict_slices(
    runner: Runner,
    task: VolumeTask,
    get_input: Callable[[int], Array],
    output: Array,
    offset_yx: tuple[int, int],
    on_progress: ProgressCallback,
) -> None:
    """Fills `output`, whose first pixel is at `offset_yx` in each input."""
    _, count, height, width = output.shape
    top, left = offset_yx
    runner.announce_work(count * height * width * (1 + task.mirror))

    def predict_slice(k: int) -> None:
        batch = get_input(k)[None]
        logits = runner.predict_logits(batch)[0]
        if task.mirror:
            logits = (logits + runner.predict_logits(batch[..., ::-1].copy())[0, ..., ::-1]) / 2
        logits = logits[:, top : top + height, left : left + width].clip(-_MAX_LOGIT, _MAX_LOGIT)
        output[:, k] = _resolve_overlaps(logits, task)

    pool = ThreadPoolExecutor(get_cpu_count())
    try:
        for done, _ in enumerate(
            map_ordered(pool, predict_slice, range(count), 4 * get_cpu_count()), 1
        ):
            on_progress(done / count)
    finally:
        pool.shutdown(cancel_futures=True)


def _resolve_overlaps(logits: Array, task: VolumeTask) -> Array:
    """Of the structures with no parent, only the one with the largest logit passes the threshold.

    Each is capped at its margin over the others, an inequality that linear interpolation keeps.
    """
    roots = [index for index, each in enumerate(task.structures) if each.parent is None]
    if len(roots) > 1:
        largest = second = np.full(logits.shape[1:], -np.inf, np.float32)
        for plane in logits[roots]:
            second = np.maximum(second, np.minimum(largest, plane))
            largest = np.maximum(largest, plane)
        for index in roots:
            plane = logits[index]
            margin = plane - np.where(plane == largest, second, largest)
            capped = np.minimum(plane, margin + to_logit(task.threshold) - 0.01)
            np.maximum(capped, -_MAX_LOGIT, out=plane)
    return logits
