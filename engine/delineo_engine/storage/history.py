"""The only write path: an annotation's chunks, and its undo and redo steps.

An annotation is a set of named layers of opaque chunks. A step stores the alternate version of
each chunk that it modified, so undo and redo are the same swap operation.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Self

from delineo_engine.storage.checksums import compute_chunk_checksum
from delineo_engine.storage.connection import DamagedProjectError
from delineo_engine.storage.database import Database
from delineo_engine.storage.steps import Step, StepKind

ChunkListener = Callable[[str | None, str], None]
"""Receives a changed chunk's layer and key. A layer of None invalidates all chunks."""

_CHUNK_CONDITION = "annotation = ? AND layer = ? AND key = ?"


class History:
    def __init__(self, database: Database, annotation_id: int, author: str = "") -> None:
        """Raises DamagedCase here, or on reading a chunk, if a checksum does not match."""
        database.require_intact_annotation(annotation_id)
        self._database, self._id, self.author = database, annotation_id, author
        self.lock = database.lock
        self.chunk_listeners: list[ChunkListener] = []
        """Cache invalidation callbacks, called with the lock held when a chunk changes."""
        self.save_listeners: list[Callable[[], None]] = []
        """View callbacks, called after the commit, on the writing thread."""
        self._open_step_id: int | None = None
        self._label: str | None = None
        self._kind = StepKind.EDIT
        database.invalidation_callbacks.append(self._invalidate_all_chunks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def annotation_id(self) -> int:
        return self._id

    def close(self) -> None:
        self._database.invalidation_callbacks.remove(self._invalidate_all_chunks)
        self.save_listeners.clear()

    def read_chunk(self, layer: str, key: str) -> bytes | None:
        query = f"SELECT data, checksum FROM chunks WHERE {_CHUNK_CONDITION}"
        rows = self._select_rows(query, self._id, layer, key)
        return self._verify_chunk(self._id, layer, key, *rows[0]) if rows else None

    def list_keys(self, layer: str) -> list[str]:
        query = "SELECT key FROM chunks WHERE annotation = ? AND layer = ?"
        return [key for (key,) in self._select_rows(query, self._id, layer)]

    def read_layer(self, layer: str) -> dict[str, bytes]:
        query = "SELECT key, data, checksum FROM chunks WHERE annotation = ? AND layer = ?"
        return {
            key: self._verify_chunk(self._id, layer, key, data, checksum)
            for key, data, checksum in self._select_rows(query, self._id, layer)
        }

    def list_chunks(self, layer_pattern: str = "*") -> list[tuple[str, str]]:
        """The layer and key of each chunk whose layer matches the GLOB `layer_pattern`."""
        query = "SELECT layer, key FROM chunks WHERE annotation = ? AND layer GLOB ?"
        return self._select_rows(query, self._id, layer_pattern)

    def copy_chunks(self, source: "History", addresses: Iterable[tuple[str, str]]) -> None:
        """Fill a new annotation from the given layers and keys of `source`, with no undo step."""
        with self._database.open_transaction():
            for layer, key in addresses:
                self._put_chunk(layer, key, source.read_chunk(layer, key))

    @contextmanager
    def record_step(self, label: str, kind: StepKind = StepKind.EDIT) -> Iterator[None]:
        """Group the block's writes into one undo step, or none if no chunk changed. Reentrant."""
        with self.lock:
            if self._label is not None:
                yield
                return
            try:
                with self._database.open_transaction():
                    self._label, self._kind = label, kind
                    yield
            finally:
                changed, self._open_step_id, self._label = self._open_step_id, None, None
        if changed:
            self._notify_saved()

    def get_step_id(self) -> int:
        """Return the open step's id, inserting its row on first use. Ids increase strictly."""
        assert self._label is not None, "Chunks are written inside History.step."
        if self._open_step_id is None:
            undone = "SELECT id FROM steps WHERE annotation = ? AND undone"
            for (step,) in self._database.execute(undone, (self._id,)):
                self._database.execute(
                    "DELETE FROM chunks WHERE annotation = ? AND layer GLOB ?",
                    (self._id, format_step_layer(step, "*")),
                )
                self._database.execute("DELETE FROM steps WHERE id = ?", (step,))
            self._open_step_id = self._database.fetch_value(
                "INSERT INTO steps (annotation, label, kind) VALUES (?, ?, ?) RETURNING id",
                (self._id, self._label, self._kind),
            )
        return self._open_step_id

    def write_chunk(self, layer: str, key: str, data: bytes | None) -> None:
        """Set a chunk, or remove it with None."""
        if (before := self.read_chunk(layer, key)) != data:
            self._insert_row("INSERT OR IGNORE INTO swaps", self.get_step_id(), layer, key, before)
            self._put_chunk(layer, key, data)

    def append_chunks(self, step: int, chunks: Mapping[tuple[str, str], bytes]) -> bool:
        """Add `chunks` to the layers of `step`, with no new step. Return False if it is undone."""
        with self._database.open_transaction():
            if self._database.fetch_value("SELECT undone FROM steps WHERE id = ?", (step,)) != 0:
                return False
            for (name, key), data in chunks.items():
                self._put_chunk(format_step_layer(step, name), key, data)
        self._notify_saved()
        return True

    def undo(self) -> str | None:
        """Return the label of the undone step, or None if the undo stack is empty."""
        return self._swap_step(undone=False)

    def redo(self) -> str | None:
        return self._swap_step(undone=True)

    def get_latest_step_id(self) -> int:
        """Return the id of the step on top of the undo stack, or 0 if it is empty."""
        return (self.peek_step(undone=False) or (0, ""))[0]

    def peek_step(self, undone: bool) -> tuple[int, str] | None:
        """Return the id and label of the next redo step if `undone`, else the next undo step."""
        rows = self._database.execute(
            "SELECT id, label FROM steps WHERE annotation = ? AND undone = ? "
            f"ORDER BY id {'ASC' if undone else 'DESC'} LIMIT 1",
            (self._id, undone),
        )
        return rows[0] if rows else None

    def count_next_step_chunks(self, undone: bool) -> int:
        """Return the chunk count of the next redo step if `undone`, else the next undo step."""
        step, _ = self.peek_step(undone) or (0, "")
        return int(self._database.fetch_value("SELECT count(*) FROM swaps WHERE step = ?", (step,)))

    def list_steps(self, layer: str | None = None) -> list[Step]:
        """The steps that are not undone, oldest first. With `layer`, those that wrote to it."""
        if layer is not None:
            for (step_id,) in self._select_rows(
                "SELECT id FROM steps WHERE annotation = ?", self._id
            ):
                self._database.require_intact_scope(self._id, "swaps", step_id)
        rows = self._database.execute(
            "SELECT id, kind, label, at FROM steps WHERE annotation = ?1 AND NOT undone AND "
            "(?2 IS NULL OR EXISTS (SELECT 1 FROM swaps WHERE step = steps.id AND layer = ?2)) "
            "ORDER BY id",
            (self._id, layer),
        )
        return [
            Step(step_id, StepKind(kind), label, datetime.fromisoformat(at).replace(tzinfo=UTC))
            for step_id, kind, label, at in rows
        ]

    def _swap_step(self, undone: bool) -> str | None:
        with self._database.open_transaction():
            if (next_entry := self.peek_step(undone)) is None:
                return None
            step, label = next_entry
            self._database.require_intact_scope(self._id, "swaps", step)
            for layer, key in self._select_rows(
                "SELECT layer, key FROM swaps WHERE step = ?", step
            ):
                query = "SELECT data, checksum FROM swaps WHERE step = ? AND layer = ? AND key = ?"
                if not (rows := self._select_rows(query, step, layer, key)):
                    raise self._database.record_damage(self._id)
                other = self._verify_chunk(step, layer, key, *rows[0])
                self._insert_row(
                    "REPLACE INTO swaps", step, layer, key, self.read_chunk(layer, key)
                )
                self._put_chunk(layer, key, other)
            self._database.execute("UPDATE steps SET undone = NOT undone WHERE id = ?", (step,))
        self._notify_saved()
        return label

    def _put_chunk(self, layer: str, key: str, data: bytes | None) -> None:
        address = (self._id, layer, key)
        if data is None:
            self._database.execute(f"DELETE FROM chunks WHERE {_CHUNK_CONDITION}", address)
        else:
            self._insert_row("REPLACE INTO chunks", *address, data)
        for listener in self.chunk_listeners:
            listener(layer, key)

    def _select_rows(self, query: str, *values: object) -> list[Any]:
        try:
            return self._database.execute(query, values)
        except DamagedProjectError as error:
            raise self._database.record_damage(self._id) from error

    def _insert_row(
        self, verb: str, owner_id: int, layer: str, key: str, data: bytes | None
    ) -> None:
        row = (owner_id, layer, key, data)
        try:
            self._database.execute(
                f"{verb} VALUES (?, ?, ?, ?, ?)", (*row, compute_chunk_checksum(*row))
            )
        except sqlite3.IntegrityError as error:  # The old row disagrees with its index entry.
            raise self._database.record_damage(self._id) from error

    def _verify_chunk(
        self, owner_id: int, layer: str, key: str, data: bytes, checksum: int
    ) -> bytes:
        if checksum != compute_chunk_checksum(owner_id, layer, key, data):
            raise self._database.record_damage(self._id)
        return data

    def _invalidate_all_chunks(self) -> None:
        for listener in self.chunk_listeners:
            listener(None, "")

    def _notify_saved(self) -> None:
        for callback in list(self.save_listeners):
            callback()


def format_step_layer(step: int, name: str) -> str:
    """Return the name of an append-only layer, which is deleted when `step` is discarded."""
    return f"{step}/{name}"


def format_index_key(index: tuple[int, ...]) -> str:
    return ",".join(map(str, index))


def parse_index_key(key: str) -> tuple[int, ...]:
    return tuple(map(int, key.split(",")))
