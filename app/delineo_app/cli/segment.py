"""delineo segment"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from delineo_app.cli import options
from delineo_app.cli.advice import format_error
from delineo_app.cli.console import print_result, show_progress
from delineo_engine.core.errors import DelineoError

if TYPE_CHECKING:
    from delineo_engine.services.segmentation import Corners


def run_segment(
    image_path: options.ImagePath,
    model: options.ModelName,
    out: options.OutputPath,
    region: Annotated[
        str | None, Option(help="X0,Y0[,Z0],X1,Y1[,Z1] in pixels or voxels, or 'all'.")
    ] = None,
    sequence: Annotated[
        list[str] | None,
        Option(metavar="NAME=PATH", help="A further MR sequence for the model. May be repeated."),
    ] = None,
    crf: options.Crf = False,
    rotations: options.Rotations = False,
    device: options.DeviceName = "auto",
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
    keep: Annotated[
        bool, Option("--keep/--no-keep", help="Also store the result in the project.")
    ] = True,
    reopen: options.Reopen = False,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Run a model on a slide or a volume."""
    from delineo_engine.core.directories import get_default_project_directory
    from delineo_engine.services.images import ImageRequest, open_image
    from delineo_engine.services.segmentation import ImageSegmentationRequest, segment_image

    sequence_paths = _parse_sequences(sequence or [])
    for path in (image_path, *sequence_paths.values()):
        options.check_output(out, overwrite, path)
    image = open_image(ImageRequest(image_path, volume, mpp))
    request = ImageSegmentationRequest(
        image=image,
        model=model,
        region=_parse_region(region, is_volume=image.kind == "volume"),
        sequences={name: open_image(ImageRequest(path)) for name, path in sequence_paths.items()},
        crf=crf,
        rotations=rotations,
        device=device,
        project_directory=project_directory or get_default_project_directory(),
        store=keep,
        reopen=reopen,
        format_error=format_error,
        output_path=out,
        overwrite=overwrite,
    )
    with show_progress("Segmenting") as on_progress:
        result = segment_image(request, on_progress)
    fields: dict[str, object] = {"nuclei": result.nucleus_count}
    if volumes_ml := result.volumes_ml:
        summary = ", ".join(f"{name}: {ml:,.1f} ml" for name, ml in volumes_ml.items())
        volume_ml = next(iter(volumes_ml.values())) if len(volumes_ml) == 1 else None
        fields = {"volume_ml": volume_ml, "volumes_ml": volumes_ml}
        if names := result.sequence_names:
            summary, fields["sequences"] = f"{summary} (with {' and '.join(names)})", names
    elif result.region_count is not None:
        summary, fields["regions"] = f"{result.region_count:,} regions", result.region_count
    else:
        summary = f"{result.nucleus_count:,} nuclei"
    print_result(
        as_json,
        f"{summary}, not yet reviewed, in {out}. Device: {result.device}.",
        out=out,
        model=model,
        device=result.device,
        warnings=result.warnings,
        **fields,
    )


def _parse_region(text: str | None, is_volume: bool) -> Corners | Literal["all"] | None:
    from delineo_engine.services.segmentation import Corners

    if text is None:
        return None
    if text.lower() == "all":
        return "all"
    forms = ["X0,Y0,X1,Y1", *["X0,Y0,Z0,X1,Y1,Z1"] * is_volume]
    return Corners(*options.parse_corners(text, "--region", *forms))


def _parse_sequences(arguments: list[str]) -> dict[str, Path]:
    paths = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not (name and path):
            raise DelineoError(f"--sequence should be NAME=PATH, but is '{argument}'.")
        if name in paths:
            raise DelineoError(f"--sequence gives '{name}' twice. Give each sequence once.")
        paths[name] = Path(path)
    return paths
