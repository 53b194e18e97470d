"""A named mask on a volume's own grid."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from delineo_engine.core.arrays import Array, Box3, compute_bounding_box
from delineo_engine.core.provenance import DRAWN_BY_HAND, Provenance
from delineo_engine.core.volumes.terminology import Terminology


class MaskBlock(NamedTuple):
    """Part of a mask: a boolean array, and the index of its first voxel."""

    start_zyx: tuple[int, int, int]
    mask: Array

    @property
    def box(self) -> Box3:
        z, y, x = (slice(a, a + n) for a, n in zip(self.start_zyx, self.mask.shape, strict=True))
        return z, y, x

    def crop_to_content(self) -> "MaskBlock":
        """Return a copy cropped to the bounding box of `mask`."""
        box = compute_bounding_box(self.mask)
        z, y, x = (a + part.start for a, part in zip(self.start_zyx, box, strict=True))
        return MaskBlock((z, y, x), np.array(self.mask[box], bool))


@dataclass(frozen=True, eq=False)
class Segment:
    """Stores only the mask's bounding box, so that a hundred organs fit in memory."""

    name: str
    colour: str | None
    """'#rrggbb', or None where the source gives none."""
    box: Box3
    mask: Array
    """Boolean, of the box's shape."""
    value: int | None = None
    """Its value in the source label image, which an export preserves if possible."""
    provenance: Provenance = DRAWN_BY_HAND
    terminology: Terminology | None = None
    """The codes from the source file. If None, they are inferred from `name`."""

    @classmethod
    def from_dense_mask(
        cls, name: str, colour: str | None, mask: Array, value: int | None = None
    ) -> "Segment":
        """Create a segment from a boolean mask of the whole volume."""
        z, y, x = compute_bounding_box(mask)
        return cls(name, colour, (z, y, x), np.array(mask[z, y, x], bool), value)

    @classmethod
    def from_blocks(
        cls, name: str, colour: str | None, blocks: Iterable[MaskBlock], value: int | None = None
    ) -> "Segment":
        """Create a segment from the union of zero or more cropped `blocks`."""
        non_empty = [block for block in blocks if block.mask.size]
        if not non_empty:
            return cls.from_dense_mask(name, colour, np.zeros((0, 0, 0), bool), value)
        z, y, x = np.min([block.start_zyx for block in non_empty], axis=0).tolist()
        stop = np.max([np.add(block.start_zyx, block.mask.shape) for block in non_empty], axis=0)
        combined = MaskBlock((z, y, x), np.zeros(stop - (z, y, x), bool))
        for (k, row, column), mask in non_empty:
            combined.mask[MaskBlock((k - z, row - y, column - x), mask).box] |= mask
        return cls(name, colour, combined.box, combined.mask, value)

    @property
    def block(self) -> MaskBlock:
        z, y, x = self.box
        return MaskBlock((z.start, y.start, x.start), self.mask)

    def to_dense_mask(self, shape: tuple[int, int, int]) -> Array:
        combined = np.zeros(shape, bool)
        combined[self.box] = self.mask
        return combined
