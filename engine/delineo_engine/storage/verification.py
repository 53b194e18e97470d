"""Verifying every row of a project, without migrating or otherwise changing it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.storage.checksums import Table, is_schema_intact, is_scope_intact, list_tables
from delineo_engine.storage.connection import (
    DamagedProjectError,
    connect_database,
    read_format_version,
    require_database_file,
    translate_errors,
)
from delineo_engine.storage.integrity import find_record_damage


@dataclass(frozen=True)
class Problem:
    description: str
    case_id: int | None = None
    """None where the damage is not confined to one case."""
    case_name: str | None = None
    path: str | None = None

    def __str__(self) -> str:
        if self.case_id is None:
            return f"The project: {self.description}."
        return f"{self.case_name or f'Case {self.case_id}'} ({self.path}): {self.description}."


@dataclass
class Verification:
    format_version: int | None = None
    case_count: int = 0
    problems: list[Problem] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        if self.format_version not in (1, 2):
            return []
        return [
            f"Format {self.format_version} has no checksums, so only the file's structure was "
            "checked. Opening the project adds them."
        ]


def verify_project(
    directory: Path, on_progress: ProgressCallback = ignore_progress
) -> Verification:
    path, result = require_database_file(directory), Verification()
    try:
        with translate_errors(directory), closing(connect_database(path)) as connection:
            result.format_version = read_format_version(connection, directory)
            if result.format_version:
                result.case_count = connection.execute("SELECT count(*) FROM cases").fetchone()[0]
            if result.format_version >= 3:
                if not is_schema_intact(connection):
                    raise DamagedProjectError(directory, "its schema fails its checksum")
                for problem in _find_problems(connection, on_progress):
                    result.problems.append(problem)
            messages = connection.execute("PRAGMA integrity_check(1)").fetchone()[0]
            if messages != "ok" and not result.problems:
                raise DamagedProjectError(directory, messages.splitlines()[-1])
    except DamagedProjectError as error:
        result.problems.append(Problem(error.cause))
    return result


def are_chunks_intact(
    connection: sqlite3.Connection, tables: dict[str, Table], annotation_id: int
) -> bool:
    return _are_rows_intact(connection, tables["chunks"], annotation_id)


def is_history_intact(
    connection: sqlite3.Connection, tables: dict[str, Table], annotation_id: int
) -> bool:
    try:
        steps = connection.execute("SELECT id FROM steps WHERE annotation = ?", (annotation_id,))
        return is_scope_intact(connection, tables["steps"], annotation_id) and all(
            _are_rows_intact(connection, tables["swaps"], step_id)
            for (step_id,) in steps.fetchall()
        )
    except sqlite3.DatabaseError as error:
        return not _is_corruption(error)


def _are_rows_intact(connection: sqlite3.Connection, table: Table, scope: int) -> bool:
    """The index lists the expected rows, and each row matches its index entry and its checksum."""
    owner = table.scope_column
    query = (
        f"SELECT 1 FROM {table.name} AS entry LEFT JOIN {table.name} AS t ON t.rowid = entry.rowid "
        f"WHERE entry.{owner} = ? AND ((t.{owner}, t.layer, t.key) IS NOT "
        f"(entry.{owner}, entry.layer, entry.key) "
        f"OR t.checksum IS NOT chunk_checksum(t.{owner}, t.layer, t.key, t.data))"
    )
    try:
        return is_scope_intact(connection, table, scope) and not (
            connection.execute(query, (scope,)).fetchall()
        )
    except sqlite3.DatabaseError as error:
        return not _is_corruption(error)


def _is_corruption(error: sqlite3.DatabaseError) -> bool:
    """Raises any other error. SQLITE_ERROR is invalid UTF-8 in an argument of chunk_checksum."""
    if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
        raise error
    return True


def _find_problems(
    connection: sqlite3.Connection, on_progress: ProgressCallback
) -> Iterator[Problem]:
    tables = list_tables(connection)
    with _read_transaction(connection):
        damage = find_record_damage(connection, tables.values())
        rows = connection.execute("SELECT id, CAST(name AS TEXT), CAST(path AS TEXT) FROM cases")
        cases = {row[0]: row for row in rows}
        annotations = connection.execute(
            "SELECT annotations.id, case_id, raters.name, token != '' FROM annotations NOT INDEXED "
            "LEFT JOIN raters ON raters.id = rater"
        ).fetchall()
    for name in damage.shared_tables:
        yield Problem(f"its table of {name} fails its checksum")
    for name in damage.reindexable_tables:
        yield Problem(f"an index of its {name} is damaged, and is rebuilt when the project opens")
    for case_id in sorted(damage.case_ids & cases.keys()):
        yield Problem("its record is damaged", *cases[case_id])
    if damage.case_ids - cases.keys():
        yield Problem("a record of a case is missing or cannot be matched to its case")
    for index, (annotation_id, case_id, rater_name, is_version) in enumerate(annotations):
        on_progress(index / len(annotations))
        work = f"{'a submitted version' if is_version else 'the work'} of {rater_name}"
        case = cases.get(case_id, ())
        # One transaction for each annotation, so that writers are never blocked for long.
        with _read_transaction(connection):
            has_intact_chunks = are_chunks_intact(connection, tables, annotation_id)
            has_intact_history = is_history_intact(connection, tables, annotation_id)
        if not has_intact_chunks:
            yield Problem(f"{work} is damaged", *case)
        if not has_intact_history:
            yield Problem(f"the undo history of {work} is damaged", *case)


@contextmanager
def _read_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN")
    try:
        yield
    finally:
        connection.rollback()
