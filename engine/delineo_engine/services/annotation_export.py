"""Writing an annotation, or labels that belong to no project, in the format of a path's suffix."""

from dataclasses import dataclass
from pathlib import Path

from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.provenance import DRAWN_BY_HAND, Provenance
from delineo_engine.editing.exchange import Labels, LabelSubset, export_file, get_exchange
from delineo_engine.io.files import check_output, record_written_paths
from delineo_engine.io.images.opening import Image
from delineo_engine.storage.annotations import Annotation

__all__ = [
    "ExportRequest",
    "ExportResult",
    "LabelSubset",
    "WriteLabelsRequest",
    "export_annotation",
    "write_labels",
]


@dataclass(frozen=True)
class ExportRequest:
    annotation: Annotation
    path: Path
    overwrite: bool = False
    only: LabelSubset | None = None
    """Restricts a slide's export to its nuclei or its regions."""


@dataclass(frozen=True)
class WriteLabelsRequest:
    image: Image
    labels: Labels
    path: Path
    overwrite: bool = False
    empty_provenance: Provenance = DRAWN_BY_HAND
    """The provenance of a volume's file if `labels` has no segments."""


@dataclass(frozen=True)
class ExportResult:
    paths: tuple[Path, ...]
    """The files written: the requested path, or one NIfTI file for each overlapping segment."""
    warnings: tuple[str, ...]


def export_annotation(
    request: ExportRequest, on_progress: ProgressCallback = ignore_progress
) -> ExportResult:
    """Write the annotation. A warning reports model output that has not been accepted."""
    check_output(request.path, request.overwrite, request.annotation.image.source)
    with record_written_paths() as paths:
        warnings = export_file(request.annotation, request.path, request.overwrite, request.only)
    return ExportResult(tuple(paths), tuple(warnings))


def write_labels(
    request: WriteLabelsRequest, on_progress: ProgressCallback = ignore_progress
) -> ExportResult:
    """Write labels that lie on the image's grid."""
    image = request.image
    check_output(request.path, request.overwrite, image.source)
    with record_written_paths() as paths:
        warnings = get_exchange(image).write_labels(
            image, request.labels, request.path, request.overwrite, request.empty_provenance
        )
    return ExportResult(tuple(paths), tuple(warnings))
