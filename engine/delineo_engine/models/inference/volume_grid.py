"""Resampling between a volume's source grid and the model's axial grid."""

import numpy as np

from delineo_engine.core.arrays import Array, Box3, compute_bounding_box
from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.core.volumes.orientation import Orientation, compute_voxel_centres_mm
from delineo_engine.models.card import VolumeTask

BACKGROUND = -1.0
"""The normalised value of air, for both CT and MR."""


class ModelGrid:
    """Each axis is resampled about its middle, so the order of storage changes nothing."""

    def __init__(self, geometry: VolumeGeometry, shape: tuple[int, ...], task: VolumeTask) -> None:
        self._orientation = Orientation.from_geometry(geometry)
        self._source_mm = compute_voxel_centres_mm(geometry, shape)
        axial = self._orientation.axes[0]
        steps = [task.slice_mm if axis == axial else task.pixel_mm for axis in range(3)]
        gaps = geometry.typical_spacing_zyx
        self._model_mm = [
            _compute_centred_positions(mm, step)
            for mm, step in zip(self._source_mm, steps, strict=True)
        ]
        self._forward = [
            _build_averaging_matrix(source, model, step)
            if gap < step
            else _build_interpolation_matrix(source, model)
            for source, model, step, gap in zip(
                self._source_mm, self._model_mm, steps, gaps, strict=True
            )
        ]
        if gaps[axial] > 0.75 * task.slice_mm:
            # Thick slices are not resampled, since interpolation would only blur the result.
            self._model_mm[axial] = self._source_mm[axial]
            self._forward[axial] = np.eye(shape[axial], dtype=np.float32)

    def to_model(self, voxels: Array) -> Array:
        """Float32, with axes towards superior, posterior and left."""
        planes = [
            _resample_plane(voxels, weights, *self._forward[1:]) for weights in self._forward[0]
        ]
        return np.ascontiguousarray(self._orientation.to_patient(np.stack(planes)))

    def to_source(self, signed: Array, as_mask: bool = True) -> tuple[Box3, Array]:
        """The box of source voxels around where `signed` is above zero, and its mask or values."""
        signed = self._orientation.to_source(signed)
        box: list[slice] = []
        backward = []
        for span, model, source in zip(
            compute_bounding_box(signed > 0), self._model_mm, self._source_mm, strict=True
        ):
            weights = _build_interpolation_matrix(model, source)
            box += compute_bounding_box(weights[:, span].sum(axis=1))
            backward.append(weights[box[-1]])
        result = np.zeros([len(weights) for weights in backward], bool if as_mask else np.float32)
        for plane, weights in zip(result, backward[0], strict=True):
            values = _resample_plane(signed, weights, *backward[1:])
            plane[:] = values > 0 if as_mask else values
        return (box[0], box[1], box[2]), result

    def to_source_index(self, model_index: Array) -> tuple[int, int, int]:
        nearest = [0, 0, 0]
        axes, flips = self._orientation.axes, self._orientation.is_reversed
        for index, axis, flip in zip(model_index, axes, flips, strict=True):
            position = self._model_mm[axis][-1 - index if flip else index]
            nearest[axis] = int(abs(self._source_mm[axis] - position).argmin())
        return nearest[0], nearest[1], nearest[2]


def normalise_intensities(values: Array, task: VolumeTask) -> Array:
    """Normalise CT by `task.window_hu`, and MR, which has no unit, by the foreground median."""
    if task.window_hu is not None:
        low, high = task.window_hu
        return np.asarray((values.clip(low, high) - low) * (3 / (high - low)) + BACKGROUND)
    values = values - np.float32(np.percentile(values, 1))
    anatomy = values[values > values.mean()]
    typical = float(np.median(anatomy)) if anatomy.size else 1.0
    return scale_mr(values, typical)


def scale_mr(signal: Array, typical: float) -> Array:
    return np.asarray((signal / typical).clip(0, 3) * 1.5 + BACKGROUND)


def stack_neighbours(slices: Array, slice_index: int, context_slices: int) -> Array:
    """Stack a slice and its neighbours as channels, repeating the end slices as padding."""
    return slices[
        np.clip(
            np.arange(slice_index - context_slices, slice_index + context_slices + 1),
            0,
            len(slices) - 1,
        )
    ]


def _resample_plane(voxels: Array, slices: Array, rows: Array, columns: Array) -> Array:
    plane = sum(slices[k] * voxels[k] for k in np.flatnonzero(slices))
    return np.asarray(rows @ np.nan_to_num(plane, copy=False) @ columns.T, np.float32)


def _compute_centred_positions(source_mm: Array, step_mm: float) -> Array:
    # The small addend keeps rounding in a file's header from changing the count.
    count = int(source_mm[-1] / step_mm + 0.501) + 1
    return np.asarray(source_mm[-1] / 2 + (np.arange(count) - (count - 1) / 2) * step_mm)


def _build_interpolation_matrix(from_mm: Array, to_mm: Array) -> Array:
    index = np.interp(to_mm, from_mm, np.arange(len(from_mm)))
    return np.maximum(0, 1 - abs(index[:, None] - np.arange(len(from_mm)))).astype(np.float32)


def _build_averaging_matrix(from_mm: Array, to_mm: Array, width_mm: float) -> Array:
    edges = np.concatenate([[-np.inf], (from_mm[1:] + from_mm[:-1]) / 2, [np.inf]])
    covered = np.clip((edges - to_mm[:, None]) / width_mm, -0.5, 0.5)
    return np.asarray(np.diff(covered, axis=1), np.float32)
