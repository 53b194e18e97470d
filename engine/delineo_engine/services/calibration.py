"""Applying a project's stored pixel size to a slide whose labels come from a file."""

from dataclasses import replace
from pathlib import Path

from delineo_engine.core.directories import get_default_project_directory
from delineo_engine.core.errors import DelineoError
from delineo_engine.io.images.opening import Image
from delineo_engine.services.projects import is_project_directory, open_project
from delineo_engine.storage.calibration import apply_calibration
from delineo_engine.storage.legacy_images import find_legacy_image


def apply_stored_calibration(image: Image, project_directory: Path | None) -> Image:
    """Return a slide with its case's pixel size, unless the request gave it one.

    If `project_directory` is None, the default project is used. It need not exist, and a failure
    to read it becomes one of the slide's notes.
    """
    if image.kind != "slide" or image.user_mpp is not None:
        return image
    if project_directory is None and not is_project_directory(get_default_project_directory()):
        return image
    try:
        with open_project(project_directory) as project:
            case = project.find_case_for_image(find_legacy_image(project, image) or image)
    except DelineoError as error:
        if project_directory is not None:
            raise
        note = f"Any pixel size stored in the default project is not applied: {error}"
        return replace(image, notes=(*image.notes, note))
    return apply_calibration(image, case.mpp) if case else image
