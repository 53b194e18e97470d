"""Submission archives: a zip of GeoJSON and .seg.nrrd files with a JSON manifest."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from delineo_engine.core.errors import DelineoError, InvalidStateError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.editing.exchange import export_file, read_labels
from delineo_engine.io.archives import open_archive
from delineo_engine.io.files import write_atomically
from delineo_engine.io.images.opening import Image
from delineo_engine.io.images.validation import translate_read_errors
from delineo_engine.review import documents
from delineo_engine.review.assignments import select_received, to_case_entry, to_rater_entry
from delineo_engine.review.documents import Submission, SubmittedCase
from delineo_engine.review.submitted_cases import CODECS
from delineo_engine.review.submitted_markups import describe_markups, store_markups
from delineo_engine.storage.annotations import Annotation, create_annotation
from delineo_engine.storage.legacy_images import find_or_add_legacy_case
from delineo_engine.storage.project import Case, Project
from delineo_engine.storage.raters import CONSENSUS, Rater
from delineo_engine.storage.received_assignments import ReceivedAssignment
from delineo_engine.storage.runs import Runs
from delineo_engine.storage.versions import Version

_MANIFEST_NAME = "submission.json"


@dataclass
class SubmissionImportSummary:
    rater: str
    added: int = 0
    known: int = 0
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        known = f", and {self.known} already here" * bool(self.known)
        return f"{self.rater}: {self.added} new {'case' + 's' * (self.added != 1)}{known}."


def list_cases(project: Project, rater: Rater, assignment: ReceivedAssignment | None) -> list[Case]:
    """The rater's queue, limited to the cases of `assignment` if that is given."""
    fingerprints = assignment and set(assignment.fingerprints)
    return [
        c for c in project.list_cases(rater) if not fingerprints or c.fingerprint in fingerprints
    ]


def submit_cases(
    project: Project, rater: Rater, assignment: ReceivedAssignment | None = None
) -> tuple[int, int]:
    """Freeze each case with a verdict or reviewed area. Return (new count, total count)."""
    if rater == CONSENSUS:
        raise InvalidStateError("The consensus is not submitted. Work as a rater to submit.")
    cases = list_cases(project, rater, assignment)
    new, earlier = 0, {each.case_id for each in _list_latest_versions(project, rater, cases)}
    for case in cases:
        if case.status != "new":
            with project.open_history(case, rater) as annotation:
                if (
                    case.id in earlier
                    or Runs(annotation).get_verdict()
                    or project.has_review(annotation)
                ):
                    new += project.versions.create_snapshot(case.id, rater, annotation)
    if not (total := len(_list_latest_versions(project, rater, cases))):
        raise InvalidStateError(
            "There is nothing to submit. Accept a case, or mark a part as reviewed."
        )
    return new, total


def write_submission(
    project: Project,
    rater: Rater,
    path: Path,
    overwrite: bool,
    on_progress: ProgressCallback = ignore_progress,
    assignment: ReceivedAssignment | None = None,
) -> None:
    """The latest version of each case of `assignment`, by default the last one that was opened.

    For a rater who has opened none, of each case in their queue.
    """
    assignment = assignment or select_received(project, rater)
    cases = {case.id: case for case in list_cases(project, rater, assignment)}
    versions, entries = _list_latest_versions(project, rater, cases.values()), []
    open_image = project.create_image_opener()
    with (
        write_atomically(path, overwrite) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        tempfile.TemporaryDirectory() as scratch,
    ):
        for number, version in enumerate(versions):
            on_progress(number / len(versions))
            case = cases[version.case_id]
            with project.versions.open_history(version) as history:
                annotation = create_annotation(project, open_image(case), history)
                codec, labels_name, proposals_name = CODECS[case.kind], None, None
                file = Path(scratch, f"labels{codec.suffix}")
                if codec.has_labels(annotation):
                    export_file(annotation, file, overwrite=True)
                    archive.write(file, labels_name := f"{number + 1}{codec.suffix}")
                if codec.write_proposals(annotation, file):
                    archive.write(file, proposals_name := f"{number + 1}.proposals{codec.suffix}")
                entries.append(
                    _build_case_entry(case, version, annotation, labels_name, proposals_name)
                )
        if assignment:
            rater = replace(rater, seniority=assignment.seniority, blind=assignment.blind)
        manifest = Submission(rater=to_rater_entry(rater), cases=entries)
        if any(entry.markups for entry in entries):
            update = {"format_version": documents.MARKUPS_FORMAT_VERSION}
            manifest = manifest.model_copy(update=update)
        archive.writestr(_MANIFEST_NAME, manifest.model_dump_json(indent=1))


def import_submission(
    project: Project, path: Path, on_progress: ProgressCallback = ignore_progress
) -> SubmissionImportSummary:
    """Import each case atomically. A failed case is reported and does not stop the others."""
    with open_archive(path, "submission") as archive, tempfile.TemporaryDirectory() as scratch:
        with translate_read_errors(path.name, "submission"), archive.open(_MANIFEST_NAME) as file:
            submission = documents.parse_document(
                Submission, file.read(documents.MAX_BYTE_COUNT), path.name
            )
        # An existing rater's seniority takes precedence over the submitted value.
        if (rater := project.raters.find_rater(submission.rater.name)) in (None, CONSENSUS):
            rater = project.raters.get_or_create_rater(submission.rater.name)
            rater = project.raters.update_rater(
                replace(rater, seniority=submission.rater.seniority)
            )
        assert rater is not None
        received, open_image = SubmissionImportSummary(rater.name), project.create_image_opener()
        for number, entry in enumerate(submission.cases):
            on_progress(number / len(submission.cases))
            try:
                if (case := find_or_add_legacy_case(project, entry.fingerprint)) is None:
                    raise InvalidStateError(
                        "Its image is not in this project. Open it, and try again."
                    )
                if project.versions.has_version(case.id, rater, entry.token):
                    received.known += 1
                    continue
                suffix = CODECS[case.kind].suffix
                labels = _extract_entry(archive, entry.labels, Path(scratch, f"labels{suffix}"))
                proposals = _extract_entry(
                    archive, entry.proposals, Path(scratch, f"proposals{suffix}")
                )
                _store_version(project, case, open_image(case), rater, entry, labels, proposals)
                received.added += 1
            except DelineoError as error:
                received.problems.append(f"{entry.file_name}: {error}")
    return received


def _list_latest_versions(project: Project, rater: Rater, cases: Iterable[Case]) -> list[Version]:
    queued = {case.id for case in cases}
    return [
        v for v in project.versions.list_latest() if v.rater.id == rater.id and v.case_id in queued
    ]


def _build_case_entry(
    case: Case, version: Version, annotation: Annotation, labels: str | None, proposals: str | None
) -> SubmittedCase:
    return SubmittedCase.model_validate(
        {
            **to_case_entry(case).model_dump(),
            "token": version.token,
            "submitted_at": datetime.fromisoformat(version.submitted_at),
            "verdict": annotation.runs.get_verdict(),
            "labels": labels,
            "proposals": proposals,
            "markups": describe_markups(annotation),
            **CODECS[case.kind].describe_review(annotation),
        }
    )


def _extract_entry(archive: zipfile.ZipFile, name: str | None, target: Path) -> Path | None:
    """Extract entry `name` to the fixed path `target`, which prevents path traversal."""
    if name is None:
        return None
    with (
        translate_read_errors("The submission", "submission"),
        archive.open(name) as packed,
        target.open("wb") as file,
    ):
        shutil.copyfileobj(packed, file)
    return target


def _store_version(
    project: Project,
    case: Case,
    image: Image,
    rater: Rater,
    entry: SubmittedCase,
    labels_path: Path | None,
    proposals_path: Path | None,
) -> None:
    labels, proposals = (
        read_labels(image, path)[0] if path else None for path in (labels_path, proposals_path)
    )
    at = entry.submitted_at.astimezone(UTC).isoformat(timespec="microseconds")
    with project.versions.import_version(case.id, rater, entry.token, at) as history:
        annotation = create_annotation(project, image, history)
        CODECS[case.kind].store_case(annotation, entry, labels, proposals)
        store_markups(annotation, entry.markups)
        annotation.runs.set_verdict(entry.verdict)
