"""The model runs behind a submitted case, so that the lead can tell proposals from edits."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, replace

import numpy as np
import shapely

from delineo_engine.core.arrays import compute_relative_box, intersect_boxes
from delineo_engine.core.label_class import ClassCategory
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.slides.shapes import make_valid_area
from delineo_engine.core.slides.tile_grid import TileGrid
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.review.documents import SubmittedRun
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.history import History, format_step_layer
from delineo_engine.storage.run_settings import RunSettings
from delineo_engine.storage.runs import RUNS_LAYER, Run
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from delineo_engine.storage.voxel_store import DRAWN, ERASED

_EMPTY_RUN_GRID = TileGrid((512, 512))


def list_complete_runs(annotation: Annotation) -> list[Run]:
    return [run for run in annotation.runs.list_runs() if annotation.runs.is_complete(run)]


def list_volume_runs(annotation: VolumeAnnotation) -> list[Run]:
    """The complete runs, except those whose class an import has replaced."""
    runs = list_complete_runs(annotation)
    return [run for run in runs if annotation.get_stored_provenance(run.class_id) is None]


def describe_runs(annotation: Annotation, runs: Sequence[Run]) -> list[SubmittedRun]:
    classes = annotation.classes.get_classes_by_id()
    return [
        SubmittedRun(
            model=run.model,
            model_version=run.model_version,
            class_name=classes[run.class_id].name,
            kind=run.settings.kind,
            crf=run.settings.crf,
            demonstration=run.settings.demonstration,
            box=run.settings.box or None,
            value=run.settings.value,
            area=shapely.to_wkt(shapely.from_wkb(run.settings.area or None), -1),
            parent_name=classes[parent].name
            if (parent := classes[run.class_id].parent_id)
            else None,
        )
        for run in runs
    ]


def read_proposals(annotation: VolumeAnnotation) -> list[Segment]:
    """Return the model output of each class, without hand edits. Empty masks are left out."""
    runs, classes = list_volume_runs(annotation), annotation.classes.get_classes_by_id()
    segments = []
    for class_id in sorted({run.class_id for run in runs}):
        mask = annotation.masks.read_proposal(class_id, annotation.whole_box)
        segment = Segment.from_dense_mask(classes[class_id].name, classes[class_id].colour, mask)
        models = sorted({run.model_reference for run in runs if run.class_id == class_id})
        if segment.mask.size:
            segments.append(replace(segment, provenance=Provenance.from_model(*models)))
    return segments


def store_slide_runs(annotation: SlideAnnotation, runs: Sequence[SubmittedRun]) -> None:
    """Call inside the step of a new version. The runs' objects arrive with the labels."""
    for run_id, run in enumerate(runs, 1):
        area = make_valid_area(shapely.from_wkt(run.area) & annotation.whole_area)
        settings = RunSettings(area=area.wkb_hex, grid=astuple(_EMPTY_RUN_GRID))
        class_id = 0
        if run.kind != "regions":
            class_id = annotation.classes.get_or_create_class("nucleus", run.class_name).id
            annotation.classes.mark_used(class_id)
        _store_run(annotation.history, run_id, run, class_id, settings, {})


def store_volume_labels(
    annotation: VolumeAnnotation,
    runs: Sequence[SubmittedRun],
    proposals: Sequence[Segment],
    segments: Sequence[Segment],
) -> None:
    """Call inside the step of a new version. A proposed class becomes a run with edits above it."""
    proposed_names, masks = {run.class_name for run in runs}, annotation.masks
    annotation.add_segments([each for each in segments if each.name not in proposed_names])
    empty = Segment.from_blocks("", None, [])
    labelled, proposed = (
        {each.name: each for each in segment_list} for segment_list in (segments, proposals)
    )
    for run_id, run in enumerate(runs, 1):
        if run.box is None:
            raise ValueError("A run on a volume has no box")
        proposal, segment = (each.get(run.class_name, empty) for each in (proposed, labelled))
        label = annotation.classes.get_or_create_class("volume", run.class_name, segment.colour)
        annotation.classes.mark_used(label.id)
        z, y, x = (slice(*span) for span in run.box)
        box = intersect_boxes(proposal.box, (z, y, x))
        chunks = masks.encode_run_chunks(
            label.id, box, proposal.mask[compute_relative_box(box, proposal.box)]
        )
        if label.category is None and run.parent_name:
            parent_id = annotation.classes.get_or_create_class("volume", run.parent_name).id
            annotation.classes.set_category(label.id, ClassCategory.SUBREGION, parent_id)
        elif label.category is None:
            annotation.classes.set_category(label.id, ClassCategory(run.kind))
        settings = RunSettings(box=run.box, value=run.value)
        _store_run(annotation.history, run_id, run, label.id, settings, chunks)
    for name in proposed_names:
        class_id = annotation.classes.get_or_create_class("volume", name).id
        segment, box = labelled.get(name, empty), masks.compute_bounding_box(class_id)
        is_erased = (
            masks.read_mask(class_id, box) & ~segment.to_dense_mask(annotation.volume.shape)[box]
        )
        masks.write_edit_marks(class_id, box, is_erased, ERASED)
        is_drawn = np.logical_and(segment.mask, ~masks.read_mask(class_id, segment.box))
        masks.write_edit_marks(class_id, segment.box, is_drawn, DRAWN)


def _store_run(
    history: History,
    run_id: int,
    submitted: SubmittedRun,
    class_id: int,
    settings: RunSettings,
    chunks: Mapping[tuple[str, str], bytes],
) -> None:
    """A version is written in one step and never undone, so `run_id` need not be a step's id."""
    common = submitted.model_dump(include={"kind", "crf", "demonstration"})
    run = Run(
        run_id, submitted.model, submitted.model_version, class_id, replace(settings, **common)
    )
    history.write_chunk(RUNS_LAYER, str(run_id), json.dumps(asdict(run)).encode())
    for (layer, key), data in {**chunks, ("state", "complete"): b""}.items():
        history.write_chunk(format_step_layer(run_id, layer), key, data)
