"""What NIfTI and NRRD files share: a header, then slices one after another in a stream."""

import hashlib
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, replace
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import LimitError
from delineo_engine.core.volumes.geometry import (
    SpaceGeometry,
    VolumeGeometry,
    list_geometry_warnings,
)
from delineo_engine.core.volumes.values import rescale_values, stack_slices
from delineo_engine.core.volumes.volume import SeriesMetadata, Volume
from delineo_engine.io.files import FileStamp, compute_fingerprint
from delineo_engine.io.images.validation import make_damaged_file_error, translate_read_errors

DEFLATE_MAX_COMPRESSION_RATIO = 1100
_MAX_LAYERS = 10_000
_MAX_TRAILING_BYTES = 1 << 24


@dataclass(frozen=True, eq=False)
class GridFile:
    """One or more layers (time points, or overlapping masks) on one grid."""

    path: Path
    format_name: str
    open_data: Callable[[], AbstractContextManager[BufferedIOBase]]
    """Opens the decompressed stream, positioned at the first voxel."""
    data_path: Path
    dtype: np.dtype[Any]
    shape: tuple[int, int, int]
    geometry: VolumeGeometry | None
    max_compression_ratio: float
    """An upper bound on decompressed bytes per byte of the file."""
    layer_count: int = 1
    is_interleaved: bool = False
    """Whether the layer is the fastest axis in the file. Otherwise it is the slowest."""
    slope: float = 1.0
    intercept: float = 0.0
    spaces: tuple[SpaceGeometry, ...] = ()
    """As in `Volume`."""

    def iter_stored_slices(self, layer: int, first: int = 0) -> Generator[Array, None, None]:
        """Yield a layer's slices before rescale. The checksum is verified only on exhaustion."""
        slice_count, row_count, column_count = self.shape
        width, skipped_slice_count = (
            (self.layer_count, first) if self.is_interleaved else (1, layer * slice_count + first)
        )
        path = self.data_path
        with ExitStack() as exit_stack:
            # Exit `refusing_damage` before each yield, so that it never wraps the caller's code.
            with translate_read_errors(path, self.format_name):
                stream = exit_stack.enter_context(self.open_data())
                stream.seek(
                    skipped_slice_count * row_count * column_count * width * self.dtype.itemsize, 1
                )
            for _ in range(first, slice_count):
                with translate_read_errors(path, self.format_name):
                    block = np.empty((row_count, column_count, width), self.dtype)
                    if stream.readinto(block.reshape(-1).view(np.uint8).data) != block.nbytes:
                        raise EOFError
                yield block[..., layer if self.is_interleaved else 0]
            with translate_read_errors(path, self.format_name):
                # Corrupt data may decompress to extra bytes, and the checksum is at the end.
                remaining_layer_count = 0 if self.is_interleaved else self.layer_count - layer - 1
                stream.seek(
                    remaining_layer_count * math.prod(self.shape) * self.dtype.itemsize
                    + _MAX_TRAILING_BYTES,
                    1,
                )
                if self.max_compression_ratio > 1 and stream.read(1):
                    raise make_damaged_file_error(path, self.format_name)

    def create_volumes(self) -> list[Volume]:
        if self.layer_count > _MAX_LAYERS:
            raise LimitError(
                f"Expected at most {_MAX_LAYERS:,} volumes, but {self.path.name} states "
                f"{self.layer_count:,}. Save the ones that you need as their own file.",
                _MAX_LAYERS,
            )
        declared_bytes = self.layer_count * math.prod(self.shape) * self.dtype.itemsize
        if self.data_path.stat().st_size * self.max_compression_ratio < declared_bytes:
            raise make_damaged_file_error(self.data_path, self.format_name)
        stamp = FileStamp.from_path(self.data_path)
        content = "".join(map(compute_fingerprint, dict.fromkeys([self.path, self.data_path])))
        return [
            Volume(
                source=self.path,
                fingerprint=hashlib.sha256(f"{content}{layer}".encode()).hexdigest()[:32],
                shape=self.shape,
                geometry=self.geometry,
                voxels=_LayerVoxels(self, layer, stamp),
                metadata=SeriesMetadata(
                    series_description=f"Volume {layer + 1} of {self.layer_count}"
                    * (self.layer_count > 1)
                ),
                warnings=list_geometry_warnings(self.geometry),
                spaces=self.spaces,
            )
            for layer in range(self.layer_count)
        ]


@dataclass(frozen=True)
class _LayerVoxels:
    file: GridFile
    layer: int
    stamp: FileStamp

    def read_all(self, on_slice: Callable[[int], None] | None = None) -> Array:
        with self._open_slices(0) as slices:
            voxels = stack_slices(
                lambda _: self._read_next_slice(slices), self.file.shape, on_slice
            )
            next(slices, None)
        return voxels

    def read_slice(self, k: int) -> Array:
        with self._open_slices(range(self.file.shape[0])[k]) as slices:
            return self._read_next_slice(slices)

    def _open_slices(self, first: int) -> AbstractContextManager[Iterator[Array]]:
        with translate_read_errors(self.file.data_path, self.file.format_name):
            self.stamp.check_unchanged(self.file.data_path)
        return closing(self.file.iter_stored_slices(self.layer, first))

    def _read_next_slice(self, slices: Iterator[Array]) -> Array:
        return rescale_values(next(slices), self.file.slope, self.file.intercept)


def build_unoriented_geometry(
    spacing_xyz_mm: Sequence[float], slice_count: int
) -> VolumeGeometry | None:
    """Build a geometry from the voxel spacing alone. A single slice needs no z spacing."""
    dx, dy, dz = np.abs([*spacing_xyz_mm, np.nan, np.nan, np.nan][:3]).tolist()
    has_depth = dz > 0
    if not has_depth and slice_count > 1:
        return None
    geometry = build_affine_geometry(np.diag([dx, dy, dz if has_depth else 1, 1]), slice_count)
    return geometry and replace(
        geometry, is_oriented=False, single_slice_mm=dz if has_depth else None
    )


def build_affine_geometry(xyz_to_lps: Array, slice_count: int) -> VolumeGeometry | None:
    """Return None if `xyz_to_lps` is singular or not finite."""
    if not np.isfinite(xyz_to_lps).all() or np.linalg.matrix_rank(xyz_to_lps[:3, :3]) < 3:
        return None
    return VolumeGeometry.from_affine(xyz_to_lps, slice_count)
