"""Measuring an annotation, a file or labels. `get_measurer` selects the image's implementation."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.editing.exchange import Labels, read_labels
from delineo_engine.io.annotations.slides.files import read_slide_labels
from delineo_engine.io.images.opening import Image
from delineo_engine.measurement.follow_up import Study, compare_with_earlier_case
from delineo_engine.measurement.results import MeasurementResult, SlideResult, VolumeResult
from delineo_engine.measurement.slide import measure_labels, measure_slide
from delineo_engine.measurement.volume import measure_volume
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.class_roles import set_organ
from delineo_engine.storage.counting_rules import CountingRules, write_counting_rules
from delineo_engine.storage.project import Case, Project
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation


@dataclass(frozen=True)
class LabelOptions:
    """What a project stores with an annotation, and labels outside a project lack."""

    organs: tuple[str, ...] = ()
    """The names or values of a volume's segments that are not lesions."""
    counting_rules: CountingRules = field(default_factory=CountingRules)
    analysed_area: Geometry = None
    """The part of a slide in which a model detected nuclei."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasuredSlide(SlideResult):
    case: Case
    annotation: SlideAnnotation
    mask_file: Path | None = None
    """The source of the labels, if that is not a project."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasuredVolume(VolumeResult):
    case: Case
    annotation: VolumeAnnotation
    voxels: Array
    mask_file: Path | None = None


MeasuredCase = MeasuredSlide | MeasuredVolume


class Measurer[ImageT, AnnotationT, LabelsT](Protocol):
    def read_labels(
        self, image: ImageT, path: Path, holds: str | None
    ) -> tuple[LabelsT, list[str]]:
        """Return only what a measurement needs of the file, and warnings."""

    def measure_annotation(
        self,
        project: Project,
        annotation: AnnotationT,
        voxels: Array | None,
        on_progress: ProgressCallback,
    ) -> MeasuredCase: ...

    def measure_as_case(
        self,
        scratch: Project,
        image: ImageT,
        labels: LabelsT,
        options: LabelOptions,
        on_progress: ProgressCallback,
    ) -> MeasuredCase:
        """Import the labels into `scratch`, a temporary project, and measure them there."""

    def measure_labels(
        self, image: ImageT, labels: LabelsT, options: LabelOptions, on_progress: ProgressCallback
    ) -> MeasurementResult: ...


class _SlideMeasurer:
    def read_labels(
        self, image: Slide, path: Path, holds: str | None
    ) -> tuple[SlideLabels, list[str]]:
        return read_slide_labels(path, image, holds, keep_attributes=False)

    def measure_annotation(
        self,
        project: Project,
        annotation: SlideAnnotation,
        voxels: Array | None,
        on_progress: ProgressCallback,
    ) -> MeasuredSlide:
        return MeasuredSlide(
            measures=measure_slide(annotation, on_progress),
            input_warnings=annotation.slide.notes,
            case=_get_case(project, annotation.slide),
            annotation=annotation,
        )

    def measure_as_case(
        self,
        scratch: Project,
        image: Slide,
        labels: SlideLabels,
        options: LabelOptions,
        on_progress: ProgressCallback,
    ) -> MeasuredSlide:
        annotation = SlideAnnotation(scratch, image)
        warnings = annotation.add_labels(labels)
        measured = self.measure_annotation(scratch, annotation, None, on_progress)
        return replace(
            measured,
            measures=replace(measured.measures, provenance=labels.provenance),
            input_warnings=(*measured.input_warnings, *warnings),
        )

    def measure_labels(
        self,
        image: Slide,
        labels: SlideLabels,
        options: LabelOptions,
        on_progress: ProgressCallback,
    ) -> SlideResult:
        if options.organs:
            raise DelineoError("Organs are segments of a volume, and this is a slide.")
        measures = measure_labels(image, labels, options.analysed_area)
        return SlideResult(measures=measures, input_warnings=image.notes)


class _VolumeMeasurer:
    def read_labels(self, image: Volume, path: Path, holds: str | None) -> tuple[Labels, list[str]]:
        return read_labels(image, path)

    def measure_annotation(
        self,
        project: Project,
        annotation: VolumeAnnotation,
        voxels: Array | None,
        on_progress: ProgressCallback,
    ) -> MeasuredVolume:
        volume = annotation.volume
        case, warnings = _get_case(project, volume), volume.warnings
        if voxels is None:
            voxels = volume.voxels.read_all(lambda count: on_progress(count / volume.shape[0]))
        measures = measure_volume(annotation, voxels)
        try:
            comparison = compare_with_earlier_case(
                project, Study(case, measures), annotation.history
            )
        except DelineoError:
            comparison = None
            warnings += ("The earlier study cannot be opened, so the comparison is left out.",)
        return MeasuredVolume(
            measures=measures,
            comparison=comparison,
            input_warnings=warnings,
            case=case,
            annotation=annotation,
            voxels=voxels,
        )

    def measure_as_case(
        self,
        scratch: Project,
        image: Volume,
        labels: list[Segment],
        options: LabelOptions,
        on_progress: ProgressCallback,
    ) -> MeasuredVolume:
        annotation = VolumeAnnotation(scratch, image)
        annotation.add_segments(labels)
        write_counting_rules(annotation.history, options.counting_rules)
        for name in options.organs:
            set_organ(annotation, _find_class(annotation, name), True)
        return self.measure_annotation(scratch, annotation, None, on_progress)

    def measure_labels(
        self,
        image: Volume,
        labels: list[Segment],
        options: LabelOptions,
        on_progress: ProgressCallback,
    ) -> VolumeResult:
        with Project(None) as scratch:
            measured = self.measure_as_case(scratch, image, labels, options, on_progress)
        return VolumeResult(measures=measured.measures, input_warnings=measured.input_warnings)


_MEASURERS: dict[str, Measurer[Any, Any, Any]] = {
    "slide": _SlideMeasurer(),
    "volume": _VolumeMeasurer(),
}


def get_measurer(image: Image) -> Measurer[Image, Annotation, Labels]:
    return _MEASURERS[image.kind]


def measure_case(
    project: Project,
    annotation: Annotation,
    voxels: Array | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> MeasuredCase:
    """A volume's voxels are read unless they are given."""
    measurer = get_measurer(annotation.image)
    return measurer.measure_annotation(project, annotation, voxels, on_progress)


def _get_case(project: Project, image: Image) -> Case:
    case = project.find_case(image.fingerprint)
    assert case is not None
    return case


def _find_class(annotation: VolumeAnnotation, name: str) -> LabelClass:
    segments = annotation.read_segments()
    for segment in segments:
        if name.casefold() in (segment.name.casefold(), str(segment.value)):
            return annotation.classes.get_or_create_class("volume", segment.name)
    names = ", ".join(segment.name for segment in segments) or "nothing"
    raise DelineoError(f"The mask has no '{name}'. It holds {names}.")
