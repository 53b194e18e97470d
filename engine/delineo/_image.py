"""Slides and volumes, from files or from arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from delineo._errors import append_api_advice
from delineo._lazy import TILE_PX, create_lazy_array
from delineo_engine.core.arrays import Array
from delineo_engine.core.volumes.geometry import POSITION_TOLERANCE_MM
from delineo_engine.core.volumes.slice_numbers import get_slice_numbers
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.services import images
from delineo_engine.services.array_images import check_array_size, create_slide, create_volume

if TYPE_CHECKING:
    from delineo_engine.core.slides.slide import Slide

PathName = str | PathLike[str]


@dataclass(frozen=True, eq=False)
class Image:
    """A slide or a volume. Its pixels are read only when they are needed."""

    engine: images.Image
    """The engine's own object, which is no part of the API."""
    path: Path | None = None
    """None for an array."""
    is_placed: bool = True
    """False for a volume without patient coordinates, whose masks cannot be written to a file."""

    def __repr__(self) -> str:
        """Without the path, which may name a patient."""
        return f"<Delineo {self.kind} of shape {self.shape}>"

    @property
    def kind(self) -> Literal["slide", "volume"]:
        return "volume" if isinstance(self.engine, Volume) else "slide"

    @property
    def shape(self) -> tuple[int, ...]:
        """Rows and columns, or slices, rows and columns. Colour is not counted."""
        return self.engine.shape if isinstance(self.engine, Volume) else self.engine.size_wh[::-1]

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """For each axis of `shape`, in `unit`. Of uneven slices it gives the median gap."""
        if isinstance(self.engine, Volume):
            return self.engine.geometry.typical_spacing_zyx if self.engine.geometry else None
        return self.engine.mpp_xy[::-1] if self.engine.mpp_xy else None

    @property
    def unit(self) -> str:
        return "mm" if self.kind == "volume" else "µm"

    @property
    def modality(self) -> str | None:
        """A volume's DICOM code, such as CT or MR, where it is known."""
        return self.engine.modality if isinstance(self.engine, Volume) else None

    @property
    def channel_names(self) -> tuple[str, ...]:
        """Of a fluorescence slide, in the order of its last axis. Empty for any other image."""
        if isinstance(self.engine, Volume):
            return ()
        return tuple(channel.name for channel in self.engine.named_channels)

    @property
    def slice_numbers(self) -> tuple[int, ...] | None:
        """For each of a volume's slices, the number that a PACS and the window show."""
        return tuple(get_slice_numbers(self.engine)) if isinstance(self.engine, Volume) else None

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.engine.warnings

    def with_mpp(self, mpp: float | None) -> Image:
        """Return a copy with `mpp` microns per pixel. A volume is returned unchanged."""
        if isinstance(self.engine, Volume):
            return self
        return replace(self, engine=self.engine.with_mpp(mpp))

    def shares_grid_with(self, other: Image) -> bool:
        """Return whether both images have the same grid. For an array, compare only the shape."""
        first, second = self.engine, other.engine
        if self.shape != other.shape or first.fingerprint == second.fingerprint:
            return self.shape == other.shape
        if not (isinstance(first, Volume) and isinstance(second, Volume)):
            return not (self.path and other.path)
        if not (self.is_placed and other.is_placed and first.geometry and second.geometry):
            return not (self.path and other.path)
        for key in ("patient_id", "frame_of_reference_uid"):
            if len({getattr(each.metadata, key) for each in (first, second)} - {""}) > 1:
                return False
        slices, rows, columns = self.shape
        ends = np.stack(np.meshgrid(range(slices), (0, rows - 1), (0, columns - 1)), axis=-1)
        offsets_mm = first.geometry.index_to_lps(ends) - second.geometry.index_to_lps(ends)
        return bool(abs(offsets_mm).max() <= POSITION_TOLERANCE_MM)

    def to_array(self) -> Array:
        """Return all pixels: a volume's rescaled values, or a slide's as stored, channels last."""
        if isinstance(self.engine, Volume):
            return self.engine.voxels.read_all()
        check_array_size(self.shape)
        return _read_region(self.engine, 0, *(slice(0, side) for side in self.shape))

    def pyramid(self) -> list[Any]:
        """Return the pixels as dask arrays, finest level first. A volume has one level."""
        if isinstance(source := self.engine, Volume):

            def read(slices: slice, _: slice) -> Array:
                return source.voxels.read_slice(slices.start)[None].astype(np.float32)

            return [
                create_lazy_array(read, source.shape, np.dtype(np.float32), (1, source.shape[1]))
            ]
        colour = (source.channel_count,) if source.channel_count > 1 else ()
        levels = [
            create_lazy_array(
                partial(_read_region, source, n), (*level.size_wh[::-1], *colour), source.dtype
            )
            for n, level in enumerate(source.levels)
        ]
        while max(levels[-1].shape) > TILE_PX:
            levels.append(levels[-1][::2, ::2])
        return levels


@append_api_advice()
def open(path: PathName, *, mpp: float | None = None, volume: int | None = None) -> Image:
    """Open a slide, a plain image, a DICOM directory, NIfTI or NRRD.

    `mpp` overrides the file's microns per pixel. `volume` is a 0-based index among several images.
    """
    image = images.open_image(images.ImageRequest(Path(path), volume, mpp))
    return Image(image, image.source)


def open_all(path: PathName) -> list[Image]:
    """Return every readable image in a file or a directory."""
    result = images.list_images(images.ImageRequest(Path(path)))
    return [Image(each, each.source) for each in result.images]


def slide_from_array(array: Any, *, mpp: float | tuple[float, float] | None = None) -> Image:
    """Rows x columns, with RGB last if it has colour; or a list of such levels, the finest first.

    `mpp` is microns a pixel: one number, or one for rows and one for columns.
    """
    return Image(create_slide(array if isinstance(array, list) else [array], mpp))


def volume_from_array(
    array: Any,
    *,
    spacing_mm: Sequence[float] | None = None,
    axes: str = "SPL",
    affine: Array | None = None,
    modality: str | None = None,
) -> Image:
    """Slices x rows x columns.

    `affine` takes the array's indices to RAS millimetres, as nibabel's does. Without one, give
    `spacing_mm` for each axis, and in `axes` the side of the patient that each runs towards.
    With a `modality`, 'CT' or 'MR', a model for the other one refuses.
    """
    volume = create_volume(array, spacing_mm, axes, affine, modality)
    return Image(volume, is_placed=affine is not None)


def _read_region(slide: Slide, level: int, rows: slice, columns: slice) -> Array:
    size_wh = columns.stop - columns.start, rows.stop - rows.start
    pixels = slide.read_region(level, columns.start, rows.start, *size_wh)
    return pixels if slide.channel_count > 1 else pixels[..., 0]
