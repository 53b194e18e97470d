"""A project's raters, and which of its cases are of one patient."""

from dataclasses import dataclass, replace
from pathlib import Path

from delineo_engine.storage.project import Project
from delineo_engine.storage.raters import CONSENSUS, Rater

__all__ = [
    "ASSIGNMENT_SUFFIX",
    "CONSENSUS",
    "SUBMISSION_SUFFIX",
    "PatientImportResult",
    "Rater",
    "RaterRequest",
    "RaterStatus",
    "import_patient_table",
    "list_raters",
    "save_rater",
]

ASSIGNMENT_SUFFIX, SUBMISSION_SUFFIX = ".delineo-assignment", ".delineo-submission"


@dataclass(frozen=True)
class RaterRequest:
    """A field that is None keeps its stored value."""

    project: Project
    name: str
    seniority: float | None = None
    blind: bool | None = None


@dataclass(frozen=True)
class RaterStatus:
    rater: Rater
    case_count: int
    submitted_count: int


@dataclass(frozen=True)
class PatientImportResult:
    case_count: int
    warnings: tuple[str, ...]


def list_raters(project: Project) -> list[RaterStatus]:
    """The most senior rater comes first."""
    author_ids = [version.rater.id for version in project.versions.list_latest()]
    return [
        RaterStatus(rater, len(project.list_cases(rater)), author_ids.count(rater.id))
        for rater in project.raters.list_raters()
    ]


def save_rater(request: RaterRequest) -> Rater:
    """Add the rater, or update the one who has that name."""
    with request.project.database.open_transaction():
        rater = request.project.raters.get_or_create_rater(request.name)
        seniority = rater.seniority if request.seniority is None else request.seniority
        blind = rater.blind if request.blind is None else request.blind
        return request.project.raters.update_rater(replace(rater, seniority=seniority, blind=blind))


def import_patient_table(project: Project, path: Path) -> PatientImportResult:
    from delineo_engine.storage.patients import import_patients

    case_count, warnings = import_patients(project, path)
    return PatientImportResult(case_count, tuple(warnings))
