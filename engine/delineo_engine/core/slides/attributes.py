"""What a file stated about an object beyond its outline and class, stored to be written back.

Attributes are a JSON object of GeoJSON properties: `Shape.foreign`, or an item of
`Nuclei.attributes`. Its member STRUCTURE has what is not a property:

- `members`, `geometry_members`, `nucleus_members`: unknown members, such as `id` and `plane`.
- `key`, `parent`: its position in the hierarchy.
- `cell`, `geometry`: a nucleus's cell boundary, or a geometry collection, as the file had it.
- `size`: the area and length of the outline that the measurements describe.
"""

from typing import Any

import orjson

STRUCTURE_KEY = "@feature"


def remove_outline_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes that remain valid when the outline changes."""
    properties = {key: value for key, value in attributes.items() if key != "measurements"}
    if STRUCTURE_KEY in attributes:
        structure = properties[STRUCTURE_KEY] = dict(attributes[STRUCTURE_KEY])
        structure.pop("geometry", None)
        for name in structure.keys() & {"geometry_members", "nucleus_members"}:
            structure[name] = {k: v for k, v in structure[name].items() if k != "isEllipse"}
    return properties


def remove_encoded_outline_attributes(record: bytes) -> bytes:
    return record and orjson.dumps(remove_outline_attributes(orjson.loads(record)))
