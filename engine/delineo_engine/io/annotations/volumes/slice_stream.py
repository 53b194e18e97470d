"""Stream a header and slices to a file without copying the whole volume."""

import struct
import zlib
from collections.abc import Iterable
from functools import cache
from typing import BinaryIO

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError
from delineo_engine.core.volumes.geometry import VolumeGeometry

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"


def write_slices(file: BinaryIO, header: bytes, slices: Iterable[Array], compress: bool) -> None:
    """With `compress`, the header and the slices go into one gzip member."""
    if not compress:
        file.write(header)
        file.writelines(np.ascontiguousarray(pixels).data for pixels in slices)
        return
    # Slices are deflated independently, so a mask's empty slices share one cached result.
    deflate_zeros = cache(lambda size: _deflate_block(bytes(size)))
    checksum, size = zlib.crc32(header), len(header)
    file.write(_GZIP_HEADER + _deflate_block(header))
    for pixels in slices:
        data = np.ascontiguousarray(pixels).reshape(-1).view(np.uint8)
        checksum, size = zlib.crc32(data.data, checksum), size + data.size
        file.write(
            _deflate_block(data.data, pixels.itemsize == 1)
            if data.max()
            else deflate_zeros(data.size)
        )
    file.write(zlib.compress(b"", wbits=-zlib.MAX_WBITS))
    file.write(struct.pack("<II", checksum, size % 2**32))


def _deflate_block(data: bytes | memoryview, use_rle: bool = True) -> bytes:
    strategy = zlib.Z_RLE if use_rle else zlib.Z_DEFAULT_STRATEGY
    compressor = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, strategy=strategy)
    return compressor.compress(data) + compressor.flush(zlib.Z_SYNC_FLUSH)


def require_affine(geometry: VolumeGeometry, format_name: str) -> Array:
    """The matrix from (column, row, slice) to LPS, for a format that holds only one."""
    if geometry.xyz_to_lps is None:
        raise GeometryError(
            f"{format_name} needs evenly spaced slices, but this series has uneven gaps. "
            "Keep it as DICOM, and write its masks as SEG (.dcm) or RTSTRUCT (.rtss.dcm)."
        )
    return geometry.xyz_to_lps
