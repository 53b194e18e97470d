"""A case: its primary image, which carries the annotations, and its patient and study."""

from dataclasses import dataclass
from typing import Literal

from delineo_engine.storage.patient_records import Patient, Study


@dataclass(frozen=True)
class Case:
    id: int
    fingerprint: str
    kind: Literal["slide", "volume"]
    path: str
    name: str
    frame: str
    """Volumes with the same non-empty frame share one set of patient coordinates."""
    mpp: float | None
    """The stored calibration, in microns per pixel. None where the file's applies."""
    status: str
    """The status of the current rater's annotation."""
    study_record: Study | None
    """None for a slide, NIfTI or NRRD."""
    assigned_patient: Patient | None

    @property
    def patient(self) -> str:
        """The name and id that the file states, or empty."""
        return self.study_record.patient.key if self.study_record else ""

    @property
    def study(self) -> str:
        """The study's title, or empty."""
        return self.study_record.title if self.study_record else ""

    @property
    def patient_record(self) -> Patient | None:
        """The assigned patient, or else the one that the file states."""
        return self.assigned_patient or (self.study_record.patient if self.study_record else None)

    @property
    def patient_key(self) -> str:
        """The same for all cases of one patient. A case without a patient has its fingerprint."""
        return self.patient_record.key if self.patient_record else self.fingerprint
