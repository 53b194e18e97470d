"""How a slide's and a volume's annotation is written to a submission, and stored from one."""

from pathlib import Path
from typing import Any, Protocol

import shapely

from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.editing.exchange import add_labels
from delineo_engine.io.annotations.volumes.files import write_segments
from delineo_engine.io.images.validation import translate_read_errors
from delineo_engine.review import submitted_runs
from delineo_engine.review.documents import SubmittedCase
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation


class CaseCodec[AnnotationType, Labels](Protocol):
    suffix: str

    def has_labels(self, annotation: AnnotationType) -> bool: ...

    def write_proposals(self, annotation: AnnotationType, path: Path) -> bool:
        """Return False, and write nothing, if the labels file already holds the model output."""

    def describe_review(self, annotation: AnnotationType) -> dict[str, object]:
        """Return the fields of `SubmittedCase` that hold the marks and the model runs."""

    def store_case(
        self,
        annotation: AnnotationType,
        entry: SubmittedCase,
        labels: Labels | None,
        proposals: Labels | None,
    ) -> None:
        """Call inside the step of a new version."""


class _SlideCodec:
    suffix = ".geojson"

    def has_labels(self, annotation: SlideAnnotation) -> bool:
        return True

    def write_proposals(self, annotation: SlideAnnotation, path: Path) -> bool:
        return False

    def describe_review(self, annotation: SlideAnnotation) -> dict[str, object]:
        areas = {kind: annotation.compute_reviewed_area(kind) for kind in ("nucleus", "region")}
        areas |= {"ambiguous": annotation.marks["ambiguous"]}
        runs = submitted_runs.list_complete_runs(annotation)
        return {
            "areas": {mark: shapely.to_wkt(area, -1) for mark, area in areas.items()},
            "runs": submitted_runs.describe_runs(annotation, runs),
        }

    def store_case(
        self,
        annotation: SlideAnnotation,
        entry: SubmittedCase,
        labels: SlideLabels | None,
        proposals: SlideLabels | None,
    ) -> None:
        with translate_read_errors("The submission", "submission"):
            areas = {mark: shapely.from_wkt(text) for mark, text in entry.areas.items()}
            submitted_runs.store_slide_runs(annotation, entry.runs)
        if labels is not None:
            add_labels(annotation, labels)
        for mark, area in areas.items():
            annotation.marks[mark] = area


class _VolumeCodec:
    suffix = ".seg.nrrd"

    def has_labels(self, annotation: VolumeAnnotation) -> bool:
        return bool(annotation.masks.list_class_ids())

    def write_proposals(self, annotation: VolumeAnnotation, path: Path) -> bool:
        if segments := submitted_runs.read_proposals(annotation):
            write_segments(path, segments, annotation.volume, overwrite=True)
        return bool(segments)

    def describe_review(self, annotation: VolumeAnnotation) -> dict[str, object]:
        marks = {
            "reviewed": annotation.list_reviewed_boxes(),
            "ambiguous": annotation.marks["ambiguous"],
        }
        runs = submitted_runs.list_volume_runs(annotation)
        return {
            "boxes": {
                mark: [[(span.start, span.stop) for span in box] for box in boxes]
                for mark, boxes in marks.items()
            },
            "runs": submitted_runs.describe_runs(annotation, runs),
        }

    def store_case(
        self,
        annotation: VolumeAnnotation,
        entry: SubmittedCase,
        labels: list[Segment] | None,
        proposals: list[Segment] | None,
    ) -> None:
        with translate_read_errors("The submission", "submission"):
            submitted_runs.store_volume_labels(
                annotation, entry.runs, proposals or [], labels or []
            )
        for mark, boxes in entry.boxes.items():
            annotation.marks[mark] = [(slice(*z), slice(*y), slice(*x)) for z, y, x in boxes]


CODECS: dict[str, CaseCodec[Any, Any]] = {"slide": _SlideCodec(), "volume": _VolumeCodec()}
"""By `Case.kind`."""
