"""The old model beside the new, on patients whom neither was trained on."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator

from delineo_engine.core.errors import InvalidFileError, format_validation_error
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.validation import Strict
from delineo_engine.models.card import Card
from delineo_engine.models.runners.runner import Runner
from delineo_training.datasets.examples import Example
from delineo_training.evaluation.scores import Scores
from delineo_training.evaluation.scoring import average_scores, score_examples

COMPARISON_FILE = "comparison.json"

_SCORE_NAMES = {"pq": "Each nucleus (PQ)", "dice": "Overlap (Dice)", "aji": "Both together (AJI)"}
_MIN_SCORE_DIFFERENCE = 0.005
_FEW_PATIENTS = 5
_FEW_STEPS = 200


class Comparison(Strict):
    format_version: Literal[1] = 1
    old_name: str
    new_name: str
    old: tuple[Scores, ...] | None = Field(description="By patient. None for classes new to it")
    new: tuple[Scores, ...] = Field(min_length=1)
    training_patients: int
    steps: int
    device: str
    notes: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _validate_scores(self) -> Self:
        key = next((key for key in _SCORE_NAMES if any(key in each for each in self.new)), None)
        if self.old is not None and len(self.old) != len(self.new):
            raise ValueError(f"old has {len(self.old)} patients, but new has {len(self.new)}")
        if key is None or any(key not in each for each in (*self.new, *(self.old or ()))):
            raise ValueError(f"every patient needs the score {key or ' or '.join(_SCORE_NAMES)}")
        return self

    @property
    def mean_old_scores(self) -> Scores | None:
        return None if self.old is None else average_scores(self.old)

    @property
    def mean_new_scores(self) -> Scores:
        return average_scores(self.new)

    @property
    def rows(self) -> list[tuple[str, float | None, float]]:
        """List each score's name with its old and new mean, primary metric first."""
        old, new = average_scores(self.old or ()), average_scores(self.new)
        return [
            (title, old.get(key), new[key]) for key, title in _SCORE_NAMES.items() if key in new
        ]

    @property
    def is_better(self) -> bool:
        _, old, new = self.rows[0]
        return new - (0.5 if old is None else old) >= _MIN_SCORE_DIFFERENCE

    @property
    def verdict(self) -> str:
        count = len(self.new)
        patients = f"{count} held-out patient{'s' * (count != 1)}"
        if self.old is None:
            how = "" if self.is_better else " It is poor: review more cases, or train for longer."
            return (
                f"The old model does not know this, so only the new is scored, on {patients}.{how}"
            )
        key = next(key for key in _SCORE_NAMES if key in self.new[0])
        gains = [new[key] - old[key] for old, new in zip(self.old, self.new, strict=True)]
        how = (
            "better"
            if self.is_better
            else "worse"
            if fmean(gains) <= -_MIN_SCORE_DIFFERENCE
            else "no better"
        )
        each = f" {sum(gain > 0 for gain in gains)} of them gained." * (count > 1)
        return f"The new model is {how} on {patients}.{each}"

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if len(self.new) < _FEW_PATIENTS:
            warnings.append("With so few held out, the scores are only a hint.")
        if self.steps < _FEW_STEPS:
            warnings.append(f"It trained for only {self.steps} steps. More time may help.")
        return warnings


def score_patients(
    card: Card, runner: Runner, examples: Sequence[Example], on_progress: ProgressCallback
) -> tuple[Scores, ...]:
    """Score per patient, so that a patient's weight does not depend on the tile count."""
    scores = score_examples(
        card, runner, examples, on_case=lambda done: on_progress(done / len(examples))
    )
    grouped = defaultdict(list)
    for example, each in zip(examples, scores, strict=True):
        grouped[example.patient].append(each)
    means = [average_scores(grouped[patient]) for patient in sorted(grouped)]
    return tuple({key: value for key, value in each.items() if key != "cases"} for each in means)


def has_comparison(directory: Path) -> bool:
    return (directory / COMPARISON_FILE).is_file()


def read_comparison(directory: Path) -> Comparison:
    try:
        return Comparison.model_validate_json((directory / COMPARISON_FILE).read_bytes())
    except ValidationError as error:
        raise InvalidFileError(
            f"The {COMPARISON_FILE} in {directory} cannot be "
            f"read: {format_validation_error(error)}",
            directory / COMPARISON_FILE,
        ) from error
