"""A segment's terminology in DICOM's code sequences."""

from pydicom import Dataset
from pydicom.sr import coding

from delineo_engine.core.volumes.terminology import Code, Terminology
from delineo_engine.io.annotations.volumes.dicom_source import to_long_string


def to_dicom_code(code: Code) -> coding.Code:
    return coding.Code(to_long_string(code.value), code.scheme[:16], to_long_string(code.meaning))


def read_terminology(description: Dataset) -> Terminology | None:
    """From an item of a SEG's Segment Sequence. None if it lacks a category or a type."""
    category = _get_first_item(description, "SegmentedPropertyCategoryCodeSequence")
    property_type = _get_first_item(description, "SegmentedPropertyTypeCodeSequence")
    region = _get_first_item(description, "AnatomicRegionSequence")
    category_code, type_code = _read_code(category), _read_code(property_type)
    if category_code is None or type_code is None:
        return None
    return Terminology(
        category_code,
        type_code,
        _read_code(_get_first_item(property_type, "SegmentedPropertyTypeModifierCodeSequence")),
        _read_code(region),
        _read_code(_get_first_item(region, "AnatomicRegionModifierSequence")),
    )


def write_modifiers(description: Dataset, terminology: Terminology) -> None:
    """Add the type's modifier, the region and its modifier to an item of a Segment Sequence."""
    if terminology.type_modifier:
        (property_type,) = description.SegmentedPropertyTypeCodeSequence
        modifier = _build_item(terminology.type_modifier)
        property_type.SegmentedPropertyTypeModifierCodeSequence = [modifier]
    if terminology.region:
        region = _build_item(terminology.region)
        if terminology.region_modifier:
            region.AnatomicRegionModifierSequence = [_build_item(terminology.region_modifier)]
        description.AnatomicRegionSequence = [region]


def _build_item(code: Code) -> Dataset:
    from highdicom.sr import CodedConcept

    code_item: Dataset = CodedConcept.from_code(to_dicom_code(code))
    return code_item


def _get_first_item(dataset: Dataset, keyword: str) -> Dataset:
    return next(iter(dataset.get(keyword) or []), Dataset())


def _read_code(code_item: Dataset) -> Code | None:
    value = next(
        filter(None, map(code_item.get, ("CodeValue", "LongCodeValue", "URNCodeValue"))), ""
    )
    scheme, meaning = (
        code_item.get(key) or "" for key in ("CodingSchemeDesignator", "CodeMeaning")
    )
    return Code(str(scheme), str(value), str(meaning)) if value else None
