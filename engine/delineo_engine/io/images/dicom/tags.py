"""A minimal DICOM parser for the attributes that volumes need.

pydicom does this several times more slowly, costs as much to import as a whole series does to
scan, and accepts a header that is cut off. It still decodes compressed pixels and non-ASCII text.
"""

import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from io import BytesIO

from delineo_engine.io.images.dicom.entries import FileEntry

Values = dict[str, bytes]
"""Undecoded values by keyword."""

UNDEFINED_LENGTH = 0xFFFFFFFF
BIG_ENDIAN = "1.2.840.10008.1.2.2"
REAL_WORLD_ITEM_COUNT = "RealWorldItemCount"
"""A key of `Values` that is no attribute: the number of real-world value mappings, as text."""
_DEFLATED = "1.2.840.10008.1.2.1.99"
_FIRST_READ_BYTES = 16_384
_MAX_INFLATED_BYTES = 1 << 29

_KEYWORDS = {
    0x00020002: "MediaStorageSOPClassUID",
    0x00020010: "TransferSyntaxUID",
    0x00080005: "SpecificCharacterSet",
    0x00080008: "ImageType",
    0x00080016: "SOPClassUID",
    0x00080018: "SOPInstanceUID",
    0x00080020: "StudyDate",
    0x00080060: "Modality",
    0x00080100: "CodeValue",  # With the next two, only of a real-world value mapping's unit.
    0x00080102: "CodingSchemeDesignator",
    0x00080104: "CodeMeaning",
    0x00081030: "StudyDescription",
    0x0008103E: "SeriesDescription",
    0x00089007: "ImageType",  # FrameType, its per-frame equivalent.
    0x00100010: "PatientName",
    0x00100020: "PatientID",
    0x00180015: "BodyPartExamined",
    0x00180050: "SliceThickness",
    0x00180081: "EchoTime",
    0x00180088: "SpacingBetweenSlices",
    0x00189082: "EffectiveEchoTime",
    0x00189087: "DiffusionBValue",
    0x0020000D: "StudyInstanceUID",
    0x0020000E: "SeriesInstanceUID",
    0x00200011: "SeriesNumber",
    0x00200012: "AcquisitionNumber",
    0x00200013: "InstanceNumber",
    0x00200032: "ImagePositionPatient",
    0x00200037: "ImageOrientationPatient",
    0x00200052: "FrameOfReferenceUID",
    0x00200100: "TemporalPositionIdentifier",
    0x00209056: "StackID",
    0x00209128: "TemporalPositionIndex",
    0x00280002: "SamplesPerPixel",
    0x00280004: "PhotometricInterpretation",
    0x00280008: "NumberOfFrames",
    0x00280010: "Rows",
    0x00280011: "Columns",
    0x00280030: "PixelSpacing",
    0x00280100: "BitsAllocated",
    0x00280101: "BitsStored",
    0x00280103: "PixelRepresentation",
    0x00280120: "PixelPaddingValue",
    0x00280121: "PixelPaddingRangeLimit",
    0x00281050: "WindowCenter",
    0x00281051: "WindowWidth",
    0x00281052: "RescaleIntercept",
    0x00281053: "RescaleSlope",
    0x00281054: "RescaleType",
    0x00283002: "LUTDescriptor",
    0x00283004: "ModalityLUTType",
    0x00283006: "LUTData",
    0x00409212: "RealWorldValueLUTData",
    0x00409216: "RealWorldValueFirstValueMapped",
    0x00409224: "RealWorldValueIntercept",
    0x00409225: "RealWorldValueSlope",
    0x00541001: "Units",
    0x0062000B: "ReferencedSegmentNumber",
}
_PER_FRAME_GROUPS = 0x52009230
_REAL_WORLD_MAPPINGS = 0x00409096
_FLATTENED_SEQUENCES = {
    0x00189114,  # MR echo
    0x00189117,  # MR diffusion
    0x00189226,  # MR frame type
    0x00189329,  # CT frame type
    0x00209111,  # Frame content
    0x00209113,  # Plane position
    0x00209116,  # Plane orientation
    0x00283000,  # Modality LUT
    0x00289110,  # Pixel measures
    0x00289132,  # Frame VOI LUT
    0x00289145,  # Pixel value transformation
    0x004008EA,  # Measurement units
    _REAL_WORLD_MAPPINGS,
    0x0062000A,  # Segment identification
    0x52009229,  # Shared functional groups
    _PER_FRAME_GROUPS,
}
_INTEGER_PIXEL_DATA = 0x7FE00010
_PIXEL_DATA_TAGS = {0x7FE00008, 0x7FE00009, _INTEGER_PIXEL_DATA}
_ITEM, _ITEM_END, _SEQUENCE_END = 0xE000, 0xE00D, 0xE0DD
_LONG_VRS = set(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_SHORT_VRS = set(b"AE AS AT CS DA DS DT FD FL IS LO LT PN SH SL SS ST TM UI UL US".split())


@dataclass(eq=False)
class Tags:
    """Filled during parsing, so that a damaged file's SeriesInstanceUID is still available."""

    entry: FileEntry
    inflated_entry: FileEntry | None = None
    """For the deflated transfer syntax: the inflated data set, to which `pixel_data_offset` refers.
    """
    values: Values = field(default_factory=dict)
    per_frame: list[Values] = field(default_factory=list)
    byte_order: str = "<"
    pixel_data_offset: int | None = None
    pixel_data_length: int = 0
    has_float_pixels: bool = False

    def get_code(self, keyword: str) -> str:
        """A UID or code string."""
        return self.values.get(keyword, b"").strip(b" \0").decode("ascii", "replace")

    @property
    def body(self) -> FileEntry:
        return self.inflated_entry or self.entry

    @property
    def sop_class(self) -> str:
        return self.get_code("SOPClassUID") or self.get_code("MediaStorageSOPClassUID")


def looks_like_dicom(start: bytes) -> bool:
    """Test for the DICM prefix, or for the first tag of a legacy file without a preamble."""
    has_no_preamble = (
        len(start) > 8 and start[:2] in (b"\2\0", b"\x08\0") and start[2] < 0x20 and not start[3]
    )
    return start[128:132] == b"DICM" or has_no_preamble


def read_tags(tags: Tags, accepts_sop_class: Callable[[str], bool]) -> bool:
    """Fill `tags`, and return whether the file is DICOM. Raise if it is truncated or corrupt.

    Only the file meta information is read if `accepts_sop_class` returns False for its SOP class.
    """
    with tags.entry.open() as stream:
        data = stream.read(_FIRST_READ_BYTES)
        if not looks_like_dicom(data):
            return False
        start = _read_meta(data, tags)
        if tags.sop_class and not accepts_sop_class(tags.sop_class):
            return True
        syntax = tags.get_code("TransferSyntaxUID")
        tags.byte_order = ">" if syntax == BIG_ENDIAN else "<"
        if syntax == _DEFLATED:
            tags.inflated_entry, data = _inflate_entry(tags.entry, start)
            start = 0
        while True:
            try:
                _ElementParser(data, tags, start).parse_elements(
                    start, tags.body.size, tags.values, is_top_level=True
                )
                break
            except struct.error:
                if not (next_block := stream.read(7 * len(data))) or syntax == _DEFLATED:
                    raise
                data += next_block
                tags.per_frame.clear()
        if tags.pixel_data_offset is not None:
            end = tags.pixel_data_offset + tags.pixel_data_length
            if tags.pixel_data_length == UNDEFINED_LENGTH:
                end, kind = tags.pixel_data_offset, _ITEM
                while kind == _ITEM:
                    stream.seek(end)
                    kind, length = _parse_item_header(stream.read(8), 0, "<")
                    end += 8 + length * (kind == _ITEM)
            if end > tags.body.size:
                raise EOFError
    return True


def _read_meta(data: bytes, tags: Tags) -> int:
    offset = 132 if data[128:132] == b"DICM" else 0
    parser = _ElementParser(data, tags, offset)
    while data[offset : offset + 2] == b"\2\0":
        offset = parser.parse_elements(offset, offset + 1, tags.values, allow_overrun=True)
    if offset >= tags.entry.size:
        tags.values.clear()
        raise EOFError
    return offset


def _inflate_entry(entry: FileEntry, start: int) -> tuple[FileEntry, bytes]:
    def inflate_dataset() -> bytes:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        with entry.open() as stream:
            stream.seek(start)
            data = inflater.decompress(stream.read(), _MAX_INFLATED_BYTES)
        if not inflater.eof:
            raise EOFError
        return data

    data = inflate_dataset()
    return entry._replace(size=len(data), open=lambda: BytesIO(inflate_dataset())), data


def _parse_item_header(data: bytes, offset: int, byte_order: str) -> tuple[int, int]:
    group, kind, length = struct.unpack_from(byte_order + "HHI", data, offset)
    if group != 0xFFFE or kind not in (_ITEM, _SEQUENCE_END):
        raise ValueError("Expected an item")
    return kind, length


class _ElementParser:
    """Raises struct.error at the end of `data`, which may be only a prefix of the file."""

    def __init__(self, data: bytes, tags: Tags, start: int) -> None:
        self.data, self.tags = data, tags
        # Files misstate their transfer syntax, so the first element decides.
        first_vr = data[start + 4 : start + 6]
        self.is_explicit_vr = first_vr in _SHORT_VRS or first_vr in _LONG_VRS

    def parse_elements(
        self,
        offset: int,
        end: int,
        values: Values,
        is_top_level: bool = False,
        allow_overrun: bool = False,
    ) -> int:
        """Parse to `end` or the item delimiter.

        With `allow_overrun`, the last element may pass `end`.
        """
        data, order, explicit = self.data, self.tags.byte_order, self.is_explicit_vr
        unpack_header = struct.Struct(order + "HH2sH").unpack_from
        unpack_length = struct.Struct(order + "I").unpack_from
        while offset < end:
            group, element, vr, length = unpack_header(data, offset)
            offset += 8
            if group == 0xFFFE and element == _ITEM_END and not is_top_level:
                return offset
            if explicit and vr in _LONG_VRS:
                (length,) = unpack_length(data, offset)
                offset += 4
            elif not explicit or vr not in _SHORT_VRS:
                (length,) = unpack_length(data, offset - 4)
            tag = group << 16 | element
            if tag in _KEYWORDS:
                (values[_KEYWORDS[tag]],) = struct.unpack_from(f"{length}s", data, offset)
            elif is_top_level and tag in _PIXEL_DATA_TAGS:
                self.tags.pixel_data_offset, self.tags.pixel_data_length = offset, length
                self.tags.has_float_pixels = tag != _INTEGER_PIXEL_DATA
                return offset
            elif length == UNDEFINED_LENGTH or tag in _FLATTENED_SEQUENCES:
                offset = self._parse_items(tag, offset, length, values)
                continue
            elif not (tag or length):
                raise ValueError("Expected an element, found zeros")
            offset += length
        if offset > end and not allow_overrun:
            raise EOFError
        return offset

    def _parse_items(self, tag: int, offset: int, length: int, values: Values) -> int:
        end, item_count = offset + length, 0
        while offset < end:
            kind, size = _parse_item_header(self.data, offset, self.tags.byte_order)
            offset += 8
            if kind == _SEQUENCE_END:
                break
            item_count += 1
            if tag == _REAL_WORLD_MAPPINGS:
                values[REAL_WORLD_ITEM_COUNT] = b"%d" % item_count
            elif tag == _PER_FRAME_GROUPS:
                self.tags.per_frame.append(values := {})
            if tag in _FLATTENED_SEQUENCES:
                offset = self.parse_elements(offset, offset + size, values)
            else:
                offset = (
                    self.parse_elements(offset, offset + size, {})
                    if size == UNDEFINED_LENGTH
                    else offset + size
                )
        return offset
