"""The assignments that a rater has opened in this project, each with its own cases and rules."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from delineo_engine.storage.database import Database


@dataclass(frozen=True)
class ReceivedAssignment:
    file_name: str
    study_id: str | None
    """Identifies the lead's project. None if the file did not state it."""
    seniority: float
    blind: bool
    class_ids: tuple[int, ...]
    fingerprints: tuple[str, ...]
    """The fingerprints of its cases. One rater's assignments are disjoint."""


class ReceivedAssignments:
    def __init__(self, database: Database) -> None:
        self._database = database

    def list_for_rater(self, rater_id: int) -> list[ReceivedAssignment]:
        """The most recently opened comes last."""
        stored = self._database.fetch_value(
            "SELECT value FROM settings WHERE key = ?", (_get_key(rater_id),)
        )
        return [
            ReceivedAssignment(
                **fields | {key: tuple(fields[key]) for key in ("class_ids", "fingerprints")}
            )
            for fields in json.loads(stored or "[]")
        ]

    def find_assignment(self, rater_id: int, fingerprint: str) -> ReceivedAssignment | None:
        assignments = self.list_for_rater(rater_id)
        return next((each for each in assignments if fingerprint in each.fingerprints), None)

    def store_assignments(self, rater_id: int, assignments: Sequence[ReceivedAssignment]) -> None:
        self._database.execute(
            "INSERT OR REPLACE INTO settings VALUES (?, ?)",
            (_get_key(rater_id), json.dumps([asdict(each) for each in assignments])),
        )


def _get_key(rater_id: int) -> str:
    return f"assignments of rater {rater_id}"
