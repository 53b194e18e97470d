"""Batches spooled to a temporary file, so that memory use is independent of slide size."""

import os
import pickle
import tempfile
import threading
import weakref
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from delineo_engine.core.slides.nuclei import Nuclei

_IN_MEMORY_BYTES = 2 << 20


class Spool[Batch](Sequence[Batch]):
    """An append-only sequence in an anonymous temporary file, closed on garbage collection."""

    def __init__(
        self,
        pack: Callable[[Batch], bytes] = pickle.dumps,
        unpack: Callable[[bytes], Batch] = pickle.loads,
    ) -> None:
        self._pack, self._unpack = pack, unpack
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._starts, self._lock = array("q", [0]), threading.Lock()
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        with self._lock:
            self._file.seek(self._starts[index])
            packed = self._file.read(self._starts[index + 1] - self._starts[index])
        return self._unpack(packed)

    def append(self, batch: Batch) -> None:
        packed = self._pack(batch)
        with self._lock:
            self._file.seek(0, os.SEEK_END)
            self._starts.append(self._starts[-1] + self._file.write(packed))


def spool_nuclei(batches: Iterable[Nuclei] = ()) -> Spool[Nuclei]:
    """Store a single-pass stream of batches as a sequence that can be iterated repeatedly."""
    if isinstance(batches, Spool):
        return batches
    spool = Spool(Nuclei.to_bytes, Nuclei.from_bytes)
    for batch in filter(len, batches):
        spool.append(batch)
    return spool


class NucleiBands:
    """Nuclei bucketed into horizontal bands by minimum y, for a top-to-bottom sweep."""

    HEIGHT_PX = 128

    def __init__(self) -> None:
        self._spool = spool_nuclei()
        self._batch_indices_by_row: dict[int, list[int]] = defaultdict(list)
        self.count = 0

    def add_nuclei(self, nuclei: Nuclei) -> None:
        self.count += len(nuclei)
        for (row,), part in nuclei.group_by_keys(nuclei.boxes[:, 1:2] // self.HEIGHT_PX):
            self._batch_indices_by_row[row].append(len(self._spool))
            self._spool.append(part)

    @property
    def rows(self) -> Iterable[int]:
        return self._batch_indices_by_row.keys()

    def read_band(self, row: int) -> list[Nuclei]:
        """Return the batches of nuclei whose minimum y lies in band `row`."""
        return [self._spool[index] for index in self._batch_indices_by_row.get(row, [])]


def sweep_bands(
    sources: Sequence[NucleiBands], min_batch_size: int
) -> Iterator[tuple[Nuclei, float]]:
    """Yield batches of about `min_batch_size` nuclei, each with a lower bound on the y of later
    ones.
    """
    rows, parts = sorted({row for bands in sources for row in bands.rows}), list[Nuclei]()
    for row, next_row in zip(rows, [*rows[1:], float("inf")], strict=False):
        parts += [part for bands in sources for part in bands.read_band(row)]
        if sum(map(len, parts)) >= min_batch_size or row == rows[-1]:
            yield Nuclei.concatenate_batches(parts), next_row * NucleiBands.HEIGHT_PX
            parts = []
