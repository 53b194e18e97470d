"""The File menu's commands on stored data: backup, verification and recovery."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from delineo_app import dialogs
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.services.integrity import (
    IntegrityResult,
    Problem,
    RecoveryResult,
    back_up_project,
    plan_backup,
    plan_recovery,
    recover_project,
    verify_project,
)
from delineo_plugins.actions import ALWAYS_ENABLED, ActionSpec
from delineo_plugins.workers import JobRole

if TYPE_CHECKING:
    from delineo_app.window import MainWindow

_MAX_LISTED_PROBLEM_COUNT = 10


class ProjectCommands:
    def __init__(self, window: MainWindow) -> None:
        self._window, self._workspace = window, window.workspace

    def _get_directory(self) -> Path:
        if (directory := self._workspace.project.directory) is None:
            raise InvalidStateError("This project is not stored in a folder.")
        return directory.absolute()

    @ActionSpec("backup", "Back up the project…", "File/2_project", enablement=ALWAYS_ENABLED)
    def _start_backup(self) -> None:
        directory = self._get_directory()
        if not (
            parent := self._window.file_chooser.choose_directory("Choose where to put the backup")
        ):
            return
        request = plan_backup(directory, parent)

        def show_result(result: IntegrityResult) -> None:
            self._workspace.message.emit(
                f"Backed up to {request.output_directory}, without the images."
            )
            if result.problems:
                self._show_verification(result)

        work = partial(back_up_project, request)
        self._workspace.jobs.start_job("Backing up", work, show_result, role=JobRole.INDEPENDENT)

    @ActionSpec(
        "verify_project",
        "Check the project for damage",
        "File/2_project",
        enablement=ALWAYS_ENABLED,
    )
    def _start_verification(self) -> None:
        work = partial(verify_project, self._get_directory())
        self._workspace.jobs.start_job(
            "Checking", work, self._show_verification, role=JobRole.INDEPENDENT
        )

    def _show_verification(self, result: IntegrityResult) -> None:
        if not result.problems:
            self._workspace.message.emit("Nothing in the project is damaged.")
            return
        request = plan_recovery(self._get_directory())
        output_directory = request.output_directory
        question = f"Copy what is intact to {output_directory}, and go on there?"

        def open_recovered(recovery: RecoveryResult) -> None:
            notice = dialogs.show_notice(self._window, format_recovery_report(recovery.problems))
            notice.finished.connect(
                lambda: self._window.projects_menu.project_selected.emit(output_directory)
            )

        if dialogs.ask_confirmation(
            self._window, f"{_format_problems(result.problems)}\n\n{question}"
        ):
            work = partial(recover_project, request)
            self._workspace.jobs.start_job(
                "Recovering", work, open_recovered, role=JobRole.INDEPENDENT
            )


def format_recovery_report(problems: Sequence[Problem]) -> str:
    return f"The project was recovered.\n\n{_format_problems(problems) or 'Nothing was lost.'}"


def _format_problems(problems: Sequence[Problem]) -> str:
    lines = [str(problem) for problem in problems[:_MAX_LISTED_PROBLEM_COUNT]]
    omitted_count = len(problems) - len(lines)
    return "\n".join(lines + [f"And {omitted_count} more."] * bool(omitted_count))
