"""Cases of project formats 1 and 2 whose image is now read on a different pixel grid.

Such a case keeps its grid, so its annotations, undo history, assignments and submissions all stay
where they were drawn.
"""

from pathlib import Path
from typing import TYPE_CHECKING, cast

from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.opening import Image

if TYPE_CHECKING:
    from delineo_engine.storage.project import Case, Project

_IS_IN_USE = """
SELECT 1 FROM annotations JOIN chunks ON annotation = annotations.id WHERE case_id = ?1
UNION ALL SELECT 1 FROM queues WHERE case_id = ?1 LIMIT 1
"""


def resolve_image[Kind: Image](project: "Project", image: Kind) -> Kind:
    """`image`, or its unrotated form if the project's work on it was begun without the rotation."""
    if isinstance(image, Volume) or image.orientation == 1:
        return image
    return cast("Kind", find_legacy_image(project, image) or image)


def find_legacy_image(project: "Project", image: Image) -> "Image | None":
    """The file's legacy grid, if the project has work on that grid and none on `image`."""
    if isinstance(image, Volume) or not image.legacy_fingerprint:
        return None
    if _is_in_use(project, image.fingerprint) or not _is_in_use(project, image.legacy_fingerprint):
        return None
    from delineo_engine.io.images.open_slide import open_legacy_slide

    return open_legacy_slide(image.source).with_mpp(image.user_mpp)


def relink_legacy_case(project: "Project", image: Image) -> None:
    """Point the file's legacy case to where `image` is now, and list it only if it has work."""
    if not isinstance(image, Volume) and (fingerprint := image.legacy_fingerprint):
        project.database.execute(
            "UPDATE cases SET path = ?, listed = ? WHERE fingerprint = ?",
            (str(image.source.absolute()), _is_in_use(project, fingerprint), fingerprint),
        )


def open_legacy_case(case: "Case", images: list[Image]) -> "Image | None":
    """The image of `case`, if it is the legacy grid of one of the `images` at its path."""
    slides = [image for image in images if not isinstance(image, Volume)]
    if all(slide.legacy_fingerprint != case.fingerprint for slide in slides):
        return None
    from delineo_engine.io.images.open_slide import open_legacy_slide

    return open_legacy_slide(Path(case.path))


def find_or_add_legacy_case(project: "Project", fingerprint: str) -> "Case | None":
    """The case with `fingerprint`, which is added if the project has only the upright image."""
    from delineo_engine.core.slides.orientation import derive_upright_fingerprint

    if case := project.find_case(fingerprint):
        return case
    upright = project.find_case(derive_upright_fingerprint(fingerprint))
    return upright and project.add_placeholder_case(
        fingerprint, "slide", Path(upright.path), upright.mpp
    )


def _is_in_use(project: "Project", fingerprint: str) -> bool:
    case = project.find_case(fingerprint)
    return case is not None and bool(project.database.fetch_value(_IS_IN_USE, (case.id,)))
