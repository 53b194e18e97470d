"""Who made an annotation, whether it was edited and reviewed, and whether it is complete."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import TypeAdapter


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    FLAGGED = "flagged"
    NO_LESION = "no lesion"


APPROVING_VERDICTS = (Verdict.ACCEPTED, Verdict.NO_LESION)


class SourceKind(StrEnum):
    DRAWN = "drawn"
    PROPOSED = "proposed"
    IMPORTED = "imported"
    """Read from a file or an array that does not state its author."""
    MERGED = "merged"


@dataclass(frozen=True, order=True)
class ModelReference:
    name: str
    version: str = ""
    is_demonstration: bool = False
    is_interactive: bool = False
    """Its output depends on a person's prompt or outline, and not on the image alone."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


@dataclass(frozen=True)
class MergeReference:
    method: str
    rater_count: int


@dataclass(frozen=True)
class Provenance:
    """Of one segment, or of all labels of a slide, whose objects each have an `Origin` too."""

    source: SourceKind = SourceKind.DRAWN
    models: tuple[ModelReference, ...] = ()
    """Every model and algorithm that contributed, also through an import or a merge."""
    is_edited: bool = False
    """A person changed the proposal, the import or the consensus."""
    has_unreviewed_output: bool = False
    """It contains model output that no person has reviewed."""
    verdict: Verdict | None = None
    is_complete: bool = True
    """False if a model run stopped before it covered its area."""
    merge: MergeReference | None = None

    @classmethod
    def from_model(cls, *models: ModelReference) -> "Provenance":
        return cls(SourceKind.PROPOSED, models, has_unreviewed_output=True)

    @classmethod
    def from_merge(cls, inputs: Sequence["Provenance"], method: str) -> "Provenance":
        """`inputs` has one value for each rater. No verdict on an input applies to the result."""
        return replace(
            combine_provenance(inputs),
            source=SourceKind.MERGED,
            is_edited=False,
            verdict=None,
            merge=MergeReference(method, len(inputs)),
        )

    @classmethod
    def from_dict(cls, fields: object) -> "Provenance":
        """Raises ValueError if `fields` is not a result of `to_dict`."""
        return _get_type_adapter().validate_python(fields)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def is_reviewed(self) -> bool:
        return self.verdict in APPROVING_VERDICTS and not self.has_unreviewed_output

    @property
    def is_untouched_proposal(self) -> bool:
        return self.source == SourceKind.PROPOSED and not self.is_edited

    def add_model(self, model: ModelReference) -> "Provenance":
        """Return the provenance of the output of `model` with this annotation as its input."""
        return replace(
            self,
            source=SourceKind.MERGED if self.merge else SourceKind.PROPOSED,
            models=tuple(dict.fromkeys((*self.models, model))),
            is_edited=self.is_edited or self.source == SourceKind.DRAWN,
            has_unreviewed_output=True,
            verdict=None,
        )


DRAWN_BY_HAND = Provenance()
IMPORTED = Provenance(SourceKind.IMPORTED)
CRF = ModelReference("CRF", is_interactive=True)

_SOURCE_PRIORITY = (SourceKind.MERGED, SourceKind.PROPOSED, SourceKind.IMPORTED, SourceKind.DRAWN)
_VERDICT_PRIORITY = (Verdict.REJECTED, Verdict.FLAGGED, None, Verdict.ACCEPTED, Verdict.NO_LESION)


def combine_provenance(parts: Iterable[Provenance]) -> Provenance:
    """Summarise the parts of one annotation. It is reviewed or complete only if every part is."""
    parts = list(parts) or [DRAWN_BY_HAND]
    return Provenance(
        source=min((part.source for part in parts), key=_SOURCE_PRIORITY.index),
        models=tuple(dict.fromkeys(model for part in parts for model in part.models)),
        is_edited=any(part.is_edited for part in parts),
        has_unreviewed_output=any(part.has_unreviewed_output for part in parts),
        verdict=min((part.verdict for part in parts), key=_VERDICT_PRIORITY.index),
        is_complete=all(part.is_complete for part in parts),
        merge=next((part.merge for part in parts if part.merge), None),
    )


@cache
def _get_type_adapter() -> "TypeAdapter[Provenance]":
    from pydantic import TypeAdapter

    return TypeAdapter(Provenance)
