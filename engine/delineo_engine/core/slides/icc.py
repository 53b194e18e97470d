"""ICC profiles. They apply to what is displayed, never to model input or to measurements."""

from dataclasses import replace
from functools import lru_cache
from io import BytesIO

import numpy as np
from PIL import Image, ImageCms

from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.slide import Slide

_COLOUR_SPACE_BYTES = slice(16, 20)


def attach_icc_profile(slide: Slide, profile: bytes | None) -> Slide:
    """Profiles of CMYK and grey files do not describe the RGB pixels that a reader returns."""
    if not profile or not slide.is_rgb or profile[_COLOUR_SPACE_BYTES] in (b"CMYK", b"GRAY"):
        return slide
    try:
        return replace(slide, icc_profile=_intern_profile(profile))
    except (OSError, ImageCms.PyCMSError):
        note = "The file's ICC profile is invalid, so colours are shown as stored."
        return replace(slide, notes=(*slide.notes, note))


def convert_to_srgb(rgb: Array, profile: bytes | None) -> Array:
    if profile is None or (transform := _build_transform(profile)) is None:
        return rgb
    return np.array(transform.apply(Image.fromarray(rgb)))


@lru_cache(maxsize=8)
def _intern_profile(profile: bytes) -> bytes:
    """Validates it. Slides of one scanner share one copy, which can be over 10 MB."""
    _build_transform(profile)
    return profile


@lru_cache(maxsize=8)
def _build_transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None if `profile` is equivalent to sRGB."""
    source, srgb = ImageCms.ImageCmsProfile(BytesIO(profile)), ImageCms.createProfile("sRGB")
    transform = ImageCms.buildTransform(source, srgb, "RGB", "RGB")
    colours = (np.indices((6, 6, 6)).reshape(3, 6, 36).T * 51).astype(np.uint8)
    converted = np.asarray(transform.apply(Image.fromarray(colours)), int)
    return transform if abs(converted - colours).max() > 1 else None
