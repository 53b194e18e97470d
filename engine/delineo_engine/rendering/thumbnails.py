"""Thumbnails for the worklist."""

import cv2

from delineo_engine.core.slides.resampling import read_overview
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.core.volumes.window import apply_window, compute_initial_window
from delineo_engine.io.images.opening import Image

THUMBNAIL_SIZE_PX = 96


def render_thumbnail_png(image: Image) -> bytes:
    if isinstance(image, Volume):
        middle = image.voxels.read_slice(image.shape[0] // 2)
        scale = THUMBNAIL_SIZE_PX / max(middle.shape)
        size_wh = [max(round(side * scale), 1) for side in middle.shape[::-1]]
        grey = apply_window(middle, compute_initial_window(image, middle[None]), image.is_inverted)
        pixels = cv2.resize(grey, size_wh, interpolation=cv2.INTER_AREA)
    else:
        pixels = cv2.cvtColor(
            read_overview(image, THUMBNAIL_SIZE_PX, for_display=True), cv2.COLOR_RGB2BGR
        )
    return cv2.imencode(".png", pixels)[1].tobytes()
