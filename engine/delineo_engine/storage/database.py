"""The project's SQLite file."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from delineo_engine.storage import checksums
from delineo_engine.storage.backup import back_up_before_migration
from delineo_engine.storage.connection import DATABASE_FILE as DATABASE_FILE
from delineo_engine.storage.connection import (
    DamagedCaseError,
    DamagedProjectError,
    connect_database,
    read_format_version,
    translate_errors,
)
from delineo_engine.storage.fair_lock import FairLock
from delineo_engine.storage.integrity import find_record_damage
from delineo_engine.storage.schema import FORMAT_VERSION, migrate_schema


class Database:
    """One connection, serialized between threads by `lock`. Other processes may use the file.

    The rollback journal is used, since SQLite's WAL mode is unsafe on network shares.
    """

    def __init__(self, directory: Path | None) -> None:
        """Open or create the database. Without a directory, it is deleted on `close`."""
        self.directory = directory
        self.lock = FairLock()
        self.invalidation_callbacks: list[Callable[[], None]] = []
        """Called to invalidate cached reads, after a rollback or a write by another connection."""
        self.notices: list[str] = []
        """User-facing messages from opening: a migration, a repair or damaged cases."""
        self._last_data_version = 0
        self.damaged_case_ids: set[int] = set()
        self._verified_annotation_ids: set[int] = set()
        with translate_errors(directory):
            if directory:
                directory.mkdir(parents=True, exist_ok=True)
            self._connection = connect_database(directory / DATABASE_FILE if directory else None)
            try:
                self._initialize()
            except BaseException:
                self.close()
                raise
        for notice in self.notices:
            logging.getLogger("delineo").warning(notice)

    def execute(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        with self.lock, translate_errors(self.directory):
            return self._connection.execute(sql, values).fetchall()

    def fetch_value(self, sql: str, values: Sequence[object] = ()) -> Any:
        """Return the first column of the first row, or None if there are no rows."""
        rows = self.execute(sql, values)
        return rows[0][0] if rows else None

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Commit when the outermost block exits, or roll back on an exception. Reentrant."""
        with self.lock:
            if self._connection.in_transaction:
                yield
                return
            self.execute("BEGIN IMMEDIATE")
            try:
                self.detect_external_writes()
                yield
                self.execute("COMMIT")
            except BaseException:
                self._connection.rollback()
                self.invalidate_caches()
                raise

    def detect_external_writes(self) -> None:
        with self.lock:
            if (version := self.fetch_value("PRAGMA data_version")) != self._last_data_version:
                self._last_data_version = version
                self.invalidate_caches()

    def close(self) -> None:
        with self.lock:
            self._connection.close()

    def invalidate_caches(self) -> None:
        with self.lock:
            for callback in list(self.invalidation_callbacks):
                callback()

    def require_intact_case(self, case_id: int) -> None:
        if case_id in self.damaged_case_ids:
            raise self._create_damage_error()

    def require_intact_annotation(self, annotation_id: int) -> None:
        """Verify its case, steps and list of chunks. A chunk's data is verified as it is read."""
        if annotation_id not in self._verified_annotation_ids:
            query = "SELECT case_id FROM annotations WHERE id = ?"
            self.require_intact_case(self.fetch_value(query, (annotation_id,)))
            for table_name in ("chunks", "steps"):
                self.require_intact_scope(annotation_id, table_name, annotation_id)
            self._verified_annotation_ids.add(annotation_id)

    def require_intact_scope(self, annotation_id: int, table_name: str, scope: int) -> None:
        try:
            with self.lock, translate_errors(self.directory):
                if checksums.is_scope_intact(self._connection, self._tables[table_name], scope):
                    return
        except (
            DamagedProjectError
        ) as error:  # A corrupt page of this annotation fails only its case.
            raise self.record_damage(annotation_id) from error
        raise self.record_damage(annotation_id)

    def record_damage(self, annotation_id: int) -> DamagedCaseError:
        """Mark the annotation's case as damaged, and return the error to raise."""
        query = "SELECT case_id FROM annotations WHERE id = ?"
        self.damaged_case_ids.add(self.fetch_value(query, (annotation_id,)))
        self._verified_annotation_ids.clear()
        return self._create_damage_error()

    def _create_damage_error(self) -> DamagedCaseError:
        return DamagedCaseError(
            "The work stored for this case is damaged. Other cases still open.", self.directory
        )

    def _initialize(self) -> None:
        self.execute("PRAGMA cell_size_check = ON")
        version = read_format_version(self._connection, self.directory)
        self.execute("PRAGMA journal_mode = TRUNCATE")
        self._last_data_version = self.fetch_value("PRAGMA data_version")
        if version < FORMAT_VERSION:
            self._migrate()
        self.execute("PRAGMA foreign_keys = ON")  # Only now, since a migration may rebuild a table.
        self._verify_records()
        for table in self._tables.values():
            checksums.install_triggers(self._connection, table)

    def _migrate(self) -> None:
        with self.open_transaction():
            # Read again under the write lock: another process may have migrated meanwhile.
            if (version := read_format_version(self._connection, self.directory)) == FORMAT_VERSION:
                return
            if version and self.directory:
                backup_directory = back_up_before_migration(self.directory, version)
                self.notices.append(
                    f"The project was upgraded from format {version} to {FORMAT_VERSION}, which an "
                    f"older Delineo cannot open. A copy from before is in {backup_directory}."
                )
            migrate_schema(self._connection, version)

    def _verify_records(self) -> None:
        self.execute("BEGIN")
        if not checksums.is_schema_intact(self._connection):
            raise DamagedProjectError(self.directory, "its schema fails its checksum")
        self._tables = checksums.list_tables(self._connection)
        damage = find_record_damage(self._connection, self._tables.values())
        self._connection.rollback()
        if damage.shared_tables:
            names = " and ".join(damage.shared_tables)
            raise DamagedProjectError(self.directory, f"its table of {names} fails its checksum")
        for name in damage.reindexable_tables:
            self.execute(f"REINDEX {name}")
            self.notices.append(f"A damaged index of the project's {name} was rebuilt.")
        self.damaged_case_ids = damage.case_ids
        if damage.case_ids:
            self.notices.append("The project has damaged cases. The others still open.")
