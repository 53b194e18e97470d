"""delineo doctor"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from delineo_app.cli import options
from delineo_app.cli.advice import format_error
from delineo_app.cli.console import print_result, show_progress
from delineo_engine.core.errors import CorruptDataError, DelineoError


def run_doctor(
    project_directory: Annotated[
        Path | None, Option("--project", help="Verify this project, in place of the installation.")
    ] = None,
    recovery_directory: Annotated[
        Path | None, Option("--recover", help="Copy what is intact in --project to this folder.")
    ] = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Check the installation, and say what any missing part needs. Or verify a project."""
    if project_directory and recovery_directory:
        _recover_project(project_directory, recovery_directory, as_json)
    elif project_directory:
        _verify_project(project_directory, as_json)
    elif recovery_directory:
        raise DelineoError("--recover needs --project, which names the damaged project.")
    else:
        _check_installation(as_json)


def _verify_project(directory: Path, as_json: bool) -> None:
    from delineo_engine.services.integrity import verify_project

    with show_progress("Verifying") as on_progress:
        result = verify_project(directory, on_progress)
    lines = [f"Damaged: {problem}" for problem in result.problems]
    intact = f"Nothing is damaged. Cases: {result.case_count}. Format: {result.format_version}."
    lines.append(
        format_error(CorruptDataError("The project is damaged.", directory))
        if result.problems
        else intact
    )
    print_result(
        as_json,
        "\n".join(lines),
        ok=not result.problems,
        format_version=result.format_version,
        cases=result.case_count,
        problems=[asdict(problem) for problem in result.problems],
        warnings=result.warnings,
    )
    if result.problems:
        raise Exit(1)


def _recover_project(directory: Path, output_directory: Path, as_json: bool) -> None:
    from delineo_engine.services.integrity import RecoveryRequest, recover_project

    with show_progress("Recovering") as on_progress:
        problems = recover_project(
            RecoveryRequest(directory, output_directory), on_progress
        ).problems
    summary = f"The recovered project is in {output_directory}."
    lines = [*map(str, problems), summary + " Nothing was lost." * (not problems)]
    facts = [asdict(problem) for problem in problems]
    print_result(as_json, "\n".join(lines), out=output_directory, problems=facts)


def _check_installation(as_json: bool) -> None:
    from delineo_app.display_check import check_display
    from delineo_engine.services.diagnostics import check_installation

    sections = {section.name: section.findings for section in check_installation()}
    sections["display"] = (check_display(),)
    findings = [finding for section in sections.values() for finding in section]
    width, lines = max(len(finding.name) for finding in findings), []
    for title, section in sections.items():
        lines.append(title.capitalize())
        for finding in section:
            lines.append(f"  {finding.status:8} {finding.name:{width}}  {finding.detail}")
            lines += [f"{'':11}{finding.fix}"] if finding.fix else []
    broken = [finding.name for finding in findings if finding.status == "broken"]
    lines.append(f"\nBroken: {'; '.join(broken)}." if broken else "\nNothing is broken.")
    facts = {title: [asdict(finding) for finding in section] for title, section in sections.items()}
    print_result(as_json, "\n".join(lines), ok=not broken, **facts)
    if broken:
        raise Exit(1)
