"""The ids, names, measurements and cell boundaries that nuclei were imported with.

They are stored apart from the outlines, so that drawing and editing never load them. Each record
is keyed by a digest of its outline: it survives a change of class, and ends with a change of shape.
"""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.tile_grid import TileGrid, TileIndex
from delineo_engine.storage.history import History, format_index_key

_LAYER = "nucleus attributes"
_GRID = TileGrid((512, 512))


class NucleusAttributeStore:
    def __init__(self, history: History) -> None:
        self._history = history

    def add_attributes(self, nuclei: Nuclei) -> None:
        """Store attributes, replacing records of equal outlines. Call inside an undo step."""
        if nuclei.attributes is None:
            return
        for tile, part in nuclei.group_by_tile(_GRID):
            added = defaultdict(list)
            for digest, record in zip(_hash_outlines(part), part.get_attributes(), strict=True):
                added[digest].append(record)
            records = self._read_tile(tile) | added
            lines = (
                digest + b" " + each
                for digest, outline_records in records.items()
                for each in outline_records
            )
            self._history.write_chunk(
                _LAYER, format_index_key(tile), zlib.compress(b"\n".join(lines), 1)
            )

    def attach_attributes(self, batches: Iterator[Nuclei]) -> Iterator[Nuclei]:
        keys = set(self._history.list_keys(_LAYER))
        return (self._attach_to_batch(batch, keys) for batch in batches) if keys else batches

    def _attach_to_batch(self, nuclei: Nuclei, keys: set[str]) -> Nuclei:
        tiles = [(x, y) for x, y in _GRID.locate_points(nuclei.centres).astype(int).tolist()]
        records: dict[bytes, list[bytes]] = {}
        for tile in set(tiles):
            if format_index_key(tile) in keys:
                records |= self._read_tile(tile)
        if not records:
            return nuclei
        attributes = [(records.get(each) or [b""]).pop(0) for each in _hash_outlines(nuclei)]
        return replace(nuclei, attributes=np.array(attributes, object))

    def _read_tile(self, tile: TileIndex) -> dict[bytes, list[bytes]]:
        records = defaultdict(list)
        if data := self._history.read_chunk(_LAYER, format_index_key(tile)):
            for line in zlib.decompress(data).split(b"\n"):
                digest, _, record = line.partition(b" ")
                records[digest].append(record)
        return records


def _hash_outlines(nuclei: Nuclei) -> list[bytes]:
    hundredths = np.rint(nuclei.xy * 100).astype("<i4", order="C")
    starts = nuclei.ring_starts[nuclei.first_ring_indices].tolist()
    return [
        hashlib.blake2b(hundredths[start:stop].tobytes(), digest_size=10).hexdigest().encode()
        for start, stop in pairwise(starts)
    ]
