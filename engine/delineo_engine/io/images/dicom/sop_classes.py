"""Classify DICOM objects by SOP class UID."""

from pathlib import Path

from delineo_engine.io.images.dicom.entries import create_file_entry
from delineo_engine.io.images.dicom.tags import Tags, read_tags
from delineo_engine.io.images.validation import translate_read_errors

_STORAGE = "1.2.840.10008.5.1.4.1.1."
DIRECTORY = "1.2.840.10008.1.3.10"
CT_IMAGE = _STORAGE + "2"
WHOLE_SLIDE = _STORAGE + "77.1.6"
SEGMENTATIONS = (_STORAGE + "66.4", _STORAGE + "66.7")
STRUCTURE_SET = _STORAGE + "481.3"
MASKS = (*SEGMENTATIONS, STRUCTURE_SET)
SCANS = {_STORAGE + end for end in ("1", "2", "2.1", "2.2", "4", "4.1", "4.4", "128", "130")}
"""Radiographs, CT, MR and PET, which are damaged if they have no pixels."""

# Spectra, waveforms, presentation states, segmentations and raw data, slides, reports, documents
# and radiotherapy objects.
_OTHER_FAMILIES = tuple(
    f"{_STORAGE}{family}." for family in ("4.2", "9", "11", "66", "77.1.6", "88", "104", "481")
)


def may_be_image(sop_class: str) -> bool:
    return sop_class != DIRECTORY and not f"{sop_class}.".startswith(_OTHER_FAMILIES)


def describe_skipped_class(sop_class: str) -> str | None:
    """Name a non-image class. Return None for a DICOMDIR or a slide, which need no warning."""
    if sop_class in (DIRECTORY, WHOLE_SLIDE):
        return None
    if sop_class in MASKS:
        return "SEG or RTSTRUCT file(s), which can be imported onto their series"
    family = sop_class.removeprefix(_STORAGE).split(".")[0]
    names = {"11": "presentation state(s)", "88": "structured report(s)", "104": "document(s)"}
    names["481"] = "radiotherapy plan(s), dose grid(s) or image(s)"
    return names.get(family, "other DICOM object(s) without images")


def read_sop_class(path: Path) -> str | None:
    """None for a file that is not DICOM."""
    with translate_read_errors(path, "DICOM"):
        tags = Tags(create_file_entry(path))
        return tags.sop_class if read_tags(tags, lambda _: False) else None
