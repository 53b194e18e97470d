"""Merging raters' files, whichever kind they are. Each kind's code is imported on use."""

from dataclasses import replace

from delineo_engine.core.errors import ArgumentError, DelineoError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.io.annotations.slides.registry import is_outline_file
from delineo_engine.io.annotations.slides.suffixes import LABEL_IMAGE_SUFFIXES
from delineo_engine.review.merging.request import FileMergeOutcome, FileMergeRequest


def merge_by_format(request: FileMergeRequest, on_progress: ProgressCallback) -> FileMergeOutcome:
    are_images = [mask.suffix.lower() in LABEL_IMAGE_SUFFIXES for mask in request.masks]
    of_slides = [
        image or is_outline_file(m) for m, image in zip(request.masks, are_images, strict=True)
    ]
    if not any(of_slides):
        from delineo_engine.review.merging.volume_files import merge_volume_files

        return merge_volume_files(request, on_progress)
    if not all(of_slides):
        raise DelineoError("Some masks are a slide's and some are not. Give masks of one image.")
    from delineo_engine.core.slides.slide import Slide
    from delineo_engine.io.annotations.slides.label_channels import has_label_channels
    from delineo_engine.review.merging.label_images import merge_label_images

    slide = request.image
    if slide is not None and not isinstance(slide, Slide):
        raise ArgumentError("The masks are a slide's, but the image is a scan.", "image")
    if (
        all(are_images)
        and request.holds != "nuclei"
        and not any(map(has_label_channels, request.masks))
    ):
        if outcome := merge_label_images(request, slide, on_progress):
            return outcome
        request = replace(request, holds="nuclei")
    from delineo_engine.review.merging.outline_files import merge_outline_files

    return merge_outline_files(request, slide, on_progress)
