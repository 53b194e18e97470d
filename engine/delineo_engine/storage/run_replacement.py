"""Which of a model's earlier output on a volume stays when the model runs again."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from scipy import ndimage

from delineo_engine.algorithms.connected_components import find_connected_components
from delineo_engine.core.arrays import Box3, compute_relative_box, intersect_boxes
from delineo_engine.storage.run_settings import Spans, convert_to_box, convert_to_spans
from delineo_engine.storage.runs import NEGATIVE_VERDICTS, Run
from delineo_engine.storage.voxel_store import DRAWN, ERASED

if TYPE_CHECKING:
    from delineo_engine.storage.volume_annotation import VolumeAnnotation


def record_review(annotation: "VolumeAnnotation") -> list[Run]:
    """Every run with its `reviewed_boxes` brought up to date. Nothing is written."""
    current = _to_spans(annotation.list_reviewed_boxes())
    has_negative_verdict, runs = annotation.runs.get_verdict() in NEGATIVE_VERDICTS, []
    for run in annotation.runs.list_runs():
        spans = (
            () if has_negative_verdict else tuple(sorted({*run.settings.reviewed_boxes, *current}))
        )
        runs.append(replace(run, settings=replace(run.settings, reviewed_boxes=spans)))
    return runs


def plan_replacement(annotation: "VolumeAnnotation", model_name: str, region: Box3) -> list[Run]:
    """The existing runs as they must be stored once `model_name` has run again on `region`.

    That model's output stays visible only where it was reviewed, and in hand-corrected connected
    components that lie wholly outside `region`. Nothing is written.
    """
    runs = record_review(annotation)
    corrected = {
        class_id: list(_find_corrected_boxes(annotation, class_id, region))
        for class_id in {run.class_id for run in runs if run.model == model_name}
    }
    for index, run in enumerate(runs):
        if run.model == model_name:
            visible = _to_boxes(run.settings.list_visible_spans())
            retained = _to_boxes(run.settings.reviewed_boxes) + corrected[run.class_id]
            boxes = (intersect_boxes(first, second) for first in visible for second in retained)
            settings = replace(run.settings, visible_boxes=_to_spans(filter(_has_voxels, boxes)))
            runs[index] = replace(run, settings=settings)
    return runs


def _find_corrected_boxes(
    annotation: "VolumeAnnotation", class_id: int, region: Box3
) -> Iterator[Box3]:
    masks = annotation.masks
    if region == annotation.whole_box:
        return
    for component in find_connected_components(
        partial(masks.read_mask, class_id), masks.compute_bounding_box(class_id)
    ):
        common = intersect_boxes(component.box, region)
        if (
            _has_voxels(common)
            and component.mask[compute_relative_box(common, component.box)].any()
        ):
            continue
        z, y, x = (slice(span.start - 1, span.stop + 1) for span in component.box)
        outer = intersect_boxes((z, y, x), annotation.whole_box)
        marks, inner = (
            masks.read_edit_marks(class_id, outer),
            compute_relative_box(component.box, outer),
        )
        is_corrected = (marks == DRAWN) | ndimage.binary_dilation(marks == ERASED)
        if is_corrected[inner][component.mask].any():
            yield component.box


def _has_voxels(box: Box3) -> bool:
    return all(span.start < span.stop for span in box)


def _to_spans(boxes: Iterable[Box3]) -> tuple[Spans, ...]:
    return tuple(sorted(set(map(convert_to_spans, boxes))))


def _to_boxes(stored: Iterable[Spans]) -> list[Box3]:
    return list(map(convert_to_box, stored))
