"""The project's label sets: one for each case, the defaults, and the classes of assignments.

Class ids are unique within one label set only. Across cases, classes match by kind and name.
"""

from collections.abc import Iterable
from dataclasses import replace

from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.label_class import LabelClass, LabelKind
from delineo_engine.core.names import compute_name_key
from delineo_engine.storage.classes import Classes
from delineo_engine.storage.database import Database
from delineo_engine.storage.history import History
from delineo_engine.storage.raters import Rater, Raters

# A case's label set has the case's id, which is positive.
_DEFAULT_LABEL_SET = 0
_ASSIGNED_LABEL_SET = -1

_CLASS_KINDS: dict[str, tuple[LabelKind, ...]] = {
    "slide": ("nucleus", "region"),
    "volume": ("volume",),
}


class LabelSets:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.defaults = Classes(database, _DEFAULT_LABEL_SET)
        """Copied into a case when it is first opened."""
        self.assigned = Classes(database, _ASSIGNED_LABEL_SET)
        """The classes that opened assignments list. `Rater.class_ids` are ids in this set."""

    def open_for_case(self, case_id: int) -> Classes:
        """Return the case's label set, which starts as a copy of the defaults of its kind."""
        if not self._exists(case_id):
            with self._database.open_transaction():
                for kind in self._get_class_kinds(case_id):
                    self._database.execute(
                        "INSERT OR IGNORE INTO classes (label_set, id, kind, name, colour, locked) "
                        "SELECT ?, id, kind, name, colour, locked FROM classes "
                        "WHERE label_set = ? AND kind = ?",
                        (case_id, _DEFAULT_LABEL_SET, kind),
                    )
        return Classes(self._database, case_id)

    def open_for_history(self, history: History) -> Classes:
        query = "SELECT case_id FROM annotations WHERE id = ?"
        return self.open_for_case(self._database.fetch_value(query, (history.annotation_id,)))

    def add_assigned_classes(self, case_id: int, rater: Rater) -> tuple[int, ...]:
        """Add the rater's fixed list, if any, to the case. Returns its ids in the case."""
        classes = self.open_for_case(case_id)
        fingerprint = self._database.fetch_value(
            "SELECT fingerprint FROM cases WHERE id = ?", (case_id,)
        )
        rater = Raters(self._database).apply_assignment(rater, fingerprint)
        assigned = {
            each.id: each for each in self.assigned.list_by_kind(*self._get_class_kinds(case_id))
        }
        fixed = [assigned[class_id] for class_id in rater.class_ids if class_id in assigned]
        return tuple(
            classes.get_or_create_class(each.kind, each.name, each.colour).id for each in fixed
        )

    def list_classes(self, case_ids: Iterable[int]) -> list[LabelClass]:
        """Return the union of these cases' classes. An unopened case has the defaults."""
        union: dict[tuple[LabelKind, str], LabelClass] = {}
        for case_id in case_ids:
            classes = Classes(self._database, case_id) if self._exists(case_id) else self.defaults
            for each in classes.list_by_kind(*self._get_class_kinds(case_id)):
                union.setdefault((each.kind, compute_name_key(each.name)), each)
        return list(union.values())

    def list_known_classes(self, *kinds: LabelKind) -> list[LabelClass]:
        """Return one class for each name that any case or the defaults have, sorted by name."""
        rows = self._database.execute(
            "SELECT id, kind, name, colour, min(label_set) FROM classes WHERE label_set != ? "
            "GROUP BY kind, name",
            (_ASSIGNED_LABEL_SET,),
        )
        known = {(row[1], compute_name_key(row[2])): LabelClass(*row[:4]) for row in rows}
        return [known[key] for key in sorted(known) if key[0] in kinds]

    def add_to_all_cases(self, label: LabelClass) -> None:
        """Give every case of its kind, and the defaults, this class in this colour."""
        with self._database.open_transaction():
            for classes in self._list_label_sets(label.kind):
                existing = classes.get_or_create_class(label.kind, label.name, label.colour)
                classes.update_class(replace(existing, colour=label.colour))

    def rename_in_all_cases(self, label: LabelClass, new_name: str) -> None:
        """Raises DelineoError, and renames nothing, if any case has classes of both names."""
        with self._database.open_transaction():
            for classes in self._list_label_sets(label.kind):
                if existing := classes.find_by_name(label.kind, label.name):
                    other = classes.find_by_name(label.kind, new_name)
                    if other and other.id != existing.id:
                        raise InvalidStateError(
                            f"A case has both '{existing.name}' and '{other.name}', so nothing was "
                            "renamed. Choose another name."
                        )
                    classes.update_class(replace(existing, name=new_name))

    def remove_from_all_cases(self, label: LabelClass) -> int:
        """Also from the defaults. Returns how many label sets keep it, as used or as their last."""
        kept_count = 0
        with self._database.open_transaction():
            for classes in self._list_label_sets(label.kind):
                if existing := classes.find_by_name(label.kind, label.name):
                    if (
                        classes.is_used(existing.id)
                        or len(classes.list_by_kind(existing.kind)) == 1
                    ):
                        kept_count += 1
                    else:
                        classes.remove_class(existing)
        return kept_count

    def _list_label_sets(self, kind: LabelKind) -> list[Classes]:
        query = "SELECT DISTINCT label_set FROM classes WHERE kind = ? AND label_set != ?"
        rows = self._database.execute(query, (kind, _ASSIGNED_LABEL_SET))
        return [Classes(self._database, label_set) for (label_set,) in rows]

    def _exists(self, case_id: int) -> bool:
        query = "SELECT 1 FROM classes WHERE label_set = ? LIMIT 1"
        return bool(self._database.fetch_value(query, (case_id,)))

    def _get_class_kinds(self, case_id: int) -> tuple[LabelKind, ...]:
        return _CLASS_KINDS[
            self._database.fetch_value("SELECT kind FROM cases WHERE id = ?", (case_id,))
        ]
