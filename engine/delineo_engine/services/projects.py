"""Opening a project, finding an annotation, and storing calibrations and image identity."""

from dataclasses import dataclass
from pathlib import Path

from delineo_engine.core.directories import get_default_project_directory
from delineo_engine.core.errors import CorruptDataError, DelineoError, InvalidStateError
from delineo_engine.core.slides.slide import Slide
from delineo_engine.io.images.opening import Image
from delineo_engine.storage.annotations import Annotation, create_annotation
from delineo_engine.storage.connection import (
    DATABASE_FILE,
    DamagedProjectError,
    require_database_file,
)
from delineo_engine.storage.legacy_images import find_legacy_image, resolve_image
from delineo_engine.storage.project import Case, Project
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation

__all__ = [
    "Annotation",
    "CalibrationRequest",
    "Case",
    "DamagedProjectError",
    "Project",
    "RelinkRequest",
    "SlideAnnotation",
    "VolumeAnnotation",
    "calibrate_slide",
    "find_annotation",
    "is_project_directory",
    "open_project",
    "relink_image",
]


@dataclass(frozen=True)
class CalibrationRequest:
    project: Project
    slide: Slide
    mpp: float | None
    """Microns per pixel. None removes the stored value, so that the file's applies."""


@dataclass(frozen=True)
class RelinkRequest:
    project: Project
    image: Image
    is_same: bool
    """Whether the pixels of `image` are those that were annotated."""


def open_project(directory: Path | None, rater: str | None = None, create: bool = False) -> Project:
    """Open the project in `directory`, or the user's default project, as the named `rater`."""
    directory = directory or get_default_project_directory()
    if not create:
        require_database_file(directory)
    project = Project(directory)
    try:
        if rater:
            project.rater = project.raters.require_rater(rater)
    except DelineoError:
        project.database.close()
        raise
    return project


def is_project_directory(directory: Path) -> bool:
    return (directory / DATABASE_FILE).is_file()


def find_annotation(project: Project, image: Image) -> tuple[Case, Annotation]:
    """Return the current rater's work on `image`, or else their latest submitted version."""
    image = find_legacy_image(project, image) or image
    case = project.find_case_for_image(image)
    submitted = project.versions.list_latest(case.id) if case else []
    rater_versions = [version for version in submitted if version.rater == project.rater]
    if case is None and project.database.damaged_case_ids:
        raise CorruptDataError(
            "No intact case matches this image, and the project has damaged ones.",
            project.directory,
        )
    if case is None or (case.status == "new" and not rater_versions):
        raise InvalidStateError(
            f"The project in {project.directory} holds nothing "
            f"for this image by {project.rater.name}."
        )
    history = (
        project.versions.open_history(rater_versions[0])
        if case.status == "new"
        else project.open_history(case)
    )
    return case, create_annotation(project, project.bind_image(case, image), history)


def calibrate_slide(request: CalibrationRequest) -> Case:
    """Store the pixel size with the slide's case, which is added if the project has none."""
    project = request.project
    with project.database.open_transaction():
        case = project.add_case(resolve_image(project, request.slide))
        return project.set_calibration(case, request.mpp)


def relink_image(request: RelinkRequest) -> Case:
    """Return the image's case: the existing one if `is_same`, and otherwise a new one."""
    request.project.identities.confirm_image(request.image, request.is_same)
    return request.project.add_case(request.image)
