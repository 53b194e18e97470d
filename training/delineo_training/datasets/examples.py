"""Finding a data directory's labelled images and splitting them by patient."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from delineo_engine.core.errors import DelineoError, InvalidFileError
from delineo_engine.core.numbers import parse_decimal
from delineo_engine.io.tables import read_table
from delineo_training.datasets.layouts import (
    INDEX_FILE,
    POINTS_DIRECTORY,
    find_ignore_masks,
    group_sequences,
    infer_patient,
    list_unlabelled_images,
    pair_files,
    resolve_single_dataset,
)
from delineo_training.recipe import DataSet

_SPLITS = {
    "": "train",
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class Example:
    id: str
    image: Path
    label: Path
    patient: str
    split: str
    mpp: float | None
    data: DataSet = field(default_factory=DataSet)
    patch_xywh: tuple[int, int, int, int] | None = None
    """The part of an image that this example is, if not all of it."""
    whole_value: int | None = None
    """The mask value of every pixel, where the index labels the image as a whole."""
    ignore: Path | None = None
    """A mask of what nobody reviewed."""
    companions: tuple[tuple[str, Path], ...] = ()
    """The name and file of each further MR sequence of the same patient."""

    @property
    def has_points(self) -> bool:
        return self.label.parent.name == POINTS_DIRECTORY and self.label.suffix.lower() == ".csv"

    @property
    def has_class_map(self) -> bool:
        """Its mask's values are classes, so touching nuclei of one class are not separated."""
        return self.label.parent.name == "classes"

    @property
    def is_scored(self) -> bool:
        """False for training-only data: negative examples, unlabelled images and point labels."""
        return self.data.labelled and not (self.data.decoy or self.has_points)


def find_examples(
    root: Path, data: DataSet, by_class: bool = False, sequences: Sequence[str] = ()
) -> list[Example]:
    """List labelled images, assigning patients to any split that the index leaves empty."""
    directory = resolve_single_dataset(root / data.folder)
    if data.labelled:
        images, labels = pair_files(directory, by_class)
    else:
        images = labels = list_unlabelled_images(directory)
    images, companions = group_sequences(images, sequences) if sequences else (images, {})
    index = directory / INDEX_FILE
    rows = read_table(index, "id") if index.exists() else [{"id": key} for key in images]
    if not rows:
        raise InvalidFileError(f"{index} lists no image.", index)
    if len({row["id"] for row in rows}) < len(rows):
        raise InvalidFileError(f"{index} lists an id twice.", index)
    rows = [row for row in rows if row["id"] not in data.excluded_ids]
    examples = [_parse_example(row, images, labels, data) for row in rows]
    ignored = find_ignore_masks(directory)
    examples = [
        replace(e, ignore=ignored.get(e.id), companions=tuple(companions.get(e.id, {}).items()))
        for e in examples
    ]
    check_patient_splits(examples)
    return _hold_out_patients(
        _hold_out_patients(examples, "test", data.test_share), "val", data.validation_share
    )


def assign_folds(examples: Iterable[Example], folds: int) -> dict[str, int]:
    """Assign a fold to each patient outside the test split."""
    patients = _shuffle_patients(example for example in examples if example.split != "test")
    if len(patients) < max(folds, 4):
        raise DelineoError(
            f"{folds} folds need {max(folds, 4)} patients outside the test split, "
            f"and there are {len(patients)}."
        )
    return {patient: index % folds for index, patient in enumerate(patients)}


def hold_out_fold(examples: list[Example], folds: dict[str, int], fold: int) -> list[Example]:
    """Use one fold as the test split, excluding the real one. Other patients set thresholds."""
    assigned_examples = [
        replace(example, split="test" if folds[example.patient] == fold else "train")
        for example in examples
        if example.split != "test"
    ]
    return _hold_out_patients(
        assigned_examples, "val", max(example.data.validation_share for example in examples)
    )


def check_patient_splits(examples: Iterable[Example]) -> None:
    first: dict[str, Example] = {}
    for example in examples:
        other = first.setdefault(example.patient, example)
        if other.split != example.split:
            raise DelineoError(
                f"'{other.id}' ({other.split}) and '{example.id}' ({example.split}) are of one "
                "patient. Keep each patient in one split."
            )


def _hold_out_patients(examples: list[Example], split: str, fraction: float) -> list[Example]:
    if not fraction or any(example.split == split for example in examples):
        return examples
    # With one class per image, stratify patients by class, so that no class is missing.
    strata = {e.patient: e.whole_value for e in examples if e.split == "train"}
    held_out: set[str] = set()
    for value in set(strata.values()):
        patients = _shuffle_patients(e for e in examples if strata.get(e.patient, -1) == value)
        held_out.update(patients[: min(max(round(len(patients) * fraction), 1), len(patients) - 1)])
    return [replace(e, split=split) if e.patient in held_out else e for e in examples]


def _parse_example(
    row: dict[str, str], images: dict[str, Path], labels: dict[str, Path], data: DataSet
) -> Example:
    key = row["id"]
    if key not in images or key not in labels:
        raise DelineoError(f"'{key}' needs both an image and a label file of that name.")
    split = _SPLITS.get(row.get("split", "").lower() if data.use_index_split else "")
    if split is None:
        raise DelineoError(f"The split of '{key}' is '{row['split']}': use train, val or test.")
    mpp = parse_decimal(row["mpp"], f"The mpp of '{key}'") if row.get("mpp") else data.mpp
    if mpp is not None and not 0 < mpp < math.inf:
        raise DelineoError(f"The mpp of '{key}' should be above 0, but is {mpp:g}.")
    for pattern, stated in data.mpp_by_id.items():
        if fnmatchcase(key, pattern):
            mpp = stated
    patient = row.get("patient") or row.get("slide") or infer_patient(key, labels[key])
    whole_value = None
    if labels[key].name == INDEX_FILE:
        if not row.get("label", "").isdecimal() or len(row["label"]) > 9:
            raise DelineoError(f"'{key}' needs a mask, or a whole number as its 'label'.")
        whole_value = int(row["label"])
    return Example(key, images[key], labels[key], patient, split, mpp, data, None, whole_value)


def _shuffle_patients(examples: Iterable[Example]) -> list[str]:
    """Shuffle deterministically, independently of the platform and the seed."""
    patients = {example.patient for example in examples}
    return sorted(patients, key=lambda patient: hashlib.sha256(patient.encode()).digest())
