"""The request and outcome types of a file merge."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from delineo_engine.algorithms.consensus.scores import EstimateScores
from delineo_engine.algorithms.consensus.staple import ConsensusMethod

if TYPE_CHECKING:
    from delineo_engine.io.images.opening import Image


@dataclass(frozen=True)
class FileMergeRequest:
    masks: Sequence[Path]
    """The most senior rater's first."""
    out: Path
    review: Path | None = None
    probabilities: Path | None = None
    method: ConsensusMethod = "staple"
    ignore: str | None = None
    """The value or class name that means not reviewed."""
    image: "Image | None" = None
    mpp: float | None = None
    holds: Literal["classes", "nuclei"] | None = None
    """The meaning of label image values. None infers it from the images."""
    overwrite: bool = False

    @property
    def outputs(self) -> dict[str, Path]:
        paths = {"out": self.out, "review": self.review, "probabilities": self.probabilities}
        return {role: path for role, path in paths.items() if path}


class FileMergeOutcome(NamedTuple):
    scores: list[EstimateScores]
    warnings: list[str]
