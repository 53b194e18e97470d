"""Merging several raters' outlines into a consensus."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, cast, get_args

from delineo._errors import DelineoError, append_api_advice
from delineo._outlines import Outlines
from delineo._slide_outlines import SlideOutlines
from delineo._volume_outlines import VolumeOutlines
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.services.consensus import (
    ConsensusMethod,
    LabelMergeRequest,
    merge_segments,
    merge_slide_labels,
)


@dataclass(frozen=True, eq=False)
class Consensus:
    outlines: Outlines
    for_review: Outlines
    """The ties that were broken by rater seniority."""
    scores: list[dict[str, Any]]
    """For each estimate, such as nuclei and then regions: the keys of `delineo merge --json`."""


@append_api_advice()
def merge(
    raters: Sequence[Outlines] | Mapping[str, Outlines],
    *,
    method: ConsensusMethod = "staple",
    ignore: str | int | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> Consensus:
    """The most senior rater comes first, and a mapping's keys name the raters in the scores.

    `ignore` is the class, or its value, that means not reviewed.
    """
    if not isinstance(raters, Mapping):
        raters = {f"Rater {number}": each for number, each in enumerate(raters, 1)}
    if not raters:
        raise DelineoError("Expected 1 to 64 raters, but got 0 masks.")
    if method not in get_args(ConsensusMethod):
        raise DelineoError(f"Expected the method 'staple' or 'majority', but got '{method}'.")
    for name, each in raters.items():
        if not isinstance(cast(object, each), Outlines):
            raise DelineoError(
                f"Expected Outlines for {name}, but got {type(each).__name__}. "
                "Convert an array with delineo.outlines_from_array(array, image)."
            )
    senior = next(iter(raters.values()))
    image, ignored_class = senior.image, None if ignore is None else str(ignore)
    aligned = {name: each.on(image) for name, each in raters.items()}
    notes = [
        f"{name} holds model output that nobody has reviewed."
        for name, each in raters.items()
        if each.is_unreviewed
    ]
    if slides := {name: each for name, each in aligned.items() if isinstance(each, SlideOutlines)}:
        slide_result = merge_slide_labels(
            LabelMergeRequest(
                {name: each.labels for name, each in slides.items()}, method, ignored_class
            ),
            [each.is_kind_inferred for each in slides.values()],
            on_progress,
        )
        values, warnings = cast("SlideOutlines", senior).values, (*notes, *slide_result.warnings)
        return Consensus(
            SlideOutlines(image, slide_result.consensus, values=values, warnings=warnings),
            SlideOutlines(image, slide_result.for_review),
            [asdict(each) for each in slide_result.scores],
        )
    volumes = cast("dict[str, VolumeOutlines]", aligned)
    volume_result = merge_segments(
        LabelMergeRequest(
            {name: each.segments for name, each in volumes.items()}, method, ignored_class
        ),
        next(iter(volumes.values())).volume.shape,
        on_progress,
    )
    warnings = (*notes, *volume_result.warnings)
    return Consensus(
        VolumeOutlines(image, volume_result.consensus, volume_result.provenance, warnings=warnings),
        VolumeOutlines(image, volume_result.for_review),
        [asdict(each) for each in volume_result.scores],
    )
