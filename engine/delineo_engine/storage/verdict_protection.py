"""Which verdicts a model run may remove when no user is there to ask."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from delineo_engine.core.errors import ArgumentError
from delineo_engine.io.images.opening import Image
from delineo_engine.storage.calibration import apply_calibration
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict


def describe_protection(status: str | None, reopen: bool) -> ArgumentError | None:
    """Return why a case with this status or verdict stays unchanged, or None.

    A rejected case is not protected, since rejecting its output is what calls for another run.
    """
    if reopen or status not in (Verdict.ACCEPTED, Verdict.NO_LESION, Verdict.FLAGGED):
        return None
    return ArgumentError(
        f"The project's case is marked as {status}, so it was left unchanged. "
        "Reopening it stores new model output and removes that mark.",
        "reopen",
        True,
    )


@contextmanager
def open_run_project(
    project: Project, image: Image, reopen: bool, format_error: Callable[[BaseException], str]
) -> Iterator[tuple[Project, Image, list[str]]]:
    """Yield the project to store a run in, the image, and warnings that are complete on exit.

    For a protected case that project is a temporary one, and the image has the case's calibration.
    """
    case = project.find_case(image.fingerprint)
    if case and (reason := describe_protection(case.status, reopen)):
        with Project(None) as temporary:
            yield temporary, apply_calibration(image, case.mpp), [format_error(reason)]
        return
    before, warnings = _get_verdict(project, image), list[str]()
    yield project, image, warnings
    warnings += describe_verdict_removal(before, _get_verdict(project, image))


def _get_verdict(project: Project, image: Image) -> Verdict | None:
    case = project.find_case(image.fingerprint)
    return Verdict(case.status) if case and case.status in Verdict else None


def describe_verdict_removal(before: Verdict | None, after: Verdict | None) -> list[str]:
    """Return a warning if an operation removed the verdict."""
    return [f"The case was marked as {before}, and now needs review again."] * bool(
        before and not after
    )
