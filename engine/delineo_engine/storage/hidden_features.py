"""Imported GeoJSON objects that are not shown, such as those on other focal planes."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from itertools import batched

from delineo_engine.storage.history import History

_LAYER = "hidden features"
_RECORDS_PER_CHUNK = 1000


def add_hidden_features(history: History, records: Iterable[bytes]) -> None:
    """Store the `records` that are not already stored. Call inside an undo step."""
    stored = {_hash_record(record) for record in read_hidden_features(history)}
    new_records = (record for record in records if _hash_record(record) not in stored)
    for index, chunk in enumerate(batched(new_records, _RECORDS_PER_CHUNK)):
        key = f"{history.get_step_id():010}-{index:09}"
        history.write_chunk(_LAYER, key, zlib.compress(b"\n".join(chunk), 1))


def read_hidden_features(history: History) -> Iterator[bytes]:
    for key in sorted(history.list_keys(_LAYER)):
        if data := history.read_chunk(_LAYER, key):
            yield from zlib.decompress(data).split(b"\n")


def _hash_record(record: bytes) -> bytes:
    return hashlib.blake2b(record, digest_size=12).digest()
