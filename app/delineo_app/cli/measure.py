"""delineo measure and delineo report"""

import json
import sys
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from delineo_app.cli import options
from delineo_app.cli.console import print_result, print_warnings, show_progress
from delineo_engine.core.errors import DelineoError

if TYPE_CHECKING:
    from delineo_engine.services.images import Image
    from delineo_engine.services.measurement import LabelOptions
    from delineo_engine.services.reporting import Report

MaskPath = Annotated[
    Path | None, Argument(metavar="[MASK]", help="Outlines, in place of what the project holds.")
]
OrganNames = Annotated[
    list[str] | None, Option("--organ", help="A class or a value of MASK that is an organ.")
]
MinLesionMm = Annotated[
    float | None,
    Option(help="Parts of a volume's MASK smaller than a sphere this wide are specks. Default: 3."),
]
SeparateClasses = Annotated[
    bool,
    Option(
        "--separate-classes", help="Count no class of MASK as a sub-region of another's lesion."
    ),
]


def run_measure(
    image_path: options.ImagePath,
    mask: MaskPath = None,
    out: Annotated[
        Path | None, Option("--out", "-o", help="A .csv file, with a row for each object.")
    ] = None,
    holds: Annotated[
        Literal["classes", "nuclei"] | None, Option(help="What MASK contains, if it does not say.")
    ] = None,
    organs: OrganNames = None,
    min_lesion_mm: MinLesionMm = None,
    separate_classes: SeparateClasses = False,
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
    rater: options.RaterName = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Count and measure nuclei and regions, or lesions and organs."""
    from delineo_engine.services import measurement
    from delineo_engine.services.projects import find_annotation

    if out:
        measurement.check_table_path(out, overwrite, image_path)
    image = _open_image(image_path, volume, mpp, mask, project_directory)
    label_options = _parse_label_options(image, mask, organs, min_lesion_mm, separate_classes)
    with show_progress("Measuring") as on_progress:
        if mask:
            file_request = measurement.MeasureFileRequest(image, mask, label_options, holds)
            result = measurement.measure_file(file_request, on_progress)
        else:
            with options.open_project(project_directory, rater) as project:
                _, annotation = find_annotation(project, image)
                request = measurement.MeasureAnnotationRequest(project, annotation)
                result = measurement.measure_annotation(request, on_progress)
    if out:
        measurement.write_table(measurement.WriteTableRequest(result, out, overwrite))
    print_warnings(result.warnings)
    if as_json:
        _print_objects(result.iter_objects(), {**result.get_summary(), "warnings": result.warnings})
    else:
        print(*result.format_overview(), *[f"Wrote {out}."] * bool(out), sep="\n\n")


def run_report(
    image_path: options.ImagePath,
    out: Annotated[Path, Option("--out", "-o", help="A .html, .pdf, .csv or .dcm (SR) file.")],
    mask: MaskPath = None,
    comment: Annotated[str | None, Option(help="In place of the case's own comment.")] = None,
    organs: OrganNames = None,
    min_lesion_mm: MinLesionMm = None,
    separate_classes: SeparateClasses = False,
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
    rater: options.RaterName = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Write a case's report, with key images, tables and who did what."""
    from delineo_engine.services import reporting
    from delineo_engine.services.projects import find_annotation

    image = _open_image(image_path, volume, mpp, mask, project_directory)
    label_options = _parse_label_options(image, mask, organs, min_lesion_mm, separate_classes)
    output = reporting.ReportOutput(out, _write_pdf, overwrite, comment)
    with show_progress("Measuring") as on_progress:
        if mask:
            file_request = reporting.FileReportRequest(image, mask, label_options, output)
            result = reporting.write_file_report(file_request, on_progress)
        else:
            with options.open_project(project_directory, rater) as project:
                _, annotation = find_annotation(project, image)
                request = reporting.ReportRequest(project, annotation, output)
                result = reporting.write_report(request, on_progress)
    print_result(as_json, f"Wrote {out}.", out=out, warnings=result.warnings)


def _open_image(
    path: Path, index: int | None, mpp: float | None, mask: Path | None, directory: Path | None
) -> Image:
    from delineo_engine.services.images import ImageRequest, open_image

    if mask:
        return options.open_calibrated_image(path, index, mpp, directory)
    return open_image(ImageRequest(path, index, mpp))


def _parse_label_options(
    image: Image,
    mask: Path | None,
    organs: list[str] | None,
    min_lesion_mm: float | None,
    separate_classes: bool,
) -> LabelOptions:
    from delineo_engine.services.measurement import CountingRules, LabelOptions

    is_given = {
        "--organ": bool(organs),
        "--min-lesion-mm": min_lesion_mm is not None,
        "--separate-classes": separate_classes,
    }
    for option in filter(is_given.get, is_given):
        if not (mask and image.kind == "volume"):
            raise DelineoError(f"{option} applies to a volume's MASK, and there is no such mask.")
    if min_lesion_mm is None:
        min_lesion_mm = CountingRules.min_lesion_mm
    return LabelOptions(tuple(organs or ()), CountingRules(min_lesion_mm, separate_classes))


def _print_objects(objects: Iterable[dict[str, Any]], fields: dict[str, Any]) -> None:
    """Stream one JSON object in batches, because `objects` may yield millions of records."""
    objects, separator = iter(objects), ""
    sys.stdout.write('{"objects": [')
    while batch := list(islice(objects, 10_000)):
        sys.stdout.write(separator + json.dumps(batch)[1:-1])
        separator = ", "
    print("], " + json.dumps(fields)[1:])


def _write_pdf(path: Path, page: Report) -> None:
    try:
        from delineo_plugins.pdf import write_pdf
    except ImportError as error:
        raise DelineoError(
            f"A PDF needs Qt, which cannot start here ({error}). "
            "Write .html, and print that from a browser."
        ) from error
    write_pdf(path, page)
