"""The people who label a project's cases, and the queue of each."""

import getpass
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from delineo_engine.algorithms.consensus.staple import MAX_RATER_COUNT
from delineo_engine.core.errors import DelineoError, InvalidStateError, LimitError
from delineo_engine.core.names import compute_name_key, normalize_name
from delineo_engine.storage.database import Database
from delineo_engine.storage.received_assignments import ReceivedAssignments


@dataclass(frozen=True)
class Rater:
    id: int
    name: str
    seniority: float = 0
    """Years of experience. Among equals, the one added first ranks higher."""
    blind: bool = False
    """Labels without any model's proposal. See `Raters.apply_assignment` for a given case."""
    class_ids: tuple[int, ...] = ()
    """The fixed class list of the latest assignment, or none for all the project's classes."""

    def require_unblinded(self) -> None:
        if self.blind:
            raise InvalidStateError(
                f"No model runs in the work of '{self.name}'. Outline it by hand."
            )


CONSENSUS = Rater(0, "Consensus", blind=True)
"""The author of merged and adjudicated annotations."""


class Raters:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.assignments = ReceivedAssignments(database)

    def get_lead(self) -> Rater:
        """The project's first rater."""
        return min(self.list_raters(), key=lambda rater: rater.id)

    def can_view_other_raters(self, rater: Rater) -> bool:
        return rater.id in (CONSENSUS.id, self.get_lead().id)

    def require_lead(self, rater: Rater) -> None:
        if not self.can_view_other_raters(rater):
            raise InvalidStateError(
                f"This shows other raters' work, so only the lead, {self.get_lead().name}, "
                "can do it."
            )

    def apply_assignment(self, rater: Rater, fingerprint: str) -> Rater:
        """Return `rater` with the blinding and classes of the assignment that has this image."""
        if (assignment := self.assignments.find_assignment(rater.id, fingerprint)) is None:
            return rater
        return replace(rater, blind=assignment.blind, class_ids=assignment.class_ids)

    def list_raters(self) -> list[Rater]:
        """Return the raters in descending order of seniority."""
        rows = self._database.execute(
            "SELECT id, name, seniority, blind, class_ids FROM raters WHERE id "
            "ORDER BY seniority DESC, id"
        )
        return [
            Rater(id, name, seniority, bool(blind), tuple(json.loads(class_ids)))
            for id, name, seniority, blind, class_ids in rows
        ]

    def find_rater(self, name: str) -> Rater | None:
        """Return the rater matching `name`, ignoring letter case and whitespace."""
        key = compute_name_key(name)
        return next(
            (
                each
                for each in (*self.list_raters(), CONSENSUS)
                if compute_name_key(each.name) == key
            ),
            None,
        )

    def require_rater(self, name: str) -> Rater:
        if (rater := self.find_rater(name)) is None:
            known = ", ".join(each.name for each in self.list_raters())
            raise InvalidStateError(f"The project has no rater '{name}'. Its raters are: {known}.")
        return rater

    def get_or_create_rater(self, name: str) -> Rater:
        """Return the rater matching `name`, and insert one if absent."""
        with self._database.open_transaction():
            if (rater := self.find_rater(name := _validate_name(name))) is not None:
                return rater
            if len(self.list_raters()) >= MAX_RATER_COUNT:
                raise LimitError(
                    f"A project holds at most {MAX_RATER_COUNT} raters.", MAX_RATER_COUNT
                )
            insert = "INSERT INTO raters (name) VALUES (?) RETURNING id"
            return Rater(self._database.fetch_value(insert, (name,)), name)

    def update_rater(self, rater: Rater) -> Rater:
        name = _validate_name(rater.name)
        if not (math.isfinite(rater.seniority) and rater.seniority >= 0):
            raise DelineoError(f"Seniority is years of experience, but is {rater.seniority}.")
        with self._database.open_transaction():
            if (other := self.find_rater(name)) and other.id != rater.id:
                raise InvalidStateError(f"There is already a rater called '{other.name}'.")
            self._database.execute(
                "UPDATE raters SET name = ?, seniority = ?, blind = ?, class_ids = ? WHERE id = ?",
                (name, rater.seniority, rater.blind, json.dumps(rater.class_ids), rater.id),
            )
        return self.require_rater(name)

    def get_queue(self, rater: Rater) -> set[int]:
        """Return the case ids in the rater's queue. An empty queue shows every case."""
        rows = self._database.execute("SELECT case_id FROM queues WHERE rater = ?", (rater.id,))
        return {case_id for (case_id,) in rows}

    def set_queue(self, rater: Rater, case_ids: Iterable[int]) -> None:
        with self._database.open_transaction():
            self._database.execute("DELETE FROM queues WHERE rater = ?", (rater.id,))
            for case_id in set(case_ids):
                self._database.execute("INSERT INTO queues VALUES (?, ?)", (rater.id, case_id))

    def get_last_used(self) -> Rater:
        """Return the rater last selected by this login, or the project's only rater."""
        login, raters = getpass.getuser(), self.list_raters()
        stored_id = self._database.fetch_value(
            "SELECT value FROM settings WHERE key = ?", (_format_setting_key(login),)
        )
        known = [each for each in raters if str(each.id) == stored_id or len(raters) == 1]
        return known[0] if known else self.find_rater(login) or self.get_or_create_rater(login)

    def set_last_used(self, rater: Rater) -> None:
        self._database.execute(
            "INSERT OR REPLACE INTO settings VALUES (?, ?)",
            (_format_setting_key(getpass.getuser()), rater.id),
        )


def _format_setting_key(login: str) -> str:
    return f"rater of {login}"


def _validate_name(name: str) -> str:
    name = normalize_name(name)
    if not name or name.casefold() == CONSENSUS.name.casefold():
        raise DelineoError(f"A rater needs a name, and it cannot be '{CONSENSUS.name}'.")
    return name
