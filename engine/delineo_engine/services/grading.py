"""Gleason grading of a slide's annotation or of a file, and the decisions that a rater stores."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from delineo_engine.clinical.gleason.grading import CoreGrade, Grading
from delineo_engine.clinical.gleason.rules import BENIGN, Score, Specimen
from delineo_engine.core.errors import InvalidFileError
from delineo_engine.core.gleason_patterns import PATTERNS
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.io.images.opening import Image
from delineo_engine.measurement import slide_grading
from delineo_engine.storage.grading_record import GradingRecord
from delineo_engine.storage.pattern_classes import ensure_pattern_classes, find_pattern_classes
from delineo_engine.storage.slide_annotation import SlideAnnotation

__all__ = [
    "PATTERNS",
    "CoreGrade",
    "GradeAnnotationRequest",
    "GradeFileRequest",
    "Grading",
    "GradingRecord",
    "Score",
    "Specimen",
    "ensure_pattern_class",
    "get_grading_record",
    "get_pattern_colours",
    "grade_annotation",
    "grade_file",
    "list_override_scores",
    "set_specimen",
]

_MINOR_PATTERN_SCORES = (3, 3, 4), (3, 3, 5), (3, 4, 5), (4, 3, 5), (4, 4, 5)


@dataclass(frozen=True)
class GradeAnnotationRequest:
    annotation: SlideAnnotation


@dataclass(frozen=True)
class GradeFileRequest:
    path: Path
    specimen: Specimen
    image: "Image | None" = None
    """The slide, which supplies the tissue and the pixel size."""
    mpp: float | None = None
    min_focus_mm2: float | None = None
    """Declares every region to be model output, in which a pattern needs a focus this large."""
    cores_path: Path | None = None


def grade_annotation(
    request: GradeAnnotationRequest, on_progress: ProgressCallback = ignore_progress
) -> Grading | None:
    """Grade the regions that a person drew or accepted. None until the specimen type is set."""
    return slide_grading.grade_slide(request.annotation)


def grade_file(
    request: GradeFileRequest, on_progress: ProgressCallback = ignore_progress
) -> Grading:
    from delineo_engine.measurement import file_grading

    if (image := request.image) is not None and image.kind != "slide":
        raise InvalidFileError(
            f"Gleason grading needs a slide, but {image.source.name} is a volume.", image.source
        )
    grading = file_grading.grade_file(
        request.path,
        request.specimen,
        mpp=request.mpp,
        slide=image,
        requested_min_focus_mm2=request.min_focus_mm2,
        cores_path=request.cores_path,
    )
    return replace(grading, warnings=(*grading.warnings, *(image.notes if image else ())))


def get_grading_record(annotation: SlideAnnotation) -> GradingRecord:
    """Return the handle for editing cores, overrides and the minimum focus."""
    return GradingRecord(annotation.history)


def set_specimen(annotation: SlideAnnotation, specimen: Specimen | None) -> None:
    """Store the specimen type, and add a class for each pattern that has none."""
    slide_grading.set_specimen_type(annotation, specimen)


def ensure_pattern_class(annotation: SlideAnnotation, pattern: int) -> LabelClass:
    return ensure_pattern_classes(annotation.classes)[pattern]


def get_pattern_colours(annotation: SlideAnnotation) -> dict[int, str]:
    """Return the colour of each pattern that has a class."""
    classes = find_pattern_classes(annotation.classes)
    return {pattern: label_class.colour for pattern, label_class in classes.items()}


def list_override_scores(specimen: Specimen) -> list[Score]:
    """Return the valid scores by grade group. Only a prostatectomy has minor patterns."""
    scores = [BENIGN, *(Score(*pair) for pair in product(PATTERNS, repeat=2))]
    if specimen == Specimen.PROSTATECTOMY:
        scores += [Score(*patterns) for patterns in _MINOR_PATTERN_SCORES]
    return sorted(scores, key=lambda score: (score.grade_group or 0, str(score)))
