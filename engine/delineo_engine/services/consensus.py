"""Merging several raters' labels of one image, from files or from memory."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from delineo_engine.algorithms.consensus.staple import ConsensusMethod, check_rater_count
from delineo_engine.core.errors import DelineoError, InvalidFileError
from delineo_engine.core.progress import ProgressCallback, create_stage_callback, ignore_progress
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.rater_scores import ConsensusScores
from delineo_engine.io.files import record_written_paths, write_atomically
from delineo_engine.review.merging.files import merge_by_format
from delineo_engine.review.merging.request import FileMergeRequest

if TYPE_CHECKING:  # Merging plain label images must not import shapely or scipy.
    from delineo_engine.core.slides.labels import SlideLabels
    from delineo_engine.core.volumes.segment import Segment

__all__ = [
    "ConsensusMethod",
    "FileMergeRequest",
    "FileMergeResult",
    "LabelMergeRequest",
    "LabelMergeResult",
    "MergeResult",
    "merge_files",
    "merge_segments",
    "merge_slide_labels",
]


@dataclass(frozen=True)
class LabelMergeRequest[Labels]:
    labels_by_rater: dict[str, Labels]
    """The most senior rater comes first."""
    method: ConsensusMethod = "staple"
    ignore: str | None = None
    """The value or class name that means not reviewed."""


@dataclass(frozen=True)
class MergeResult:
    scores: tuple[ConsensusScores, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class FileMergeResult(MergeResult):
    paths: tuple[Path, ...]
    """The files written. Overlapping segments go to one NIfTI file each."""


@dataclass(frozen=True)
class LabelMergeResult[Labels](MergeResult):
    consensus: Labels
    for_review: Labels
    """Where seniority decided."""
    provenance: Provenance


def merge_files(
    request: FileMergeRequest, on_progress: ProgressCallback = ignore_progress
) -> FileMergeResult:
    """Write all of the request's outputs, or none."""
    _validate_paths(request)
    with record_written_paths() as paths, ExitStack() as stack:
        staged_paths = {
            role: stack.enter_context(write_atomically(path, request.overwrite))
            for role, path in request.outputs.items()
        }
        staged_request = replace(
            request,
            out=staged_paths["out"],
            review=staged_paths.get("review"),
            probabilities=staged_paths.get("probabilities"),
        )
        scores, warnings = merge_by_format(staged_request, on_progress)
    names = [str(path) for path in request.masks]
    summaries = tuple(each.summarize_raters(names) for each in scores)
    return FileMergeResult(summaries, tuple(dict.fromkeys(warnings)), tuple(paths))


def merge_slide_labels(
    request: LabelMergeRequest["SlideLabels"],
    is_kind_inferred: Sequence[bool],
    on_progress: ProgressCallback = ignore_progress,
) -> LabelMergeResult["SlideLabels"]:
    """`is_kind_inferred` is True for each rater whose array did not state what its values are."""
    from delineo_engine.review.merging.array_labels import unify_inferred_kinds
    from delineo_engine.review.merging.outlines import OutlineConsensus

    check_rater_count(len(request.labels_by_rater))
    labels = unify_inferred_kinds(list(request.labels_by_rater.values()), is_kind_inferred)
    merged = OutlineConsensus(labels, request.method, request.ignore, on_progress)
    scores = tuple(each.summarize_raters(list(request.labels_by_rater)) for each in merged.scores)
    return LabelMergeResult(
        scores,
        tuple(merged.warnings),
        merged.build_labels(),
        merged.build_review_labels(),
        merged.provenance,
    )


def merge_segments(
    request: LabelMergeRequest[Sequence["Segment"]],
    shape_zyx: tuple[int, int, int],
    on_progress: ProgressCallback = ignore_progress,
) -> LabelMergeResult[list["Segment"]]:
    from delineo_engine.algorithms.consensus.segments import SegmentConsensus

    check_rater_count(len(raters := list(request.labels_by_rater.values())))
    merged = SegmentConsensus(
        raters, shape_zyx, request.method, request.ignore, create_stage_callback(on_progress, 0, 2)
    )
    segments = merged.compute_segments(create_stage_callback(on_progress, 1, 2))
    scores = tuple(each.summarize_raters(list(request.labels_by_rater)) for each in merged.scores)
    return LabelMergeResult(
        scores,
        tuple(merged.warnings),
        segments,
        [merged.compute_review_segment()],
        merged.provenance,
    )


def _validate_paths(request: FileMergeRequest) -> None:
    check_rater_count(len(request.masks))
    output_paths = request.outputs.values()
    if len({path.resolve() for path in output_paths}) < len(output_paths):
        raise DelineoError("Two of the outputs have the same name. Give each its own.")
    for mask in request.masks:
        if not mask.is_file():
            raise InvalidFileError(f"Cannot find the file {mask}. Check the path.", mask)
        if any(path.exists() and path.samefile(mask) for path in output_paths):
            raise DelineoError(f"{mask} is a rater's own file. Choose another name for the output.")
