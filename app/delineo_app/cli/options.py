"""Options that several commands share, and their validation."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from delineo_engine.core.errors import DelineoError

if TYPE_CHECKING:
    from delineo_engine.services.images import Image
    from delineo_engine.services.projects import Project

ImagePath = Annotated[
    Path, Argument(metavar="IMAGE", help="A slide, a picture or a scan's file or folder.")
]
OutputPath = Annotated[
    Path, Option("--out", "-o", help="The file to write. Its extension picks the format.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
JsonFlag = Annotated[bool, Option("--json", help="Print one JSON object.")]
Mpp = Annotated[float | None, Option("--mpp", help="Microns per pixel, in place of the file's.")]
VolumeIndex = Annotated[
    int | None, Option("--volume", help="Which image, as 'delineo info' numbers them.")
]
ProjectDirectory = Annotated[
    Path | None, Option("--project", help="A project folder, in place of your default one.")
]
RaterName = Annotated[
    str | None, Option("--rater", help="Whose work, or 'consensus', in place of your own.")
]
ModelName = Annotated[
    str, Option("--model", "-m", help="A name from 'delineo models', or a model's folder.")
]
DeviceName = Annotated[str, Option("--device", help="auto, cpu or gpu.")]
LabelNamesPath = Annotated[Path | None, Option("--labels", help="An ITK-SNAP label file.")]
AnnotationContent = Annotated[
    Literal["classes", "nuclei"] | None,
    Option(help="What a slide's annotation contains, if the file does not say."),
]
Rotations = Annotated[
    bool,
    Option("--rotations", help="Average over quarter turns, if the model was trained on them."),
]
Reopen = Annotated[
    bool, Option("--reopen", help="Also store output in a reviewed case, and remove its verdict.")
]
Crf = Annotated[bool, Option("--crf", help="Refine the model's answer with the CRF.")]


def check_output(output_path: Path, overwrite: bool, input_path: Path | None) -> None:
    from delineo_engine.services.outputs import check_output_path

    check_output_path(output_path, overwrite, input_path)


def open_calibrated_image(
    path: Path, index: int | None, mpp: float | None, project_directory: Path | None
) -> Image:
    """Open an image with the pixel size stored in the project, without loading its annotation."""
    from delineo_engine.services.calibration import apply_stored_calibration
    from delineo_engine.services.images import ImageRequest, open_image

    return apply_stored_calibration(open_image(ImageRequest(path, index, mpp)), project_directory)


def open_project(directory: Path | None, rater: str | None = None, create: bool = False) -> Project:
    """Import the service lazily, so that --help stays fast."""
    from delineo_engine.services import projects

    return projects.open_project(directory, rater, create)


def parse_numbers(text: str, option: str, *forms: str) -> list[float]:
    """Parse comma-separated finite numbers, whose count must match one of `forms`, e.g. "X,Y"."""
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = []
    if all(map(math.isfinite, values)) and len(values) in (form.count(",") + 1 for form in forms):
        return values
    raise DelineoError(f"{option} should be {' or '.join(forms)}, but is '{text}'.")


def parse_corners(text: str, option: str, *forms: str) -> tuple[list[float], list[float]]:
    values = parse_numbers(text, option, *forms)
    low, high = values[: len(values) // 2], values[len(values) // 2 :]
    if any(a >= b for a, b in zip(low, high, strict=True)):
        raise DelineoError(f"{option} {text} is empty: give the lower corner, then the higher.")
    return low, high
