"""Consistent copies of a project that may be in use, through SQLite's backup API."""

import sqlite3
from contextlib import closing
from datetime import datetime
from itertools import count
from pathlib import Path

from delineo_engine.core.errors import (
    CorruptDataError,
    DelineoError,
    InvalidStateError,
    OutputExistsError,
)
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.io.scratch import create_scratch_directory
from delineo_engine.storage.connection import (
    DATABASE_FILE,
    connect_database,
    require_database_file,
    translate_errors,
)
from delineo_engine.storage.verification import Verification, verify_project

_PAGES_PER_STEP = 2048
_MAX_RESTART_COUNT = 3


def back_up_project(
    directory: Path,
    output_directory: Path,
    overwrite: bool = False,
    on_progress: ProgressCallback = ignore_progress,
) -> Verification:
    """Make `output_directory` a project equal to `directory`, and return the copy's verification.

    Neither is migrated. A copy that is damaged never replaces an existing one.
    """
    source, target = require_database_file(directory), output_directory / DATABASE_FILE
    if target.exists() and target.samefile(source):
        raise DelineoError(f"{output_directory} is the project itself. Choose another directory.")
    if target.exists() and not overwrite:
        raise OutputExistsError(f"{output_directory} holds a project.", output_directory)
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        with create_scratch_directory(output_directory) as scratch:
            _copy_database(source, scratch / DATABASE_FILE, lambda done: on_progress(done / 2))
            verification = verify_project(scratch, lambda done: on_progress((1 + done) / 2))
            if not target.exists():
                (scratch / DATABASE_FILE).rename(target)
            elif verification.problems:
                raise CorruptDataError(
                    f"The project in {directory} is damaged, so the backup in {output_directory} "
                    "was not replaced.",
                    directory,
                )
            else:
                # Through SQLite, which respects the target's locks and journal.
                _copy_database(scratch / DATABASE_FILE, target)
    except OSError as error:
        raise DelineoError(f"Cannot write {output_directory}: {error.strerror}.") from error
    return verification


def back_up_before_migration(directory: Path, format_version: int) -> Path:
    """Return the directory of the copy. The caller holds the write lock, and has not written."""
    output_directory = choose_backup_directory(directory / "backups", f"format-{format_version}")
    output_directory.parent.mkdir(exist_ok=True)
    with create_scratch_directory(output_directory.parent) as scratch:
        (staged := scratch / "project").mkdir()
        _copy_database(directory / DATABASE_FILE, staged / DATABASE_FILE)
        staged.rename(output_directory)
    return output_directory


def choose_backup_directory(parent: Path, prefix: str) -> Path:
    """An unused path in `parent`, named with the local date and time."""
    name = f"{prefix}-{datetime.now().astimezone():%Y-%m-%d-%H%M%S}"
    paths = (parent / (f"{name}-{index}" if index else name) for index in count())
    return next(path for path in paths if not path.exists())


def _copy_database(
    source_path: Path, target_path: Path, on_progress: ProgressCallback = ignore_progress
) -> None:
    """Writers can commit between steps. Each commit restarts the copy, so restarts are limited."""
    with (
        translate_errors(source_path.parent),
        closing(connect_database(source_path)) as source,
        closing(connect_database(target_path)) as target,
    ):
        restart_count, copied_count = 0, 0

        def report_step(status: int, remaining_count: int, page_count: int) -> None:
            nonlocal restart_count, copied_count
            if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise InvalidStateError("The project or its backup is locked by another program.")
            restart_count += page_count - remaining_count <= copied_count
            copied_count = page_count - remaining_count
            if restart_count >= _MAX_RESTART_COUNT and not source.in_transaction:
                source.execute("BEGIN")
                source.execute("SELECT count(*) FROM sqlite_master")  # Takes the read lock.
            on_progress(copied_count / max(page_count, 1))

        source.backup(target, pages=_PAGES_PER_STEP, progress=report_step)
