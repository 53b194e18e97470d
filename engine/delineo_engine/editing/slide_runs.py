"""Running a model on a slide, and storing its output as a proposal."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, replace

import shapely

from delineo_engine.core.errors import GeometryError, LimitError
from delineo_engine.core.gleason_patterns import PATTERNS
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.slides.nuclei import MAX_OBJECT_COUNT, Nuclei
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import Geometry, Shape, make_valid_area
from delineo_engine.core.slides.slide import DamagedTileError
from delineo_engine.core.slides.tile_grid import TileIndex
from delineo_engine.editing.nucleus_typing import ensure_type_classes
from delineo_engine.editing.slide_region_edits import propose_regions
from delineo_engine.models.card import ClassesTask
from delineo_engine.models.inference.slide_nuclei import NucleiInference, TileResult
from delineo_engine.models.registry import Model
from delineo_engine.models.runners.runner import Runner
from delineo_engine.storage.classes import Classes
from delineo_engine.storage.pattern_classes import ensure_pattern_classes
from delineo_engine.storage.run_settings import RunSettings
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.steps import StepKind


def run_slide_model(
    annotation: SlideAnnotation,
    model: Model,
    runner: Runner,
    area: Geometry | None = None,
    *,
    crf: bool = False,
    on_progress: ProgressCallback = ignore_progress,
    outline_tiles: Callable[[list[TileIndex]], Iterator[TileResult]] | None = None,
) -> SlideLabels:
    """Return the model's output without hand edits. Invalid input raises at once.

    Nuclei are computed and stored tile by tile as they are iterated, and an interrupted run resumes
    at its next tile. DamagedTile is raised after all intact tiles are stored. `outline_tiles`
    computes tiles in place of `runner`. A model of classes has finished when this returns.
    """
    area = annotation.whole_area if area is None else make_valid_area(area & annotation.whole_area)
    if area.is_empty:
        width, height = annotation.slide.size_wh
        raise GeometryError(f"The region lies outside the slide, which is {width} x {height}.")
    shapely.prepare(area)
    if model.card.task.kind == "classes":
        return _run_region_model(annotation, model, runner, area, crf, on_progress)
    job = NucleiInference(annotation.slide, model.card, runner, crf=crf)
    settings = RunSettings(area=area.normalize().wkb_hex, grid=astuple(job.grid), crf=crf)
    with annotation.history.record_step(f"run {model.card.name}", StepKind.RUN):
        class_id = annotation.classes.get_or_create_class("nucleus", model.card.class_name).id
        annotation.classes.require_unlocked(class_id)
        annotation.classes.mark_used(class_id)
        if model.nucleus_types:
            type_ids = ensure_type_classes(annotation.classes, model.nucleus_types)
            settings = replace(settings, types=tuple(type_ids))
        run = annotation.runs.start_run(model.card.name, model.version, class_id, settings)
        if not annotation.runs.is_complete(run):
            annotation.marks["nucleus"] -= area

    def store_tiles() -> Iterator[Nuclei]:
        expected, done = job.list_tiles(area), annotation.nuclei.get_run_tiles(run)
        computed = (outline_tiles or job.segment_tiles)(
            [tile for tile in expected if tile not in done]
        )
        missing_count, total, damage = len(set(expected) - done), 0, None
        for number, tile in enumerate(expected, 1):
            if tile in done:
                nuclei = annotation.nuclei.read_run_tile(run, tile)
            else:
                tile, outlined = next(computed)
                if isinstance(outlined, DamagedTileError):
                    damage = damage or outlined
                    continue
                missing_count -= 1
                nuclei = outlined.select_by_mask(shapely.intersects_xy(area, outlined.centres))
                nuclei = annotation.nuclei.add_run_tile(
                    run, tile, nuclei, complete=not missing_count
                )
            if (total := total + len(nuclei)) > MAX_OBJECT_COUNT:
                raise LimitError(
                    f"The slide has over {MAX_OBJECT_COUNT:,} nuclei. Choose a region.",
                    MAX_OBJECT_COUNT,
                )
            yield nuclei
            on_progress(number / len(expected))
        if damage:
            raise DamagedTileError(f"{damage} The area around it is left out as not analysed.")

    provenance = Provenance.from_model(run.model_reference)
    return SlideLabels(annotation.classes.get_classes_by_id(), [], store_tiles(), provenance)


def _run_region_model(
    annotation: SlideAnnotation,
    model: Model,
    runner: Runner,
    area: Geometry,
    crf: bool,
    on_progress: ProgressCallback,
) -> SlideLabels:
    """Regions are stored in one step at the end, so a cancelled or failed run stores nothing."""
    from delineo_engine.models.inference.slide_regions import RegionInference

    card, classes = model.card, annotation.classes
    job = RegionInference(annotation.slide, card, runner, crf=crf)
    labels = _get_region_classes(classes, job.task)
    for label in labels.values():
        classes.require_unlocked(label.id)
    shapes = [
        Shape(outline, labels[name].id, origin=Origin.MODEL)
        for name, outlines in job.segment_regions(area, on_progress).items()
        for outline in outlines
    ]
    settings = RunSettings(
        kind="regions",
        area=shapely.normalize(area).wkb_hex,
        crf=crf,
        mpp_xy=annotation.slide.mpp_xy or (),
        demonstration=card.demonstration,
    )
    with annotation.history.record_step(f"run {card.name}", StepKind.RUN):
        for label in labels.values():
            classes.mark_used(label.id)
        run = annotation.runs.start_run(card.name, model.version, 0, settings)
        if propose_regions(annotation, area, shapes, [label.id for label in labels.values()]):
            annotation.runs.set_verdict(None)
        annotation.runs.add_results(run, {}, complete=True)
    return SlideLabels(
        classes.get_classes_by_id(), shapes, [], Provenance.from_model(run.model_reference)
    )


def _get_region_classes(classes: Classes, task: ClassesTask) -> dict[str, LabelClass]:
    """By the card's names, without the first, which is the background."""
    names = list(task.classes)[1:]
    if task.gleason:
        by_pattern = ensure_pattern_classes(classes)
        return {name: by_pattern[pattern] for name, pattern in zip(names, PATTERNS, strict=True)}
    return {name: classes.get_or_create_class("region", name) for name in names}
