"""Merging a slide's annotations as outlines: GeoJSON, XML, and label images of nuclei."""

from collections.abc import Iterator

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback, create_stage_callback
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.slides.slide import Slide
from delineo_engine.io.annotations.slides.files import (
    check_output_format,
    read_slide_labels,
    write_slide_labels,
)
from delineo_engine.io.annotations.slides.geojson import get_origin_xy, write_measurements
from delineo_engine.io.annotations.slides.label_image import open_reference_image
from delineo_engine.io.annotations.slides.suffixes import GEOJSON_SUFFIXES, LABEL_IMAGE_SUFFIXES
from delineo_engine.review.merging.outlines import OutlineConsensus
from delineo_engine.review.merging.request import FileMergeOutcome, FileMergeRequest


def merge_outline_files(
    request: FileMergeRequest, slide: Slide | None, on_progress: ProgressCallback
) -> FileMergeOutcome:
    for path in request.outputs.values():
        check_output_format(path)
    if request.probabilities and request.probabilities.suffix.lower() not in GEOJSON_SUFFIXES:
        raise DelineoError("The probabilities of outlines and nuclei are written as .geojson.")
    image_paths = [path for path in request.masks if path.suffix.lower() in LABEL_IMAGE_SUFFIXES]
    if slide is None and image_paths:
        slide = open_reference_image(image_paths[0]).with_mpp(request.mpp)
    warnings, is_single_rater = list[str](), len(request.masks) == 1

    def iter_rater_labels() -> Iterator[SlideLabels]:
        for done, path in enumerate(request.masks):
            create_stage_callback(on_progress, 0, 2)(done / len(request.masks))
            labels, notices = read_slide_labels(
                path, slide, request.holds, keep_attributes=is_single_rater
            )
            warnings.extend(f"{path.name}: {notice}" for notice in notices)
            yield labels

    consensus = OutlineConsensus(
        iter_rater_labels(),
        request.method,
        request.ignore,
        create_stage_callback(on_progress, 1, 2),
    )
    warnings += write_slide_labels(request.out, consensus.build_labels(), slide, overwrite=True)
    if request.review:
        warnings += write_slide_labels(
            request.review, consensus.build_review_labels(), slide, overwrite=True
        )
    if request.probabilities:
        origin_xy = get_origin_xy(slide)
        write_measurements(
            request.probabilities, consensus.iter_probabilities(), consensus.provenance, origin_xy
        )
    return FileMergeOutcome(consensus.scores, warnings + consensus.warnings)
