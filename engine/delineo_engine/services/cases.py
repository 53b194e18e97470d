"""The worklist: adding images as cases, opening them, and setting their patients and links."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.opening import Image, is_auxiliary
from delineo_engine.services.images import ImageList, ImageRequest, list_images
from delineo_engine.storage.annotations import Annotation, create_annotation
from delineo_engine.storage.case import Case
from delineo_engine.storage.classes import Classes
from delineo_engine.storage.display_names import get_display_names
from delineo_engine.storage.image_links import LinkedImage, LinkRole
from delineo_engine.storage.legacy_images import resolve_image
from delineo_engine.storage.patient_records import Patient, Study
from delineo_engine.storage.project import Project
from delineo_engine.storage.raters import Rater
from delineo_engine.storage.slide_annotation import SlideAnnotation

__all__ = [
    "AddImagesRequest",
    "AddedCases",
    "Case",
    "Classes",
    "LinkRequest",
    "LinkRole",
    "LinkedImage",
    "LoadCaseRequest",
    "LoadedCase",
    "PatientRequest",
    "WorklistEntry",
    "add_images",
    "assign_patient",
    "link_image",
    "list_worklist",
    "load_case",
    "open_annotation",
]


@dataclass(frozen=True)
class AddImagesRequest:
    project: Project
    paths: Sequence[Path]
    """Files and directories."""
    mpp: float | None = None
    """Microns per pixel of slides, for as long as `project` stays open."""
    index: int | None = None
    """Selects one of the images at each path."""


@dataclass(frozen=True)
class AddedCases:
    cases: tuple[Case, ...]
    images: tuple[Image, ...]
    """The primary image of each of `cases`."""
    preferred_case: Case | None
    """The one to open first. None if no image could be read."""
    warnings: tuple[str, ...]
    """One for each file that could not be opened."""
    skipped: tuple[str, ...]
    """The DICOM objects that are not images, counted by kind."""


@dataclass(frozen=True)
class WorklistEntry:
    case: Case
    display_name: str
    """Unique within its patient and study. It may hold a directory's name, so never export it."""
    patient: Patient | None
    """The one to list it under: its study's, or else the assigned one."""
    study: Study | None


@dataclass(frozen=True)
class PatientRequest:
    project: Project
    case: Case
    key: str
    """Empty returns to the patient that the file states."""


@dataclass(frozen=True, eq=False)
class LinkRequest:
    project: Project
    primary: Case
    linked: Case
    role: LinkRole
    linked_to_primary: Array | None = None
    """As `LinkedImage.linked_to_primary`."""


@dataclass(frozen=True)
class LoadCaseRequest:
    project: Project
    case: Case
    rater: Rater
    open_case_image: Callable[[Case], Image]
    """From `Project.create_image_opener`, which caches the headers of a directory's series."""


@dataclass(frozen=True)
class LoadedCase:
    image: Image
    fixed_class_ids: tuple[int, ...]
    """The assignment's classes in the case's label set. Empty if the rater may change the set."""


def add_images(
    request: AddImagesRequest, on_progress: ProgressCallback = ignore_progress
) -> AddedCases:
    """Give each image a case, and link related ones. An unreadable file does not stop the rest.

    If some are in the rater's queue, only those are returned. Otherwise all join the queue.
    """
    project, images, warnings, skipped = request.project, list[Image](), list[str](), list[str]()
    for done_count, path in enumerate(request.paths):
        on_progress(done_count / len(request.paths))
        listed = _read_images(request, path)
        images += listed.images
        warnings += listed.failures
        skipped += listed.skipped
    on_progress(1)
    with project.database.open_transaction():
        pairs = [(project.add_case(image), image) for image in images]
        if queue := project.raters.get_queue(project.rater):
            pairs = [pair for pair in pairs if pair[0].id in queue] or pairs
            project.raters.set_queue(project.rater, queue | {case.id for case, _ in pairs})
    cases = tuple(case for case, _ in pairs)
    images = [project.bind_image(*pair) for pair in pairs]
    preferred_case = cases[_find_preferred_index(images)] if cases else None
    return AddedCases(cases, tuple(images), preferred_case, tuple(warnings), tuple(skipped))


def list_worklist(project: Project, *, all_raters: bool = False) -> list[WorklistEntry]:
    """The current rater's cases, or with `all_raters` every case, oldest first."""
    cases = project.list_all_cases() if all_raters else project.list_cases()
    names = get_display_names(cases)
    return [
        WorklistEntry(
            case,
            names[case.id],
            case.study_record.patient if case.study_record else case.assigned_patient,
            case.study_record,
        )
        for case in cases
    ]


def assign_patient(request: PatientRequest) -> None:
    request.project.set_patient_key(request.case, request.key)


def link_image(request: LinkRequest) -> list[LinkedImage]:
    """Return all the images that are now linked to `request.primary`."""
    project, primary = request.project, request.primary
    project.links.link_image(primary, request.linked, request.role, request.linked_to_primary)
    return project.list_linked_images(primary)


def load_case(
    request: LoadCaseRequest, on_progress: ProgressCallback = ignore_progress
) -> LoadedCase:
    """Do the disk work of opening a case, so that `open_annotation` is quick afterwards."""
    project, case, rater = request.project, request.case, request.rater
    image = request.open_case_image(case)
    on_progress(0)
    project.open_history(case, rater).close()  # It verifies the work, and may copy a model's run.
    return LoadedCase(image, project.label_sets.add_assigned_classes(case.id, rater))


def open_annotation(
    project: Project, case: Case, image: Image, cached: Annotation | None = None
) -> Annotation:
    """Return the current rater's work. `cached` is that work, if it is still open."""
    project.database.detect_external_writes()
    if cached is None:
        return create_annotation(project, image, project.open_history(case))
    if isinstance(cached, SlideAnnotation) and not isinstance(image, Volume):
        cached.slide = image  # Its pixel size may have changed.
    return cached


def _read_images(request: AddImagesRequest, path: Path) -> ImageList:
    try:
        listed = list_images(ImageRequest(path, request.index, request.mpp))
    except DelineoError as error:
        message = str(error) if path.name in str(error) else f"{path.name}: {error}"
        return ImageList((), (message,), ())
    images, warnings = [], list(listed.failures)
    for candidate in listed.images:
        try:
            image = resolve_image(request.project, candidate)
            request.project.find_case_for_image(
                image
            )  # Any hashing happens here, outside the transaction.
            images.append(image)
        except DelineoError as error:
            warnings.append(f"{candidate.source.name}: {error}")
    return ImageList(tuple(images), tuple(warnings), listed.skipped)


def _find_preferred_index(images: list[Image]) -> int:
    """The first scan, or the longest series of the first study, which is seldom a localiser."""
    first = images[0]
    if not isinstance(first, Volume) or not first.metadata.study_uid:
        return next((index for index, each in enumerate(images) if not is_auxiliary(each)), 0)
    study_uid = first.metadata.study_uid
    slice_counts = [
        each.shape[0] if isinstance(each, Volume) and each.metadata.study_uid == study_uid else 0
        for each in images
    ]
    return slice_counts.index(max(slice_counts))
