"""delineo grade"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from delineo_app.cli import options
from delineo_app.cli.console import print_result


def run_grade(
    mask: Annotated[
        Path,
        Argument(
            metavar="MASK",
            help="A label image in which 3, 4 and 5 are the patterns, or GeoJSON or XML regions.",
        ),
    ],
    specimen: Annotated[
        Literal["biopsy", "prostatectomy", "tma"], Option(help="Picks the rule. tma: a microarray.")
    ],
    cores: Annotated[
        Path | None, Option(help="Outlines of the cores, to grade each on its own.")
    ] = None,
    least_focus: Annotated[
        float | None,
        Option(
            help="In mm²: treat MASK as a model's output, in which a pattern needs one focus "
            "this large. By default 0.01, for regions marked as a model's."
        ),
    ] = None,
    image_path: Annotated[
        Path | None, Option("--image", help="The slide, for its tissue and pixel size.")
    ] = None,
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Give the Gleason score and grade group of pattern regions."""
    from delineo_engine.services.grading import GradeFileRequest, Specimen, grade_file

    image = (
        options.open_calibrated_image(image_path, volume, mpp, project_directory)
        if image_path
        else None
    )
    grading = grade_file(GradeFileRequest(mask, Specimen(specimen), image, mpp, least_focus, cores))
    lines = []
    for core in grading.cores:
        lines += [
            f"{core.name}: {core.summary}",
            *(f"    {line}" for line in core.format_details()),
        ]
    print_result(
        as_json,
        "\n".join([*lines, grading.rule_text]),
        **grading.highest_core.to_dict(),
        specimen=specimen,
        rule=grading.rule_text,
        shares_of="tissue" if grading.is_tissue_measured else "outlines",
        least_focus_mm2=grading.min_focus_mm2,
        cores=[core.to_dict() for core in grading.cores],
        warnings=list(grading.warnings),
    )
