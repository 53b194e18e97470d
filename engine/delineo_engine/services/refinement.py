"""The CRF, on labels in memory, on a file, or as a proposal for an open case."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from delineo_engine.algorithms.crf.field import require_method
from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.provenance import CRF, Provenance
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.editing import slide_changes, slide_crf, volume_crf, volume_edits
from delineo_engine.editing.exchange import Labels, get_exchange
from delineo_engine.editing.slide_selection import Selection
from delineo_engine.io.annotations.probability_maps import read_class_names, read_probabilities
from delineo_engine.io.annotations.slides.files import check_output_format
from delineo_engine.io.images.opening import Image
from delineo_engine.services.annotation_export import ExportResult, WriteLabelsRequest, write_labels
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation


@dataclass(frozen=True)
class RefinementRequest:
    image: Image
    labels: Labels
    method: str = "local"
    """'local', or 'dense', which needs the densecrf extra."""


@dataclass(frozen=True)
class RefinementResult:
    labels: Labels
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class FileRefinementRequest:
    image: Image
    input_path: Path
    """Annotations, or a map of probabilities."""
    output_path: Path
    method: str = "local"
    overwrite: bool = False
    label_names_path: Path | None = None
    """An ITK-SNAP label file."""
    holds: str | None = None
    """'classes' or 'nuclei', for a slide's annotation that does not state which."""


@dataclass(frozen=True)
class CaseRefinementRequest:
    annotation: Annotation
    label_class: LabelClass
    selection: Selection = field(default_factory=Selection)
    """A slide's objects to refine. If it is empty, those in `view` are refined."""
    view: Bounds | None = None
    """In a slide's level-0 pixels. None is the whole slide."""
    voxels: Array | None = None
    """The values whose edges a volume's mask follows. None reads the volume's own."""


def refine_labels(
    request: RefinementRequest, on_progress: ProgressCallback = ignore_progress
) -> RefinementResult:
    """Move the outlines onto the image's edges. The result is unreviewed model output."""
    image, labels, method = request.image, request.labels, request.method
    require_method(method)
    if isinstance(image, Volume):
        assert not isinstance(labels, SlideLabels)
        return RefinementResult(volume_crf.refine_segments(image, labels, method, on_progress))
    assert isinstance(labels, SlideLabels)
    return RefinementResult(slide_crf.refine_labels(image, labels, method, on_progress))


def refine_file(
    request: FileRefinementRequest, on_progress: ProgressCallback = ignore_progress
) -> ExportResult:
    image, path, method = request.image, request.input_path, request.method
    if image.kind == "slide":
        check_output_format(request.output_path)
    if (probabilities := read_probabilities(path, image)) is None:
        labels, warnings = get_exchange(image).read_labels(
            image, path, request.holds, request.label_names_path
        )
        labels = refine_labels(RefinementRequest(image, labels, method), on_progress).labels
    else:
        labels, warnings = _infer_labels(request, probabilities), []
    result = write_labels(WriteLabelsRequest(image, labels, request.output_path, request.overwrite))
    return replace(result, warnings=(*warnings, *result.warnings))


def propose_refinement(
    request: CaseRefinementRequest, on_progress: ProgressCallback = ignore_progress
) -> slide_changes.SlideChange | volume_edits.VolumeChange:
    """Return a change that is stored only when it is applied. Hand corrections stay fixed."""
    annotation, label_class = request.annotation, request.label_class
    if isinstance(annotation, VolumeAnnotation):
        voxels = annotation.volume.voxels.read_all() if request.voxels is None else request.voxels
        return volume_crf.refine_class(annotation, voxels, label_class.id, on_progress)
    view = request.view or annotation.slide.bounds
    return slide_changes.refine_outlines(
        annotation, request.selection, view, label_class, on_progress
    )


def _infer_labels(request: FileRefinementRequest, probabilities: Array) -> Labels:
    image, method = request.image, request.method
    if isinstance(image, Volume):
        segments = volume_crf.create_segments_from_probabilities(image, probabilities, method)
        return [replace(each, provenance=Provenance.from_model(CRF)) for each in segments]
    names = read_class_names(request.input_path, len(probabilities))
    return slide_crf.create_labels_from_probabilities(image, probabilities, method, names)
