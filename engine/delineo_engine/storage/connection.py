"""Connecting to a project's SQLite file, and translating its errors for the user."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from delineo_engine.core.errors import (
    CorruptDataError,
    DelineoError,
    InvalidFileError,
    UnrecoverableError,
)
from delineo_engine.storage.checksums import register_functions
from delineo_engine.storage.schema import FORMAT_VERSION

DATABASE_FILE = "project.sqlite"

_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class DamagedProjectError(CorruptDataError, UnrecoverableError):
    """The file's structure, or a row that all cases share, is damaged."""

    def __init__(self, directory: Path | None, cause: str) -> None:
        super().__init__(f"The project in {directory} is damaged: {cause}.", directory)
        self.cause = cause


class DamagedCaseError(CorruptDataError):
    """One case's stored data fails its checksum. Other cases are still usable."""


def connect_database(path: Path | None) -> sqlite3.Connection:
    """Connect in autocommit mode. If `path` is None, closing deletes the database."""
    connection = sqlite3.connect(
        path or "", timeout=30, isolation_level=None, check_same_thread=False
    )
    # Invalid UTF-8 in one row must not fail a query over all cases. Checksums report that row.
    connection.text_factory = lambda data: data.decode(errors="replace")
    register_functions(connection)
    return connection


def require_database_file(directory: Path) -> Path:
    if not (path := directory / DATABASE_FILE).is_file():
        raise InvalidFileError(
            f"There is no project in {directory}. Segment or draw something first.", directory
        )
    return path


def read_format_version(connection: sqlite3.Connection, directory: Path | None) -> int:
    """0 for an empty file. Raises if it is newer than FORMAT_VERSION or contradicts the tables."""
    version, table_count, has_digests = connection.execute(
        "SELECT user_version, (SELECT count(*) FROM sqlite_master), "
        "EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'digests') FROM pragma_user_version"
    ).fetchone()
    if version > FORMAT_VERSION:
        raise DelineoError(
            f"The project has format {version}, and this Delineo reads up to {FORMAT_VERSION}. "
            "Install a newer Delineo. The project was not changed."
        )
    if version < 0 or (version == 0) != (table_count == 0) or (version >= 3) != has_digests:
        raise DamagedProjectError(directory, f"its tables are not those of format {version}")
    return int(version)


@contextmanager
def translate_errors(directory: Path | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
        raise
    except UnicodeDecodeError as error:  # SQLite's own message quoted damaged bytes.
        raise DamagedProjectError(directory, "its schema is not valid text") from error
    except (sqlite3.DatabaseError, OSError) as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _CORRUPTION_CODES:
            raise DamagedProjectError(directory, str(error)) from error
        cause = getattr(error, "strerror", None) or error
        raise UnrecoverableError(
            f"Cannot use the project in {directory}: {cause}. Earlier work is unchanged."
        ) from error
