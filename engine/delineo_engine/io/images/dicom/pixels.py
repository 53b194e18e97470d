"""The voxels of a stack of DICOM frames."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from io import BufferedIOBase
from typing import BinaryIO, cast

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.values import stack_slices
from delineo_engine.io.images.dicom.frames import Frame
from delineo_engine.io.images.dicom.tags import UNDEFINED_LENGTH, Tags
from delineo_engine.io.images.dicom.value_mapping import read_value_mapping
from delineo_engine.io.images.validation import translate_read_errors

_JPEG = "1.2.840.10008.1.2.4."
_DECODABLE = ("50", "51", "57", "70", "80", "81", "90", "91")
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True, eq=False)
class DicomVoxels:
    frames: Sequence[Frame]
    error_message: str | None = None
    """The error to raise on a read, if a file of the series is damaged."""

    def read_all(self, on_slice: Callable[[int], None] | None = None) -> Array:
        shape = (len(self.frames), *self.frames[0].shape)
        with closing(FrameReader()) as reader:
            return stack_slices(lambda k: self._read_mapped_values(reader, k), shape, on_slice)

    def read_slice(self, k: int) -> Array:
        with closing(FrameReader()) as reader:
            return self._read_mapped_values(reader, k)

    def _read_mapped_values(self, reader: "FrameReader", k: int) -> Array:
        if self.error_message:
            raise DelineoError(self.error_message)
        frame = self.frames[k]
        with translate_read_errors(frame.tags.entry.name, "DICOM"):
            return read_value_mapping(frame).apply(reader.read_stored_values(frame))


def is_colour(frame: Frame) -> bool:
    return (
        frame.samples_per_pixel > 1
        or frame.get_text("PhotometricInterpretation") == "PALETTE COLOR"
    )


class FrameReader:
    """Keeps the last file open, because reopening a zip member decompresses it from its start."""

    _stream: BufferedIOBase

    def __init__(self) -> None:
        self._tags: Tags | None = None
        self._exit_stack = ExitStack()

    def read_stored_values(self, frame: Frame) -> Array:
        """The frame's values before rescale."""
        tags = frame.tags
        with translate_read_errors(tags.entry.name, "DICOM"):
            if tags is not self._tags:
                self.close()
                self._stream, self._tags = self._exit_stack.enter_context(tags.body.open()), tags
            if tags.pixel_data_length == UNDEFINED_LENGTH or is_colour(frame):
                return _decode_pixels(frame, self._stream)
            return _read_native_pixels(frame, self._stream)

    def close(self) -> None:
        self._exit_stack.close()


def _read_native_pixels(frame: Frame, stream: BufferedIOBase) -> Array:
    tags, size = frame.tags, frame.shape[0] * frame.shape[1]
    # Frames of single bits follow each other with no padding, so one may start inside a byte.
    skipped_bytes, skipped_bits = divmod((frame.index or 0) * size * frame.bits_allocated, 8)
    raw = np.empty((skipped_bits + size * frame.bits_allocated + 7) // 8, np.uint8)
    stream.seek((tags.pixel_data_offset or 0) + skipped_bytes)
    if stream.readinto(raw.data) != raw.size:
        raise EOFError
    if frame.bits_allocated == 1:
        return np.unpackbits(raw, bitorder="little")[skipped_bits:][:size].reshape(frame.shape)
    kind = (
        "f"
        if tags.has_float_pixels
        else "ui"[frame.get_binary_value("PixelRepresentation", "H", 0)]
    )
    pixels = raw.view(f"{tags.byte_order}{kind}{frame.bits_allocated // 8}").reshape(frame.shape)
    # Bits above BitsStored may hold other data, such as an overlay.
    unused_bit_count = frame.bits_allocated - (
        frame.get_binary_value("BitsStored", "H", 0) or frame.bits_allocated
    )
    if unused_bit_count > 0 and kind == "u":
        pixels &= (1 << frame.bits_allocated - unused_bit_count) - 1
    elif unused_bit_count > 0 and kind == "i":
        pixels <<= unused_bit_count
        pixels >>= unused_bit_count
    return pixels


def _decode_pixels(frame: Frame, stream: BufferedIOBase) -> Array:
    from pydicom import Dataset
    from pydicom.pixels.processing import apply_color_lut
    from pydicom.pixels.utils import pixel_array

    syntax = frame.tags.get_code("TransferSyntaxUID")
    is_12_bit_jpeg = syntax == _JPEG + "51" and frame.bits_allocated > 8
    if is_12_bit_jpeg or (
        syntax.startswith(_JPEG) and syntax.removeprefix(_JPEG) not in _DECODABLE
    ):
        raise DelineoError(
            f"{frame.tags.entry.name} is compressed as video, 12-bit lossy JPEG or in another way "
            "that Delineo cannot decode. Export the series uncompressed."
        )
    header = Dataset()
    stream.seek(0)
    pixels: Array = pixel_array(cast("BinaryIO", stream), index=frame.index or 0, ds_out=header)
    if is_colour(frame):
        rgb = pixels if pixels.ndim == 3 else apply_color_lut(pixels, header)
        pixels = np.rint(rgb[..., :3] @ _LUMINANCE).astype(np.int32)
    return pixels.reshape(frame.shape)
