"""Running a model of classes over a slide, tile by tile, and tracing its map as regions.

Only polygons are retained per tile. They use the model's integer pixel coordinates, so those
of neighbouring tiles share their edges exactly.
"""

import math
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import shapely

from delineo_engine.algorithms.stains.tissue import create_tissue_detector, read_patch
from delineo_engine.algorithms.tracing import trace_regions
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import LimitError, ModelMismatchError
from delineo_engine.core.parallel import get_cpu_count, map_ordered
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.slides.resampling import read_scaled
from delineo_engine.core.slides.shapes import Geometry, extract_polygons
from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.slides.tile_grid import TileGrid, TileIndex
from delineo_engine.models.card import Card, ClassesTask
from delineo_engine.models.inference.rgb_input import denoise_rgb, standardise_rgb
from delineo_engine.models.inference.slide_nuclei import (
    MAX_WORKER_COUNT,
    is_bare_glass,
    validate_slide,
)
from delineo_engine.models.runners.runner import STRIDE_PX, Runner

_TILE_PX = 512
_TISSUE_STEP_UM = 4.0
_MAX_SPECK_AREA_PX = 8
"""A region of at most this area, in model pixels, is discarded."""
_MAX_POLYGON_COUNT = 100_000
_MAX_CORE_SIDE_PX = 8192


def predict_class_probabilities(runner: Runner, rgb: Array, task: ClassesTask) -> Array:
    """Return classes x height x width, for an image at the model's resolution."""
    logits = runner.predict_logits(standardise_rgb(denoise_rgb(rgb, task), task)[None])[0]
    exponentials = np.exp(logits - logits.max(axis=0))
    return np.asarray(exponentials / exponentials.sum(axis=0))


class RegionInference:
    def __init__(
        self,
        slide: Slide,
        card: Card,
        runner: Runner,
        *,
        crf: bool = False,
        tile_px: int = _TILE_PX,
    ) -> None:
        assert isinstance(card.task, ClassesTask)
        validate_slide(slide, card, card.task.mpp)
        self.task = card.task
        self._slide, self._runner, self._crf = slide, runner, card.crf if crf else None
        self._step_xy = np.array(_compute_step_xy(slide, card.name, card.task))
        self._size_wh = np.ceil(slide.size_wh / self._step_xy - 1e-6).astype(int)
        self._detector = create_tissue_detector(slide)
        window_px = card.window_px or 0
        self._tile_px = max(tile_px, 2 * window_px)
        self._halo_px = STRIDE_PX * max(2, window_px // 4 // STRIDE_PX)

    def segment_regions(
        self, area: Geometry, on_progress: ProgressCallback
    ) -> dict[str, list[Geometry]]:
        """The regions of each class but the first, within `area`, in level-0 pixels."""
        width, height = self._step_xy * self._tile_px
        tiles = TileGrid((width, height)).list_tiles_in_area(area)
        polygons: dict[int, list[Geometry]] = defaultdict(list)
        self._runner.announce_work(len(tiles) * int(self._size_wh.clip(max=self._tile_px).prod()))
        workers = min(get_cpu_count(), MAX_WORKER_COUNT)
        pool = ThreadPoolExecutor(workers)
        try:
            for done, tile_polygons in enumerate(
                map_ordered(pool, self._segment_tile, tiles, workers), 1
            ):
                for class_index, polygon in tile_polygons:
                    polygons[class_index].append(polygon)
                if sum(map(len, polygons.values())) > _MAX_POLYGON_COUNT:
                    raise LimitError(
                        f"The model finds over {_MAX_POLYGON_COUNT:,} "
                        "regions. Choose a smaller area.",
                        _MAX_POLYGON_COUNT,
                    )
                on_progress(done / len(tiles))
        finally:
            pool.shutdown(cancel_futures=True)
        names = list(self.task.classes)
        return {
            names[class_index]: self._merge_polygons(polygons[class_index], area)
            for class_index in range(1, len(names))
        }

    def _segment_tile(self, tile: TileIndex) -> list[tuple[int, Geometry]]:
        corner, halo = np.multiply(tile, self._tile_px), self._halo_px
        width, height = size_wh = np.minimum(self._size_wh - corner, self._tile_px)
        min_xy, max_xy = corner * self._step_xy, (corner + size_wh) * self._step_xy
        if min(size_wh) <= 0 or is_bare_glass(self._slide, min_xy, max_xy):
            return []
        (x, y), (dx, dy) = (corner - halo) * self._step_xy, self._step_xy
        input_width, high = (math.ceil(side / STRIDE_PX) * STRIDE_PX + 2 * halo for side in size_wh)
        rgb = read_scaled(self._slide, (x, y), (dx, dy), (input_width, high))
        probabilities = predict_class_probabilities(self._runner, rgb, self.task)
        if self._crf:
            from delineo_engine.algorithms.crf.refinement import refine_probabilities

            class_indices = refine_probabilities(rgb, probabilities, weights=self._crf)
        else:
            class_indices = probabilities.argmax(axis=0)
        class_map = class_indices[halo : halo + height, halo : halo + width]
        return trace_regions(class_map * self._detect_valid_pixels(min_xy, max_xy), tuple(corner))

    def _detect_valid_pixels(self, min_xy: Array, max_xy: Array) -> Array:
        """No class lies in marker ink, and no Gleason pattern on glass.

        Other classes, such as fat or lumen, may be as clear as glass.
        """
        if self._detector is None:
            return np.array(True)
        patch = read_patch(self._slide, (*min_xy, *max_xy), _TISSUE_STEP_UM)
        if self.task.gleason:
            mask = self._detector.detect_tissue(patch.rgb, patch.step_um)
        else:
            mask = ~self._detector.detect_ink_strokes(patch.rgb, patch.step_um)
        x, y = (
            np.arange(low + step / 2, high, step)
            for low, high, step in zip(min_xy, max_xy, self._step_xy, strict=True)
        )
        return patch.sample_mask(mask, x[None], y[:, None])

    def _merge_polygons(self, polygons: list[Geometry], area: Geometry) -> list[Geometry]:
        merged = extract_polygons(shapely.disjoint_subset_union_all(polygons))
        scaled = (
            shapely.transform(each, lambda xy: (xy * self._step_xy).round(2))
            for each in merged
            if each.area > _MAX_SPECK_AREA_PX
        )
        return [part for each in scaled for part in extract_polygons(each & area)]


def _compute_step_xy(slide: Slide, name: str, task: ClassesTask) -> tuple[float, float]:
    """Return the size of one model pixel, in level-0 pixels."""
    if task.mpp is not None:
        x, y = slide.require_mpp_xy()
        return task.mpp / x, task.mpp / y
    assert task.short_side_px is not None
    short, long = sorted(slide.size_wh)
    if long > min(_MAX_CORE_SIDE_PX, 1.5 * short):
        raise ModelMismatchError(
            f"'{name}' takes its scale from an image of one microarray core, and this image is "
            "{:,} x {:,}. For slides, train it with card.task.mpp.".format(*slide.size_wh)
        )
    return short / task.short_side_px, short / task.short_side_px
