"""delineo backup, calibrate and relink"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from delineo_app.cli import options
from delineo_app.cli.console import print_result, show_progress
from delineo_engine.core.errors import DelineoError


def run_backup(
    out: Annotated[Path, Option("--out", "-o", help="The folder to copy the project into.")],
    project_directory: options.ProjectDirectory = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Copy a project, even one in use, and verify the copy. Images are not copied."""
    from delineo_engine.services.integrity import BackupRequest, back_up_project

    with show_progress("Backing up") as on_progress:
        result = back_up_project(BackupRequest(project_directory, out, overwrite), on_progress)
    lines = [f"Copied the project to {out}. Cases: {result.case_count}."]
    lines += [f"Damaged: {problem}" for problem in result.problems]
    print_result(
        as_json,
        "\n".join(lines),
        out=out,
        cases=result.case_count,
        problems=[asdict(problem) for problem in result.problems],
        warnings=result.warnings,
    )
    if result.problems:
        raise Exit(1)


def run_calibrate(
    image_path: options.ImagePath,
    mpp: options.Mpp = None,
    reset: Annotated[bool, Option("--reset", help="Return to the file's pixel size.")] = False,
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Store a slide's pixel size in the project, or remove the stored one."""
    from delineo_engine.core.volumes.volume import Volume
    from delineo_engine.services.images import ImageRequest, open_image
    from delineo_engine.services.projects import CalibrationRequest, calibrate_slide

    if (mpp is not None) == reset:
        raise DelineoError("Give either --mpp or --reset.")
    slide = open_image(ImageRequest(image_path, volume))
    if isinstance(slide, Volume):
        raise DelineoError("A pixel size can be set for a slide, and this is a volume.")
    with options.open_project(project_directory, create=True) as project:
        calibrate_slide(CalibrationRequest(project, slide, mpp))
    stated = f"{slide.mpp_xy[0]:g} microns a pixel" if slide.mpp_xy else "no pixel size"
    stored = f"is set to {mpp:g} microns a pixel" if mpp else "has no stored pixel size"
    text = f"{image_path.name} {stored}. Its file gives {stated}."
    print_result(as_json, text, mpp=mpp, file_mpp_xy=slide.mpp_xy)


def run_relink(
    image_path: options.ImagePath,
    is_same: Annotated[
        bool, Option("--same/--changed", help="Whether its pixels are those that were annotated.")
    ],
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Say whether an image that the project cannot verify is the one that was annotated."""
    from delineo_engine.services.images import ImageRequest, open_image
    from delineo_engine.services.projects import RelinkRequest, relink_image

    image = open_image(ImageRequest(image_path, volume))
    with options.open_project(project_directory) as project:
        case = relink_image(RelinkRequest(project, image, is_same))
    text = "It keeps its case." if is_same else "It is a new case. The earlier one is kept."
    print_result(as_json, text, status=case.status)
