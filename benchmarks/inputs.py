"""Large inputs that are quick to make."""

import itertools
from pathlib import Path

import imagecodecs
import numpy as np
import shapely
import tifffile
from PIL import Image

from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.tile_grid import TileGrid
from delineo_engine.storage.run_settings import RunSettings
from delineo_engine.storage.slide_annotation import SlideAnnotation
from timing import SHARED_DATA

_TILE_PX = 512
_NUCLEUS_EVERY_PX = 40


def write_slide(path: Path, side_px: int, seed: int = 0) -> Path:
    """A JPEG pyramid at 0.25 microns, of real tissue tiles in random order. Each is stored once."""
    files = sorted(SHARED_DATA.glob("nuclei/consep/images/*"))[:16]
    images = (np.asarray(Image.open(file).convert("RGB")) for file in files)
    tiles = [imagecodecs.jpeg8_encode(rgb[:_TILE_PX, :_TILE_PX].copy(), 75) for rgb in images]
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for level in range((side_px // _TILE_PX).bit_length()):
            side = side_px >> level
            tiff.write(
                itertools.repeat(b"\0", (-(-side // _TILE_PX)) ** 2),
                shape=(side, side, 3),
                dtype="uint8",
                tile=(_TILE_PX, _TILE_PX),
                compression="jpeg",
                subfiletype=int(level > 0),
                resolution=(40_000 >> level, 40_000 >> level),
                resolutionunit="centimeter",
                metadata=None,
            )
    sizes, rng = np.array([len(tile) for tile in tiles]), np.random.default_rng(seed)
    starts = path.stat().st_size + np.cumsum(sizes) - sizes
    with path.open("ab") as file:
        file.writelines(tiles)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for page in tiff.pages:
            chosen = rng.integers(len(tiles), size=len(page.dataoffsets))
            page.tags["TileOffsets"].overwrite(starts[chosen].tolist(), dtype="Q")
            page.tags["TileByteCounts"].overwrite(sizes[chosen].tolist(), dtype="Q")
    return path


def store_run(annotation: SlideAnnotation, side_px: int) -> int:
    """A model run of evenly spaced nuclei over a square at the slide's corner."""
    grid = TileGrid((1000, 1000))
    centres = np.mgrid[20:1000:_NUCLEUS_EVERY_PX, 20:1000:_NUCLEUS_EVERY_PX].reshape(2, -1).T
    nuclei = Nuclei.from_geometries(shapely.buffer(shapely.points(centres), 12, quad_segs=5))
    settings = {"area": shapely.box(0, 0, side_px, side_px).wkb_hex, "grid": [grid.step_xy, (0, 0)]}
    tiles = grid.list_tiles_in_bounds((0, 0, side_px - 1, side_px - 1))
    with annotation.history.record_step("run"):
        run = annotation.runs.start_run("lattice", "1", 1, RunSettings(**settings))
        for tile in tiles:
            annotation.nuclei.add_run_tile(
                run, tile, nuclei.translate_by(*grid.get_tile_bounds(tile)[:2]), True
            )
    return len(tiles) * len(nuclei)
