"""A cohort's model run on one case, which differs between slides and volumes."""

from dataclasses import astuple, dataclass
from functools import partial
from typing import Protocol

import shapely

from delineo_engine.cohort.local_executor import LocalExecutor
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.editing.slide_runs import run_slide_model
from delineo_engine.models.inference.slide_nuclei import NucleiInference
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.linked_sequences import open_linked_sequences
from delineo_engine.storage.run_settings import convert_to_spans
from delineo_engine.storage.runs import Run
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation


@dataclass(frozen=True)
class CaseTotals:
    """Of what the project holds, including hand edits. The fields are those of a summary row."""

    nuclei: int | None = None
    regions: int | None = None
    volume_ml: float | None = None
    volumes_ml: dict[str, float] | None = None


class CaseRun(Protocol):
    warnings: list[str]

    def is_up_to_date(self) -> bool:
        """Whether the case already shows this run's result."""

    def run_model(self, on_progress: ProgressCallback) -> None: ...

    def compute_totals(self) -> CaseTotals: ...


def create_case_run(annotation: Annotation, executor: LocalExecutor) -> CaseRun:
    if isinstance(annotation, SlideAnnotation):
        return _SlideCaseRun(annotation, executor)
    return _VolumeCaseRun(annotation, executor)


class _SlideCaseRun:
    def __init__(self, annotation: SlideAnnotation, executor: LocalExecutor) -> None:
        self._annotation, self._executor = annotation, executor
        self.warnings: list[str] = []

    def is_up_to_date(self) -> bool:
        annotation, executor = self._annotation, self._executor
        card, slide = executor.model.card, annotation.slide
        gives_regions = card.task.kind == "classes"
        runs = [run for run in annotation.runs.list_runs() if run.is_region_run == gives_regions]
        if not (runs and _is_same_model(runs[-1], annotation, executor)):
            return False
        settings = runs[-1].settings
        if not shapely.from_wkb(settings.area).covers(annotation.whole_area):
            return False
        # A corrected pixel size changes the result.
        if gives_regions:
            return settings.mpp_xy in (None, tuple(slide.mpp_xy or ()))
        return settings.grid == astuple(NucleiInference(slide, card, executor.runner).grid)

    def run_model(self, on_progress: ProgressCallback) -> None:
        annotation, executor = self._annotation, self._executor
        labels = run_slide_model(
            annotation,
            executor.model,
            executor.runner,
            crf=executor.crf,
            on_progress=on_progress,
            outline_tiles=partial(executor.segment_tiles, annotation.slide),
        )
        for _ in labels.nuclei:
            pass

    def compute_totals(self) -> CaseTotals:
        annotation = self._annotation
        return CaseTotals(int(annotation.nuclei.compute_density().sum()), len(annotation.shapes))


class _VolumeCaseRun:
    def __init__(self, annotation: VolumeAnnotation, executor: LocalExecutor) -> None:
        self._annotation, self._executor, self._card = annotation, executor, executor.model.card
        self._companions, self.warnings = open_linked_sequences(
            annotation.project, annotation.volume, self._card.companion_names
        )

    def is_up_to_date(self) -> bool:
        annotation, class_ids = self._annotation, self._get_class_ids().values()
        runs = [
            run
            for run in annotation.runs.list_runs()
            if run.class_id in class_ids or run.model == self._card.name
        ]
        if not (runs and _is_same_model(runs[-1], annotation, self._executor)):
            return False
        fingerprints = {name: each.fingerprint for name, each in self._companions.items()}
        settings, whole_spans = runs[-1].settings, convert_to_spans(annotation.whole_box)
        return settings.box == whole_spans and dict(settings.sequences) == fingerprints

    def run_model(self, on_progress: ProgressCallback) -> None:
        annotation, executor, companions = self._annotation, self._executor, self._companions
        result = executor.predict_masks(annotation.volume, companions)
        annotation.store_run(executor.model, result, annotation.whole_box, executor.crf, companions)

    def compute_totals(self) -> CaseTotals:
        masks, volumes_ml = self._annotation.masks, {}
        if (geometry := self._annotation.volume.geometry) is None:
            return CaseTotals()
        for name, class_id in self._get_class_ids().items():
            box = masks.compute_bounding_box(class_id)
            volumes_ml[name] = geometry.compute_volume_ml(box, masks.read_mask(class_id, box))
        if len(volumes_ml) > 1:
            return CaseTotals(volumes_ml=volumes_ml)
        return CaseTotals(volume_ml=next(iter(volumes_ml.values())))

    def _get_class_ids(self) -> dict[str, int]:
        classes = self._annotation.classes
        return {
            each.name: classes.get_or_create_class("volume", each.name).id
            for each in self._card.structures
        }


def _is_same_model(run: Run, annotation: Annotation, executor: LocalExecutor) -> bool:
    """Whether `run` is complete, and has the executor's model version and CRF setting."""
    is_same = (run.model_version, run.settings.crf) == (executor.model.version, executor.crf)
    return is_same and annotation.runs.is_complete(run)
