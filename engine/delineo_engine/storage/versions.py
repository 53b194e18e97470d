"""Submitted versions: immutable snapshots of a rater's annotation of a case."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from delineo_engine.storage.database import Database
from delineo_engine.storage.history import History
from delineo_engine.storage.raters import Rater, Raters
from delineo_engine.storage.steps import StepKind


@dataclass(frozen=True)
class Version:
    id: int
    """The id of the snapshot's row in `annotations`."""
    case_id: int
    rater: Rater
    token: str
    """A random identifier that is unique across projects."""
    submitted_at: str
    """ISO 8601, in UTC."""
    number: int
    """Counted from 1, among that rater's versions of that case."""


class Versions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def list_versions(self, case_id: int | None = None) -> list[Version]:
        """Return versions by descending rater seniority, then by ascending version number."""
        if case_id is not None:
            self._database.require_intact_case(case_id)
        raters = {rater.id: rater for rater in Raters(self._database).list_raters()}
        rows = self._database.execute(
            "SELECT annotations.id, case_id, rater, token, submitted_at, row_number() OVER "
            "(PARTITION BY case_id, rater ORDER BY submitted_at, annotations.id) AS number "
            "FROM annotations JOIN raters ON raters.id = rater "
            f"WHERE token != '' {'' if case_id is None else 'AND case_id = ?'} "
            "ORDER BY seniority DESC, rater, number",
            [] if case_id is None else [case_id],
        )
        return [Version(row[0], row[1], raters[row[2]], *row[3:]) for row in rows]

    def list_latest(self, case_id: int | None = None) -> list[Version]:
        """Return the latest version for each rater and case."""
        return list(
            {(each.rater.id, each.case_id): each for each in self.list_versions(case_id)}.values()
        )

    def open_history(self, version: Version) -> History:
        """Open the history of `version` for reading. The caller closes it."""
        return History(self._database, version.id, version.rater.name)

    def has_version(self, case_id: int, rater: Rater, token: str) -> bool:
        query = "SELECT 1 FROM annotations WHERE case_id = ? AND rater = ? AND token = ?"
        return bool(self._database.fetch_value(query, (case_id, rater.id, token)))

    def is_submitted(self, case_id: int, rater: Rater, working: History) -> bool:
        """Return whether the rater's latest version was taken at the latest step of `working`."""
        step = self._database.fetch_value(
            "SELECT from_step FROM annotations WHERE case_id = ? AND rater = ? AND token != '' "
            "ORDER BY submitted_at DESC, id DESC",
            (case_id, rater.id),
        )
        return bool(step == working.get_latest_step_id())

    def create_snapshot(self, case_id: int, rater: Rater, working: History) -> bool:
        """Store `working` as a new version. Return False if it equals the latest version."""
        with self._database.open_transaction():
            if self.is_submitted(case_id, rater, working):
                return False
            token, step = secrets.token_hex(16), working.get_latest_step_id()
            version_id = self._insert_version(case_id, rater, token, format_current_time(), step)
            with History(self._database, version_id) as frozen:
                frozen.copy_chunks(working, working.list_chunks())
        return True

    @contextmanager
    def import_version(
        self, case_id: int, rater: Rater, token: str, submitted_at: str
    ) -> Iterator[History]:
        """Yield the history of a version from another project, and store it atomically."""
        with self._database.open_transaction():
            added = self._insert_version(case_id, rater, token, submitted_at, None)
            with (
                History(self._database, added, rater.name) as history,
                history.record_step("import", StepKind.IMPORT),
            ):
                yield history

    def _insert_version(
        self, case_id: int, rater: Rater, token: str, submitted_at: str, step: int | None
    ) -> int:
        added: int = self._database.fetch_value(
            "INSERT INTO annotations (case_id, rater, token, submitted_at, from_step) "
            "VALUES (?, ?, ?, ?, ?) RETURNING id",
            (case_id, rater.id, token, submitted_at, step),
        )
        return added


def format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
