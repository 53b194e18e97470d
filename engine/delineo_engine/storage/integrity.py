"""The checks on a project's tables of cases, classes, raters and settings, as it opens."""

import re
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from delineo_engine.storage.checksums import ANNOTATION_TABLES, Table, find_damaged_scopes

_INDEX_MISMATCH = re.compile(r"missing from index|entries in index|entry in index|index \S+ stores")
_CONSTRAINT_VIOLATION = re.compile("NULL value in|value in \\S+$|CHECK constraint failed")


@dataclass
class RecordDamage:
    case_ids: set[Any] = field(default_factory=set)
    shared_tables: list[str] = field(default_factory=list)
    """Tables whose damage is not confined to particular cases."""
    reindexable_tables: list[str] = field(default_factory=list)
    """Tables whose rows are intact, and disagree with an index."""


def find_record_damage(connection: sqlite3.Connection, tables: Iterable[Table]) -> RecordDamage:
    """Check all but ANNOTATION_TABLES, inside the caller's transaction."""
    damage = RecordDamage()
    for table in tables:
        if table.name in ANNOTATION_TABLES:
            continue
        scopes = find_damaged_scopes(connection, table)
        messages = [
            message
            for (message,) in connection.execute(f"PRAGMA integrity_check({table.name})")
            if message != "ok" and not (scopes and _CONSTRAINT_VIOLATION.search(message))
        ]
        shared_scopes = {scope for scope in scopes if isinstance(scope, int) and scope < 1}
        damage.case_ids |= scopes - shared_scopes
        if shared_scopes or not all(map(_INDEX_MISMATCH.search, messages)):
            damage.shared_tables.append(table.name)
        elif messages and not scopes:
            damage.reindexable_tables.append(table.name)
    return damage
