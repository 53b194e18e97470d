"""A volume's segments, which may overlap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from delineo._outlines import Outlines
from delineo_engine.core.arrays import Array
from delineo_engine.core.provenance import DRAWN_BY_HAND, Provenance, combine_provenance
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.services.volume_arrays import VolumeRaster


@dataclass(frozen=True, eq=False, repr=False)
class VolumeOutlines(Outlines):
    segments: Sequence[Segment]
    empty_provenance: Provenance = DRAWN_BY_HAND
    """The provenance if `segments` is empty."""

    def __len__(self) -> int:
        return len(self.segments)

    @property
    def volume(self) -> Volume:
        assert isinstance(self.image.engine, Volume)
        return self.image.engine

    @property
    def _raster(self) -> VolumeRaster:
        return VolumeRaster(self.image.shape, self.segments)

    @property
    def names(self) -> dict[int, str]:
        return self._raster.get_names()

    @property
    def provenance(self) -> Provenance:
        parts = [segment.provenance for segment in self.segments]
        return combine_provenance(parts or [self.empty_provenance])

    @property
    def is_unreviewed(self) -> bool:
        return self.provenance.has_unreviewed_output

    def to_array(self) -> Array:
        return self._raster.render_array()

    def pyramid(self) -> list[Any]:
        import dask.array

        return [dask.array.from_array(self.to_array(), name=False)]

    def layers(self) -> list[Self]:
        return [replace(self, segments=part) for part in self._raster.split_layers()] or [self]

    def _apply_edits(self, before: Array, after: Array) -> Self:
        segments = self._raster.apply_edits(before, after)
        return replace(
            self, segments=segments, empty_provenance=replace(self.provenance, is_edited=True)
        )

    def _get_labels(self) -> tuple[list[Segment], None]:
        return list(self.segments), None
