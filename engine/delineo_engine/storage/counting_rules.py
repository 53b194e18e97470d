"""A case's settings for what counts as one lesion."""

import json
import math
from dataclasses import asdict, dataclass

from delineo_engine.core.errors import DelineoError
from delineo_engine.storage.history import History
from delineo_engine.storage.steps import StepKind

_LAYER = "lesion counting"


@dataclass(frozen=True)
class CountingRules:
    min_lesion_mm: float = 3.0
    """A connected component with less volume than a sphere of this diameter is a speck."""
    separate_classes: bool = False
    """If true, no class is a sub-region of another's lesion."""

    def __post_init__(self) -> None:
        if not 0 <= self.min_lesion_mm <= 1000:
            raise DelineoError(
                f"Expected a minimum lesion size of 0 to 1000 mm, but got {self.min_lesion_mm}."
            )

    @property
    def min_lesion_ml(self) -> float:
        return math.pi * self.min_lesion_mm**3 / 6000


def read_counting_rules(history: History) -> CountingRules:
    return CountingRules(**json.loads(history.read_chunk(_LAYER, "") or "{}"))


def write_counting_rules(history: History, rules: CountingRules) -> None:
    with history.record_step("set how lesions are counted", StepKind.METADATA):
        history.write_chunk(_LAYER, "", json.dumps(asdict(rules)).encode())
