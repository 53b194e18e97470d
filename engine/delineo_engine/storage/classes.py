"""One label set: the classes of a case, which all raters of that case share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from delineo_engine.core.errors import DelineoError, InvalidStateError
from delineo_engine.core.label_class import (
    PALETTE,
    UNCLASSIFIED,
    ClassCategory,
    LabelClass,
    LabelKind,
)
from delineo_engine.core.names import compute_name_key
from delineo_engine.storage.database import Database

_CLASS_CONDITION = "label_set = ? AND id = ?"


class Classes:
    def __init__(self, database: Database, label_set: int) -> None:
        self._database, self._label_set = database, label_set
        self._usage_records: dict[int, list[int]] = {}
        """By thread id."""

    def get_classes_by_id(self) -> dict[int, LabelClass]:
        rows = self._database.execute(
            "SELECT id, kind, name, colour, locked, category, parent_id FROM classes "
            "WHERE label_set = ? ORDER BY id",
            (self._label_set,),
        )
        classes = [
            LabelClass(id, kind, name, colour, bool(locked), value and ClassCategory(value), parent)
            for id, kind, name, colour, locked, value, parent in rows
        ]
        return {each.id: each for each in [UNCLASSIFIED, *classes]}

    def list_by_kind(self, *kinds: LabelKind) -> list[LabelClass]:
        classes = [each for each in self.get_classes_by_id().values() if each.id]
        return [each for kind in kinds for each in classes if each.kind == kind]

    def list_locked_ids(self) -> list[int]:
        return [each.id for each in self.get_classes_by_id().values() if each.locked]

    def get_or_create_class(
        self, kind: LabelKind, name: str, colour: str | None = None
    ) -> LabelClass:
        """Return the class matching `name` case-insensitively, and insert it if absent.

        A new class reuses the spelling from another label set, and that colour if it is unused.
        """
        name = _validate_name(name)
        if (existing := self.find_by_name(kind, name)) is not None:
            return existing
        with self._database.open_transaction():
            if (existing := self.find_by_name(kind, name)) is not None:
                return existing
            used_colours = [each.colour for each in self.list_by_kind(kind)]
            used_colours += [PALETTE[0]] * (kind == "region")  # It is the colour of nuclei.
            name, known_colour = self._find_in_other_sets(kind, name) or (name, None)
            if not colour and known_colour not in used_colours:
                colour = known_colour
            colour = colour or min(PALETTE, key=used_colours.count)
            class_id = max(self.get_classes_by_id()) + 1
            self._database.execute(
                "INSERT INTO classes (label_set, id, kind, name, colour) VALUES (?, ?, ?, ?, ?)",
                (self._label_set, class_id, kind, name, colour),
            )
            return LabelClass(class_id, kind, name, colour)

    def update_class(self, label_class: LabelClass) -> None:
        name = _validate_name(label_class.name)
        with self._database.open_transaction():
            if (other := self.find_by_name(label_class.kind, name)) and other.id != label_class.id:
                raise InvalidStateError(f"There is already a class called '{other.name}'.")
            self._database.execute(
                f"UPDATE classes SET name = ?, colour = ?, locked = ? WHERE {_CLASS_CONDITION}",
                (name, label_class.colour, label_class.locked, self._label_set, label_class.id),
            )

    def set_category(
        self, class_id: int, category: ClassCategory, parent_id: int | None = None
    ) -> None:
        """Set a volume class's category. `parent_id` is the class containing a SUBREGION."""
        query = f"UPDATE classes SET category = ?, parent_id = ? WHERE {_CLASS_CONDITION}"
        self._database.execute(query, (category, parent_id, self._label_set, class_id))

    def remove_class(self, label_class: LabelClass) -> None:
        with self._database.open_transaction():
            if len(self.list_by_kind(label_class.kind)) == 1:
                raise InvalidStateError(
                    f"'{label_class.name}' is the last of its kind. Rename it instead."
                )
            if self.is_used(label_class.id):
                raise InvalidStateError(
                    f"'{label_class.name}' has been used here. Rename it instead."
                )
            self._database.execute(
                f"DELETE FROM classes WHERE {_CLASS_CONDITION}", (self._label_set, label_class.id)
            )

    def is_used(self, class_id: int) -> bool:
        query = f"SELECT used FROM classes WHERE {_CLASS_CONDITION}"
        return bool(self._database.fetch_value(query, (self._label_set, class_id)))

    def mark_used(self, class_id: int) -> None:
        """A used class can never be removed, since undo could bring its labels back."""
        query = f"UPDATE classes SET used = 1 WHERE {_CLASS_CONDITION} AND NOT used"
        self._database.execute(query, (self._label_set, class_id))
        class_ids = self._usage_records.get(threading.get_ident())
        if class_ids is not None and class_id not in class_ids:
            class_ids.append(class_id)

    @contextmanager
    def record_usage(self) -> Iterator[list[int]]:
        """Yield a list that collects, in order, the ids of the classes that this thread writes."""
        try:
            yield self._usage_records.setdefault(threading.get_ident(), [])
        finally:
            del self._usage_records[threading.get_ident()]

    def require_unlocked(self, class_id: int) -> None:
        if (label_class := self.get_classes_by_id()[class_id]).locked:
            raise InvalidStateError(f"'{label_class.name}' is locked. Unlock it to change it.")

    def find_by_name(self, kind: LabelKind, name: str) -> LabelClass | None:
        return next(
            (
                c
                for c in self.list_by_kind(kind)
                if compute_name_key(c.name) == compute_name_key(name)
            ),
            None,
        )

    def _find_in_other_sets(self, kind: LabelKind, name: str) -> tuple[str, str] | None:
        """Return the spelling and colour. Data sets and merges match classes by name."""
        query = "SELECT name, colour, min(label_set) FROM classes WHERE kind = ? GROUP BY name"
        rows = self._database.execute(query, (kind,))
        return next(
            (
                (row[0], row[1])
                for row in rows
                if compute_name_key(row[0]) == compute_name_key(name)
            ),
            None,
        )


def _validate_name(name: str) -> str:
    if not name.strip():
        raise DelineoError("A class needs a name.")
    return name.strip()
