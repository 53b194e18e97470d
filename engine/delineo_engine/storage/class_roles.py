"""Whether a volume's class is an organ, a lesion or a sub-region of a lesion."""

import json
import re
from enum import Enum, auto
from typing import TYPE_CHECKING

from delineo_engine.core.label_class import ClassCategory, LabelClass
from delineo_engine.core.volumes.anatomy import is_organ_name
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.steps import StepKind

if TYPE_CHECKING:
    from delineo_engine.storage.volume_annotation import VolumeAnnotation

_ORGANS_LAYER = "organs"
"""By class id: the user's choice of organ or lesion, which overrides the name and the model."""

_MARGIN_WORDS = re.compile(r"ctv\w*|ptv\w*|itv\w*|margins?")
_OEDEMA_WORDS = re.compile(r"o?edemat?o?u?s?|peritumou?ral|snfh|ed")
_SUBREGION_WORDS = re.compile(r"necro\w+|(non)?enhancing|core|ncr|netc?|et|tc")
_LESION_WORDS = re.compile(
    r"tumou?rs?|lesions?|neoplasms?|cancer|mass|nodules?|metastas[ie]s|gtv\w*|wt|\w+oma"
)
_NUMBERED_NAME = re.compile(r"(label|segment|class|roi)?[\s_-]*\d+", re.IGNORECASE)


class ClassRole(Enum):
    """In order of precedence for the class that represents a lesion of several classes."""

    LESION = auto()
    SUBREGION = auto()
    UNKNOWN = auto()
    """Neither its name nor a model identifies it, as with 'Label 2'. It is measured as a lesion."""
    OEDEMA = auto()
    MARGIN = auto()
    """A radiotherapy target volume, which encloses a tumour without being part of it."""
    ORGAN = auto()


def get_class_role(annotation: "VolumeAnnotation", label: LabelClass) -> ClassRole:
    """The user's choice takes precedence over the class's category, and that over the name."""
    words = re.findall(r"[^\W\d_]+", label.name.lower())
    if stored := annotation.history.read_chunk(_ORGANS_LAYER, str(label.id)):
        declared_organ = json.loads(stored)
    else:
        category = annotation.classes.get_classes_by_id()[label.id].category
        declared_organ = None if category is None else category == ClassCategory.ORGAN
        if category == ClassCategory.SUBREGION:
            is_oedema = any(map(_OEDEMA_WORDS.fullmatch, words))
            return ClassRole.OEDEMA if is_oedema else ClassRole.SUBREGION
    if declared_organ or (declared_organ is None and is_organ_name(label.name)):
        return ClassRole.ORGAN
    for pattern, role in (
        (_MARGIN_WORDS, ClassRole.MARGIN),
        (_OEDEMA_WORDS, ClassRole.OEDEMA),
        (_SUBREGION_WORDS, ClassRole.SUBREGION),
        (_LESION_WORDS, ClassRole.LESION),
    ):
        if any(map(pattern.fullmatch, words)):
            return role
    return ClassRole.UNKNOWN if declared_organ is None else ClassRole.LESION


def is_organ(annotation: "VolumeAnnotation", label: LabelClass) -> bool:
    return get_class_role(annotation, label) == ClassRole.ORGAN


def is_unidentified(annotation: "VolumeAnnotation", label: LabelClass) -> bool:
    """Whether it has only a number, such as 'Label 2', and may be an organ as well as a lesion."""
    is_numbered = _NUMBERED_NAME.fullmatch(label.name) is not None
    return is_numbered and get_class_role(annotation, label) == ClassRole.UNKNOWN


def set_organ(annotation: "VolumeAnnotation", label: LabelClass, organ: bool) -> None:
    with annotation.history.record_step(
        f"measure as {'an organ' if organ else 'lesions'}", StepKind.METADATA
    ):
        annotation.history.write_chunk(_ORGANS_LAYER, str(label.id), json.dumps(organ).encode())
        if not organ and annotation.runs.get_verdict() == Verdict.NO_LESION:
            annotation.runs.set_verdict(None)
