"""Backing up, verifying and recovering a project. These work on its file, without opening it."""

from dataclasses import dataclass
from pathlib import Path

from delineo_engine.core.directories import get_default_project_directory
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.storage import backup, recovery, verification
from delineo_engine.storage.verification import Problem

__all__ = [
    "BackupRequest",
    "IntegrityResult",
    "Problem",
    "RecoveryRequest",
    "RecoveryResult",
    "back_up_project",
    "plan_backup",
    "plan_recovery",
    "recover_project",
    "verify_project",
]


@dataclass(frozen=True)
class BackupRequest:
    directory: Path | None
    """None is the user's default project."""
    output_directory: Path
    overwrite: bool = False


@dataclass(frozen=True)
class RecoveryRequest:
    directory: Path
    output_directory: Path


@dataclass(frozen=True)
class IntegrityResult:
    format_version: int | None
    case_count: int
    problems: tuple[Problem, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class RecoveryResult:
    problems: tuple[Problem, ...]
    """What was lost or needs checking."""


def plan_backup(directory: Path, parent_directory: Path) -> BackupRequest:
    """Return a request for an unused, timestamped directory in `parent_directory`."""
    prefix = f"{directory.absolute().name}-backup"
    return BackupRequest(directory, backup.choose_backup_directory(parent_directory, prefix))


def plan_recovery(directory: Path) -> RecoveryRequest:
    """Return a request for an unused, timestamped directory beside `directory`."""
    return RecoveryRequest(directory, recovery.choose_recovery_directory(directory))


def back_up_project(
    request: BackupRequest, on_progress: ProgressCallback = ignore_progress
) -> IntegrityResult:
    """Copy a project, even one in use, and return the verification of the copy."""
    directory = request.directory or get_default_project_directory()
    return _freeze_result(
        backup.back_up_project(directory, request.output_directory, request.overwrite, on_progress)
    )


def verify_project(
    directory: Path, on_progress: ProgressCallback = ignore_progress
) -> IntegrityResult:
    return _freeze_result(verification.verify_project(directory, on_progress))


def recover_project(
    request: RecoveryRequest, on_progress: ProgressCallback = ignore_progress
) -> RecoveryResult:
    """Copy what is intact into a new project. The damaged one is not changed."""
    problems = recovery.recover_project(request.directory, request.output_directory, on_progress)
    return RecoveryResult(tuple(problems))


def _freeze_result(result: verification.Verification) -> IntegrityResult:
    return IntegrityResult(
        result.format_version, result.case_count, tuple(result.problems), tuple(result.warnings)
    )
