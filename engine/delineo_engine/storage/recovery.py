"""Copying what is intact in a damaged project into a new one. The damaged file is not changed."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from delineo_engine.core.errors import DelineoError, InvalidFileError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.io.scratch import create_scratch_directory
from delineo_engine.storage.backup import choose_backup_directory
from delineo_engine.storage.checksums import (
    ANNOTATION_TABLES,
    CHUNK_TABLES,
    Table,
    compute_chunk_checksum,
    install_triggers,
    list_tables,
)
from delineo_engine.storage.connection import (
    DATABASE_FILE,
    connect_database,
    require_database_file,
    translate_errors,
)
from delineo_engine.storage.database import Database
from delineo_engine.storage.history import History
from delineo_engine.storage.runs import Runs, Verdict
from delineo_engine.storage.verification import Problem


def recover_project(
    directory: Path, output_directory: Path, on_progress: ProgressCallback = ignore_progress
) -> list[Problem]:
    """Return what was lost or needs checking. Work that lost anything is flagged for review."""
    source_path, target_path = require_database_file(directory), output_directory / DATABASE_FILE
    if target_path.exists():
        raise DelineoError(f"{output_directory} holds a project. Choose a new directory.")
    output_directory.mkdir(parents=True, exist_ok=True)
    with create_scratch_directory(output_directory) as scratch, translate_errors(output_directory):
        Database(scratch).close()
        with (
            closing(connect_database(source_path)) as source,
            closing(connect_database(scratch / DATABASE_FILE)) as target,
        ):
            _require_digests(source, directory)
            target.execute("BEGIN")
            mismatches = _copy_tables(source, target, on_progress)
            problems, flagged_ids = _resolve_mismatches(target, mismatches)
            target.execute("COMMIT")
        with closing(Database(scratch)) as database:
            for annotation_id in flagged_ids:
                with History(database, annotation_id) as history:
                    Runs(history).set_verdict(Verdict.FLAGGED)
        (scratch / DATABASE_FILE).rename(target_path)
    return problems


def choose_recovery_directory(directory: Path) -> Path:
    """An unused path beside the damaged project."""
    directory = directory.absolute()
    return choose_backup_directory(directory.parent, f"{directory.name}-recovered")


def _require_digests(source: sqlite3.Connection, directory: Path) -> None:
    try:
        source.execute("BEGIN")
        source.execute("SELECT 1 FROM digests LIMIT 0")
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        raise InvalidFileError(
            f"Nothing in {directory} can be verified: its format is older than 3, or its header "
            "is damaged. Open a backup.",
            directory,
        ) from error


def _copy_tables(
    source: sqlite3.Connection, target: sqlite3.Connection, on_progress: ProgressCallback
) -> dict[str, set[Any]]:
    """Return, for each table, the scopes whose copied rows differ from the source's digests."""
    tables, mismatches = list_tables(target), {}
    for index, table in enumerate(tables.values()):
        on_progress(index / len(tables))
        install_triggers(target, table)
        target.execute(f"DELETE FROM {table.name}")
        insert = (
            f"INSERT OR IGNORE INTO {table.name} VALUES ({', '.join('?' * len(table.columns))})"
        )
        for row in _read_rows(source, table):
            with suppress(sqlite3.IntegrityError):  # The digests then show the row as lost.
                target.execute(insert, row)
        query = "SELECT scope, digest FROM digests WHERE name = ? AND digest"
        expected, actual = (
            set(_query_readable_rows(each, query, [table.name])) for each in (source, target)
        )
        mismatches[table.name] = {scope for scope, _ in expected ^ actual}
    # A run is named after its step, so the id of a lost step must never be used again.
    for (last_id,) in _query_readable_rows(
        source, "SELECT seq FROM sqlite_sequence WHERE name = 'steps'"
    ):
        target.execute("DELETE FROM sqlite_sequence WHERE name = 'steps'")
        target.execute("INSERT INTO sqlite_sequence VALUES ('steps', ?)", (last_id,))
    return mismatches


def _read_rows(source: sqlite3.Connection, table: Table) -> Iterator[Sequence[Any]]:
    columns = ", ".join(f't."{column}"' for column in table.columns)
    select = f"SELECT {columns} FROM {table.name} AS t NOT INDEXED"
    if table.name not in CHUNK_TABLES:
        yield from _query_readable_rows(source, select)
        return
    # A scan stops at a corrupt page, so rows are fetched singly, by the ids in table and index.
    listings = (f"SELECT rowid FROM {table.name} {hint}" for hint in ("NOT INDEXED", ""))
    for (rowid,) in sorted(
        {row for query in listings for row in _query_readable_rows(source, query)}
    ):
        for row in _query_readable_rows(source, f"{select} WHERE rowid = ?", [rowid]):
            if compute_chunk_checksum(*row[:-1]) == row[-1]:
                yield row


def _query_readable_rows(
    connection: sqlite3.Connection, sql: str, values: Sequence[object] = ()
) -> list[Any]:
    """The rows up to the first unreadable one. The caller detects the loss through digests."""
    rows: list[Any] = []
    with suppress(sqlite3.DatabaseError, UnicodeDecodeError):
        rows.extend(connection.execute(sql, values))
    return rows


def _clear_lost_references(target: sqlite3.Connection) -> None:
    """The id of a lost patient or study is used again, and must not attach a case to another."""
    target.execute("DELETE FROM studies WHERE patient_id NOT IN (SELECT id FROM patients)")
    for column, table in (("study_id", "studies"), ("patient_id", "patients")):
        target.execute(
            f"UPDATE cases SET {column} = NULL WHERE {column} NOT IN (SELECT id FROM {table})"
        )
    target.execute(
        "DELETE FROM image_links WHERE case_id NOT IN "
        "(SELECT id FROM cases WHERE frame = '' OR study_id IS NOT NULL)"
    )


def _resolve_mismatches(
    target: sqlite3.Connection, mismatches: dict[str, set[Any]]
) -> tuple[list[Problem], list[int]]:
    """Delete what cannot be trusted. Returns the problems, and the annotations to flag."""
    cases = {row[0]: row for row in target.execute("SELECT id, name, path FROM cases")}
    problems, suspect_case_ids, flagged_ids = [], set(), []
    for name in sorted(mismatches.keys() - ANNOTATION_TABLES):
        for scope in mismatches[name]:
            description = f"its {name.replace('_', ' ')} may be wrong or incomplete, so check them"
            if name == "cases":
                description = "its record was damaged, so check its patient and pixel size"
            problems.append(Problem(description, *cases.get(scope, ())))
            suspect_case_ids.add(scope)
    _clear_lost_references(target)
    step_owners = dict(target.execute("SELECT id, annotation FROM steps"))
    lost_histories = mismatches["steps"] | {step_owners.get(each) for each in mismatches["swaps"]}
    query = "SELECT id, case_id, token != '' FROM annotations"
    for annotation_id, case_id, is_version in target.execute(query).fetchall():
        case, is_partial = cases.get(case_id, ()), annotation_id in mismatches["chunks"]
        is_suspect = is_partial or case_id in suspect_case_ids
        if is_partial or annotation_id in lost_histories or (is_version and is_suspect):
            steps = "SELECT id FROM steps WHERE annotation = ?"
            target.execute(f"DELETE FROM swaps WHERE step IN ({steps})", (annotation_id,))
            target.execute("DELETE FROM steps WHERE annotation = ?", (annotation_id,))
            if not is_version:
                problems.append(Problem("its undo history was removed", *case))
        if is_version and is_suspect:
            target.execute("DELETE FROM chunks WHERE annotation = ?", (annotation_id,))
            target.execute("DELETE FROM annotations WHERE id = ?", (annotation_id,))
            problems.append(Problem("a submitted version was removed, so submit it again", *case))
        elif is_suspect:
            flagged_ids.append(annotation_id)
            loss = "part of its work was lost, and " * is_partial
            problems.append(Problem(f"{loss}it is flagged for review", *case))
    return list(dict.fromkeys(problems)), flagged_ids
