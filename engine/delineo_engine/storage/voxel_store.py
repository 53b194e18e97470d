"""A volume's per-class masks in sparse chunks: model runs overlaid by manual edit marks."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from delineo_engine.core.arrays import Array, Box3, compute_bounding_box
from delineo_engine.storage.history import (
    History,
    format_index_key,
    format_step_layer,
    parse_index_key,
)
from delineo_engine.storage.runs import RUNS_LAYER, Run, Runs

UNTOUCHED, DRAWN, ERASED = 0, 1, 2

_CHUNK_SHAPE_ZYX = (16, 64, 64)
_MANUAL_LAYER = "voxels"

_Index = tuple[int, ...]


class VoxelStore:
    def __init__(self, history: History, shape: tuple[int, int, int]) -> None:
        self._history, self._runs, self._shape = history, Runs(history), shape
        self._masks: dict[int, dict[_Index, Array]] = {}
        self._profiles: dict[int, dict[_Index, list[Array]]] = {}
        self._stale_keys: set[str] | None = None
        history.chunk_listeners.append(self._on_change)

    def list_class_ids(self) -> list[int]:
        """Return the sorted ids of the classes with a non-empty mask."""
        with self._history.lock:
            return sorted(
                class_id for class_id, chunks in self._get_current_masks().items() if chunks
            )

    def read_mask(self, class_id: int, box: Box3) -> Array:
        mask = np.zeros(_get_box_shape(box), bool)
        with self._history.lock:
            chunks = self._get_current_masks().get(class_id, {})
            for index, in_chunk, in_box in _iter_chunk_overlaps(box) if chunks else []:
                if index in chunks:
                    mask[in_box] = chunks[index][in_chunk]
        return mask

    def read_proposal(self, class_id: int, box: Box3) -> Array:
        """The mask that the model runs give, without hand edits."""
        mask = np.zeros(_get_box_shape(box), bool)
        runs = [run for run in self._runs.list_runs() if run.class_id == class_id]
        keys = {
            key
            for run in runs
            for key in self._history.list_keys(format_step_layer(run.id, "voxels"))
        }
        for index, in_chunk, in_box in _iter_chunk_overlaps(box):
            if (key := format_index_key((class_id, *index))) in keys:
                mask[in_box] = self._compose_runs(key, index, runs)[in_chunk]
        return mask

    def read_edit_marks(self, class_id: int, box: Box3) -> Array:
        """UNTOUCHED, DRAWN or ERASED for each voxel."""
        marks = np.zeros(_get_box_shape(box), np.uint8)
        for index, in_chunk, in_box in _iter_chunk_overlaps(box):
            if (
                chunk := self._read_stored_chunk(
                    _MANUAL_LAYER, format_index_key((class_id, *index))
                )
            ) is not None:
                marks[in_box] = chunk[in_chunk]
        return marks

    def compute_slice_occupancy(self, class_id: int, axis: int) -> Array:
        """For each slice along `axis`, whether it has any of this class."""
        side = _CHUNK_SHAPE_ZYX[axis]
        is_occupied = np.zeros(self._shape[axis] + side, bool)
        with self._history.lock:
            self._get_current_masks()
            for index, profiles in self._profiles.get(class_id, {}).items():
                is_occupied[index[axis] * side : (index[axis] + 1) * side] |= profiles[axis]
        return is_occupied[: self._shape[axis]]

    def compute_bounding_box(self, class_id: int) -> Box3:
        z, y, x = (
            compute_bounding_box(self.compute_slice_occupancy(class_id, axis))[0]
            for axis in range(3)
        )
        return z, y, x

    def differs_from_runs(self, class_id: int) -> bool:
        """Whether hand edits changed any voxel of what the model runs proposed for the class."""
        runs = [run for run in self._runs.list_runs() if run.class_id == class_id]
        for key in self._history.list_keys(_MANUAL_LAYER):
            key_class_id, *index = parse_index_key(key)
            if key_class_id == class_id and not np.array_equal(
                self._compose_chunk(key, tuple(index), runs),
                self._compose_runs(key, tuple(index), runs),
            ):
                return True
        return False

    def write_edit_marks(self, class_id: int, box: Box3, mask: Array, value: int) -> None:
        """Set the masked voxels' edit marks, which override model output. Call inside a step."""
        for index, in_chunk, in_box in _iter_chunk_overlaps(box):
            if mask[in_box].any():
                key = format_index_key((class_id, *index))
                stored = self._read_stored_chunk(_MANUAL_LAYER, key)
                chunk = np.zeros(_CHUNK_SHAPE_ZYX, np.uint8) if stored is None else stored.copy()
                chunk[in_chunk][mask[in_box]] = value
                self._history.write_chunk(_MANUAL_LAYER, key, _pack_chunk(chunk))

    @staticmethod
    def encode_run_chunks(class_id: int, box: Box3, mask: Array) -> dict[tuple[str, str], bytes]:
        chunks = {}
        for index, in_chunk, in_box in _iter_chunk_overlaps(box):
            if mask[in_box].any():
                chunk = np.zeros(_CHUNK_SHAPE_ZYX, np.uint8)
                chunk[in_chunk] = mask[in_box]
                chunks["voxels", format_index_key((class_id, *index))] = _pack_chunk(chunk)
        return chunks

    def _get_current_masks(self) -> dict[int, dict[_Index, Array]]:
        if self._stale_keys == set():
            return self._masks
        runs = self._runs.list_runs()
        if self._stale_keys is None:
            self._masks, self._profiles = {}, {}
            layers = [_MANUAL_LAYER, *(format_step_layer(run.id, "voxels") for run in runs)]
            self._stale_keys = {key for layer in layers for key in self._history.list_keys(layer)}
        for key in self._stale_keys:
            class_id, index = parse_index_key(key)[0], parse_index_key(key)[1:]
            mask = self._compose_chunk(
                key, index, [run for run in runs if run.class_id == class_id]
            )
            masks, profiles = (
                self._masks.setdefault(class_id, {}),
                self._profiles.setdefault(class_id, {}),
            )
            if mask.any():
                plane = np.asarray(mask.any(axis=0))
                masks[index] = mask
                profiles[index] = [
                    np.asarray(each) for each in (mask.any(axis=(1, 2)), plane.any(1), plane.any(0))
                ]
            elif index in masks:
                del masks[index], profiles[index]
        self._stale_keys = set()
        return self._masks

    def _compose_chunk(self, key: str, index: _Index, runs: list[Run]) -> Array:
        mask, marks = (
            self._compose_runs(key, index, runs),
            self._read_stored_chunk(_MANUAL_LAYER, key),
        )
        return mask if marks is None else (marks == DRAWN) | (mask & (marks == UNTOUCHED))

    def _compose_runs(self, key: str, index: _Index, runs: list[Run]) -> Array:
        mask = np.zeros(_CHUNK_SHAPE_ZYX, bool)
        for run in runs:
            mask[_locate_in_chunk(run.settings.box, index)] = False
            if (
                stored := self._read_stored_chunk(format_step_layer(run.id, "voxels"), key)
            ) is not None:
                for spans in run.settings.list_visible_spans():
                    visible = _locate_in_chunk(spans, index)
                    mask[visible] = stored[visible]
        return mask

    def _read_stored_chunk(self, layer: str, key: str) -> Array | None:
        data = self._history.read_chunk(layer, key)
        return (
            None
            if data is None
            else np.frombuffer(zlib.decompress(data), np.uint8).reshape(_CHUNK_SHAPE_ZYX)
        )

    def _on_change(self, layer: str | None, key: str) -> None:
        if layer in (None, RUNS_LAYER):
            self._stale_keys = None
        elif self._stale_keys is not None and str(layer).endswith("voxels"):
            self._stale_keys.add(key)


def _locate_in_chunk(spans: Sequence[Sequence[int]], index: _Index) -> tuple[slice, ...]:
    """The part of chunk `index` that lies within a start and a stop on each axis."""
    return tuple(
        slice(max(start - i * side, 0), max(stop - i * side, 0))
        for (start, stop), i, side in zip(spans, index, _CHUNK_SHAPE_ZYX, strict=True)
    )


def _pack_chunk(chunk: Array) -> bytes:
    return zlib.compress(chunk.tobytes(), 1)


def _get_box_shape(box: Box3) -> list[int]:
    return [span.stop - span.start for span in box]


def _iter_chunk_overlaps(
    box: Box3,
) -> Iterator[tuple[_Index, tuple[slice, ...], tuple[slice, ...]]]:
    """Yield each intersecting chunk's index, and the overlap in chunk and box coordinates."""
    axes: list[list[tuple[int, slice, slice]]] = []
    for span, side in zip(box, _CHUNK_SHAPE_ZYX, strict=True):
        axes.append([])
        for i in range(span.start // side, -(-span.stop // side)):
            low, high = max(span.start, i * side), min(span.stop, (i + 1) * side)
            axes[-1].append(
                (
                    i,
                    slice(low - i * side, high - i * side),
                    slice(low - span.start, high - span.start),
                )
            )
    for z, y, x in product(*axes):
        yield (z[0], y[0], x[0]), (z[1], y[1], x[1]), (z[2], y[2], x[2])
