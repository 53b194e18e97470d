"""delineo raters"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from delineo_app.cli import options
from delineo_app.cli.console import print_result, show_progress
from delineo_app.cli.options import JsonFlag, Overwrite, ProjectDirectory
from delineo_engine.core.errors import DelineoError

app = Typer(help="List the raters, exchange their work, and merge it.", rich_markup_mode=None)

Name = Annotated[str, Argument(help="The rater's name.")]


@app.callback(invoke_without_command=True)
def show_raters(
    context: Context, project_directory: ProjectDirectory = None, as_json: JsonFlag = False
) -> None:
    if context.invoked_subcommand:
        if project_directory or as_json:
            raise DelineoError(f"Put the options after '{context.invoked_subcommand}'.")
        return
    from delineo_engine.services.raters import list_raters

    with options.open_project(project_directory) as project:
        raters = [
            {
                "name": each.rater.name,
                "seniority": each.rater.seniority,
                "blind": each.rater.blind,
                "cases": each.case_count,
                "submitted": each.submitted_count,
            }
            for each in list_raters(project)
        ]
    line = "{name}: {seniority:g} years, {submitted} of {cases} cases submitted"
    print_result(as_json, "\n".join(line.format(**each) for each in raters), raters=raters)


@app.command("add")
def add_rater(
    name: Name,
    seniority: Annotated[float | None, Option(help="Years of experience. Settles ties.")] = None,
    blind: Annotated[bool | None, Option(help="Label without a model's proposals.")] = None,
    project_directory: ProjectDirectory = None,
) -> None:
    """Add a rater, or change one."""
    from delineo_engine.services.raters import RaterRequest, save_rater

    with options.open_project(project_directory, create=True) as project:
        rater = save_rater(RaterRequest(project, name, seniority, blind))
    print_result(False, f"{rater.name} is a rater, of {rater.seniority:g} years.")


@app.command("assign")
def assign_images(
    name: Name,
    paths: Annotated[list[Path] | None, Argument(help="Images to add to their queue.")] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", help="A .delineo-assignment to send.")
    ] = None,
    mpp: Annotated[
        float | None, Option("--mpp", help="Microns per pixel, stored for these slides.")
    ] = None,
    project_directory: ProjectDirectory = None,
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Put cases in a rater's queue, and write the assignment for another computer."""
    from delineo_engine.services.review import AssignmentRequest, assign_cases

    if out:
        options.check_output(out, overwrite, None)
    with options.open_project(project_directory, create=True) as project:
        result = assign_cases(AssignmentRequest(project, name, paths or (), mpp, out, overwrite))
    text = f"{result.rater.name} has {result.case_count} cases."
    print_result(as_json, text, cases=result.case_count, warnings=result.warnings)


@app.command("open")
def open_assignment(
    path: Annotated[Path, Argument(metavar="ASSIGNMENT")],
    images: Annotated[Path | None, Option(help="The folder that holds the images here.")] = None,
    project_directory: ProjectDirectory = None,
    as_json: JsonFlag = False,
) -> None:
    """Take on an assignment, and work as its rater from now on."""
    from delineo_engine.services import review

    with options.open_project(project_directory, create=True) as project:
        result = review.open_assignment(project, path)
        project.switch_rater(rater := result.rater)
        if images:
            result = review.locate_assigned_images(project, rater, images)
    case_count, missing_count = result.case_count, result.missing_image_count
    warnings = [f"{missing_count} images were not found. Give their folder with --images."]
    text = f"You are {rater.name}, with {case_count} cases."
    print_result(
        as_json, text, rater=rater.name, cases=case_count, warnings=warnings * bool(missing_count)
    )


@app.command("submit")
def submit_work(
    out: Annotated[
        Path | None, Option("--out", "-o", help="A .delineo-submission to send.")
    ] = None,
    assignment_path: Annotated[
        Path | None,
        Option("--assignment", help="The assignment to answer. Default: the last one opened."),
    ] = None,
    rater: options.RaterName = None,
    project_directory: ProjectDirectory = None,
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Hand in a version of each reviewed case."""
    from delineo_engine.services.review import SubmissionRequest, submit_cases

    if out:
        options.check_output(out, overwrite, None)
    with (
        options.open_project(project_directory, rater) as project,
        show_progress("Submitting") as on_progress,
    ):
        request = SubmissionRequest(project, project.rater, out, overwrite, assignment_path)
        result = submit_cases(request, on_progress)
    scope = f" of {result.assignment_name}" if result.assignment_name else ""
    text = (
        f"Submitted {result.submitted_count} cases{scope}, {result.changed_count} of them changed."
    )
    print_result(as_json, text, cases=result.submitted_count, new=result.changed_count)


@app.command("import")
def import_submission(
    path: Annotated[Path, Argument(metavar="SUBMISSION")],
    project_directory: ProjectDirectory = None,
    as_json: JsonFlag = False,
) -> None:
    """Take in a rater's submission. Doing so twice changes nothing."""
    from delineo_engine.services.review import import_submissions

    with (
        options.open_project(project_directory) as project,
        show_progress("Importing") as on_progress,
    ):
        result = import_submissions(project, [path], on_progress)
    if result.errors:
        raise result.errors[0]
    (received,) = result.received
    if received.problems:
        raise DelineoError(f"{received} Not imported: {' '.join(received.problems[:5])}")
    print_result(as_json, str(received), **asdict(received))


@app.command("import-mask")
def import_mask(
    image_path: options.ImagePath,
    mask: Annotated[Path, Argument(help="Outlines or a mask from another tool.")],
    rater: Annotated[str, Option(help="Whose it is.")],
    names: Annotated[
        list[str] | None, Option("--name", metavar="VALUE=CLASS", help="What a value stands for.")
    ] = None,
    is_reviewed: Annotated[
        bool, Option("--reviewed", help="The rater reviewed a file that is marked as unreviewed.")
    ] = False,
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
    project_directory: ProjectDirectory = None,
    as_json: JsonFlag = False,
) -> None:
    """Take in a mask as a rater's version of a whole image."""
    from delineo_engine.services.images import ImageRequest, open_image
    from delineo_engine.services.review import ExternalMask

    if invalid_names := [each for each in names or [] if "=" not in each]:
        raise DelineoError(f"--name should be VALUE=CLASS, but is '{invalid_names[0]}'.")
    external_mask = ExternalMask(open_image(ImageRequest(image_path, volume, mpp)), mask)
    with options.open_project(project_directory, create=True) as project:
        added = external_mask.add_as_version(
            project,
            rater,
            dict(each.split("=", 1) for each in names or []),
            is_reviewed=is_reviewed,
        )
    text = f"Imported as {rater}'s." if added else "It was already there."
    print_result(as_json, text, added=added, warnings=external_mask.warnings)


@app.command("merge")
def merge_raters(
    method: Annotated[Literal["staple", "majority"], Option()] = "staple",
    project_directory: ProjectDirectory = None,
    as_json: JsonFlag = False,
) -> None:
    """Make each case's consensus. Export it with --rater consensus."""
    from delineo_engine.services.adjudication import merge_project

    with (
        options.open_project(project_directory) as project,
        show_progress("Merging") as on_progress,
    ):
        result = merge_project(project, method, on_progress)
    print_result(
        as_json,
        str(result),
        merged=result.merged_count,
        unchanged=result.unchanged_count,
        disputes=result.dispute_count,
        warnings=result.warnings,
    )


@app.command("agreement")
def show_agreement(
    table: Annotated[Path | None, Argument(help="Grades, in place of the project's masks.")] = None,
    out: Annotated[Path | None, Option("--out", "-o", help="A .csv, or a plot as .svg.")] = None,
    project_directory: ProjectDirectory = None,
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Dice and kappa between each pair of raters."""
    from delineo_engine.services import agreement as service

    if out:
        options.check_output(out, overwrite, table)
    if table:
        result = service.compute_table_agreement(table)
    else:
        with (
            options.open_project(project_directory) as project,
            show_progress("Comparing") as on_progress,
        ):
            result = service.compute_project_agreement(project, on_progress)
    if out:
        service.write_agreement(result, out, overwrite)
    lines, subject = ["    cases     Dice    kappa quadratic"], ""
    for pair in result.pairs:
        if pair.subject != subject:
            lines.append(subject := pair.subject)
        scores = pair.dice, pair.kappa, pair.quadratic_kappa
        cells = [str(pair.cases), *("-" if each is None else f"{each:.4f}" for each in scores)]
        lines.append("".join(c.rjust(9) for c in cells) + f"   {pair.first} and {pair.second}")
    print_result(
        as_json,
        "\n".join(lines),
        pairs=[asdict(pair) for pair in result.pairs],
        warnings=result.warnings,
    )


def import_patients(
    table: Annotated[Path, Argument(help="A CSV file with the columns 'file' and 'patient'.")],
    project_directory: ProjectDirectory = None,
    as_json: JsonFlag = False,
) -> None:
    """Say which cases are of one patient, for training splits and comparisons."""
    from delineo_engine.services.raters import import_patient_table

    with options.open_project(project_directory) as project:
        result = import_patient_table(project, table)
    print_result(
        as_json,
        f"Set the patient of {result.case_count} cases.",
        cases=result.case_count,
        warnings=result.warnings,
    )
