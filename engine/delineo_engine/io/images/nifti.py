"""NIfTI-1 and NIfTI-2 files, plain or gzipped."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from delineo_engine.core.errors import InvalidFileError
from delineo_engine.core.volumes.geometry import RAS_TO_LPS, SpaceGeometry, VolumeGeometry
from delineo_engine.io.annotations.volumes.coordinate_spaces import is_same_position
from delineo_engine.io.images.grid_file import (
    DEFLATE_MAX_COMPRESSION_RATIO,
    GridFile,
    build_affine_geometry,
    build_unoriented_geometry,
)
from delineo_engine.io.images.validation import (
    check_voxel_count,
    make_damaged_file_error,
    translate_read_errors,
)

_MM_BY_UNIT_CODE = {1: 1000.0, 3: 0.001}
_MAX_HEADER_BYTES = 1 << 26


def open_nifti(path: Path) -> tuple[GridFile, Any]:
    """Return the grid file and its nibabel header."""
    with translate_read_errors(path, "NIfTI"):
        header = _read_header(path)
        dtype = header.get_data_dtype()
        if dtype.kind not in "iuf":
            raise InvalidFileError(
                f"Expected grey values, but {path.name} holds colour or complex ones. "
                "Save one channel as its own file.",
                path,
            )
        column_count, row_count, slice_count, *extra_sizes = (
            *map(int, header.get_data_shape()),
            1,
            1,
        )
        check_voxel_count(path.name, (slice_count, row_count, column_count))
        check_voxel_count(path.name, (math.prod(extra_sizes), slice_count, row_count, column_count))
        slope, intercept = header.get_slope_inter()
        offset = header.get_data_offset()
        spaces = _read_spaces(header, (slice_count, row_count, column_count))
        grid = GridFile(
            path=path,
            format_name="NIfTI",
            open_data=lambda: _open_stream(path, offset),
            data_path=path,
            dtype=dtype,
            shape=(slice_count, row_count, column_count),
            geometry=spaces[0].geometry if spaces else _read_voxel_size(header, slice_count),
            spaces=spaces,
            max_compression_ratio=DEFLATE_MAX_COMPRESSION_RATIO if _is_gzipped(path) else 1,
            layer_count=math.prod(extra_sizes),
            slope=slope or 1.0,
            intercept=intercept or 0.0,
        )
        return grid, header


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def _open_stream(path: Path, offset: int = 0) -> Iterator[BufferedIOBase]:
    with gzip.open(path) if _is_gzipped(path) else path.open("rb") as stream:
        stream.seek(offset)
        yield stream


def _read_header(path: Path) -> Any:
    with _open_stream(path) as stream:
        start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
        for header_class in (nibabel.Nifti1Header, nibabel.Nifti2Header):
            # nibabel's checks log to stderr and change a voxel size of zero to 1 mm.
            if header_class.may_contain_header(start):
                header_constructor: Any = header_class
                offset = header_constructor(
                    start[: header_class.sizeof_hdr], check=False
                ).get_data_offset()
                if header_class.sizeof_hdr <= offset <= _MAX_HEADER_BYTES:
                    stream.seek(0)
                    return header_class.from_fileobj(BytesIO(stream.read(offset)), check=False)
    raise make_damaged_file_error(path, "NIfTI")


def _read_spaces(header: Any, shape: tuple[int, int, int]) -> tuple[SpaceGeometry, ...]:
    """Return the sform, then the qform if it gives different voxel positions."""
    matrices = []
    if header["sform_code"] > 0:
        matrices.append((int(header["sform_code"]), header.get_sform()))
    if header["qform_code"] > 0:
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
        header["pixdim"][1:4] = np.abs(header["pixdim"][1:4])
        try:
            matrices.append((int(header["qform_code"]), header.get_qform()))
        except ValueError:  # The quaternion is longer than 1. A valid sform still suffices.
            if not matrices:
                raise
    spaces: list[SpaceGeometry] = []
    for space_code, xyz_to_ras in matrices:
        xyz_to_ras[:3] *= _get_mm_per_unit(header)
        geometry = build_affine_geometry(RAS_TO_LPS @ xyz_to_ras, shape[0])
        if geometry and not (spaces and is_same_position(spaces[0].geometry, geometry, shape)):
            spaces.append(SpaceGeometry(space_code, geometry))
    return tuple(spaces)


def _read_voxel_size(header: Any, slice_count: int) -> VolumeGeometry | None:
    """Return None for 1 x 1 x 1 with no unit, which libraries write for an unknown spacing."""
    spacing = header["pixdim"][1 : 1 + min(header["dim"][0], 3)].astype(float)
    if (spacing == 1).all() and not int(header["xyzt_units"]) & 7:
        return None
    return build_unoriented_geometry(spacing * _get_mm_per_unit(header), slice_count)


def _get_mm_per_unit(header: Any) -> float:
    return _MM_BY_UNIT_CODE.get(int(header["xyzt_units"]) & 7, 1.0)
