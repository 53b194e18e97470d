"""A slide: a pyramid of tiles, read by region through one cache."""

import hashlib
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Literal, Protocol

import numpy as np
from cachetools import LRUCache

from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.errors import DelineoError, LimitError, MissingPixelSizeError
from delineo_engine.core.slides.channels import Channel

MAX_SIDE_PX = 500_000
PLAUSIBLE_MPP_RANGE = (0.05, 40.0)
"""From oil immersion to a scanner's coarsest level. A printer's 600 dpi, 42 microns, is outside."""
_MIN_FLUORESCENCE_MPP = 0.01
_MAX_GREY_MPP = 5000.0
"""Radiographs and ultrasound. Only a user's value counts: a file's is usually a screen's dpi."""

_tile_cache: LRUCache[tuple[object, int, int, int], Array] = LRUCache(
    128 * 2**20, getsizeof=lambda tile: tile.nbytes
)
_tile_cache_lock = threading.Lock()


class DamagedTileError(DelineoError):
    """A tile cannot be decoded. Callers must not treat it as background."""


@dataclass(frozen=True)
class PyramidLevel:
    size_wh: tuple[int, int]
    tile_wh: tuple[int, int]
    downsample: float

    @classmethod
    def from_sizes(
        cls, finest_wh: tuple[int, int], size_wh: tuple[int, int], tile_wh: tuple[int, int]
    ) -> "PyramidLevel":
        ratio = (finest_wh[0] / size_wh[0] + finest_wh[1] / size_wh[1]) / 2
        # Writers downsample by an integer and round the size, so recover that integer.
        is_integer_ratio = abs(finest_wh[0] / max(round(ratio), 1) - size_wh[0]) <= 1
        return cls(size_wh, tile_wh, round(ratio) if is_integer_ratio else ratio)


class TileSource(Protocol):
    """The interface that each slide format implements."""

    def read_tile(self, level: int, column: int, row: int) -> Array:
        """Height x width x channels, as stored. Raises DamagedTile. Called from many threads."""


@dataclass(frozen=True)
class StackedTileSource:
    """All channels, from one source for each."""

    sources: Sequence[TileSource]

    def read_tile(self, level: int, column: int, row: int) -> Array:
        return np.dstack([source.read_tile(level, column, row) for source in self.sources])


@dataclass(frozen=True, eq=False)
class Slide:
    kind: ClassVar[Literal["slide"]] = "slide"

    source: Path
    fingerprint: str
    levels: tuple[PyramidLevel, ...]
    tiles: TileSource
    channel_count: int = 3
    dtype: np.dtype[np.generic] = field(default_factory=lambda: np.dtype(np.uint8))
    stated_mpp_xy: tuple[float, float] | None = None
    """The file's pixel size in microns, even if it is implausible."""
    user_mpp: float | None = None
    """The user's pixel size in microns, which overrides the file's."""
    objective_power: float | None = None
    bounds_origin_xy: tuple[int, int] = (0, 0)
    """The top left of the scanned area, which is the origin of QuPath's coordinates."""
    description: str = ""
    notes: tuple[str, ...] = ()
    named_channels: tuple[Channel, ...] = ()
    """One for each channel of a fluorescence image. Empty for RGB and for plain grey."""
    channel_tiles: tuple[TileSource, ...] = ()
    """The source of each of `named_channels`."""
    icc_profile: bytes | None = field(default=None, repr=False)
    image_name: str = ""
    """Set if the file holds several images."""
    is_auxiliary: bool = False
    """An overview, label or thumbnail beside the file's scans."""
    orientation: int = 1
    """The EXIF Orientation value. `open_slides` returns pixels to which it has been applied."""
    ignored_orientation: int = 1
    """The EXIF Orientation value of a slide that is shown as stored, for a legacy case."""
    legacy_fingerprint: str | None = None
    """Identifies the different pixel grid that project formats 1 and 2 used for this file."""
    cache_key: object = field(default_factory=object, repr=False)
    """Not the fingerprint: two files can differ only in bytes that it does not sample."""

    def __post_init__(self) -> None:
        if max(self.size_wh) > MAX_SIDE_PX:
            raise LimitError(
                f"The slide is {self.size_wh[0]:,} x {self.size_wh[1]:,} pixels, "
                f"and the limit is {MAX_SIDE_PX:,} a side.",
                MAX_SIDE_PX,
            )

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.levels[0].size_wh

    @property
    def name(self) -> str:
        return f"{self.source.name} ({self.image_name})" if self.image_name else self.source.name

    @property
    def is_rgb(self) -> bool:
        return self.channel_count == 3 and not self.named_channels

    @property
    def bounds(self) -> Bounds:
        return (0, 0, *self.size_wh)

    @property
    def mpp_xy(self) -> tuple[float, float] | None:
        """Microns per level-0 pixel, or None if there is no plausible value."""
        if self.user_mpp is not None:
            return self.user_mpp, self.user_mpp
        is_plausible = self.stated_mpp_xy and all(map(self._is_microscopic, self.stated_mpp_xy))
        return self.stated_mpp_xy if is_plausible else None

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.notes if self.mpp_xy else (*self.notes, self._format_missing_mpp_reason())

    def with_mpp(self, mpp: float | None) -> "Slide":
        if mpp is None:
            return self
        is_valid = self._is_microscopic(mpp) or (
            PLAUSIBLE_MPP_RANGE[1] < mpp <= _MAX_GREY_MPP and self._is_greyscale()
        )
        return replace(self, user_mpp=mpp if is_valid else validate_mpp(mpp))

    def select_channel(self, index: int) -> "Slide":
        """One of `named_channels` as a slide, which decodes no other. A grey slide is its own."""
        if self.channel_count == 1:
            return self
        return replace(
            self,
            tiles=self.channel_tiles[index],
            channel_count=1,
            named_channels=(self.named_channels[index],),
            channel_tiles=(self.channel_tiles[index],),
            cache_key=(self.cache_key, index),
        )

    def require_mpp_xy(self) -> tuple[float, float]:
        if self.mpp_xy is None:
            raise MissingPixelSizeError(self._format_missing_mpp_reason())
        return self.mpp_xy

    def select_level(self, downsample: float) -> int:
        """Return the index of the coarsest level that is at least as fine as `downsample`."""
        return max(sum(level.downsample <= downsample * 1.01 for level in self.levels) - 1, 0)

    def read_region(self, level: int, x: int, y: int, width: int, height: int) -> Array:
        """Read height x width x channels. The region is in pixels of `level`, and inside it."""
        tile_w, tile_h = self.levels[level].tile_wh
        region = np.empty((height, width, self.channel_count), self.dtype)
        for row in range(y // tile_h, math.ceil((y + height) / tile_h)):
            for column in range(x // tile_w, math.ceil((x + width) / tile_w)):
                left, top = column * tile_w - x, row * tile_h - y
                part = self._read_cached_tile(level, column, row)[
                    max(-top, 0) : height - top, max(-left, 0) : width - left
                ]
                top, left = max(top, 0), max(left, 0)
                region[top : top + part.shape[0], left : left + part.shape[1]] = part
        return region

    def _read_cached_tile(self, level: int, column: int, row: int) -> Array:
        key = (self.cache_key, level, column, row)
        with _tile_cache_lock:
            tile = _tile_cache.get(key)
        if tile is None:
            try:
                tile = self.tiles.read_tile(level, column, row)
            except DamagedTileError as error:
                (tile_w, tile_h), scale = self.levels[level].tile_wh, self.levels[level].downsample
                raise DamagedTileError(
                    f"The image is damaged near x={column * tile_w * scale:.0f}, "
                    f"y={row * tile_h * scale:.0f} ({error}). Copy or scan it again."
                ) from error
            if tile.nbytes < _tile_cache.maxsize:
                with _tile_cache_lock:
                    _tile_cache[key] = tile
        return tile

    def _is_microscopic(self, mpp: float) -> bool:
        minimum = _MIN_FLUORESCENCE_MPP if self.named_channels else PLAUSIBLE_MPP_RANGE[0]
        return minimum <= mpp <= PLAUSIBLE_MPP_RANGE[1]

    def _is_greyscale(self) -> bool:
        """Ultrasound is often saved as RGB, with coloured text or Doppler on a dark frame."""
        if not self.is_rgb:
            return self.channel_count == 1
        pixels = sample_pixels(self).astype(float)
        grey_fraction = np.mean(np.ptp(pixels, axis=1) <= 8)
        return bool(grey_fraction == 1 or (grey_fraction > 0.7 and np.median(pixels) < 160))

    def _format_missing_mpp_reason(self) -> str:
        if self.stated_mpp_xy is None:
            return "The pixel size is unknown: the file does not state it."
        stated = self.stated_mpp_xy[0]
        return f"The stated pixel size, {stated:.4g} microns, is not plausible for a slide."


def derive_fingerprint(file_fingerprint: str, part: object) -> str:
    """Identifies one of a file's images. Projects store it, so it must never change."""
    return hashlib.sha256(f"{file_fingerprint}:{part}".encode()).hexdigest()[:32]


def format_plane_notes(plane_count: int) -> tuple[str, ...]:
    """For a file with several focal planes or time points."""
    return (f"Only the first of {plane_count} planes is shown.",) * (plane_count > 1)


def sample_pixels(slide: Slide, stride: int = 4) -> Array:
    """Sample pixels x channels from a 5 x 5 grid of patches in the coarsest level."""
    index = len(slide.levels) - 1
    width, height = slide.levels[index].size_wh
    patch_w, patch_h = (min(math.ceil(side / 5), 256) for side in (width, height))
    patches = []
    for y in np.linspace(0, height - patch_h, 5).astype(int):
        for x in np.linspace(0, width - patch_w, 5).astype(int):
            try:
                patches.append(slide.read_region(index, x, y, patch_w, patch_h)[::stride, ::stride])
            except DamagedTileError:
                continue  # A read that requires these pixels raises the error.
    if not patches:
        slide.read_region(index, 0, 0, patch_w, patch_h)
    return np.concatenate(patches).reshape(-1, slide.channel_count)


def validate_mpp(mpp: float) -> float:
    if not _is_plausible(mpp):
        raise DelineoError(
            f"A pixel size of {mpp:g} microns is not plausible for a slide. Expected "
            f"{PLAUSIBLE_MPP_RANGE[0]:g} to {PLAUSIBLE_MPP_RANGE[1]:g}: "
            "about 0.25 at 40x and 0.5 at 20x."
        )
    return mpp


def _is_plausible(mpp: float) -> bool:
    return PLAUSIBLE_MPP_RANGE[0] <= mpp <= PLAUSIBLE_MPP_RANGE[1]
