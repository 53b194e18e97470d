"""3D Slicer's TerminologyEntry tag: seven fields joined by '~', with '^' inside a code."""

import re

from delineo_engine.core.volumes.terminology import Code, Terminology

_TAG_PREFIX = "TerminologyEntry:"
_DEFAULT_CONTEXT = "Segmentation category and type - DICOM master list"
_DEFAULT_REGION_CONTEXT = "Anatomic codes - DICOM master list"


def parse_terminology_tag(tags: str) -> Terminology | None:
    """From a segment's Tags field. None if it has no entry with a category and a type."""
    entry = next((tag for tag in tags.split("|") if tag.startswith(_TAG_PREFIX)), "")
    fields = [*entry.removeprefix(_TAG_PREFIX).split("~"), *[""] * 6]
    category, property_type, modifier, region, region_modifier = (
        _parse_code(fields[index]) for index in (1, 2, 3, 5, 6)
    )
    if category is None or property_type is None:
        return None
    return Terminology(
        category, property_type, modifier, region, region_modifier, fields[0], fields[4]
    )


def format_terminology_tag(terminology: Terminology) -> str:
    fields = (
        _remove_separators(terminology.context_name or _DEFAULT_CONTEXT),
        *map(_format_code, (terminology.category, terminology.type, terminology.type_modifier)),
        _remove_separators(terminology.region_context_name or _DEFAULT_REGION_CONTEXT),
        *map(_format_code, (terminology.region, terminology.region_modifier)),
    )
    return f"{_TAG_PREFIX}{'~'.join(fields)}|"


def _parse_code(field: str) -> Code | None:
    scheme, value, meaning, *_ = (*field.split("^", 2), "", "")
    return Code(scheme, value, meaning) if value else None


def _format_code(code: Code | None) -> str:
    return "^".join(map(_remove_separators, code or ("", "", "")))


def _remove_separators(text: str) -> str:
    return re.sub(r"[~^|]", " ", text)
