"""A lead's request to a rater on another computer: cases and classes, with no image or label."""

import secrets
from dataclasses import replace
from pathlib import Path

from delineo_engine.core.errors import InvalidStateError
from delineo_engine.io.files import write_atomically
from delineo_engine.io.images.opening import open_images
from delineo_engine.io.images.validation import translate_read_errors
from delineo_engine.review import documents
from delineo_engine.review.documents import Assignment, CaseEntry, ClassEntry, RaterEntry
from delineo_engine.storage.legacy_images import resolve_image
from delineo_engine.storage.project import Case, Project
from delineo_engine.storage.raters import CONSENSUS, Rater
from delineo_engine.storage.received_assignments import ReceivedAssignment
from delineo_engine.storage.runs import Runs

_STUDY_ID = "study id"


def write_assignment(project: Project, rater: Rater, path: Path, overwrite: bool) -> int:
    """Write the rater's queue, or all cases if it is empty. Return the case count."""
    if rater == CONSENSUS:
        raise InvalidStateError("An assignment is for a rater, not for the consensus.")
    if not (cases := project.list_cases(rater)):
        raise InvalidStateError("There is no case to assign. Open some images first.")
    classes = project.label_sets.list_classes(case.id for case in cases)
    assignment = Assignment(
        rater=to_rater_entry(rater),
        study_id=_get_study_id(project),
        classes=[ClassEntry(kind=c.kind, name=c.name, colour=c.colour) for c in classes],
        cases=[to_case_entry(case) for case in cases],
    )
    with write_atomically(path, overwrite) as partial:
        partial.write_text(assignment.model_dump_json(indent=1), encoding="utf-8")
    return len(cases)


def open_assignment(project: Project, path: Path) -> Rater:
    """Sets up the rater, who can then be worked as. Images are expected beside the file.

    The rater's earlier assignments keep their cases, classes and blinding.
    """
    assignment = read_assignment(path)
    with project.database.open_transaction():
        rater, assigned = (
            project.raters.get_or_create_rater(assignment.rater.name),
            project.label_sets.assigned,
        )
        earlier = list_received(project, rater)
        received = ReceivedAssignment(
            path.name,
            assignment.study_id,
            assignment.rater.seniority,
            assignment.rater.blind,
            tuple(
                assigned.get_or_create_class(c.kind, c.name, c.colour).id
                for c in assignment.classes
            ),
            tuple(case.fingerprint for case in assignment.cases),
        )
        current = [*_reassign_cases(earlier, received), received]
        if received.blind:
            _require_no_model_output(project, rater, received)
        project.raters.assignments.store_assignments(rater.id, current)
        is_blind_here = rater.blind and not any(each.blind for each in earlier)
        rater = project.raters.update_rater(
            replace(
                rater,
                seniority=received.seniority,
                blind=is_blind_here or any(each.blind for each in current),
                class_ids=received.class_ids,
            )
        )
        cases = [
            project.add_placeholder_case(
                case.fingerprint, case.kind, path.parent / case.file_name, case.mpp
            )
            for case in assignment.cases
        ]
        project.raters.set_queue(rater, {*project.raters.get_queue(rater), *(c.id for c in cases)})
        for case in cases:
            project.label_sets.add_assigned_classes(case.id, rater)
    return rater


def read_assignment(path: Path) -> Assignment:
    with translate_read_errors(path.name, "assignment"), path.open("rb") as file:
        return documents.parse_document(Assignment, file.read(documents.MAX_BYTE_COUNT), path.name)


def list_received(project: Project, rater: Rater) -> list[ReceivedAssignment]:
    """The most recently opened comes last. Project format 2 kept only the rater's queue."""
    received = project.raters.assignments.list_for_rater(rater.id)
    if received or not rater.class_ids:
        return received
    fingerprints = tuple(case.fingerprint for case in project.list_cases(rater))
    terms = rater.seniority, rater.blind, rater.class_ids
    return [ReceivedAssignment("the earlier assignment", None, *terms, fingerprints)]


def select_received(
    project: Project, rater: Rater, fingerprint: str | None = None
) -> ReceivedAssignment | None:
    """The assignment that has the image, or else the most recently opened one, if there is any."""
    received = list_received(project, rater)
    matching = [each for each in received if fingerprint in each.fingerprints] or received
    return matching[-1] if matching else None


def find_received(project: Project, rater: Rater, path: Path) -> ReceivedAssignment:
    """The record of the assignment file at `path`."""
    assignment = read_assignment(path)
    fingerprints = {case.fingerprint for case in assignment.cases}
    for each in reversed(list_received(project, rater)):
        if each.study_id in (None, assignment.study_id) and fingerprints & {*each.fingerprints}:
            return replace(each, fingerprints=tuple(fingerprints & {*each.fingerprints}))
    raise InvalidStateError(f"{rater.name} has not opened {path.name} in this project.")


def _reassign_cases(
    earlier: list[ReceivedAssignment], received: ReceivedAssignment
) -> list[ReceivedAssignment]:
    """Return `earlier` without the cases of `received`, which must be of the same study."""
    remaining, reassigned = [], set(received.fingerprints)
    for each in earlier:
        fingerprints = tuple(
            fingerprint for fingerprint in each.fingerprints if fingerprint not in reassigned
        )
        if fingerprints != each.fingerprints and not _is_same_study(each, received):
            raise InvalidStateError(
                f"{received.file_name} has an image that is also in {each.file_name}, which is of "
                "another study. Open it in a new project, so that their labels stay apart."
            )
        if fingerprints:
            remaining.append(replace(each, fingerprints=fingerprints))
    return remaining


def _is_same_study(earlier: ReceivedAssignment, later: ReceivedAssignment) -> bool:
    if earlier.study_id and later.study_id:
        return earlier.study_id == later.study_id
    return earlier.blind == later.blind and {*earlier.class_ids} <= {*later.class_ids}


def _require_no_model_output(project: Project, rater: Rater, received: ReceivedAssignment) -> None:
    for case in project.list_cases(rater):
        if case.fingerprint in received.fingerprints and case.status != "new":
            with project.open_history(case, rater) as history:
                if Runs(history).list_runs():
                    raise InvalidStateError(
                        f"{received.file_name} is to be labelled without a model, but a model has "
                        f"run on {Path(case.path).name} here. Open it in a new project."
                    )


def _get_study_id(project: Project) -> str:
    with project.database.open_transaction():
        if (study_id := project.get_setting(_STUDY_ID)) is None:
            project.set_setting(_STUDY_ID, study_id := secrets.token_hex(16))
    return study_id


def list_missing_images(project: Project, rater: Rater) -> list[Case]:
    return [case for case in project.list_cases(rater) if not Path(case.path).exists()]


def relink_images(project: Project, directory: Path) -> None:
    """Relink the project's cases to their images in `directory`, by fingerprint."""
    for image in open_images(directory)[0]:
        if project.find_case_for_image(resolved := resolve_image(project, image)):
            project.add_case(resolved)


def to_rater_entry(rater: Rater) -> RaterEntry:
    return RaterEntry(name=rater.name, seniority=rater.seniority, blind=rater.blind)


def to_case_entry(case: Case) -> CaseEntry:
    name = Path(case.path).name
    return CaseEntry(fingerprint=case.fingerprint, kind=case.kind, file_name=name, mpp=case.mpp)
