"""What an undo step did. Its label is only for display."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from delineo_engine.core.provenance import APPROVING_VERDICTS, Verdict


class StepKind(StrEnum):
    EDIT = "edit"
    """A person changed an outline or a measured value."""
    RUN = "run"
    IMPORT = "import"
    MERGE = "merge"
    REVIEW = "review"
    """A person accepted the case, or marked a part of it as reviewed."""
    METADATA = "metadata"
    """Any other verdict, mark, setting or comment."""

    @classmethod
    def from_verdict(cls, verdict: Verdict | None) -> "StepKind":
        return cls.REVIEW if verdict in APPROVING_VERDICTS else cls.METADATA


@dataclass(frozen=True)
class Step:
    id: int
    kind: StepKind
    label: str
    time: datetime
