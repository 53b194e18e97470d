"""Slides and volumes whose pixels are arrays in memory. The readers are imported on use."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, LimitError
from delineo_engine.core.volumes.geometry import RAS_TO_LPS
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.validation import MAX_VOXELS

if TYPE_CHECKING:
    from delineo_engine.core.slides.slide import Slide


def create_slide(levels: list[Any], mpp: float | tuple[float, float] | None) -> "Slide":
    """`levels` has the finest first. `mpp` is one value, or one for rows and one for columns."""
    from delineo_engine.core.slides.slide import PLAUSIBLE_MPP_RANGE, validate_mpp
    from delineo_engine.io.images.array_slide import create_array_slide

    slide = create_array_slide(levels, "The array")
    if mpp is not None:
        y, x = np.broadcast_to(mpp, 2).tolist()
        if x == y and x > PLAUSIBLE_MPP_RANGE[1]:  # Valid for a grey image only.
            return slide.with_mpp(x)
        slide = replace(slide, stated_mpp_xy=(validate_mpp(x), validate_mpp(y)))
    return slide


def create_volume(
    array: Any,
    spacing_mm: Sequence[float] | None,
    axes: str,
    affine: Array | None,
    modality: str | None,
) -> Volume:
    """`affine` maps indices to RAS millimetres. Without it, `spacing_mm` and `axes` apply."""
    from delineo_engine.io.images.array_volume import build_affine_from_spacing, create_array_volume

    xyz_to_lps = None
    if affine is not None:
        if spacing_mm is not None or np.shape(affine) != (4, 4):
            raise DelineoError("Give either a 4 x 4 affine or spacing_mm, and not both.")
        xyz_to_lps = (RAS_TO_LPS @ affine)[:, [2, 1, 0, 3]]
    elif spacing_mm is not None:
        xyz_to_lps = build_affine_from_spacing(spacing_mm, axes)
    return create_array_volume(array, "The array", xyz_to_lps, modality)


def check_array_size(shape: tuple[int, ...]) -> None:
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise LimitError(
            f"An array of {shape} is too large to hold. Slice one of the levels of pyramid().",
            MAX_VOXELS,
        )
