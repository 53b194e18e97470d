"""The migration step that turns format 2's callipers, lines and points into markups.

It rewrites undo history too. It states both layouts itself, so later code cannot change it.
"""

import json
import sqlite3
import struct

_SHAPE_KINDS = {(1, 16): "point", (2, 36): "ruler"}
"""By WKB geometry type and the length of the body: a 2D point, and a line of two 2D points."""


def migrate_markups(connection: sqlite3.Connection) -> None:
    """A key stays the same, and becomes the markup's id."""
    steps = "SELECT id FROM steps WHERE annotation = ?1"
    rows = connection.execute(
        "SELECT 'chunks', rowid, annotation, layer, key, data FROM chunks "
        "WHERE layer IN ('callipers', 'shapes') UNION ALL "
        "SELECT 'swaps', swaps.rowid, annotation, layer, key, data "
        "FROM swaps JOIN steps ON steps.id = step "
        "WHERE layer IN ('callipers', 'shapes') AND data IS NOT NULL"
    )
    converted = [
        (table, rowid, (annotation_id, layer, key), data)
        for table, rowid, annotation_id, layer, key, stored in rows
        if (data := _convert_chunk(layer, key, stored))
    ]
    for table, rowid, _, data in converted:
        query = f"UPDATE {table} SET layer = 'markups', data = ? WHERE rowid = ?"
        connection.execute(query, (data, rowid))
    connection.executemany(
        "UPDATE swaps SET layer = 'markups' "
        f"WHERE step IN ({steps}) AND layer = ?2 AND key = ?3 AND data IS NULL",
        {address for _, _, address, _ in converted},
    )


def _convert_chunk(layer: str, key: str, data: bytes) -> bytes | None:
    """None leaves the chunk as it is: a markup cannot hold it, or it is damaged."""
    try:
        fields = _convert_callipers(key, data) if layer == "callipers" else _convert_shape(data)
        if fields is None:
            return None
        return json.dumps({"text": "", "lesion_digest": ""} | fields, allow_nan=False).encode()
    except (ValueError, TypeError, AttributeError, struct.error):
        return None


def _convert_callipers(key: str, data: bytes) -> dict[str, object]:
    class_id, lesion_digest = key.split("-")
    index, long_ends, short_ends = json.loads(data)
    return {
        "kind": "callipers",
        "space": "measuring plane",
        "points": [[index, *end] for end in long_ends + short_ends],
        "class_id": int(class_id),
        "provenance": {"source": "drawn"},
        "lesion_digest": lesion_digest,
    }


def _convert_shape(data: bytes) -> dict[str, object] | None:
    """Format 2 had no tool that draws a line or a point, so all were imported."""
    header, _, wkb = data.partition(b"\n")
    byte_order, geometry_type = struct.unpack_from("<BI", wkb)
    if byte_order != 1 or not (kind := _SHAPE_KINDS.get((geometry_type, len(wkb) - 5))):
        return None
    class_id, name, foreign, nucleus, *origin = json.loads(header)
    if foreign or nucleus or origin:
        return None
    return {
        "kind": kind,
        "space": "slide px",
        "points": list(struct.iter_unpack("<2d", wkb[5 if kind == "point" else 9 :])),
        "class_id": class_id,
        "text": name,
        "provenance": {"source": "imported"},
    }
