"""delineo refine and delineo prompt"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from delineo_app.cli import options
from delineo_app.cli.console import print_written_paths, show_progress
from delineo_engine.core.errors import DelineoError


def run_refine(
    image_path: options.ImagePath,
    mask_path: Annotated[
        Path, Argument(metavar="MASK", help="Annotations, or a map of probabilities.")
    ],
    out: options.OutputPath,
    method: Annotated[
        Literal["local", "dense"], Option(help="dense needs the densecrf extra.")
    ] = "local",
    label_names: options.LabelNamesPath = None,
    holds: options.AnnotationContent = None,
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Pull a mask's outlines onto the image's edges with a CRF."""
    from delineo_engine.services.refinement import FileRefinementRequest, refine_file

    options.check_output(out, overwrite, image_path)
    image = options.open_calibrated_image(image_path, volume, mpp, project_directory)
    request = FileRefinementRequest(image, mask_path, out, method, overwrite, label_names, holds)
    with show_progress("Refining") as on_progress:
        result = refine_file(request, on_progress)
    print_written_paths(as_json, out, result.paths, method=method, warnings=result.warnings)


def run_prompt(
    image_path: options.ImagePath,
    out: options.OutputPath,
    box: Annotated[str | None, Option(help="X0,Y0,X1,Y1 around the structure.")] = None,
    point: Annotated[list[str] | None, Option(help="X,Y inside it. May be repeated.")] = None,
    negative: Annotated[list[str] | None, Option(help="X,Y outside it. May be repeated.")] = None,
    k: Annotated[int | None, Option("--slice", help="The slice's array index, from 0.")] = None,
    slice_number: Annotated[
        int | None, Option(help="In place of --slice: the number that the window and a PACS show.")
    ] = None,
    propagate: Annotated[
        bool, Option("--propagate", help="Go on through the neighbouring slices.")
    ] = False,
    model: Annotated[
        Path | None, Option(help="A folder with SAM 2.1, in place of the added one.")
    ] = None,
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Outline any structure from a box or from clicks."""
    from delineo_engine.core.volumes.slice_numbers import find_slice_index
    from delineo_engine.core.volumes.volume import Volume
    from delineo_engine.services.annotation_export import WriteLabelsRequest, write_labels
    from delineo_engine.services.prompting import Prompt, PromptRequest, segment_prompt

    low, high = options.parse_corners(box, "--box", "X0,Y0,X1,Y1") if box else ([], [])
    positive_points = [options.parse_numbers(each, "--point", "X,Y") for each in point or []]
    negative_points = [options.parse_numbers(each, "--negative", "X,Y") for each in negative or []]
    if not box and not positive_points:
        raise DelineoError("Give --box X0,Y0,X1,Y1 around the structure, or --point X,Y inside it.")
    options.check_output(out, overwrite, image_path)
    image = options.open_calibrated_image(image_path, volume, mpp, project_directory)
    if isinstance(image, Volume):
        if slice_number is not None:
            if k is not None:
                raise DelineoError("Expected either --slice or --slice-number, but got both.")
            k = find_slice_index(image, slice_number)
        k = 0 if k is None and image.shape[0] == 1 else k
        if k is None or not 0 <= k < image.shape[0]:
            raise DelineoError(
                f"Choose a slice with --slice-number, or --slice from 0 to {image.shape[0] - 1}."
            )
    elif propagate or k or slice_number is not None:
        raise DelineoError("--slice and --propagate are for volumes, and this is a slide.")
    request = PromptRequest(
        image,
        Prompt(low + high or None, positive_points, negative_points),
        k or 0,
        propagate,
        model,
    )
    with show_progress("Outlining") as on_progress:
        result = segment_prompt(request, on_progress)
    written = write_labels(WriteLabelsRequest(image, result.labels, out, overwrite))
    warnings = [*result.warnings, *written.warnings]
    print_written_paths(as_json, out, written.paths, model=result.model_name, warnings=warnings)
