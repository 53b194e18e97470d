"""What a segment is, in the coded terms that DICOM SEG and 3D Slicer share."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self


class Code(NamedTuple):
    scheme: str
    value: str
    meaning: str


@dataclass(frozen=True)
class Terminology:
    category: Code
    type: Code
    type_modifier: Code | None = None
    """Usually the laterality."""
    region: Code | None = None
    """The anatomy that holds a finding."""
    region_modifier: Code | None = None
    context_name: str = ""
    """3D Slicer's name for the list that `category` and `type` were chosen from."""
    region_context_name: str = ""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `to_dict`, also after a round trip through JSON."""
        parsed: dict[str, Any] = {
            key: Code(*map(str, value)) if isinstance(value, list | tuple) else value
            for key, value in fields.items()
        }
        return cls(**parsed)
