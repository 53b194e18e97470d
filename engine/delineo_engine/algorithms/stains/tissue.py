"""Tissue on a bright-field slide, by optical density against the slide's own glass.

Densities, Gleason fractions and model runs all use the `TissueDetector` of their slide.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from delineo_engine.algorithms.stains.ink import InkMasks, detect_ink
from delineo_engine.algorithms.stains.optical_density import (
    Rgb,
    compute_channel_extrema,
    compute_local_fraction,
    compute_local_range,
    compute_optical_density,
    detect_coverage,
    detect_eosin,
    dilate_mask,
    get_window_px,
    select_uniform_pixels,
)
from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.slides.resampling import read_overview, read_scaled
from delineo_engine.core.slides.slide import Slide

_CONTEXT_UM = 100
"""A pixel's result depends on no pixel further away than this."""
_TISSUE_STEP_UM, _GLASS_SMOOTHING_UM = 2, 4
_MAX_DECODED_PIXEL_COUNT = 64_000_000
_SAMPLE_GRID_SIZE, _SAMPLE_SIZE_PX = 8, 128
_MAX_OVERVIEW_PX = 2048
_STRIP_HEIGHT_PX = 256
_NOMINAL_MPP = 0.5
"""Sizes the filter windows where the pixel size is unknown. No measurement uses it."""
_DARK_FIELD_LEVEL = 50
_DEFAULT_BACKGROUND_RGB = (245.0, 245.0, 245.0)
_MIN_THRESHOLD, _MAX_THRESHOLD = 0.009, 0.035
_GLASS_WINDOW_UM, _MAX_GLASS_RANGE = 28, 5
_MAX_GLASS_TINT = 0.05
"""The largest difference in optical density between the channels of glass."""
_MAX_SHADING_DENSITY = 0.1
_MAX_GAP_UM = 12
_SUPPORT_WINDOW_UM, _MIN_SUPPORT_FRACTION = 60, 0.04


@dataclass(frozen=True, eq=False)
class TissueMask:
    mask: Array
    step: float
    """Level-0 pixels to one of the mask's."""


@dataclass(frozen=True, eq=False)
class Patch:
    """Part of a slide, on a pixel grid that is fixed to the slide."""

    rgb: Array
    origin_xy: tuple[float, float]
    step: float
    """Level-0 pixels to one of `rgb`."""
    step_um: float

    def sample_mask(self, mask: Array, x: Array, y: Array) -> Array:
        """The values of `mask`, which has the size of `rgb`, at level-0 positions."""
        rows = ((y - self.origin_xy[1]) // self.step).astype(int).clip(0, mask.shape[0] - 1)
        columns = ((x - self.origin_xy[0]) // self.step).astype(int).clip(0, mask.shape[1] - 1)
        return np.asarray(mask[rows, columns])


@dataclass(frozen=True)
class TissueDetector:
    """Each method takes 8-bit `rgb` whose pixels are `step_um` wide, and returns a boolean mask."""

    background_rgb: Rgb
    min_density: float
    """The optical density, in any channel, above which a pixel is not glass."""

    def detect_tissue(self, rgb: Array, step_um: float) -> Array:
        """Without glass, lumina, ink and debris. Gaps such as those between fibres are closed."""
        density = compute_optical_density(rgb, self.background_rgb)
        ink = detect_ink(rgb, density, step_um)
        max_density = density.max(axis=0)
        absorbing = self._detect_absorbing(rgb, density, step_um)
        # A pixel that tissue only partly covers also exceeds the low threshold.
        neighbour_density = cv2.dilate(max_density, np.ones((3, 3), np.uint8))
        is_partial = dilate_mask(~absorbing, 3) & (max_density < 0.35 * neighbour_density)
        mask = absorbing & ~is_partial & _detect_support(absorbing, ink, step_um)
        if step_um <= _MAX_GAP_UM:
            disc = cv2.getStructuringElement(
                cv2.MORPH_ELLIPSE, (get_window_px(_MAX_GAP_UM, step_um),) * 2
            )
            mask = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, disc) > 0
        return np.asarray(mask & ~ink.strokes)

    def detect_nucleus_sites(self, rgb: Array, step_um: float) -> Array:
        """Where a nucleus may be centred: in or beside tissue, and not in ink."""
        density = compute_optical_density(rgb, self.background_rgb)
        ink = detect_ink(rgb, density, step_um)
        support = _detect_support(self._detect_absorbing(rgb, density, step_um), ink, step_um)
        return np.asarray(support & ~ink.strokes & ~detect_coverage(ink.spots, 3, 0.5))

    def detect_ink_strokes(self, rgb: Array, step_um: float) -> Array:
        return detect_ink(rgb, compute_optical_density(rgb, self.background_rgb), step_um).strokes

    def is_bare_glass(self, rgb: Array, step_um: float) -> bool:
        """Whether all of `rgb` is, which a model can then skip. Pixels may be several microns."""
        absorbing = self._detect_absorbing(
            rgb, compute_optical_density(rgb, self.background_rgb), step_um
        )
        fraction = compute_local_fraction(absorbing, get_window_px(_SUPPORT_WINDOW_UM, step_um))
        return bool(fraction.max() < _MIN_SUPPORT_FRACTION / 2)

    def _detect_absorbing(self, rgb: Array, density: Array, step_um: float) -> Array:
        """Glass under uneven illumination exceeds `min_density`, but is grey and has no texture."""
        max_density = density.max(axis=0)
        window_px = get_window_px(3 * _GLASS_WINDOW_UM, step_um, min_px=7)
        density_range = max_density - density.min(axis=0)
        is_grey = (max_density < _MAX_SHADING_DENSITY) & (density_range < _MIN_THRESHOLD)
        is_shaded = select_uniform_pixels(rgb, is_grey, window_px, _MAX_GLASS_RANGE)
        return np.asarray((max_density > self.min_density) & ~dilate_mask(is_shaded, window_px))


def _detect_support(absorbing: Array, ink: InkMasks, step_um: float) -> Array:
    """Pixels with enough stain around them. Ink dots, dust and their blurred edges are no stain."""
    excluded = dilate_mask(ink.ambiguous, get_window_px(5, step_um)) | ink.strokes
    window_px = get_window_px(_SUPPORT_WINDOW_UM, step_um)
    support = detect_coverage(absorbing & ~excluded, window_px, _MIN_SUPPORT_FRACTION)
    if support.all():
        return support
    return np.asarray(support | ~detect_coverage(~absorbing, window_px, 0.1))


@lru_cache(maxsize=4)
def create_tissue_detector(slide: Slide) -> TissueDetector | None:
    """None for fluorescence, which has no bright background."""
    if not slide.is_rgb:
        return None
    rgb, step_um = _read_sample(slide)
    if np.percentile(compute_channel_extrema(rgb[::2, ::2])[0], 99) < _DARK_FIELD_LEVEL:
        return None
    background_rgb, noise_density = _estimate_background(rgb, step_um)
    density = compute_optical_density(np.ascontiguousarray(rgb[::2, ::2]), background_rgb)
    threshold = max(_MIN_THRESHOLD, noise_density)
    max_density = density.max(axis=0)
    absorbing = max_density > threshold
    if absorbing.any() and detect_eosin(density)[absorbing].mean() > 0.5:
        # Eosin stains all tissue, so a far paler pixel is haze in a lumen. In IHC it is stroma.
        threshold = max(threshold, float(np.percentile(max_density[absorbing], 25)) / 4)
    return TissueDetector(background_rgb, min(threshold, _MAX_THRESHOLD))


def find_tissue(slide: Slide) -> TissueMask | None:
    """Of the whole slide. None for fluorescence, and where there is no tissue."""
    if (detector := create_tissue_detector(slide)) is None:
        return None
    mask = detector.detect_tissue(*_read_overview(slide, _TISSUE_STEP_UM))
    return TissueMask(mask, max(slide.size_wh) / max(mask.shape)) if mask.any() else None


def read_patch(slide: Slide, bounds: Bounds, step_um: float) -> Patch:
    """`bounds` with enough context that a detector's result does not depend on `bounds`.

    A damaged tile is drawn in stripes, and so is never taken for glass.
    """
    mpp = get_filter_mpp(slide)
    step = max(step_um / mpp, 1)
    context_px = math.ceil(_CONTEXT_UM / (step * mpp))
    limit = np.ceil(np.divide(slide.size_wh, step))
    start = np.clip(np.floor(np.divide(bounds[:2], step)) - context_px, 0, limit - 1)
    stop = np.clip(np.ceil(np.divide(bounds[2:], step)) + context_px, start + 1, limit)
    (x, y), (width, height) = (start * step).tolist(), (stop - start).astype(int).tolist()
    rgb = read_scaled(slide, (x, y), (step, step), (width, height), mark_damage=True)
    return Patch(rgb, (x, y), step, step * mpp)


def get_filter_mpp(slide: Slide) -> float:
    return max(slide.mpp_xy) if slide.mpp_xy else _NOMINAL_MPP


def _read_overview(slide: Slide, min_step_um: float) -> tuple[Array, float]:
    """The whole slide, and the width of its pixels in microns."""
    longest_um = max(slide.size_wh) * get_filter_mpp(slide)
    rgb = read_overview(slide, int(np.clip(longest_um / min_step_um, 64, _MAX_OVERVIEW_PX)))
    return rgb, longest_um / max(rgb.shape[:2])


def _read_sample(slide: Slide) -> tuple[Array, float]:
    """The overview, or a mosaic of patches where a large slide has no pyramid to read it from."""
    level = slide.levels[slide.select_level(max(slide.size_wh) / _MAX_OVERVIEW_PX)]
    if math.prod(level.size_wh) <= _MAX_DECODED_PIXEL_COUNT:
        return _read_overview(slide, 1)
    step = max(_TISSUE_STEP_UM / get_filter_mpp(slide), level.downsample)
    xs, ys = (
        np.linspace(0, max(side - step * _SAMPLE_SIZE_PX, 0), _SAMPLE_GRID_SIZE).tolist()
        for side in slide.size_wh
    )
    size_wh = _SAMPLE_SIZE_PX, _SAMPLE_SIZE_PX
    rows = [
        np.hstack([read_scaled(slide, (x, y), (step, step), size_wh, mark_damage=True) for x in xs])
        for y in ys
    ]
    return np.vstack(rows), step * get_filter_mpp(slide)


def _estimate_background(rgb: Array, step_um: float) -> tuple[Rgb, float]:
    """The colour of glass, and the optical density that its noise reaches."""
    smoothed = cv2.blur(rgb, (max(round(_GLASS_SMOOTHING_UM / step_um), 1),) * 2)
    window_px = get_window_px(_GLASS_WINDOW_UM, step_um, min_px=5)
    all_pixels = np.ones(rgb.shape[:2], bool)
    is_uniform = select_uniform_pixels(smoothed, all_pixels, window_px, _MAX_GLASS_RANGE)
    stride = max(max(rgb.shape) // 512, 1)
    pixels, is_uniform = smoothed[::stride, ::stride], is_uniform[::stride, ::stride]
    level, max_level = compute_channel_extrema(pixels)
    tint = np.log10((max_level + 1.0) / (level + 1.0))
    is_candidate = is_uniform & (tint <= _MAX_GLASS_TINT)
    # Scanners fill unscanned areas with pure white, which is brighter than their glass.
    is_white = level >= 253
    is_grey = ~is_white & is_candidate & (level > 215) & (tint < _MAX_GLASS_TINT / 3)
    if is_white.mean() > 0.01 and is_grey.mean() > 0.02:
        wide_range = compute_local_range(smoothed, 3 * window_px)[::stride, ::stride]
        is_brightest = is_grey & (level >= np.percentile(level[is_grey], 75) - _MAX_GLASS_RANGE)
        # Pale stroma is grey and uniform too, but only between its nuclei.
        if (wide_range[is_brightest] <= _MAX_GLASS_RANGE).mean() > 0.25:
            is_candidate, level = is_grey, np.where(is_white, 0, level)
    is_candidate &= level >= 0.95 * np.percentile(level, 99)
    if is_candidate.mean() < 0.001:
        return _estimate_background_without_glass(rgb, step_um), _MIN_THRESHOLD
    brightest = np.percentile(level[is_candidate], 90)
    glass = rgb[::stride, ::stride][is_candidate & (level >= brightest - _MAX_GLASS_RANGE)]
    red, green, blue = np.median(glass, axis=0).tolist()
    density = compute_optical_density(glass[None], (red, green, blue)).max(axis=0)
    return (red, green, blue), 1.5 * float(np.percentile(density, 95))


def _estimate_background_without_glass(rgb: Array, step_um: float) -> Rgb:
    """A field with no wide area of glass is full of tissue, unless it holds nothing but ink."""
    red, green, blue = (float(np.percentile(rgb[::2, ::2, channel], 75)) for channel in range(3))
    if min(red, green, blue) > 150 and _contains_only_ink(rgb, (red, green, blue), step_um):
        return red, green, blue
    return _DEFAULT_BACKGROUND_RGB


def _contains_only_ink(rgb: Array, background_rgb: Rgb, step_um: float) -> bool:
    """Scans `rgb` in strips, and returns as soon as 0.5% of its pixels are found to be stained."""
    context_px = get_window_px(_CONTEXT_UM, step_um)
    has_ink, stained_count = False, 0
    for y in range(0, len(rgb), _STRIP_HEIGHT_PX):
        top = max(y - context_px, 0)
        strip = rgb[top : y + _STRIP_HEIGHT_PX + context_px]
        density = compute_optical_density(strip, background_rgb)
        ink = detect_ink(strip, density, step_um)
        excluded = dilate_mask(ink.ambiguous, get_window_px(5, step_um))
        is_stained = (density.max(axis=0) > _MAX_THRESHOLD) & ~excluded
        rows = slice(y - top, y - top + _STRIP_HEIGHT_PX)
        has_ink |= bool(excluded[rows].any())
        stained_count += int(np.count_nonzero(is_stained[rows]))
        if stained_count >= 0.005 * math.prod(rgb.shape[:2]):
            return False
    return has_ink
