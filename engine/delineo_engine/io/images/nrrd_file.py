"""NRRD files with attached or detached data."""

import bz2
import gzip
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from delineo_engine.core.errors import InvalidFileError
from delineo_engine.core.volumes.geometry import VolumeGeometry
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

Header = dict[str, Any]

_MAX_HEADER_BYTES = 1 << 24
_MAX_COMPRESSION_RATIOS = {
    "raw": 1,
    "gzip": DEFLATE_MAX_COMPRESSION_RATIO,
    "gz": DEFLATE_MAX_COMPRESSION_RATIO,
}
_BITS = {"char": 8, "short": 16, "long": 64, "int": 32, "float": 32, "double": 64}
_TO_LPS = {
    "right-anterior-superior": (-1, -1, 1),
    "ras": (-1, -1, 1),
    "left-anterior-superior": (1, -1, 1),
    "las": (1, -1, 1),
}
_MM_BY_UNIT = {
    **dict.fromkeys(["m", "meter", "metre"], 1000.0),
    **dict.fromkeys(["cm", "centimeter", "centimetre"], 10.0),
    **dict.fromkeys(["", "mm", "millimeter", "millimetre"], 1.0),
    **dict.fromkeys(["um", "\u00b5m", "\u03bcm", "micron", "micrometer", "micrometre"], 1e-3),
    **dict.fromkeys(["nm", "nanometer", "nanometre"], 1e-6),
}


def open_nrrd(path: Path) -> tuple[GridFile, Header]:
    with translate_read_errors(path, "NRRD"):
        header, start = _read_header(path)
        sizes = [int(size) for size in header["sizes"]]
        check_voxel_count(path.name, sizes)
        layer_axis = _find_layer_axis(path, header)
        layer_count = 1 if layer_axis is None else sizes.pop(layer_axis)
        column_count, row_count, slice_count = (*sizes, 1)[:3]
        data_path = path
        if detached := header.get("data file") or header.get("datafile"):
            data_path, start = _resolve_data_path(path, detached), 0
        dtype = _parse_dtype(header)
        grid = GridFile(
            path=path,
            format_name="NRRD",
            open_data=lambda: _open_stream(data_path, start, header, dtype),
            data_path=data_path,
            dtype=dtype,
            shape=(slice_count, row_count, column_count),
            geometry=_parse_geometry(header, layer_axis, slice_count),
            max_compression_ratio=_MAX_COMPRESSION_RATIOS.get(header["encoding"].lower(), math.inf),
            layer_count=layer_count,
            is_interleaved=layer_axis == 0,
        )
        return grid, header


def _read_header(path: Path) -> tuple[Header, int]:
    """Decode the lines here, because pynrrd drops non-ASCII characters."""
    lines = []
    with path.open("rb") as file:
        while line := file.readline(_MAX_HEADER_BYTES).rstrip():
            lines.append(line.decode("utf-8", "replace"))
            if file.tell() > _MAX_HEADER_BYTES:
                raise make_damaged_file_error(path, "NRRD")
        return nrrd.read_header(lines), file.tell()


def _parse_dtype(header: Header) -> np.dtype[Any]:
    """NRRD takes each of C's spellings of a type: uchar, unsigned char, uint8, uint8_t."""
    name = header["type"].lower()
    kind = "f" if name in ("float", "double") else "u" if name.startswith("u") else "i"
    bits = re.findall(r"\d+", name) or [size for word, size in _BITS.items() if word in name]
    return np.dtype(f"{'>' if header.get('endian') == 'big' else '<'}{kind}{int(bits[0]) // 8}")


def _find_layer_axis(path: Path, header: Header) -> int | None:
    dimension = len(header["sizes"])
    kinds = header.get("kinds", ["domain"] * dimension)
    non_spatial_axes = [
        axis for axis in range(dimension) if kinds[axis] not in ("domain", "space", "???")
    ]
    if "space directions" in header:  # An axis with a direction is spatial, whatever its kind.
        non_spatial_axes = [
            axis for axis in non_spatial_axes if np.isnan(header["space directions"][axis]).all()
        ]
    if dimension == 4 and not non_spatial_axes:
        has_no_direction = np.isnan(header.get("space directions", [[0.0]])[0]).any()
        non_spatial_axes = [0 if has_no_direction else 3]
    if dimension - len(non_spatial_axes) in (2, 3) and non_spatial_axes in (
        [],
        [0],
        [dimension - 1],
    ):
        return non_spatial_axes[0] if non_spatial_axes else None
    raise InvalidFileError(
        f"Expected three axes in space and at most one more, first or last, but {path.name} "
        f"has {', '.join(kinds)}. Save one volume as its own file.",
        path,
    )


def _resolve_data_path(path: Path, name: str) -> Path:
    data_path = path.parent / name
    if Path(name).anchor or ".." in Path(name).parts or not data_path.is_file():
        raise InvalidFileError(
            f"Expected one data file in the directory of {path.name}, but its header names "
            "something else. Put the data file there, or save the image as a single .nrrd.",
            path,
        )
    return data_path


@contextmanager
def _open_stream(
    path: Path, start: int, header: Header, dtype: np.dtype[Any]
) -> Iterator[BufferedIOBase]:
    """Unlike pynrrd, support reads by slice, and decompress no more than the header declares."""
    with ExitStack() as exit_stack:
        with translate_read_errors(path, "NRRD"):
            file = exit_stack.enter_context(path.open("rb"))
            file.seek(start)
            for _ in range(header.get("line skip") or header.get("lineskip") or 0):
                next(file)
            stream = exit_stack.enter_context(
                _open_decoder(file, header["encoding"].lower(), dtype)
            )
            skip = header.get("byte skip") or header.get("byteskip") or 0
            if skip < 0:
                size, first = math.prod(map(int, header["sizes"])) * dtype.itemsize, stream.tell()
                if stream is not file:  # Seeking from the end decompresses, so limit the size.
                    stream.seek(size + _MAX_HEADER_BYTES, 1)
                    if stream.read(1):
                        raise make_damaged_file_error(path, "NRRD")
                if stream.seek(-size, 2) < first:
                    raise EOFError
            elif skip > _MAX_HEADER_BYTES and stream is not file:
                raise make_damaged_file_error(path, "NRRD")
            else:
                stream.seek(skip, 1)
        yield stream


def _open_decoder(file: Any, encoding: str, dtype: np.dtype[Any]) -> BufferedIOBase:
    if encoding in ("gzip", "gz"):
        return gzip.GzipFile(fileobj=file)
    if encoding in ("bzip2", "bz2"):
        return bz2.BZ2File(file)
    if encoding in ("ascii", "text", "txt"):
        return BytesIO(np.fromfile(file, dtype, sep=" ").tobytes())
    stream: BufferedIOBase = {"raw": file}[encoding]
    return stream


def _parse_geometry(
    header: Header, layer_axis: int | None, slice_count: int
) -> VolumeGeometry | None:
    axes = [axis for axis in range(len(header["sizes"])) if axis != layer_axis]
    if "space directions" not in header:
        if "spacings" not in header:
            return None
        units = header.get("units", [""] * len(header["sizes"]))
        spacing_mm = [header["spacings"][axis] * _get_mm_per_unit(units[axis]) for axis in axes]
        return build_unoriented_geometry(spacing_mm, slice_count)
    steps = np.array([header["space directions"][axis] for axis in axes], float)
    mm_per_unit = np.array([_get_mm_per_unit(unit) for unit in header.get("space units", [""])])
    steps = steps[:, :3] * mm_per_unit[:3]
    if steps.shape[1] < 3:
        return build_unoriented_geometry(np.linalg.norm(steps, axis=1).tolist(), slice_count)
    if len(axes) == 2:
        normal = np.cross(*steps)
        steps = np.vstack([steps, normal / np.linalg.norm(normal)])
    origin = header.get("space origin", np.zeros(3))[:3] * mm_per_unit[:3]
    space = header.get("space", "").lower().removesuffix("-time").removesuffix("t")
    xyz_to_lps = np.eye(4)
    xyz_to_lps[:3] = (np.array([*steps, origin]) * _TO_LPS.get(space, (1, 1, 1))).T
    geometry = build_affine_geometry(xyz_to_lps, slice_count)
    return replace(geometry, single_slice_mm=None) if geometry and len(axes) == 2 else geometry


def _get_mm_per_unit(unit: str) -> float:
    """NaN for a unit that is no length, such as 'pixel', which leaves the geometry unknown."""
    return _MM_BY_UNIT.get(unit.lower().removesuffix("s") or unit, math.nan)
