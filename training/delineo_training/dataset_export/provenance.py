"""What an exported data set teaches, and where each case's labels came from."""

from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from delineo_engine.core.errors import InvalidFileError, format_validation_error
from delineo_engine.core.validation import Strict
from delineo_training.datasets.layouts import PROVENANCE_FILE

Modality = Literal["H&E", "CT", "MR"]
Split = Literal["train", "test"]


class Subject(Strict):
    """The segmentation target of one data set."""

    name: str = Field(description="Its folder's")
    kind: Literal["nuclei", "regions", "volume"]
    modality: Modality
    classes: tuple[str, ...] = Field(min_length=1, description="Of the mask values from 1 up")

    @property
    def title(self) -> str:
        if self.kind == "nuclei":
            return "Nuclei"
        return f"{', '.join(self.classes)} ({self.modality})"


class CaseRecord(Strict):
    id: str = Field(description="Its images' ids are this, a dash and a number")
    patient: str
    split: Split = "train"
    labels_by: Literal["one rater", "consensus"]
    proposed_by: tuple[str, ...] = Field(description="Models whose output the person reviewed")
    objects: int = Field(description="Nuclei, outlines or separate pieces")


class DatasetProvenance(Strict):
    format_version: Literal[1] = 1
    subject: Subject
    cases: tuple[CaseRecord, ...]


def read_provenance(directory: Path) -> DatasetProvenance:
    try:
        return DatasetProvenance.model_validate_json((directory / PROVENANCE_FILE).read_bytes())
    except ValidationError as error:
        raise InvalidFileError(
            f"The {PROVENANCE_FILE} in {directory} is damaged, or is a newer Delineo's: "
            f"{format_validation_error(error)}",
            directory / PROVENANCE_FILE,
        ) from error
