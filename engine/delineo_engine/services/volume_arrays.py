"""A volume's segments as a label array: rendering it, splitting one, and applying edits to it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from delineo_engine.algorithms.label_maps import split_labels
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError
from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX
from delineo_engine.core.provenance import DRAWN_BY_HAND, Provenance
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.io.annotations.volumes import label_volume


@dataclass(frozen=True, eq=False)
class VolumeRaster:
    shape: tuple[int, ...]
    segments: Sequence[Segment]

    def get_names(self) -> dict[int, str]:
        """Return the segment name of each value."""
        return {
            value: segment.name
            for value, segment in label_volume.assign_label_values(self.segments)
        }

    def render_array(self) -> Array:
        if any(label_volume.assign_layers(self.segments)):
            raise GeometryError("Segments overlap, and an array has one a voxel. Use layers().")
        array = np.zeros(self.shape, label_volume.select_label_dtype(list(self.get_names())))
        for value, segment in label_volume.assign_label_values(self.segments):
            array[segment.box][segment.mask] = value
        return array

    def split_layers(self) -> list[list[Segment]]:
        """Group the segments so that those of a group do not overlap. Each keeps its value."""
        parts = defaultdict(list)
        for (value, segment), layer in zip(
            label_volume.assign_label_values(self.segments),
            label_volume.assign_layers(self.segments),
            strict=True,
        ):
            parts[layer].append(replace(segment, value=value))
        return list(parts.values())

    def apply_edits(self, before: Array, after: Array) -> list[Segment]:
        """Return the segments of `after`. Only those that differ from `before` become edited."""
        originals, segments = dict(label_volume.assign_label_values(self.segments)), []
        for segment in split_array(after, self.get_names(), DRAWN_BY_HAND):
            if original := originals.get(segment.value or 0):
                provenance = original.provenance
                if not np.array_equal(before == segment.value, after == segment.value):
                    provenance = replace(provenance, is_edited=True)
                segments.append(replace(segment, colour=original.colour, provenance=provenance))
            else:
                segments.append(segment)
        return segments


def split_array(array: Any, names: Mapping[int, str], provenance: Provenance) -> list[Segment]:
    """Return one segment for each non-zero value of a label array."""
    blocks = defaultdict(list)
    for k, plane in enumerate(np.asarray(array)):
        for value, block in split_labels(plane, k, "the array"):
            blocks[value].append(block)
    return [
        replace(
            Segment.from_blocks(
                names.get(value) or f"{UNNAMED_CLASS_PREFIX} {value}", None, blocks[value], value
            ),
            provenance=provenance,
        )
        for value in sorted(blocks)
    ]
