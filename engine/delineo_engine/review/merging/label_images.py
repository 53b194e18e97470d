"""Merging PNG and TIFF images of classes, tile by tile, with no outlines in between."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, permutations
from pathlib import Path

import numpy as np

from delineo_engine.algorithms.consensus.chunks import (
    Box,
    ChunkConsensus,
    VoteSource,
    VoteStatistics,
    collect_vote_statistics,
)
from delineo_engine.algorithms.consensus.class_names import is_unnamed, match_classes
from delineo_engine.algorithms.consensus.proposals import (
    SHARED_PROPOSAL_WARNING,
    assign_proposal_ids,
)
from delineo_engine.algorithms.consensus.staple import Decision
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import (
    ArgumentError,
    DelineoError,
    GeometryError,
    InvalidFileError,
    LimitError,
)
from delineo_engine.core.label_class import REVIEW_CLASS
from delineo_engine.core.progress import ProgressCallback, create_stage_callback
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.slides.slide import Slide
from delineo_engine.io.annotations.provenance_fields import format_header, parse_label_image_header
from delineo_engine.io.annotations.slides import label_tiles
from delineo_engine.io.annotations.slides.label_tiles import GREY_MULTIPLIER, TILE_PX
from delineo_engine.io.annotations.slides.suffixes import LABEL_IMAGE_SUFFIXES
from delineo_engine.review.merging.request import FileMergeOutcome, FileMergeRequest

Classes = dict[int, tuple[str, str | None]]
"""The name and colour for each value."""


def merge_label_images(
    request: FileMergeRequest, slide: Slide | None, on_progress: ProgressCallback
) -> FileMergeOutcome | None:
    """Merge class label images. Return None, and write nothing, if they contain nuclei."""
    images = _open_label_images(request.masks)
    stated = [label_tiles.read_label_header(image).get("delineo") for image in images]
    if request.holds is None and "nuclei" in stated:
        return None
    scale = label_tiles.get_downsample(images[0], slide)
    mpp = (slide or images[0].with_mpp(request.mpp)).mpp_xy
    mpp_xy = (mpp[0] * scale, mpp[1] * scale) if mpp else None
    stages = len(request.outputs) + 1
    with ThreadPoolExecutor() as pool:
        source = _create_source(images, request.ignore, pool)
        value_survey = collect_vote_statistics(
            source, len(images), create_stage_callback(on_progress, 0, stages)
        )
        used = [
            label_tiles.get_classes(image, rater_values)
            for image, rater_values in zip(images, value_survey.values_by_rater, strict=True)
        ]
        known = "regions" if request.holds or "regions" in stated else None
        if not known and _are_nuclei(images, value_survey):
            return None
        if request.probabilities and request.probabilities.suffix.lower() not in (".tif", ".tiff"):
            raise DelineoError("The probabilities of classes are fractions. Write them as .tif.")
        if max(map(len, used)) > label_tiles.MAX_COLOUR_COUNT:
            raise LimitError(
                f"Expected at most {label_tiles.MAX_COLOUR_COUNT} classes in an image.",
                label_tiles.MAX_COLOUR_COUNT,
            )
        inputs = [
            parse_label_image_header(label_tiles.read_label_header(image)) for image in images
        ]
        header = format_header(Provenance.from_merge(inputs, request.method))
        proposal_ids = assign_proposal_ids(
            [each.models * each.is_untouched_proposal for each in inputs]
        )
        consensus, classes, warnings = _fit_consensus(
            value_survey, used, request, source.ignore, proposal_ids
        )
        warnings += [SHARED_PROPOSAL_WARNING] * any(proposal_ids)
        selectors = _build_output_selectors(classes, images, source.ignore)
        for number, (role, path) in enumerate(request.outputs.items(), 1):
            select_array, names = selectors[role]
            boxes = source.iterate_boxes(create_stage_callback(on_progress, number, stages))
            tiles = (
                consensus.decide_chunk(source.read_patterns(box), select_array) for box in boxes
            )
            description = json.dumps({"delineo": known, "classes": names, **header})
            warnings += _write_output(path, tiles, description, images[0], slide, mpp_xy)
    return FileMergeOutcome([consensus.scores], warnings + value_survey.warnings)


def _open_label_images(paths: Sequence[Path]) -> list[Slide]:
    images = [label_tiles.open_label_image(path) for path in paths]
    for image in images:
        if image.notes:
            raise InvalidFileError(
                f"{image.source.name} has several planes. Save it as NIfTI or NRRD.", image.source
            )
        if image.size_wh != images[0].size_wh:
            first, other = (
                "{} is {} x {}".format(each.source.name, *each.size_wh)
                for each in (images[0], image)
            )
            raise GeometryError(f"The masks differ in size: {first}, and {other}.")
    return images


def _create_source(images: list[Slide], ignore: str | None, pool: ThreadPoolExecutor) -> VoteSource:
    if ignore is not None and not (ignore.isdecimal() and int(ignore) < 2**32):
        raise ArgumentError(
            f"A label image's ignored value is a whole number from 0, not '{ignore}'.", "ignore"
        )
    value = None if ignore is None else int(ignore)

    def read(box: Box) -> list[Array]:
        rows, columns = box
        size = columns.stop - columns.start, rows.stop - rows.start

        def read_block(image: Slide) -> Array:
            block = label_tiles.read_values(image, columns.start, rows.start, *size)
            if value and image.channel_count == 3:
                block[block == value * GREY_MULTIPLIER] = value
            return block

        # Decoders release the GIL, so the raters' files are decoded in parallel.
        return list(pool.map(read_block, images))

    return VoteSource(images[0].size_wh[::-1], read, (TILE_PX, TILE_PX), value)


def _are_nuclei(images: list[Slide], value_survey: VoteStatistics) -> bool:
    """Detect instance labels: many values, or small non-8-bit objects numbered differently."""
    max_value_count = max(map(len, value_survey.values_by_rater))
    if max_value_count > label_tiles.MAX_CLASS_COUNT or max_value_count < 2:
        return max_value_count > 1
    rows, counts = value_survey.total_histogram.rows.T, value_survey.total_histogram.counts
    labelled = [
        np.isin(rater_values, list(values))
        for rater_values, values in zip(rows, value_survey.values_by_rater, strict=True)
    ]
    if any(image.dtype.itemsize == 1 for image in images) or any(
        counts[rater_values == value].sum() > label_tiles.MAX_INSTANCE_SIDE_PX**2
        for rater_values, values in zip(rows, value_survey.values_by_rater, strict=True)
        for value in values
    ):
        return False
    for a, b in permutations(range(len(images)), 2):
        for value in value_survey.values_by_rater[a]:
            rater_values = rows[a] == value
            if (
                counts[rater_values & labelled[b] & (rows[b] != value)].sum()
                > counts[rater_values].sum() / 2
            ):
                return True
    return False


def _fit_consensus(
    value_survey: VoteStatistics,
    used: list[Classes],
    request: FileMergeRequest,
    ignore: int | None,
    proposal_ids: list[int],
) -> tuple[ChunkConsensus, Classes, list[str]]:
    matching = match_classes([[name for name, _ in rater_values.values()] for rater_values in used])
    numbers = [
        {value: matching.numbers[name] for value, (name, _) in rater_values.items()}
        for rater_values in used
    ]
    firsts = {
        name: (v, colour)
        for rater_values in reversed(used)
        for v, (name, colour) in rater_values.items()
    }
    # Values that are only numbers keep them. A named class keeps its senior rater's, if free.
    values = {name: int(name.split()[1]) for name in matching.names if is_unnamed(name)}
    for name in matching.names:
        if name not in values:
            used_values = {ignore, *values.values()}
            values[name] = next(
                value for value in count(firsts[name][0]) if value not in used_values
            )
    classes = {values[name]: (name, firsts[name][1]) for name in matching.names}
    ids = np.outer(proposal_ids, np.ones(len(matching.names) + 1, int))
    consensus = ChunkConsensus(value_survey, matching.names, numbers, request.method, ignore, ids)
    return consensus, classes, matching.warnings


def _build_output_selectors(
    classes: Classes, images: list[Slide], ignore: int | None
) -> dict[str, tuple[Callable[[Decision], Array], Classes]]:
    """Map each output role to its array selector and its classes by value."""
    values = np.array([0, *classes, ignore or 0])  # NO_VOTE indexes the last.
    if classes and all(name == colour for name, colour in classes.values()):
        values[-1] *= GREY_MULTIPLIER
        values = (values[:, None] >> np.array([0, 8, 16])).astype(np.uint8)
    else:
        as_senior = values.astype(images[0].dtype)
        fits = np.array_equal(as_senior, values)
        values = as_senior if fits else values.astype(np.min_scalar_type(values.max()))
    planes = slice(1, None) if classes else slice(None)
    return {
        "out": (lambda decision: values[decision.classes], classes),
        "review": (
            lambda decision: decision.needs_review.view(np.uint8),
            {1: (REVIEW_CLASS, None)},
        ),
        "probabilities": (
            lambda decision: (decision.probabilities[:, planes] * bool(classes)).astype(np.float32),
            dict(enumerate(classes.values())),
        ),
    }


def _write_output(
    path: Path,
    tiles: Iterator[Array],
    description: str,
    reference: Slide,
    slide: Slide | None,
    mpp_xy: tuple[float, float] | None,
) -> list[str]:
    if path.suffix.lower() in LABEL_IMAGE_SUFFIXES:
        label_tiles.write_tiles(path, tiles, reference.size_wh, mpp_xy, description)
        return []
    from delineo_engine.io.annotations.slides import files as slide_labels

    slide_labels.check_output_format(path)
    pixels = path.with_suffix(".tif")
    label_tiles.write_tiles(pixels, tiles, reference.size_wh, mpp_xy, description)
    labels, warnings = slide_labels.read_slide_labels(pixels, slide)
    return warnings + slide_labels.write_slide_labels(path, labels, slide, overwrite=True)
