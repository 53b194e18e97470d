"""Applying the pixel size that a user stored for a case."""

from dataclasses import replace

from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.opening import Image


def apply_calibration(image: Image, mpp: float | None) -> Image:
    """Apply `mpp` unless `image` has an override. Add a note if the file's value differs."""
    if isinstance(image, Volume) or mpp is None or image.user_mpp is not None:
        return image
    notes = image.notes
    if image.mpp_xy and image.mpp_xy != (mpp, mpp):
        notes += (
            f"The pixel size set for this case, {mpp:g} microns, is used in place of the file's "
            f"{image.mpp_xy[0]:.3g}.",
        )
    return replace(image, user_mpp=mpp, notes=notes)
