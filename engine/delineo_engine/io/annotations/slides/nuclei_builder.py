"""Accumulate nuclei from a reader, then validate and pack them in batches."""

import numpy as np
import shapely

from delineo_engine.core.slides.nuclei import (
    MAX_NUCLEUS_PX,
    NUCLEI_BATCH_SIZE,
    NUCLEUS_RECORD_DTYPE,
    Nuclei,
    Origin,
)
from delineo_engine.core.slides.shapes import (
    Geometry,
    create_non_finite_error,
    extract_rings,
    make_valid_areas,
)
from delineo_engine.core.slides.spool import Spool, spool_nuclei


class NucleiBuilder:
    def __init__(self) -> None:
        self._batches = spool_nuclei()
        self._coordinates: list[float] = []
        self._ring_counts, self._point_counts = list[int](), list[int]()
        self._records: list[tuple[int, int, int, int]] = []
        self._attributes: list[bytes] = []
        self.dropped_count = 0
        """The number of nuclei dropped for having no area."""

    def add_nucleus(
        self, rings: list[list[float]], class_id: int, origin: Origin, attributes: bytes
    ) -> None:
        """Each ring is x, y, x, y... and closed."""
        for ring in rings:
            self._coordinates += ring
            self._point_counts.append(len(ring) // 2)
        self._ring_counts.append(len(rings))
        self._records.append((0, class_id, origin, 255))
        self._attributes.append(attributes)
        if len(self._coordinates) > 32 * NUCLEI_BATCH_SIZE:
            self._pack_batch()

    def build_batches(self) -> Spool[Nuclei]:
        if self._records:
            self._pack_batch()
        return self._batches

    def _pack_batch(self) -> None:
        xy = np.array(self._coordinates, float).reshape(-1, 2)
        if not np.isfinite(xy).all():
            raise create_non_finite_error()
        counts = np.array(self._ring_counts), np.array(self._point_counts)
        attributes = np.array(self._attributes, object) if any(self._attributes) else None
        nuclei = Nuclei(
            np.array(self._records, NUCLEUS_RECORD_DTYPE), counts[0], counts[1], xy, attributes
        )
        self._attributes.clear()
        for buffer in (self._coordinates, self._ring_counts, self._point_counts, self._records):
            buffer.clear()
        rings = nuclei.to_ring_polygons()[nuclei.first_ring_indices[:-1]]
        invalid_indices = np.flatnonzero((nuclei.ring_counts == 1) & ~shapely.is_valid(rings))
        repaired = nuclei.replace_outlines(
            invalid_indices, make_valid_areas(rings[invalid_indices])
        )
        self.dropped_count += len(nuclei) - len(repaired)
        if len(repaired):
            self._batches.append(repaired)


def is_small_ring(coordinates: list[float]) -> bool:
    """Return whether the flat x, y ring is closed and within `MAX_NUCLEUS_PX` on both axes."""
    if len(coordinates) < 8 or coordinates[:2] != coordinates[-2:]:
        return False
    x, y = sorted(coordinates[::2]), sorted(coordinates[1::2])  # Quicker than min and max.
    return x[-1] - x[0] <= MAX_NUCLEUS_PX and y[-1] - y[0] <= MAX_NUCLEUS_PX


def flatten_rings(geometry: Geometry) -> list[list[float]]:
    return [shapely.get_coordinates(ring).ravel().tolist() for ring in extract_rings([geometry])[0]]
