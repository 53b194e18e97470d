"""Running a nuclei model over a slide, tile by tile.

The network's maps are stitched into one mosaic, in which every pixel has a single value,
before any outline is traced. Each outline tile includes a margin of that mosaic, so two
neighbours trace a nucleus on their border identically, and the one that holds its centre keeps it.
Outline tiles are shifted up and left by that margin, and so need only maps that are already made.
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np

from delineo_engine.algorithms.stains.tissue import create_tissue_detector, read_patch
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import ModelMismatchError
from delineo_engine.core.parallel import get_cpu_count, map_ordered
from delineo_engine.core.slides.nuclei import NO_NUCLEI, Nuclei
from delineo_engine.core.slides.resampling import read_scaled
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.core.slides.slide import DamagedTileError, Slide, sample_pixels
from delineo_engine.core.slides.tile_grid import TileGrid, TileIndex
from delineo_engine.models.card import Card, NucleiTask
from delineo_engine.models.inference import nuclei_maps
from delineo_engine.models.runners.runner import STRIDE_PX, Runner

TILE_PX = 1024
_HALO_PX = 64
"""Context that the network sees around a tile."""
_MARGIN_PX = 64
"""The largest radius of a nucleus: 25 microns at the shipped model's resolution."""
MAX_WORKER_COUNT = 6
"""Each worker uses over 100 MB, and the total must fit a low-memory laptop."""
_MIN_GREY_CONTRAST = 20
_SITE_STEP_UM = 1.0
_GLASS_STEP_UM = 4.0

TileResult = tuple[TileIndex, Nuclei | DamagedTileError]
"""A tile that touches a damaged part of the slide has that error in place of its nuclei."""


def require_nuclei_task(slide: Slide, card: Card) -> NucleiTask:
    """Return `card.task`, or raise ModelMismatchError if the model does not suit `slide`."""
    task = card.task
    if task.kind == "classes":
        raise ModelMismatchError(f"'{card.name}' outlines regions, not nuclei.")
    if not isinstance(task, NucleiTask):
        raise ModelMismatchError(card.describe_mismatch("slide"))
    validate_slide(slide, card, task.mpp)
    return task


def validate_slide(slide: Slide, card: Card, model_mpp: float | None) -> None:
    """Require bright-field colour, and a pixel size of at most twice `model_mpp`."""
    if slide.named_channels:
        names = ", ".join(channel.name for channel in slide.named_channels)
        raise ModelMismatchError(
            f"'{card.name}' is for bright-field {card.task.modality}, and this image has "
            f"fluorescence channels ({names})."
        )
    pixels = sample_pixels(slide).astype(np.int32)
    is_grey = np.ptp(pixels, axis=1).max() <= 2 and np.ptp(pixels) > _MIN_GREY_CONTRAST
    is_dark = slide.dtype == np.uint8 and np.percentile(pixels.min(axis=1), 95) < 50
    if slide.channel_count == 1 or is_grey or is_dark:
        raise ModelMismatchError(
            f"'{card.name}' is for bright-field {card.task.modality}, and this image "
            f"{'is dark, like fluorescence' if is_dark else 'has no colour'}."
        )
    if model_mpp and (mpp := max(slide.require_mpp_xy())) > 2 * model_mpp:
        raise ModelMismatchError(
            f"'{card.name}' needs {2 * model_mpp:g} microns a pixel or finer, and this image has "
            f"{mpp:.3g}. Use a scan at 20x or 40x."
        )


class NucleiInference:
    def __init__(
        self, slide: Slide, card: Card, runner: Runner, *, crf: bool = False, tile_px: int = TILE_PX
    ) -> None:
        self.task = require_nuclei_task(slide, card)
        self._slide, self._runner, self._tile_px = slide, runner, tile_px
        self._crf = card.crf if crf else None
        x, y = self._step_xy = tuple(self.task.mpp / mpp for mpp in slide.require_mpp_xy())
        self._size_wh = math.ceil(slide.size_wh[0] / x), math.ceil(slide.size_wh[1] / y)
        self.grid = TileGrid((x * tile_px, y * tile_px), (-x * _MARGIN_PX, -y * _MARGIN_PX))

    def list_tiles(self, area: Geometry) -> list[TileIndex]:
        return self.grid.list_tiles_in_area(area)

    def segment_tiles(self, tiles: list[TileIndex]) -> Iterator[TileResult]:
        """The nuclei of each of `tiles`, row by row, in level-0 pixels.

        If the model gives types, each one's class is its type, counted from 1.
        """
        width, height = np.minimum(self._size_wh, self._tile_px).tolist()
        self._runner.announce_work(len(tiles) * width * height)
        workers = min(get_cpu_count(), MAX_WORKER_COUNT)
        cv2.setNumThreads(1)
        create_tissue_detector(self._slide)  # Cached here, or each worker thread would compute it.
        pool = ThreadPoolExecutor(workers)
        try:
            yield from map_ordered(
                pool, self._trace_window, self._iter_windows(pool, set(tiles), workers), 4 * workers
            )
        finally:
            pool.shutdown(cancel_futures=True)

    def collect_nuclei(self, tiles: list[TileIndex]) -> Nuclei:
        """Return all nuclei of `tiles` in memory. Raise if any tile is damaged."""
        batches = []
        for _, result in self.segment_tiles(tiles):
            if isinstance(result, DamagedTileError):
                raise result
            batches.append(result)
        return Nuclei.concatenate_batches(batches)

    def predict_tile(self, tile: TileIndex) -> Array:
        """Return the uint8 maps of one unshifted tile: zero on glass and outside the slide."""
        maps = np.zeros((self.task.output_channels, self._tile_px, self._tile_px), np.uint8)
        corner = np.multiply(tile, self._tile_px)
        width, height = size_wh = np.minimum(self._size_wh - corner, self._tile_px)
        if min(size_wh) <= 0 or is_bare_glass(
            self._slide, corner * self._step_xy, (corner + size_wh) * self._step_xy
        ):
            return maps
        rgb = self._read_rgb(corner - _HALO_PX, -(-size_wh // STRIDE_PX) * STRIDE_PX + 2 * _HALO_PX)
        predicted_maps = nuclei_maps.predict_maps(self._runner, rgb, self.task)
        if self._crf:
            from delineo_engine.algorithms.crf.refinement import refine_probabilities

            probabilities = nuclei_maps.compute_class_probabilities(predicted_maps[0], self.task)
            inside = refine_probabilities(rgb, probabilities, weights=self._crf) > 0
            below = int(nuclei_maps.to_byte_threshold(self.task.threshold))
            predicted_maps[0] = np.where(
                inside, predicted_maps[0].clip(min=below + 1), predicted_maps[0].clip(max=below)
            )
        maps[:, :height, :width] = predicted_maps[:, _HALO_PX:, _HALO_PX:][:, :height, :width]
        return maps

    def _iter_windows(
        self, pool: ThreadPoolExecutor, tiles: set[TileIndex], workers: int
    ) -> Iterator[tuple[TileIndex, Array | DamagedTileError]]:
        """Each tile's maps with the strips above and to the left. Only such strips are kept."""
        needed = {(max(c - i, 0), max(r - j, 0)) for c, r in tiles for i in (0, 1) for j in (0, 1)}
        order = sorted(needed, key=lambda tile: tile[::-1])
        strip = 2 * _MARGIN_PX
        above: dict[TileIndex, Array] = {}
        left: dict[TileIndex, Array] = {}
        damage: dict[TileIndex, DamagedTileError] = {}

        def predict_or_record_damage(tile: TileIndex) -> Array:
            try:
                return self.predict_tile(tile)
            except DamagedTileError as error:
                damage.update({(tile[0] + i, tile[1] + j): error for i in (0, 1) for j in (0, 1)})
                return np.zeros((self.task.output_channels, self._tile_px, self._tile_px), np.uint8)

        results = map_ordered(pool, predict_or_record_damage, order, 2 * workers)
        for (column, row), maps in zip(order, results, strict=True):
            window = np.zeros(
                (self.task.output_channels, strip + self._tile_px, strip + self._tile_px), np.uint8
            )
            window[:, strip:, strip:] = maps
            window[:, strip:, :strip] = left.pop((column, row), 0)
            window[:, :strip] = above.pop((column, row), 0)
            left = {(column + 1, row): maps[:, :, -strip:]}
            if (column, row + 1) in tiles:
                above[column, row + 1] = window[:, -strip:].copy()
            if (column, row) in tiles:
                yield (column, row), damage.get((column, row), window)

    def _trace_window(self, item: tuple[TileIndex, Array | DamagedTileError]) -> TileResult:
        tile, window = item
        if isinstance(window, DamagedTileError):
            return tile, window
        if not window.any():
            return tile, NO_NUCLEI
        nuclei = nuclei_maps.trace_nuclei(window, self.task)
        xy = (nuclei.xy + np.multiply(tile, self._tile_px) - 2 * _MARGIN_PX) * self._step_xy
        nuclei = replace(nuclei, xy=xy.clip(0, self._slide.size_wh).round(2))
        nuclei = nuclei.select_by_mask(self._is_in_tissue(nuclei))
        is_in_tile = (self.grid.locate_points(nuclei.centres) == tile).all(axis=1)
        if not self._runner.classifier:
            return tile, nuclei.select_by_mask(is_in_tile)
        from delineo_engine.models.nucleus_types.features import classify_nuclei

        nuclei = nuclei.replace_fields(
            id=np.arange(len(nuclei))
        )  # Those in the margin are neighbours.
        tile_nuclei = nuclei.select_by_mask(is_in_tile)
        with_types = classify_nuclei(
            self._runner.classifier, self._slide, tile_nuclei, nuclei.select_by_bounds
        )
        confidence = np.minimum(tile_nuclei.records["confidence"], with_types.records["confidence"])
        return tile, with_types.replace_fields(confidence=confidence)

    def _read_rgb(self, corner: Array, size_wh: Array) -> Array:
        (x, y), (dx, dy), (width, height) = corner, self._step_xy, size_wh
        return read_scaled(self._slide, (x * dx, y * dy), (dx, dy), (int(width), int(height)))

    def _is_in_tissue(self, nuclei: Nuclei) -> Array:
        """False for each detection that is centred on bare glass or in marker ink."""
        detector = create_tissue_detector(self._slide)
        if detector is None or not len(nuclei):
            return np.ones(len(nuclei), bool)
        centres = nuclei.centres
        patch = read_patch(self._slide, (*centres.min(axis=0), *centres.max(axis=0)), _SITE_STEP_UM)
        sites = detector.detect_nucleus_sites(patch.rgb, patch.step_um)
        return patch.sample_mask(sites, centres[:, 0], centres[:, 1])


def is_bare_glass(slide: Slide, min_xy: Array, max_xy: Array) -> bool:
    """Test a level-0 box, reading a coarse pyramid level to save decoding."""
    if (detector := create_tissue_detector(slide)) is None:
        return False
    patch = read_patch(slide, (*min_xy, *max_xy), _GLASS_STEP_UM)
    return detector.is_bare_glass(patch.rgb, patch.step_um)
