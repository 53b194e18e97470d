"""A slide's nuclei: one layer per model run, overlaid by a layer of manual edits.

A classifier's proposals are stored separately by nucleus id, and override only the class.
"""

import secrets
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely
from cachetools import LRUCache

from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.slides.nuclei import (
    MAX_NUCLEUS_PX,
    NO_NUCLEI,
    Nuclei,
    Origin,
    detect_duplicate_nuclei,
)
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.core.slides.tile_grid import TileGrid, TileIndex
from delineo_engine.storage.history import (
    History,
    format_index_key,
    format_step_layer,
    parse_index_key,
)
from delineo_engine.storage.runs import ACCEPTED_LAYER, RUNS_LAYER, Run, Runs

DENSITY_CELL_PX = 128
MANUAL_LAYER_ID = 0
"""The id of the manual edit layer. Every other layer has its run's id."""

_MANUAL_LAYER = "nuclei"
_REVISION_ADDRESS = "revisions", "hand"
_MANUAL_GRID = TileGrid((512, 512))
_MAX_RADIUS_PX = MAX_NUCLEUS_PX / 2
_SERIAL_BITS = 40
"""A nucleus id is `run_id << _SERIAL_BITS` plus a serial number."""
_TYPES_LAYER, _CLASSIFIERS_LAYER = "types", "typings"
"""The layers of proposals by tile address, and of classifier names by step id."""
_PROPOSAL_DTYPE = np.dtype(
    [("id", "<i8"), ("class_id", "<i4"), ("confidence", "u1"), ("step", "<i8")]
)

TileAddress = tuple[int, TileIndex]


@dataclass
class _Layer:
    name: str
    grid: TileGrid
    tiles: set[TileIndex]
    accepted: Geometry | None
    area: Geometry | None = None


class NucleiStore:
    def __init__(self, history: History, size_wh: tuple[int, int]) -> None:
        self._history, self._runs = history, Runs(history)
        self._cells_hw = size_wh[1] // DENSITY_CELL_PX + 1, size_wh[0] // DENSITY_CELL_PX + 1
        self.tile_listeners: list[Callable[[list[TileAddress] | None], None]] = []
        """Called with the lock held, with the changed tile addresses, or None for all."""
        self._reset_caches()
        history.chunk_listeners.append(self._on_change)

    def query_bounds(self, bounds: Bounds) -> Nuclei:
        """Return the nuclei whose bounding boxes intersect `bounds`."""
        return Nuclei.concatenate_batches(
            [batch.select_by_bounds(bounds) for batch in self.iter_batches(bounds)]
        )

    def iter_batches(self, bounds: Bounds | None = None) -> Iterator[Nuclei]:
        """Yield one batch per non-empty tile, restricted to tiles near `bounds` if it is given."""
        return filter(
            len,
            (
                self.read_tile(address, cache_result=bool(bounds))
                for address in self.list_tile_addresses(bounds)
            ),
        )

    def list_tile_addresses(self, bounds: Bounds | None = None) -> list[TileAddress]:
        """Return the (layer id, tile) addresses in the order of `iter_batches`."""
        with self._history.lock:
            return [
                (layer_id, tile)
                for layer_id, layer in self._layers.items()
                for tile in (
                    self._list_tiles_near(layer, bounds) if bounds else _sort_row_major(layer.tiles)
                )
            ]

    def read_tile(self, address: TileAddress, *, cache_result: bool = True) -> Nuclei:
        """Return a tile's nuclei. Disable caching in a full scan, which evicts visible tiles."""
        with self._history.lock:
            if (nuclei := self._cache.get(address)) is None:
                nuclei = NO_NUCLEI
                if address[0] in self._layers:
                    nuclei = self._apply_proposals(self._compose_tile(*address), address)
                if cache_result and nuclei.xy.nbytes < self._cache.maxsize / 2:
                    self._cache[address] = nuclei
            return nuclei

    def compute_density(self) -> Array:
        """Return nucleus counts per DENSITY_CELL_PX cell, recounting only changed tiles."""
        with self._history.lock:
            if not self._counts_by_address:
                self._count_top_run()
        while True:
            with self._history.lock:
                if not self._uncounted:
                    return self._density
                address = self._uncounted.pop()
                flat = self._density.reshape(-1)
                if (old := self._counts_by_address.get(address)) is not None:
                    flat[old[0]] -= old[1]
                cells, counts = self._counts_by_address[address] = self._get_cell_counts(address)
                flat[cells] += counts

    def estimate_count(self, bounds: Bounds) -> int:
        """Estimate the nucleus count in `bounds` from the density grid, without loading tiles."""
        x0, y0, x1, y1 = (max(int(edge // DENSITY_CELL_PX), 0) for edge in bounds)
        return int(self.compute_density()[y0 : y1 + 1, x0 : x1 + 1].sum())

    def compute_analysed_area(self) -> Geometry:
        """Return the area that model runs have processed, in level-0 pixels."""
        with self._history.lock:
            runs = [run for run in self._runs.list_runs() if run.id in self._layers]
            layers = [(self._layers[run.id], self._runs.is_complete(run)) for run in runs]
            done = [(layer, None if whole else list(layer.tiles)) for layer, whole in layers]
        areas = []
        for layer, tiles in done:  # Outside the lock, which a brush edit may be waiting for.
            boxes = [shapely.box(*layer.grid.get_tile_bounds(tile)) for tile in tiles or []]
            areas.append(layer.area if tiles is None else shapely.union_all(boxes) & layer.area)
        return shapely.union_all(areas)

    def get_run_tiles(self, run: Run) -> set[TileIndex]:
        with self._history.lock:
            return set(self._layers[run.id].tiles)

    def read_run_tile(self, run: Run, tile: TileIndex) -> Nuclei:
        """Return the tile's model output, without manual edits."""
        return self._read_stored_tile(format_step_layer(run.id, "tiles"), tile)

    def add_run_tile(self, run: Run, tile: TileIndex, nuclei: Nuclei, complete: bool) -> Nuclei:
        """Store a tile's output. A nonzero class id is a 1-based index into the run's types."""
        first_id = run.id << _SERIAL_BITS | tile[1] << 28 | tile[0] << 16
        class_ids = np.array([run.class_id, *run.settings.types])
        nuclei = nuclei.replace_fields(
            id=first_id + np.arange(len(nuclei)),
            class_id=class_ids.take(nuclei.records["class_id"], mode="clip"),
        )
        counts = self._count_per_cell(nuclei).tobytes()
        key = format_index_key(tile)
        self._runs.add_results(
            run, {("density", key): counts, ("tiles", key): nuclei.to_bytes()}, complete
        )
        return nuclei

    def replace_nuclei(self, old: Nuclei, new: Nuclei) -> None:
        """Replace `old` with `new`, assigning an id where it is 0. Call inside an undo step.

        `old` is stored as tombstones, which suppress matching nuclei of later runs.
        """
        ids, serials = new.records["id"], secrets.randbits(_SERIAL_BITS - 1) + np.arange(len(new))
        new = new.replace_fields(id=np.where(ids == 0, serials, ids))
        only_drawn = (old.records["origin"] == Origin.HAND) & (len(self._layers) == 1)
        tombstones = old.select_by_mask(~only_drawn).replace_fields(origin=Origin.DELETED)
        added = dict(Nuclei.concatenate_batches([tombstones, new]).group_by_tile(_MANUAL_GRID))
        removed = dict(old.group_by_tile(_MANUAL_GRID))
        if added or removed:
            self._history.write_chunk(*_REVISION_ADDRESS, str(self._history.get_step_id()).encode())
        for tile in {*added, *removed}:
            stored, ids = (
                self._read_stored_tile(_MANUAL_LAYER, tile),
                removed.get(tile, NO_NUCLEI).records["id"],
            )
            is_removed = np.isin(stored.records["id"], ids) & _is_not_deleted(stored)
            retained = Nuclei.concatenate_batches(
                [stored.select_by_mask(~is_removed), added.get(tile, NO_NUCLEI)]
            )
            self._history.write_chunk(
                _MANUAL_LAYER,
                format_index_key(tile),
                retained.to_bytes() if len(retained) else None,
            )

    def has_manual_edits(self) -> bool:
        """Whether any nucleus was added, changed or deleted outside a model run."""
        return bool(self._history.list_keys(_MANUAL_LAYER))

    def get_revision(self) -> bytes:
        """A value that changes with every call of `replace_nuclei` in a new step."""
        return self._history.read_chunk(*_REVISION_ADDRESS) or b""

    def filter_duplicates(self, incoming: Nuclei) -> Nuclei:
        """Return `incoming` without nuclei in the manual layer, so that import is idempotent."""
        present = {
            box.tobytes()
            for tile, _ in incoming.group_by_tile(_MANUAL_GRID)
            for box in self.read_tile((MANUAL_LAYER_ID, tile)).boxes
        }
        return incoming.select_by_mask(
            np.array([box.tobytes() not in present for box in incoming.boxes], bool)
        )

    def accept_area(self, area: Geometry) -> None:
        """Mark the current model output in `area` as reviewed. Call inside an undo step."""
        for layer_id, layer in list(self._layers.items()):
            accepted = area if layer.accepted is None else area | layer.accepted
            self._history.write_chunk(ACCEPTED_LAYER, str(layer_id), accepted.normalize().wkb)
        for step in map(int, self._history.list_keys(_CLASSIFIERS_LAYER)):
            before = self._accepted_typings.get(step)
            self._history.write_chunk(
                ACCEPTED_LAYER, str(-step), (area | before if before else area).wkb
            )

    def revoke_manual_layer_acceptance(self, area: Geometry) -> None:
        """Exclude `area` from the manual layer's accepted area. Call inside an undo step.

        An earlier review must not cover model output that is added there later.
        """
        accepted = self._layers[MANUAL_LAYER_ID].accepted
        if accepted is not None and accepted.intersects(area):
            self._history.write_chunk(ACCEPTED_LAYER, str(MANUAL_LAYER_ID), (accepted - area).wkb)

    def propose_types(
        self, classifier: str, class_ids: list[int], proposals: Mapping[TileAddress, bytes]
    ) -> None:
        """Store `proposals`, whose types are 1-based indices into `class_ids`, inside a step."""
        step = self._history.get_step_id()
        for address, packed in proposals.items():
            old, new = self._read_proposals(address), _unpack_types(packed).copy()
            new["class_id"], new["step"] = np.take(class_ids, new["class_id"] - 1), step
            both = np.concatenate([old[~np.isin(old["id"], new["id"])], new])
            self._history.write_chunk(
                _TYPES_LAYER, _format_address_key(address), zlib.compress(both.tobytes(), 1)
            )
        self._history.write_chunk(_CLASSIFIERS_LAYER, str(step), classifier.encode())

    def get_classifier_names(self) -> set[str]:
        """Return the name and version of each classifier that has proposed types."""
        return {each.decode() for each in self._history.read_layer(_CLASSIFIERS_LAYER).values()}

    @cached_property
    def _layers(self) -> dict[int, _Layer]:
        """The layers by id, oldest first, without runs that a later complete run covers."""
        accepted = {
            int(k): shapely.from_wkb(v) for k, v in self._history.read_layer(ACCEPTED_LAYER).items()
        }
        layers = {
            MANUAL_LAYER_ID: _Layer(
                _MANUAL_LAYER, _MANUAL_GRID, set(), accepted.get(MANUAL_LAYER_ID)
            )
        }
        for run in self._runs.list_runs():
            if run.is_region_run:
                continue
            area = shapely.from_wkb(run.settings.area)
            if self._runs.is_complete(run):
                layers = {
                    k: v
                    for k, v in layers.items()
                    if k == MANUAL_LAYER_ID or not area.covers(v.area)
                }
            grid = TileGrid(*run.settings.grid)
            layers[run.id] = _Layer(
                format_step_layer(run.id, "tiles"), grid, set(), accepted.get(run.id), area
            )
        for layer in layers.values():
            shapely.prepare([layer.area, layer.accepted])
            layer.tiles = set(map(_parse_tile_key, self._history.list_keys(layer.name)))
        return layers

    @cached_property
    def _uncounted(self) -> set[TileAddress]:
        return {
            (layer_id, tile) for layer_id, layer in self._layers.items() for tile in layer.tiles
        }

    @cached_property
    def _accepted_typings(self) -> dict[int, Geometry]:
        """Accepted areas by step id. Keys are stored negated, to differ from layer ids."""
        stored = self._history.read_layer(ACCEPTED_LAYER)
        areas = {-int(k): shapely.from_wkb(v) for k, v in stored.items() if int(k) < 0}
        shapely.prepare(list(areas.values()))
        return areas

    def _read_proposals(self, address: TileAddress) -> Array:
        return _unpack_types(self._history.read_chunk(_TYPES_LAYER, _format_address_key(address)))

    def _apply_proposals(self, nuclei: Nuclei, address: TileAddress) -> Nuclei:
        """A proposed class is unreviewed model output, whoever accepted the outline before."""
        proposals = self._read_proposals(address)
        if not len(proposals):
            return nuclei
        traits = nuclei.records.copy()
        _, rows, proposal_indices = np.intersect1d(
            traits["id"], proposals["id"], return_indices=True
        )
        is_free = traits["origin"][rows] != Origin.HAND
        rows, proposals = rows[is_free], proposals[proposal_indices[is_free]]
        for name in ("class_id", "confidence"):
            traits[name][rows] = proposals[name]
        traits["origin"][rows] = Origin.MODEL
        for step, area in self._accepted_typings.items():
            step_rows = rows[proposals["step"] == step]
            reviewed_rows = step_rows[shapely.intersects_xy(area, nuclei.centres[step_rows])]
            traits["origin"][reviewed_rows] = Origin.REVIEWED_MODEL
        return replace(nuclei, records=traits)

    def _compose_tile(self, layer_id: int, tile: TileIndex) -> Nuclei:
        layer = self._layers[layer_id]
        nuclei = self._read_stored_tile(layer.name, tile)
        nuclei = nuclei.select_by_mask(_is_not_deleted(nuclei))
        for above_id, above in self._list_layers_above(layer_id, tile):
            if above_id == MANUAL_LAYER_ID:
                nuclei = self._filter_corrected(nuclei, layer_id, layer.grid.get_tile_bounds(tile))
                continue
            done = [
                tuple(each) in above.tiles
                for each in above.grid.locate_points(nuclei.centres).tolist()
            ]
            inside = shapely.intersects_xy(above.area, nuclei.centres)
            nuclei = nuclei.select_by_mask(~(inside & np.array(done, bool)))
        if layer.accepted is None:
            return nuclei
        origins = nuclei.records["origin"]
        is_reviewed = shapely.intersects_xy(layer.accepted, nuclei.centres) & (
            origins == Origin.MODEL
        )
        return nuclei.replace_fields(origin=np.where(is_reviewed, Origin.REVIEWED_MODEL, origins))

    def _list_layers_above(self, layer_id: int, tile: TileIndex) -> list[tuple[int, _Layer]]:
        """Return the layers that may occlude nuclei of `tile`."""
        if layer_id == MANUAL_LAYER_ID:
            return []
        bounds = self._layers[layer_id].grid.get_tile_bounds(tile)
        return [
            (other_id, other)
            for other_id, other in self._layers.items()
            if (other_id == MANUAL_LAYER_ID or other_id > layer_id)
            and self._list_tiles_near(other, bounds)
        ]

    def _filter_corrected(self, nuclei: Nuclei, run_id: int, bounds: Bounds) -> Nuclei:
        tiles = self._list_tiles_near(self._layers[MANUAL_LAYER_ID], bounds)
        manual_edits = Nuclei.concatenate_batches(
            [self._read_stored_tile(_MANUAL_LAYER, tile) for tile in tiles]
        )
        nuclei = nuclei.select_by_mask(~np.isin(nuclei.records["id"], manual_edits.records["id"]))
        # Edits of this run match by nucleus id. All other edits are matched by geometry.
        manual_edits = manual_edits.select_by_mask(
            manual_edits.records["id"] >> _SERIAL_BITS != run_id
        )
        return nuclei.select_by_mask(~detect_duplicate_nuclei(nuclei, manual_edits))

    def _count_top_run(self) -> None:
        """Load the latest run's counts in one query. Only manual edits can occlude its nuclei."""
        if (top := max(self._layers)) == MANUAL_LAYER_ID:
            return
        layer, flat = self._layers[top], self._density.reshape(-1)
        edited = {
            tile
            for manual_tile in self._layers[MANUAL_LAYER_ID].tiles
            for tile in self._list_tiles_near(layer, _MANUAL_GRID.get_tile_bounds(manual_tile))
        }
        for key, stored in self._history.read_layer(format_step_layer(top, "density")).items():
            if (tile := _parse_tile_key(key)) not in edited:
                self._uncounted.discard((top, tile))
                self._counts_by_address[top, tile] = _unpack_counts(stored)
        if self._counts_by_address:
            np.add.at(flat, *np.hstack(list(self._counts_by_address.values())))

    def _get_cell_counts(self, address: TileAddress) -> Array:
        layer_id, tile = address
        if layer_id == MANUAL_LAYER_ID or self._list_layers_above(layer_id, tile):
            return self._count_per_cell(self.read_tile(address))
        stored = self._history.read_chunk(
            format_step_layer(layer_id, "density"), format_index_key(tile)
        )
        return _unpack_counts(stored or b"")

    def _count_per_cell(self, nuclei: Nuclei) -> Array:
        x, y = (nuclei.centres // DENSITY_CELL_PX).astype(int).T
        cells = np.ravel_multi_index((y, x), self._cells_hw, mode="clip")
        return np.array(np.unique(cells, return_counts=True), "<i4")

    def _read_stored_tile(self, layer: str, tile: TileIndex) -> Nuclei:
        return Nuclei.from_bytes(self._history.read_chunk(layer, format_index_key(tile)))

    def _list_tiles_near(self, layer: _Layer, bounds: Bounds) -> list[TileIndex]:
        columns, rows = layer.grid.compute_index_ranges(bounds, _MAX_RADIUS_PX)
        if len(columns) * len(rows) > len(layer.tiles):
            return _sort_row_major(
                {tile for tile in layer.tiles if tile[0] in columns and tile[1] in rows}
            )
        return [
            tile
            for tile in layer.grid.list_tiles_in_bounds(bounds, _MAX_RADIUS_PX)
            if tile in layer.tiles
        ]

    def _reset_caches(self) -> None:
        for name in ("_layers", "_uncounted", "_accepted_typings"):
            vars(self).pop(name, None)
        self._cache: LRUCache[TileAddress, Nuclei] = LRUCache(
            96 * 2**20, lambda n: 1000 + 2 * n.xy.nbytes
        )
        self._density = np.zeros(self._cells_hw, np.int32)
        self._counts_by_address: dict[TileAddress, Array] = {}
        for listener in self.tile_listeners:
            listener(None)

    def _on_change(self, name: str | None, key: str) -> None:
        if name in (None, RUNS_LAYER, ACCEPTED_LAYER, _CLASSIFIERS_LAYER):
            self._reset_caches()
            return
        for layer_id, layer in self._layers.items():
            if layer.name != name:
                continue
            layer.tiles.add(tile := _parse_tile_key(key))
            stale = [(layer_id, tile)]
            for below_id, below in self._layers.items():
                if below_id != MANUAL_LAYER_ID and (
                    layer_id == MANUAL_LAYER_ID or below_id < layer_id
                ):
                    stale += [
                        (below_id, t)
                        for t in self._list_tiles_near(below, layer.grid.get_tile_bounds(tile))
                    ]
            self._uncounted.update(stale)
            for address in stale:
                self._cache.pop(address, None)
            for listener in self.tile_listeners:
                listener(stale)


def pack_types(nuclei: Nuclei) -> bytes:
    """Return the ids, class ids and confidences of `nuclei` as compressed records."""
    proposals = np.zeros(len(nuclei), _PROPOSAL_DTYPE)
    for name in ("id", "class_id", "confidence"):
        proposals[name] = nuclei.records[name]
    return zlib.compress(proposals.tobytes(), 1)


def _unpack_types(packed: bytes | None) -> Array:
    return np.frombuffer(zlib.decompress(packed) if packed else b"", _PROPOSAL_DTYPE)


def _format_address_key(address: TileAddress) -> str:
    return format_index_key((address[0], *address[1]))


def _unpack_counts(data: bytes) -> Array:
    return np.frombuffer(data, "<i4").reshape(2, -1)


def _is_not_deleted(nuclei: Nuclei) -> Array:
    return np.asarray(nuclei.records["origin"] != Origin.DELETED)


def _parse_tile_key(key: str) -> TileIndex:
    column, row = parse_index_key(key)
    return column, row


def _sort_row_major(tiles: set[TileIndex]) -> list[TileIndex]:
    return sorted(tiles, key=lambda tile: tile[::-1])
