"""From a frame's stored values to real-world values, with their unit and padding range."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.volumes.units import HOUNSFIELD, ValueUnit
from delineo_engine.core.volumes.values import rescale_values
from delineo_engine.io.images.dicom.frames import Frame
from delineo_engine.io.images.dicom.sop_classes import SCANS
from delineo_engine.io.images.dicom.tags import REAL_WORLD_ITEM_COUNT

_UNITS_BY_TERM = {
    # Rescale Type and Modality LUT Type.
    "HU": HOUNSFIELD,
    "HOUNSFIELD": HOUNSFIELD,
    "HOUNSFIELD UNIT": HOUNSFIELD,
    "HOUNSFIELD UNITS": HOUNSFIELD,
    "HU_MOD": ValueUnit("modified HU"),
    "MGML": ValueUnit("mg/ml", "mg/mL"),
    "PCT": ValueUnit("%", "%"),
    "Z_EFF": ValueUnit("effective Z", "1"),
    "ED": ValueUnit("10^23 electrons/ml", "10*23/mL"),
    "EDW": ValueUnit("electron density relative to water", "1"),
    "OD": ValueUnit("OD x 1000"),
    # The Units attribute of PET.
    "BQML": ValueUnit("Bq/ml", "Bq/mL"),
    "GML": ValueUnit("g/ml", "g/mL"),
    "CM2ML": ValueUnit("cm2/ml", "cm2/mL"),
    "CNTS": ValueUnit("counts", "{counts}"),
    "CPS": ValueUnit("counts/s", "{counts}/s"),
    "PROPCNTS": ValueUnit("proportional counts", "{propcounts}"),
    "PROPCPS": ValueUnit("proportional counts/s", "{propcounts}/s"),
    "1CM": ValueUnit("1/cm", "/cm"),
}
_UNSPECIFIED_TERMS = ("", "US", "NONE", "1", "NO UNITS", "NORMALIZED", "[ARB'U]")
_NON_ATTENUATION_IMAGE_TYPES = {"LOCALIZER", "PERFUSION", "SCREEN SAVE"}


@dataclass(frozen=True, eq=False)
class ValueMapping:
    """Linear, or a lookup table whose first entry is for the stored value `lut_start`."""

    unit: ValueUnit | None
    slope: float = 1.0
    intercept: float = 0.0
    lut: Array | None = None
    lut_start: int = 0
    matches_window: bool = True
    """Whether the file's window width and level apply to the mapped values."""

    def apply(self, stored: Array) -> Array:
        """`stored` may be overwritten."""
        if self.lut is None:
            return rescale_values(stored, self.slope, self.intercept)
        return rescale_values(self.lut.take(stored.astype(np.int64) - self.lut_start, mode="clip"))


def read_value_mapping(frame: Frame) -> ValueMapping:
    """The modality transform if it has a stated unit, else the real-world value mapping."""
    term = _get_unit_term(frame)
    unit = _UNITS_BY_TERM.get(term.upper())
    if unit is None and (real_world := _read_real_world_mapping(frame)):
        return real_world
    if unit is None and term.upper() not in _UNSPECIFIED_TERMS:
        unit = ValueUnit(term)
    elif unit is None and _implies_hounsfield(frame, term):
        unit = HOUNSFIELD
    if data := frame.values.get("LUTData"):
        words = np.frombuffer(frame.values["LUTDescriptor"], f"{frame.tags.byte_order}u2")
        entry_count = int(words[0]) or 1 << 16
        entry_type = "u1" if len(data) < 2 * entry_count else f"{frame.tags.byte_order}u2"
        lut_start = _read_stored_value(frame, frame.values["LUTDescriptor"][2:4])
        lut = np.frombuffer(data, entry_type, entry_count).astype(np.uint16)
        return ValueMapping(unit, lut=lut, lut_start=lut_start)
    return ValueMapping(unit, frame.slope, frame.intercept)


def read_padding_ranges(frames: Sequence[Frame]) -> Array | None:
    """Frames x 2, in mapped values. NaN for a frame that states no padding."""
    ranges = np.full((len(frames), 2), np.nan, np.float32)
    for index, frame in enumerate(frames):
        if value := frame.values.get("PixelPaddingValue"):
            ends = value, frame.values.get("PixelPaddingRangeLimit") or value
            stored = np.array([_read_stored_value(frame, end) for end in ends])
            ranges[index] = np.sort(read_value_mapping(frame).apply(stored))
    return None if np.isnan(ranges).all() else ranges


def has_several_real_world_mappings(frame: Frame) -> bool:
    return frame.values.get(REAL_WORLD_ITEM_COUNT, b"1") != b"1"


def _get_unit_term(frame: Frame) -> str:
    return (
        frame.get_text("Units")
        or frame.get_text("RescaleType")
        or frame.get_text("ModalityLUTType")
    )


def _implies_hounsfield(frame: Frame, term: str) -> bool:
    """A CT image may omit the type only for HU, and an original one is in HU whatever it states."""
    return (
        frame.get_text("Modality") == "CT"
        and frame.samples_per_pixel == 1
        and (frame.tags.sop_class in SCANS or frame.intercept < 0)
        and not _NON_ATTENUATION_IMAGE_TYPES.intersection(frame.image_type)
        and (not term or frame.image_type[0] == "ORIGINAL")
    )


def _read_real_world_mapping(frame: Frame) -> ValueMapping | None:
    code = frame.get_text("CodeValue")
    if code.upper() in _UNSPECIFIED_TERMS or has_several_real_world_mappings(frame):
        return None
    if frame.get_text("CodingSchemeDesignator") != "UCUM":
        unit = ValueUnit(frame.get_text("CodeMeaning") or code)
    else:
        unit = HOUNSFIELD if code == HOUNSFIELD.ucum_code else ValueUnit(code, code)
    if data := frame.values.get("RealWorldValueLUTData"):
        lut_start = _read_stored_value(frame, frame.values["RealWorldValueFirstValueMapped"])
        lut = np.frombuffer(data, f"{frame.tags.byte_order}f8")
        return ValueMapping(unit, lut=lut, lut_start=lut_start, matches_window=False)
    slope = float(frame.get_binary_value("RealWorldValueSlope", "d", 1))
    intercept = float(frame.get_binary_value("RealWorldValueIntercept", "d", 0))
    matches_window = np.allclose((slope, intercept), (frame.slope, frame.intercept))
    return ValueMapping(unit, slope, intercept, matches_window=matches_window)


def _read_stored_value(frame: Frame, data: bytes) -> int:
    """Pixel Representation decides the sign, because writers often give these the wrong VR."""
    is_signed = bool(frame.get_binary_value("PixelRepresentation", "H", 0))
    return int.from_bytes(
        data[:2], "little" if frame.tags.byte_order == "<" else "big", signed=is_signed
    )
