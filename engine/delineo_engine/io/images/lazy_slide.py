"""A slide that holds no file handle or tile offset table until its first read."""

import threading
from dataclasses import dataclass, replace
from pathlib import Path

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import InvalidFileError
from delineo_engine.core.slides.slide import Slide
from delineo_engine.io.images.open_slide import open_slides


def to_lazy_slide(slide: Slide) -> Slide:
    lazy = _LazySlide(slide.source.absolute(), slide.fingerprint)
    channel_tiles = tuple(_LazyTiles(lazy, index) for index in range(len(slide.channel_tiles)))
    return replace(slide, tiles=_LazyTiles(lazy), channel_tiles=channel_tiles)


class _LazySlide:
    def __init__(self, path: Path, fingerprint: str) -> None:
        self._path, self._fingerprint = path, fingerprint
        self._lock = threading.Lock()
        self._slide: Slide | None = None

    def get_slide(self) -> Slide:
        with self._lock:
            if self._slide is None:
                slides = {slide.fingerprint: slide for slide in open_slides(self._path)}
                if self._fingerprint not in slides:
                    raise InvalidFileError(
                        f"Another image has taken the place of {self._path.name}.", self._path
                    )
                self._slide = slides[self._fingerprint]
            return self._slide


@dataclass(frozen=True)
class _LazyTiles:
    lazy: _LazySlide
    channel_index: int | None = None

    def read_tile(self, level: int, column: int, row: int) -> Array:
        slide = self.lazy.get_slide()
        index = self.channel_index
        tiles = slide.tiles if index is None else slide.channel_tiles[index]
        return tiles.read_tile(level, column, row)
