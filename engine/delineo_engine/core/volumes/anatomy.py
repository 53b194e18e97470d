"""Anatomical terminology inferred from class names. Only whole names match."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from delineo_engine.core.volumes import snomed_codes as sct
from delineo_engine.core.volumes.terminology import Code, Terminology

_SIDES = {
    **dict.fromkeys(["left", "l", "lt"], sct.LEFT),
    **dict.fromkeys(["right", "r", "rt"], sct.RIGHT),
    "bilateral": sct.BILATERAL,
}
_FINDINGS = sct.LESIONS | sct.OTHER_FINDINGS
_TABLES_BY_CATEGORY = {
    sct.ANATOMICAL_STRUCTURE: sct.ORGANS,
    sct.TISSUE: sct.TISSUES,
    sct.ABNORMAL_STRUCTURE: _FINDINGS,
}
_OTHER_ORGAN_NAMES = ("bowel", "skin", "vena cava")
"""Measured as one organ, although they have no code among the anatomical structures."""


def find_terminology(class_name: str) -> Terminology:
    """Of a listed name, or of an organ with a finding, as in 'Left kidney cyst'. Else 'Tissue'."""
    words = _split_words(class_name)
    if terminology := _match_terminology(words):
        return terminology
    sides = {_SIDES[word] for word in words if word in _SIDES}
    words = [word for word in words if word not in _SIDES]
    side = sides.pop() if words and len(sides) == 1 else None
    terminology = _match_terminology(words) or Terminology(sct.TISSUE, sct.TISSUE)
    if terminology.region:
        return replace(terminology, region_modifier=side)
    return replace(terminology, type_modifier=side)


def select_terminology(class_name: str, imported: Terminology | None) -> Terminology:
    """`imported`, unless it is plain 'Tissue', which 3D Slicer gives to every new segment."""
    if imported is None or (
        imported.type.value == sct.TISSUE.value and not (imported.type_modifier or imported.region)
    ):
        return find_terminology(class_name)
    return imported


def is_organ_name(name: str) -> bool:
    """True of 'Left kidney' and 'Lungs', and not of 'Kidney cyst'."""
    is_anatomical = find_terminology(name).category == sct.ANATOMICAL_STRUCTURE
    return is_anatomical or " ".join(_split_words(name)) in _OTHER_ORGAN_NAMES


def is_lesion_name(class_name: str) -> bool:
    """True of 'Liver tumour' and 'Nodule 2', and not of 'Non-tumour' or 'Oedema'."""
    return find_terminology(class_name).type in sct.LESIONS.values()


def _split_words(class_name: str) -> list[str]:
    """In lower case and one spelling, without numbers."""
    words = re.findall(r"[^\W\d_]+", class_name.lower())
    return [{"tumor": "tumour", "tumors": "tumour"}.get(word, word) for word in words]


def _match_terminology(words: Sequence[str]) -> Terminology | None:
    for category, table in _TABLES_BY_CATEGORY.items():
        if code := _get_code(table, words):
            return Terminology(category, code)
    for index in range(1, len(words)):
        for organ, finding in ((words[:index], words[index:]), (words[index:], words[:index])):
            region, code = _get_code(sct.ORGANS, organ), _get_code(_FINDINGS, finding)
            if region and code:
                return Terminology(sct.ABNORMAL_STRUCTURE, code, region=region)
    return None


def _get_code(table: Mapping[str, Code], words: Sequence[str]) -> Code | None:
    name = " ".join(words)
    return table.get(name) or table.get(name.removesuffix("s"))
