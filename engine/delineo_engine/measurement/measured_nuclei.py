"""A per-tile cache of nucleus measurements, invalidated when a tile changes."""

from delineo_engine.algorithms.shape_features import measure_outlines
from delineo_engine.core.arrays import Array
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.storage.nuclei_store import TileAddress
from delineo_engine.storage.slide_annotation import SlideAnnotation


class NucleusMeasurementCache:
    def __init__(self, annotation: SlideAnnotation) -> None:
        self._store, self._lock = annotation.nuclei, annotation.history.lock
        self._pixel_xy = annotation.slide.mpp_xy or (1, 1)
        self._rows: dict[TileAddress, Array] = {}
        self._stale: set[TileAddress] | None = None
        """None marks every tile as stale."""
        with self._lock:
            self._store.tile_listeners.append(self._on_change)

    def close(self) -> None:
        with self._lock:
            self._store.tile_listeners.remove(self._on_change)

    def measure_tiles(self, on_progress: ProgressCallback) -> dict[TileAddress, Array]:
        """Return the rows of each non-empty tile. An unchanged tile keeps its array's identity."""
        done_count = 0
        while True:
            with self._lock:  # Lock per tile, so that edits are not blocked.
                if self._stale is None:
                    self._rows, self._stale = {}, set(self._store.list_tile_addresses())
                if not self._stale:
                    return {
                        tile_key: rows for tile_key, rows in sorted(self._rows.items()) if len(rows)
                    }
                tile_key = self._stale.pop()
                nuclei, remaining_count = (
                    self._store.read_tile(tile_key, cache_result=False),
                    len(self._stale),
                )
            self._rows[tile_key] = measure_outlines(nuclei, self._pixel_xy)
            done_count += 1
            on_progress(done_count / (done_count + remaining_count))

    def _on_change(self, tile_keys: list[TileAddress] | None) -> None:
        if tile_keys is None:
            self._stale = None
        elif self._stale is not None:
            self._stale.update(tile_keys)
