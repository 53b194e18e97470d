"""Classifying a slide's nuclei from a rater's examples or with a saved classifier."""

from dataclasses import dataclass, replace
from pathlib import Path

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback, create_stage_callback, ignore_progress
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.editing import nucleus_typing
from delineo_engine.io.annotations.slides.files import read_slide_labels, write_slide_labels
from delineo_engine.io.annotations.slides.registry import FORMATS
from delineo_engine.io.files import check_output
from delineo_engine.io.images.opening import Image
from delineo_engine.models.nucleus_types import saved
from delineo_engine.models.nucleus_types.classifier import Classifier
from delineo_engine.storage.legacy_images import resolve_image
from delineo_engine.storage.project import Project
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.verdict_protection import describe_verdict_removal

__all__ = [
    "Classifier",
    "ClassifierList",
    "ClassifyRequest",
    "ClassifyResult",
    "ClassifyToFileRequest",
    "classify_nuclei",
    "classify_to_file",
    "count_examples",
    "list_classifier_names",
    "list_classifiers",
    "save_classifier",
]


@dataclass(frozen=True)
class ClassifyRequest:
    annotation: SlideAnnotation
    classifier_name: str | None = None
    """A saved classifier or its file. None trains one on the annotation's examples."""
    area: Geometry | None = None
    """None is the whole slide."""


@dataclass(frozen=True)
class ClassifyToFileRequest:
    image: Image
    nuclei_source: Project | Path
    """The project that has the nuclei and stores their types, or a file of nuclei."""
    path: Path
    overwrite: bool = False
    classifier_name: str | None = None
    save_name: str | None = None
    """Save the classifier under this name."""


@dataclass(frozen=True)
class ClassifyResult:
    classifier: Classifier
    counts: dict[str, int]
    """The number of nuclei that received each type."""
    warnings: tuple[str, ...]
    classifier_path: Path | None = None
    """Where the classifier was saved."""


@dataclass(frozen=True)
class ClassifierList:
    directory: Path
    classifiers: dict[str, Classifier]
    warnings: tuple[str, ...]
    """One for each file that cannot be read."""


def classify_nuclei(
    request: ClassifyRequest, on_progress: ProgressCallback = ignore_progress
) -> ClassifyResult:
    """Propose types as one undo step."""
    annotation = request.annotation
    if request.classifier_name is None:
        classifier = nucleus_typing.train_classifier(
            annotation, create_stage_callback(on_progress, 0, 2)
        )
        on_progress = create_stage_callback(on_progress, 1, 2)
    else:
        classifier = saved.load_classifier(request.classifier_name)
    verdict = annotation.runs.get_verdict()
    counts = nucleus_typing.propose_types(annotation, classifier, request.area, on_progress)
    warnings = describe_verdict_removal(verdict, annotation.runs.get_verdict())
    return ClassifyResult(classifier, counts, tuple(warnings))


def classify_to_file(
    request: ClassifyToFileRequest, on_progress: ProgressCallback = ignore_progress
) -> ClassifyResult:
    """Classify the whole slide, and write the annotation."""
    image, path, source = request.image, request.path, request.nuclei_source
    suffixes = tuple(s for each in FORMATS if not each.is_single_layer for s in each.suffixes)
    if not path.name.lower().endswith(suffixes):
        raise DelineoError(
            f"Only .geojson and .xml hold each nucleus's type, and {path} is neither."
        )
    check_output(path, request.overwrite, image.source)
    if image.kind != "slide":
        raise DelineoError("Nuclei are typed on slides and other 2D images, and this is a volume.")
    if request.save_name is not None:
        saved.resolve_classifier_path(request.save_name, request.overwrite)
    if isinstance(source, Project):
        annotation = SlideAnnotation(source, resolve_image(source, image))
        return _classify_and_write(request, annotation, [], on_progress)
    with Project(None) as scratch:
        annotation = SlideAnnotation(scratch, image)
        labels, warnings = read_slide_labels(source, image, "nuclei")
        warnings += annotation.add_labels(labels)
        return _classify_and_write(request, annotation, warnings, on_progress)


def count_examples(annotation: SlideAnnotation) -> dict[int, int]:
    """Return the number of training examples by class id."""
    return nucleus_typing.count_examples(annotation)


def save_classifier(classifier: Classifier, name: str) -> Path:
    return saved.save_classifier(classifier, name)


def list_classifier_names() -> list[str]:
    """Unlike `list_classifiers`, this reads no file."""
    return saved.list_classifier_names()


def list_classifiers() -> ClassifierList:
    classifiers, warnings = {}, []
    for name in saved.list_classifier_names():
        try:
            classifiers[name] = saved.load_classifier(name)
        except DelineoError as error:
            warnings.append(str(error))
    return ClassifierList(saved.get_classifiers_directory(), classifiers, tuple(warnings))


def _classify_and_write(
    request: ClassifyToFileRequest,
    annotation: SlideAnnotation,
    import_warnings: list[str],
    on_progress: ProgressCallback,
) -> ClassifyResult:
    slide, name, overwrite = annotation.slide, request.save_name, request.overwrite
    if name is not None:
        slide.require_mpp_xy()
    result = classify_nuclei(ClassifyRequest(annotation, request.classifier_name), on_progress)
    warnings = write_slide_labels(
        request.path, annotation.read_labels(), slide, overwrite=overwrite
    )
    return replace(
        result,
        warnings=(*slide.notes, *import_warnings, *result.warnings, *warnings),
        classifier_path=(
            None if name is None else saved.save_classifier(result.classifier, name, overwrite)
        ),
    )
