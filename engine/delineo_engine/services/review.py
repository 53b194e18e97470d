"""The exchange between a lead and the raters: assignments, submissions and external masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback, create_stage_callback, ignore_progress
from delineo_engine.io.images.opening import open_images
from delineo_engine.review import assignments, submissions
from delineo_engine.review.external_masks import ExternalMask
from delineo_engine.review.submissions import SubmissionImportSummary
from delineo_engine.storage.legacy_images import resolve_image
from delineo_engine.storage.project import Case, Project
from delineo_engine.storage.raters import Rater

__all__ = [
    "AssignmentRequest",
    "AssignmentResult",
    "ExternalMask",
    "SubmissionImportResult",
    "SubmissionImportSummary",
    "SubmissionRequest",
    "SubmissionResult",
    "assign_cases",
    "import_submissions",
    "locate_assigned_images",
    "open_assignment",
    "submit_cases",
]


@dataclass(frozen=True)
class AssignmentRequest:
    project: Project
    rater_name: str
    image_paths: Sequence[Path] = ()
    """Their images join the rater's queue."""
    mpp: float | None = None
    """Stored as the calibration of the slides in `image_paths`."""
    output_path: Path | None = None
    overwrite: bool = False


@dataclass(frozen=True)
class AssignmentResult:
    rater: Rater
    case_count: int
    missing_image_count: int
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class SubmissionRequest:
    project: Project
    rater: Rater
    output_path: Path | None = None
    """A file holds one assignment: by default, the one that was opened last."""
    overwrite: bool = False
    assignment_path: Path | None = None
    case: Case | None = None
    """Selects the assignment that has this case, where `assignment_path` is None."""


@dataclass(frozen=True)
class SubmissionResult:
    submitted_count: int
    changed_count: int
    case_count: int
    assignment_name: str | None


@dataclass(frozen=True)
class SubmissionImportResult:
    received: tuple[SubmissionImportSummary, ...]
    """One for each file that could be read."""
    errors: tuple[DelineoError, ...]
    """One for each file that could not."""


def assign_cases(request: AssignmentRequest) -> AssignmentResult:
    """Add images to a rater's queue, and write the assignment if `output_path` is given."""
    project, scans = request.project, [open_images(path) for path in request.image_paths]
    with project.database.open_transaction():
        rater = project.raters.get_or_create_rater(request.rater_name)
        cases = [
            project.add_case(resolve_image(project, each)) for images, _ in scans for each in images
        ]
        for case in cases:
            if request.mpp is not None and case.kind == "slide":
                project.set_calibration(case, request.mpp)
        project.raters.set_queue(rater, {*project.raters.get_queue(rater), *(c.id for c in cases)})
        if request.output_path:
            assignments.write_assignment(project, rater, request.output_path, request.overwrite)
    return _summarize_queue(project, rater, [each for _, skipped in scans for each in skipped])


def open_assignment(project: Project, path: Path) -> AssignmentResult:
    """Set up the assignment's rater and queue. Its images are expected beside `path`."""
    return _summarize_queue(project, assignments.open_assignment(project, path))


def locate_assigned_images(project: Project, rater: Rater, directory: Path) -> AssignmentResult:
    """Point cases to their images in `directory`, whatever those files are named."""
    assignments.relink_images(project, directory)
    return _summarize_queue(project, rater)


def submit_cases(
    request: SubmissionRequest, on_progress: ProgressCallback = ignore_progress
) -> SubmissionResult:
    """Freeze a version of each reviewed case, and write them if `output_path` is given."""
    project, rater, assignment = request.project, request.rater, None
    if request.assignment_path:
        assignment = assignments.find_received(project, rater, request.assignment_path)
    elif request.output_path:
        fingerprint = request.case.fingerprint if request.case else None
        assignment = assignments.select_received(project, rater, fingerprint)
    changed_count, submitted_count = submissions.submit_cases(project, rater, assignment)
    if request.output_path:
        submissions.write_submission(
            project, rater, request.output_path, request.overwrite, on_progress, assignment
        )
    case_count = len(submissions.list_cases(project, rater, assignment))
    return SubmissionResult(
        submitted_count, changed_count, case_count, assignment.file_name if assignment else None
    )


def import_submissions(
    project: Project, paths: Sequence[Path], on_progress: ProgressCallback = ignore_progress
) -> SubmissionImportResult:
    """A file or a case that fails does not stop the others. A repeated import changes nothing."""
    received, errors = [], []
    for index, path in enumerate(paths):
        try:
            on_file_progress = create_stage_callback(on_progress, index, len(paths))
            received.append(submissions.import_submission(project, path, on_file_progress))
        except DelineoError as error:
            errors.append(error)
    return SubmissionImportResult(tuple(received), tuple(errors))


def _summarize_queue(
    project: Project, rater: Rater, warnings: Sequence[str] = ()
) -> AssignmentResult:
    missing_count = len(assignments.list_missing_images(project, rater))
    return AssignmentResult(rater, len(project.list_cases(rater)), missing_count, tuple(warnings))
