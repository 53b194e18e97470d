"""Labels between files and annotations. `get_exchange` selects the implementation for an image."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Protocol

from delineo_engine.core.provenance import DRAWN_BY_HAND, Provenance
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.slides.files import read_slide_labels, write_slide_labels
from delineo_engine.io.annotations.volumes.files import read_segments, write_segments
from delineo_engine.io.images.opening import Image
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation

LabelSubset = Literal["nuclei", "regions"]
LabelContent = Literal["classes", "nuclei"]
Labels = SlideLabels | list[Segment]


class LabelExchange[ImageT, AnnotationT, LabelsT](Protocol):
    """The operations that differ between slides and volumes. Each `list[str]` is of warnings."""

    def read_labels(
        self, image: ImageT, path: Path, content: str | None, label_names: Path | None
    ) -> tuple[LabelsT, list[str]]: ...

    def write_labels(
        self,
        image: ImageT,
        labels: LabelsT,
        path: Path,
        overwrite: bool,
        empty_provenance: Provenance = DRAWN_BY_HAND,
    ) -> list[str]: ...

    def add_labels(self, annotation: AnnotationT, labels: LabelsT) -> list[str]: ...

    def extract_labels(
        self, annotation: AnnotationT, only: LabelSubset | None
    ) -> tuple[LabelsT, list[str]]: ...


class _SlideExchange:
    def read_labels(
        self, image: Slide, path: Path, content: str | None, label_names: Path | None
    ) -> tuple[SlideLabels, list[str]]:
        return read_slide_labels(path, image, content)

    def write_labels(
        self,
        image: Slide,
        labels: SlideLabels,
        path: Path,
        overwrite: bool,
        empty_provenance: Provenance = DRAWN_BY_HAND,
    ) -> list[str]:
        return write_slide_labels(path, labels, image, overwrite=overwrite)

    def add_labels(self, annotation: SlideAnnotation, labels: SlideLabels) -> list[str]:
        return annotation.add_labels(labels)

    def extract_labels(
        self, annotation: SlideAnnotation, only: LabelSubset | None
    ) -> tuple[SlideLabels, list[str]]:
        labels, warnings = annotation.read_labels(), []
        if not labels.provenance.is_complete:
            warnings.append("A model run was stopped early, so part of its area has no nuclei yet.")
        if names := ", ".join(m.name for m in labels.provenance.models if m.is_demonstration):
            warnings.append(f"Regions were proposed by {names}, which is only a demonstration.")
        if only:
            if count := sum(1 for _ in labels.hidden_features):
                warnings.append(f"Only a whole export has objects that are not shown: {count:,}.")
            labels = replace(labels, hidden_features=())
            labels = replace(labels, shapes=[]) if only == "nuclei" else replace(labels, nuclei=[])
        return labels, warnings


class _VolumeExchange:
    def read_labels(
        self, image: Volume, path: Path, content: str | None, label_names: Path | None
    ) -> tuple[list[Segment], list[str]]:
        return read_segments(path, image, label_names or find_label_names(path))

    def write_labels(
        self,
        image: Volume,
        labels: list[Segment],
        path: Path,
        overwrite: bool,
        empty_provenance: Provenance = DRAWN_BY_HAND,
    ) -> list[str]:
        return write_segments(
            path, labels, image, overwrite=overwrite, empty_provenance=empty_provenance
        )

    def add_labels(self, annotation: VolumeAnnotation, labels: list[Segment]) -> list[str]:
        annotation.add_segments(labels)
        return []

    def extract_labels(
        self, annotation: VolumeAnnotation, only: LabelSubset | None
    ) -> tuple[list[Segment], list[str]]:
        return annotation.read_segments(), []


_EXCHANGES: dict[str, LabelExchange[Any, Any, Any]] = {
    "slide": _SlideExchange(),
    "volume": _VolumeExchange(),
}


def get_exchange(image: Image) -> LabelExchange[Image, Annotation, Labels]:
    return _EXCHANGES[image.kind]


def import_file(annotation: Annotation, path: Path) -> list[str]:
    """Import `path` as one undo step, and return warnings."""
    labels, warnings = read_labels(annotation.image, path)
    return warnings + add_labels(annotation, labels)


def read_labels(image: Image, path: Path, content: str | None = None) -> tuple[Labels, list[str]]:
    """Return labels in `image` coordinates, and warnings. An ITK-SNAP sidecar names values."""
    return get_exchange(image).read_labels(image, path, content, None)


def find_label_names(mask_path: Path) -> Path | None:
    """Return the ITK-SNAP label file that is beside a mask and has its name."""
    path = mask_path.with_name(mask_path.name.removesuffix(".gz")).with_suffix(".label")
    return path if path.is_file() else None


def add_labels(annotation: Annotation, labels: Labels) -> list[str]:
    """`labels` were read for this annotation's image. Returns warnings."""
    return get_exchange(annotation.image).add_labels(annotation, labels)


def export_file(
    annotation: Annotation, path: Path, overwrite: bool, only: LabelSubset | None = None
) -> list[str]:
    """Export to `path` and return warnings, including one for unaccepted model output."""
    verdict = annotation.runs.get_verdict()
    notes, provenance = [], annotation.get_provenance()
    if verdict in (Verdict.REJECTED, Verdict.FLAGGED):
        notes.append(f"The case is marked as {verdict}.")
    elif verdict is None and provenance.merge:
        notes.append("The consensus has not been accepted.")
    elif verdict is None and provenance.has_unreviewed_output:
        notes.append("The model's output has not been accepted, and is marked as not reviewed.")
    exchange = get_exchange(image := annotation.image)
    labels, warnings = exchange.extract_labels(annotation, only)
    return notes + warnings + exchange.write_labels(image, labels, path, overwrite, provenance)
