"""Checksums over every row of the project file, since SQLite has none of its own.

A chunk's row holds the CRC-32 of its address and data. The table `digests` holds the sum of the
row CRCs for each table and scope (a case, an annotation or a step), so a row that is altered,
missing or duplicated is detected, and a later update cannot make a damaged row valid.
Triggers generated from the schema maintain the sums: a new table or column needs no code here.
"""

import sqlite3
import zlib
from dataclasses import dataclass
from typing import Any

CHUNK_TABLES = ("chunks", "swaps")
ANNOTATION_TABLES = (*CHUNK_TABLES, "steps")
"""Verified when an annotation is used. All other tables are verified when the project opens."""

_SCOPE_COLUMNS = {
    "cases": "id",
    "classes": "label_set",  # A case's id, or below 1 for a set that cases share.
    "chunks": "annotation",
    "steps": "annotation",
    "swaps": "step",
}
_UNHASHED_COLUMNS = {
    "cases": ("view", "thumbnail"),  # Caches, which no result depends on.
    "chunks": ("data", "checksum"),
    "swaps": ("data", "checksum"),
}
_SCHEMA_DIGEST = "sqlite_schema"


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[str, ...]

    @property
    def scope_column(self) -> str | None:
        """Rows of a table without one, and rows where it is NULL, have scope 0."""
        return _SCOPE_COLUMNS.get(self.name, "case_id" if "case_id" in self.columns else None)

    @property
    def hashed_columns(self) -> list[str]:
        return [each for each in self.columns if each not in _UNHASHED_COLUMNS.get(self.name, ())]

    def format_scope(self, row: str) -> str:
        """An SQL expression for the scope of `row`, which is a table alias, NEW or OLD."""
        return f'coalesce({row}."{self.scope_column}", 0)' if self.scope_column else "0"

    def format_checksum(self, row: str) -> str:
        """An SQL expression. Text is passed as bytes, because damaged text may be invalid UTF-8."""
        cells = [f'{row}."{column}"' for column in self.hashed_columns]
        types = " || ".join(f"typeof({cell})" for cell in cells)
        values = [f"iif(typeof({cell}) = 'text', CAST({cell} AS BLOB), {cell})" for cell in cells]
        return f"row_checksum({types}, {', '.join(values)})"


def compute_row_checksum(*values: object) -> int:
    return zlib.crc32(ascii(values).encode())


def compute_chunk_checksum(owner_id: int, layer: str, key: str, data: bytes | None) -> int:
    """`owner_id` is the annotation of a chunk, or the step of a swap."""
    address = compute_row_checksum(owner_id, layer, key, isinstance(data, bytes), data is None)
    return zlib.crc32(data, address) if isinstance(data, bytes) else address


def register_functions(connection: sqlite3.Connection) -> None:
    connection.create_function("row_checksum", -1, compute_row_checksum, deterministic=True)
    connection.create_function("chunk_checksum", 4, compute_chunk_checksum, deterministic=True)


def list_tables(connection: sqlite3.Connection) -> dict[str, Table]:
    """Every table that holds project data."""
    names = connection.execute(
        "SELECT name FROM sqlite_master "
        "WHERE type = 'table' AND name NOT GLOB 'sqlite_*' AND name != 'digests'"
    ).fetchall()
    query = "SELECT name FROM pragma_table_info(?)"
    return {
        name: Table(name, tuple(column for (column,) in connection.execute(query, (name,))))
        for (name,) in names
    }


def add_checksums(connection: sqlite3.Connection) -> None:
    """The migration step that computes all checksums. It follows every step that changes rows."""
    for name in CHUNK_TABLES:
        connection.execute(f"ALTER TABLE {name} ADD COLUMN checksum INTEGER")
        connection.execute(
            f"UPDATE {name} SET checksum = chunk_checksum({_SCOPE_COLUMNS[name]}, layer, key, data)"
        )
    connection.execute(
        "CREATE TABLE digests (name TEXT NOT NULL, scope INTEGER NOT NULL, "
        "digest INTEGER NOT NULL, PRIMARY KEY (name, scope)) WITHOUT ROWID"
    )
    rows = [(_SCHEMA_DIGEST, 0, _compute_schema_checksum(connection))]
    for table in list_tables(connection).values():
        rows += [(table.name, *item) for item in _compute_digests(connection, table).items()]
    connection.executemany("INSERT INTO digests VALUES (?, ?, ?)", rows)


def install_triggers(connection: sqlite3.Connection, table: Table) -> None:
    """Install TEMP triggers, so that the file stays readable by any SQLite client."""
    connection.execute("PRAGMA recursive_triggers = ON")  # Else REPLACE fires no delete trigger.
    add, subtract = (
        f"INSERT INTO digests VALUES ('{table.name}', {table.format_scope(row)}, "
        f"{sign}{table.format_checksum(row)}) "
        "ON CONFLICT (name, scope) DO UPDATE SET digest = digest + excluded.digest;"
        for row, sign in (("NEW", ""), ("OLD", "-"))
    )
    columns = ", ".join(f'"{column}"' for column in table.hashed_columns)
    events = {"INSERT": add, "DELETE": subtract, f"UPDATE OF {columns}": subtract + add}
    for index, (event, body) in enumerate(events.items()):
        connection.execute(
            f"CREATE TEMP TRIGGER digest_{table.name}_{index} "
            f"AFTER {event} ON main.{table.name} BEGIN {body} END"
        )


def is_schema_intact(connection: sqlite3.Connection) -> bool:
    return _read_digests(connection, _SCHEMA_DIGEST) == {0: _compute_schema_checksum(connection)}


def find_damaged_scopes(connection: sqlite3.Connection, table: Table) -> set[Any]:
    """Scan the table without its indexes, inside the caller's transaction."""
    expected, actual = _read_digests(connection, table.name), _compute_digests(connection, table)
    return {scope for scope in expected | actual if expected.get(scope, 0) != actual.get(scope, 0)}


def is_scope_intact(connection: sqlite3.Connection, table: Table, scope: int) -> bool:
    """Verify one scope as its index returns it, which is how queries will read it."""
    condition = f"WHERE {table.scope_column} = ?2"
    if table.name in CHUNK_TABLES:
        # A damaged entry of another scope can misdirect a binary search, so each key is looked up.
        # The table's row is not visited, which would be slow: the chunk's own checksum covers it.
        lookup = f"SELECT 1 FROM {table.name} {condition} AND layer = t.layer AND key = t.key"
        sources = [f"{table.name} AS t {condition} AND EXISTS ({lookup})"]
    else:
        rowids = f"SELECT rowid FROM {table.name} {condition}"
        sources = [
            f"{table.name} AS t {condition}",
            f"{table.name} AS t NOT INDEXED WHERE rowid IN ({rowids})",
        ]
    expected = "coalesce((SELECT digest FROM digests WHERE name = ?1 AND scope = ?2), 0)"
    actual = f"coalesce(sum({table.format_checksum('t')}), 0)"
    return all(
        connection.execute(
            f"SELECT {expected} IS {actual} FROM {source}", (table.name, scope)
        ).fetchone()[0]
        for source in sources
    )


def _read_digests(connection: sqlite3.Connection, name: str) -> dict[Any, int]:
    return dict(connection.execute("SELECT scope, digest FROM digests WHERE name = ?", (name,)))


def _compute_digests(connection: sqlite3.Connection, table: Table) -> dict[Any, int]:
    digests: dict[Any, int] = {}
    cells = f"{table.format_scope('t')}, {table.format_checksum('t')}"
    for scope, checksum in connection.execute(f"SELECT {cells} FROM {table.name} AS t NOT INDEXED"):
        digests[scope] = digests.get(scope, 0) + checksum
    return digests


def _compute_schema_checksum(connection: sqlite3.Connection) -> int:
    query = "SELECT type, name, tbl_name, sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_stat*'"
    return sum(compute_row_checksum(*row) for row in connection.execute(query))
