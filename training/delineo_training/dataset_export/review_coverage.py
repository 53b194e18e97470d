"""What one case's review vouches for. A case accepted for its liver says nothing of tumours."""

from collections.abc import Mapping
from dataclasses import dataclass

import shapely

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.gleason_patterns import parse_pattern
from delineo_engine.core.slides.slide import DamagedTileError
from delineo_engine.core.volumes.anatomy import is_lesion_name
from delineo_engine.core.volumes.values import has_ct_value_range
from delineo_engine.models.card import Card, ClassesTask
from delineo_engine.models.inference.slide_nuclei import validate_slide
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from delineo_training.dataset_export.provenance import Modality, Subject
from delineo_training.dataset_export.slide_areas import (
    get_reviewed_nuclei_area,
    get_reviewed_region_area,
)


class CaseExcludedError(Exception):
    """The case has no usable training labels. The message states the reason."""


@dataclass(frozen=True)
class ReviewCoverage:
    modality: Modality
    outlined: frozenset[str]
    """The classes of regions or volumes that it has."""
    proposed: frozenset[str]
    """Those that a model looked for, by `get_class_key`. Having none is then an answer too."""
    no_lesion: bool
    for_all: bool
    has_nuclei: bool = False
    warnings: tuple[str, ...] = ()

    def covers_class(self, class_name: str) -> bool:
        is_known = class_name in self.outlined or get_class_key(class_name) in self.proposed
        return is_known or self.excludes_class(class_name)

    def excludes_class(self, class_name: str) -> bool:
        """Whether absence holds in the whole reviewed area, not only in a model run's region."""
        return self.for_all or (self.no_lesion and _is_lesion(class_name))

    def covers_subject(self, subject: Subject) -> bool:
        """Whether unannotated pixels are known to be background."""
        return all(map(self.covers_class, subject.classes))

    def has_examples_of(self, subject: Subject) -> bool:
        if subject.kind == "nuclei":
            return self.has_nuclei
        has_some = not self.outlined.isdisjoint(subject.classes)
        return self.modality == subject.modality and (has_some or self.covers_subject(subject))


def get_class_key(class_name: str) -> str:
    """Return a key that is equal for synonyms, such as 'GP4' and 'Gleason 4'."""
    return str(parse_pattern(class_name) or class_name.casefold())


def _is_lesion(class_name: str) -> bool:
    return is_lesion_name(class_name) or parse_pattern(class_name) is not None


def get_review_coverage(
    annotation: Annotation, cards: Mapping[str, Card], for_all: bool
) -> ReviewCoverage:
    """`cards` are those of the installed models, by name. Raises LeftOut."""
    if isinstance(annotation, VolumeAnnotation):
        return _get_volume_coverage(annotation, cards, for_all)
    return _get_slide_coverage(annotation, cards, for_all)


def _get_slide_coverage(
    annotation: SlideAnnotation, cards: Mapping[str, Card], for_all: bool
) -> ReviewCoverage:
    slide, classes = annotation.slide, annotation.classes.get_classes_by_id()
    if slide.mpp_xy is None:
        raise CaseExcludedError("the pixel size is unknown")
    try:
        validate_slide(slide, cards["nuclei"], None)
    except DamagedTileError:
        raise
    except DelineoError:
        raise CaseExcludedError("the image is grey or fluorescent, and not H&E") from None
    area = get_reviewed_region_area(annotation)
    shapely.prepare(area)
    inside = [
        classes[shape.class_id]
        for shape in annotation.shapes.list_shapes()
        if shape.geometry.area and area.intersects(shape.geometry)
        if not area.touches(shape.geometry)
    ]
    tasks = [cards[run.model].task for run in annotation.runs.list_runs() if run.model in cards]
    proposed = [name for task in tasks if isinstance(task, ClassesTask) for name in task.classes]
    for_nuclei, has_sparse_region = get_reviewed_nuclei_area(annotation)
    review_warning = (
        "with nuclei in only a small part of what was accepted, and no model run: they are left "
        "out. Reject the case, select the part that is outlined, and accept that."
    )
    return ReviewCoverage(
        "H&E",
        frozenset(label.name for label in inside if label.id and label.kind == "region"),
        frozenset(get_class_key(name) for name in proposed if not area.is_empty),
        annotation.runs.get_verdict() == Verdict.NO_LESION,
        for_all and not area.is_empty,
        not for_nuclei.is_empty,
        (review_warning,) * has_sparse_region,
    )


def _get_volume_coverage(
    annotation: VolumeAnnotation, cards: Mapping[str, Card], for_all: bool
) -> ReviewCoverage:
    volume, classes, runs = (
        annotation.volume,
        annotation.classes.get_classes_by_id(),
        annotation.runs.list_runs(),
    )
    if volume.geometry is None:
        raise CaseExcludedError("the voxel size is unknown")
    if not volume.geometry.is_oriented:
        raise CaseExcludedError("the orientation is unknown")
    if volume.modality == "CT" and volume.unit and not volume.is_hounsfield:
        raise CaseExcludedError("its values are not in Hounsfield units")
    if not annotation.list_reviewed_boxes():
        raise CaseExcludedError("no part of the scan is marked as reviewed")
    stated = [volume.modality, *(cards[r.model].task.modality for r in runs if r.model in cards)]
    modality = next(filter(None, stated), None)
    if modality is None:
        modality = (
            "CT" if has_ct_value_range(volume.voxels.read_slice(volume.shape[0] // 2)) else "MR"
        )
    if modality not in ("CT", "MR"):
        raise CaseExcludedError("models of volumes are for CT and MR")
    return ReviewCoverage(
        "CT" if modality == "CT" else "MR",
        frozenset(classes[class_id].name for class_id in annotation.masks.list_class_ids()),
        frozenset(get_class_key(classes[run.class_id].name) for run in runs),
        annotation.runs.get_verdict() == Verdict.NO_LESION,
        for_all,
    )
