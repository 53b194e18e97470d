"""The EXIF and TIFF Orientation tag: a slide's stored pixels, flipped and rotated upright."""

from dataclasses import replace

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.slide import PyramidLevel, Slide, derive_fingerprint

_TILE_PX = 512
_TRANSFORMS = {
    2: (True, False, False),
    3: (True, True, False),
    4: (False, True, False),
    5: (False, False, True),
    6: (False, True, True),
    7: (True, True, True),
    8: (True, False, True),
}
"""By tag value: reverse the stored columns, reverse the stored rows, and then transpose."""


def parse_orientation(tag_value: object) -> int:
    """Cameras write 0 and other undefined values, which viewers treat as 1."""
    return int(tag_value) if isinstance(tag_value, int) and tag_value in _TRANSFORMS else 1


def derive_upright_fingerprint(file_fingerprint: str) -> str:
    """Annotations on the stored and on the upright pixel grid must never share a case."""
    return derive_fingerprint(file_fingerprint, "upright")


def compute_stored_to_upright(stored_wh: tuple[int, int], orientation: int) -> Array:
    """The 3 x 3 affine matrix for (x, y, 1), with zero at the first pixel's corner."""
    flip_x, flip_y, transpose = _TRANSFORMS[orientation]
    matrix = np.diag([-1.0 if flip_x else 1, -1.0 if flip_y else 1, 1])
    matrix[:2, 2] = np.multiply(stored_wh, (flip_x, flip_y))
    return matrix[[1, 0, 2]] if transpose else matrix


def apply_orientation(stored: Slide) -> Slide:
    """`stored` has one level if its `orientation` is not 1."""
    if stored.orientation == 1:
        return stored
    width, height = stored.size_wh
    mpp_xy = stored.stated_mpp_xy
    if _TRANSFORMS[stored.orientation][2]:
        width, height, mpp_xy = height, width, mpp_xy and (mpp_xy[1], mpp_xy[0])
    return replace(
        stored,
        fingerprint=derive_upright_fingerprint(stored.fingerprint),
        legacy_fingerprint=stored.fingerprint,
        levels=(PyramidLevel((width, height), (_TILE_PX, _TILE_PX), 1),),
        tiles=_UprightTiles(stored),
        channel_tiles=tuple(
            _UprightTiles(stored.select_channel(index))
            for index in range(len(stored.named_channels))
        ),
        stated_mpp_xy=mpp_xy,
        cache_key=object(),
    )


class _UprightTiles:
    def __init__(self, stored: Slide) -> None:
        self._stored = stored

    def read_tile(self, level: int, column: int, row: int) -> Array:
        flip_x, flip_y, transpose = _TRANSFORMS[self._stored.orientation]
        x, y = column * _TILE_PX, row * _TILE_PX
        if transpose:
            x, y = y, x
        full_width, full_height = self._stored.size_wh
        width, height = min(_TILE_PX, full_width - x), min(_TILE_PX, full_height - y)
        x, y = full_width - x - width if flip_x else x, full_height - y - height if flip_y else y
        tile = self._stored.read_region(0, x, y, width, height)
        tile = tile[:: -1 if flip_y else 1, :: -1 if flip_x else 1]
        return tile.swapaxes(0, 1) if transpose else tile
