"""Gleason grading of a slide's stored annotation."""

from dataclasses import replace

from delineo_engine.algorithms.stains.tissue_map import create_tissue_map
from delineo_engine.clinical.gleason.grading import Grading, Region, grade_regions
from delineo_engine.clinical.gleason.rules import Specimen
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.measurement.warnings import list_provenance_warnings
from delineo_engine.storage.grading_record import GradingRecord
from delineo_engine.storage.pattern_classes import ensure_pattern_classes
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.steps import StepKind

_MIN_REVIEWED_FRACTION = 0.95


def grade_slide(annotation: SlideAnnotation, specimen: Specimen | None = None) -> Grading | None:
    """Grade the drawn and accepted regions. Return None if no specimen type is set."""
    record = GradingRecord(annotation.history)
    with annotation.history.lock:
        if (specimen := specimen or record.specimen) is None:
            return None
        shapes, classes = annotation.shapes.list_shapes(), annotation.classes.get_classes_by_id()
        min_focus_mm2, cores, overrides = (
            record.min_focus_mm2,
            record.list_cores(),
            record.get_overrides(),
        )
        provenance = annotation.get_provenance()
        reviewed_area = annotation.compute_reviewed_area("region")
    regions: list[Region] = []
    accepted: list[Region] = []
    proposed: list[Region] = []
    by_origin = {Origin.MODEL: proposed, Origin.REVIEWED_MODEL: accepted}
    for shape in shapes:
        region = classes[shape.class_id].name, shape.geometry
        by_origin.get(shape.origin, regions).append(region)

    def is_reviewed(core: Geometry | None) -> bool:
        """Allow a tolerance, because two hand-drawn outlines never coincide exactly."""
        area = annotation.whole_area if core is None else core & annotation.whole_area
        return bool((area & reviewed_area).area >= _MIN_REVIEWED_FRACTION * area.area)

    grading = grade_regions(
        regions,
        specimen,
        annotation.slide.mpp_xy,
        min_focus_mm2=min_focus_mm2,
        cores=cores,
        overrides=overrides,
        model_regions=accepted,
        proposed_regions=proposed,
        tissue_map=create_tissue_map(annotation.slide),
        is_reviewed=is_reviewed,
    )
    warnings = list_provenance_warnings(replace(provenance, is_complete=True))
    return replace(grading, warnings=(*grading.warnings, *warnings))


def set_specimen_type(annotation: SlideAnnotation, specimen: Specimen | None) -> None:
    """Set the specimen type, and create any missing Gleason pattern classes."""
    with annotation.history.record_step("set specimen type", StepKind.METADATA):
        GradingRecord(annotation.history).set_specimen(specimen)
        if specimen:
            ensure_pattern_classes(annotation.classes)
