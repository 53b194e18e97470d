"""Writes a flat stream of GeoJSON features with each child nested inside its parent."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from typing import IO, NamedTuple

from delineo_engine.core.slides.spool import Spool


class FeatureNode(NamedTuple):
    text: bytes
    """A feature whose last member is a non-empty `properties`."""
    key: str | None = None
    """Set if other features name this one as their parent."""
    parent_key: str | None = None


def write_feature_tree(file: IO[bytes], batches: Iterable[list[FeatureNode]]) -> None:
    """One feature a line. A child whose parent is absent is written at the top level."""
    deferred = Spool[bytes](bytes, bytes)
    keys: dict[int, str] = {}
    children: dict[str | None, array[int]] = defaultdict(lambda: array("q"))
    separator = b"\n"
    for batch in batches:
        if texts := [node.text for node in batch if not (node.key or node.parent_key)]:
            file.write(separator + b",\n".join(texts))
            separator = b",\n"
        for node in batch:
            if node.key:
                keys[len(deferred)] = node.key
            if node.key or node.parent_key:
                children[node.parent_key].append(len(deferred))
                deferred.append(node.text)

    def write_subtrees(indices: Iterable[int], separator: bytes) -> None:
        for index in indices:
            file.write(separator)
            separator = b",\n"
            if index in keys and (child_indices := children.pop(keys[index], None)):
                file.write(deferred[index][:-2] + b',"childObjects":[')
                write_subtrees(child_indices, b"\n")
                file.write(b"]}}")
            else:
                file.write(deferred[index])

    present_keys = set(keys.values())
    root_keys = [key for key in children if key not in present_keys]
    write_subtrees((index for key in root_keys for index in children[key]), separator)
