"""One frame of a DICOM file, with its attributes decoded."""

import math
import struct
from dataclasses import dataclass

from delineo_engine.io.images.dicom.tags import UNDEFINED_LENGTH, Tags, Values
from delineo_engine.io.images.validation import check_voxel_count

_MAX_FRAMES = 1_000_000


@dataclass(frozen=True, eq=False)
class Plane:
    position_lps: tuple[float, ...]
    directions_lps: tuple[float, ...]
    """Along a row, then down a column."""
    pixel_xy_mm: tuple[float, float]


class Frame:
    """The constructor raises on malformed values, so that the scan detects them."""

    def __init__(self, tags: Tags, index: int | None, values: Values) -> None:
        self.tags = tags
        self.index = index
        """The zero-based index in a multi-frame file. None in a single-frame file."""
        self.values = values
        self.shape = self.get_binary_value("Rows", "H", 0), self.get_binary_value("Columns", "H", 0)
        self.bits_allocated = self.get_binary_value("BitsAllocated", "H", 0)
        self.samples_per_pixel = self.get_binary_value("SamplesPerPixel", "H", 1)
        self.slope = self.get_number("RescaleSlope") or 1.0
        self.intercept = self.get_number("RescaleIntercept") or 0.0
        self.instance_number = self.get_number("InstanceNumber") or 0.0
        self.image_type = self.get_text("ImageType").upper().split("\\")
        self.plane = self._parse_plane()

    def get_binary_value(self, keyword: str, struct_format: str, default: int) -> int:
        value = self.values.get(keyword)
        return (
            struct.unpack_from(self.tags.byte_order + struct_format, value)[0] if value else default
        )

    def get_numbers(self, keyword: str) -> tuple[float, ...]:
        # Some scanners write the decimal comma of their locale.
        value = self.values.get(keyword, b"").strip(b" \0\\").replace(b",", b".")
        numbers = tuple(map(float, value.split(b"\\"))) if value else ()
        if not math.isfinite(sum(numbers)):
            raise ValueError("Expected finite numbers")
        return numbers

    def get_number(self, keyword: str) -> float | None:
        numbers = self.get_numbers(keyword)
        return numbers[0] if numbers else None

    def get_text(self, keyword: str) -> str:
        value = self.values.get(keyword, b"").strip(b" \0")
        if value.isascii() and b"\x1b" not in value:
            return value.decode()
        from pydicom.charset import convert_encodings, decode_bytes

        encodings = convert_encodings(self.tags.get_code("SpecificCharacterSet").split("\\"))
        return decode_bytes(value, encodings, set(b"^=\r\n\t\f")).rstrip("=")

    def _parse_plane(self) -> Plane | None:
        position = self.get_numbers("ImagePositionPatient")
        directions = self.get_numbers("ImageOrientationPatient")
        spacing = self.get_numbers("PixelSpacing")
        if (len(position), len(directions), len(spacing)) != (3, 6, 2) or min(spacing) <= 0:
            return None
        x, y = directions[:3], directions[3:]
        skew = sum(a * b for a, b in zip(x, y, strict=True))
        if max(abs(math.hypot(*x) - 1), abs(math.hypot(*y) - 1), abs(skew)) > 0.05:
            return None
        return Plane(position, directions, (spacing[1], spacing[0]))


def create_frames(tags: Tags) -> list[Frame]:
    """Raises if the file holds fewer pixels than its header states."""
    first = Frame(tags, None, tags.values)
    frame_count = int(first.get_number("NumberOfFrames") or 1)
    check_voxel_count(tags.entry.name, (frame_count, *first.shape))
    is_compressed = tags.pixel_data_length == UNDEFINED_LENGTH
    samples = (
        2
        if first.get_text("PhotometricInterpretation").endswith("422")
        else first.samples_per_pixel
    )
    min_byte_count = frame_count * (
        8 if is_compressed else math.prod(first.shape) * samples * first.bits_allocated / 8
    )
    if (
        not 0 < min_byte_count <= min(tags.pixel_data_length, tags.body.size)
        or frame_count > _MAX_FRAMES
    ):
        raise EOFError
    if tags.per_frame:
        if len(tags.per_frame) < frame_count:
            raise EOFError
        return [Frame(tags, k, tags.values | tags.per_frame[k]) for k in range(frame_count)]
    if frame_count == 1:
        return [first]
    # A single ImagePositionPatient cannot apply to several frames.
    return [Frame(tags, k, tags.values | {"ImagePositionPatient": b""}) for k in range(frame_count)]
