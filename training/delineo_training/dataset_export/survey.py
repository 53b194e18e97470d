"""Which cases have reviewed work, and what each of them can teach."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.io.images.opening import Image
from delineo_engine.models.registry import list_models
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.project import Case, Project
from delineo_training.dataset_export.provenance import Modality, Subject
from delineo_training.dataset_export.review_coverage import (
    CaseExcludedError,
    ReviewCoverage,
    get_review_coverage,
)

_UNACCEPTED_CONSENSUS = "left out: nobody has accepted the consensus."
_PARTIAL = "with only some of the region classes: what has no outline there is ignored."


@dataclass(frozen=True)
class SubjectCases:
    subject: Subject
    cases: list[tuple[Case, ReviewCoverage]]

    @property
    def patient_count(self) -> int:
        return len({case.patient_key for case, _ in self.cases})


@dataclass
class Survey:
    subject_cases: list[SubjectCases] = field(default_factory=list)
    remarks: Counter[str] = field(default_factory=Counter)
    """How many cases each applies to. None names a case, since they may end up in a log."""

    @property
    def notes(self) -> list[str]:
        return [f"{count} case{'s' * (count != 1)} {text}" for text, count in self.remarks.items()]


def survey_project(
    project: Project,
    image_of: Callable[[Case], Image],
    absent_is_empty: bool = False,
    on_progress: ProgressCallback = ignore_progress,
) -> Survey:
    """Survey the cases. With `absent_is_empty`, a reviewed case labels absent classes as empty."""
    survey, claimed, cases = Survey(), [], project.list_all_cases()
    cards = {model.card.name: model.card for model in list_models()}
    for number, case in enumerate(cases):
        on_progress(number / len(cases))
        if (history := project.open_ground_truth(case)) is None:
            if project.has_unaccepted_consensus(case):
                survey.remarks[_UNACCEPTED_CONSENSUS] += 1
            continue
        with history:
            try:
                annotation = create_annotation(project, image_of(case), history)
                claims = get_review_coverage(annotation, cards, absent_is_empty)
            except CaseExcludedError as reason:
                survey.remarks[f"left out: {reason}."] += 1
            except DelineoError:
                survey.remarks["left out: the image is missing or damaged."] += 1
            else:
                claimed.append((case, claims))
    for subject in _list_subjects([claims for _, claims in claimed]):
        teaching = [(case, claims) for case, claims in claimed if claims.has_examples_of(subject)]
        survey.subject_cases.append(SubjectCases(subject, teaching))
        if subject.kind == "regions":
            survey.remarks.update(
                _PARTIAL for _, claims in teaching if not claims.covers_subject(subject)
            )
    survey.remarks.update(remark for _, claims in claimed for remark in claims.warnings)
    return survey


def _list_subjects(claimed: list[ReviewCoverage]) -> list[Subject]:
    """List the subjects that have at least one annotation."""

    def list_outlined_classes(modality: Modality) -> list[str]:
        return sorted({name for c in claimed if c.modality == modality for name in c.outlined})

    subjects = []
    if any(claims.has_nuclei for claims in claimed):
        subjects.append(Subject(name="nuclei", kind="nuclei", modality="H&E", classes=("Nucleus",)))
    if classes := tuple(list_outlined_classes("H&E")):
        subjects.append(Subject(name="regions", kind="regions", modality="H&E", classes=classes))
    modalities: tuple[Modality, ...] = ("CT", "MR")
    for modality in modalities:
        for label in list_outlined_classes(modality):
            name = "-".join(re.findall(r"\w+", f"{modality} {label[:40]}".lower()))
            while name in [each.name for each in subjects]:
                name += "_"
            subjects.append(Subject(name=name, kind="volume", modality=modality, classes=(label,)))
    return subjects
