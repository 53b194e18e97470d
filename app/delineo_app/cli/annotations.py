"""delineo export and delineo convert"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from delineo_app.cli import options
from delineo_app.cli.console import print_written_paths


def run_export(
    image_path: options.ImagePath,
    out: options.OutputPath,
    only: Annotated[
        Literal["nuclei", "regions"] | None, Option(help="Just this part of a slide's.")
    ] = None,
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
    rater: options.RaterName = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Write what the project holds for an image."""
    from delineo_engine.services.annotation_export import ExportRequest, export_annotation
    from delineo_engine.services.images import ImageRequest, open_image
    from delineo_engine.services.projects import find_annotation

    image = open_image(ImageRequest(image_path, volume, mpp))
    with options.open_project(project_directory, rater) as project:
        case, annotation = find_annotation(project, image)
        result = export_annotation(ExportRequest(annotation, out, overwrite, only))
    print_written_paths(as_json, out, result.paths, status=case.status, warnings=result.warnings)


def run_convert(
    source: Annotated[Path, Argument(metavar="INPUT", help="An annotation, or a series.")],
    out: options.OutputPath,
    image_path: Annotated[
        Path | None, Option("--image", help="What the annotation was drawn on.")
    ] = None,
    label_names: options.LabelNamesPath = None,
    holds: options.AnnotationContent = None,
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Put an annotation, or a series, into another format."""
    from delineo_engine.services.conversion import ConversionRequest, convert_file

    image = (
        options.open_calibrated_image(image_path, volume, mpp, project_directory)
        if image_path
        else None
    )
    request = ConversionRequest(source, out, image, overwrite, volume, label_names, holds)
    result = convert_file(request)
    print_written_paths(as_json, out, result.paths, warnings=result.warnings)
