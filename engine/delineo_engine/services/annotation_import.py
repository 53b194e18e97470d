"""Reading an annotation file onto an image, and importing it into a project."""

from dataclasses import dataclass
from pathlib import Path

from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.editing import exchange
from delineo_engine.editing.exchange import LabelContent, Labels
from delineo_engine.io.images.opening import Image
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.verdict_protection import describe_verdict_removal

__all__ = [
    "ImportRequest",
    "ImportResult",
    "LabelContent",
    "Labels",
    "ReadLabelsRequest",
    "ReadLabelsResult",
    "import_annotation",
    "read_labels",
]


@dataclass(frozen=True)
class ReadLabelsRequest:
    image: Image
    path: Path
    holds: LabelContent | None = None
    """What a slide's file contains, if the file does not state it."""


@dataclass(frozen=True)
class ReadLabelsResult:
    labels: Labels
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class ImportRequest:
    annotation: Annotation
    path: Path


@dataclass(frozen=True)
class ImportResult:
    class_ids: tuple[int, ...]
    """The classes that the import wrote, in the file's order."""
    warnings: tuple[str, ...]


def read_labels(
    request: ReadLabelsRequest, on_progress: ProgressCallback = ignore_progress
) -> ReadLabelsResult:
    """Return the file's labels on the image's grid, without a project."""
    labels, warnings = exchange.read_labels(request.image, request.path, request.holds)
    return ReadLabelsResult(labels, tuple(dict.fromkeys(warnings)))


def import_annotation(
    request: ImportRequest, on_progress: ProgressCallback = ignore_progress
) -> ImportResult:
    """Add the file's labels to the annotation, as one undo step."""
    annotation = request.annotation
    verdict = annotation.runs.get_verdict()
    with annotation.classes.record_usage() as class_ids:
        warnings = exchange.import_file(annotation, request.path)
    removal = describe_verdict_removal(verdict, annotation.runs.get_verdict())
    return ImportResult(tuple(class_ids), (*removal, *warnings))
