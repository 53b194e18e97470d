"""The classes that a label can have."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

LabelKind = Literal["nucleus", "region", "volume"]

UNNAMED_CLASS_PREFIX = "Label"
"""Label value 3 is imported as the class 'Label 3', which is exported as value 3 again."""

PALETTE = ("#00e6a0", "#ffd500", "#00c8ff", "#e05500", "#1a50ff", "#ffffff", "#a00000", "#00786e")
"""Distinct from haematoxylin and from each other, also in simulated red-green blindness."""


class ClassCategory(StrEnum):
    """The meaning of a class, whereas its `LabelKind` determines how its labels are stored."""

    ORGAN = "organ"
    LESION = "lesion"
    SUBREGION = "sub-region"
    REGION = "region"
    CELL_TYPE = "cell type"


_SLIDE_CATEGORIES = {"nucleus": ClassCategory.CELL_TYPE, "region": ClassCategory.REGION}


@dataclass(frozen=True)
class LabelClass:
    id: int
    kind: LabelKind
    name: str
    colour: str
    """'#rrggbb'."""
    locked: bool = False
    """A locked class is neither changed nor painted over."""
    category: ClassCategory | None = None
    """None only for a volume's class that no model or user has categorised."""
    parent_id: int | None = None
    """The class of which it is a sub-region."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "category", self.category or _SLIDE_CATEGORIES.get(self.kind))

    @property
    def rgb(self) -> tuple[int, int, int]:
        red, green, blue = bytes.fromhex(self.colour[1:])
        return red, green, blue

    def format_object_name(self, number: int) -> str:
        """Return the name of object `number`. Parentheses avoid the ambiguous 'Label 2 1'."""
        name = self.name or "Unclassified"
        return f"{name} ({number})" if name[-1].isdigit() else f"{name} {number}"


UNCLASSIFIED = LabelClass(0, "region", "", "#ffd500")

REVIEW_CLASS = "For review"
