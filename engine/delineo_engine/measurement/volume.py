"""Every lesion and organ of a volume, measured."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.intensity import IntensityStatistics, compute_intensity_statistics
from delineo_engine.core.arrays import Array, compute_relative_box, intersect_boxes
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.provenance import SourceKind
from delineo_engine.core.volumes.slice_numbers import get_slice_numbers
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.lesions.grouping import (
    Lesion,
    list_lesions,
    measure_union_ml,
    merge_lesions,
    name_lesions,
)
from delineo_engine.measurement.callipers import Callipers, CalliperStore, get_plane_name
from delineo_engine.measurement.warnings import list_unreviewed_warnings, list_verdict_warnings
from delineo_engine.storage.class_roles import is_organ, is_unidentified
from delineo_engine.storage.counting_rules import read_counting_rules
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from delineo_engine.storage.voxel_store import DRAWN, ERASED

_SLAB_SLICE_COUNT = 32
"""Slices per block, which bounds memory when an organ's box spans the whole volume."""


class FindingSource(StrEnum):
    MODEL = "model"
    EDITED = "model, edited by hand"
    HAND = "drawn by hand"
    IMPORTED = "imported"


@dataclass(frozen=True, eq=False)
class Finding:
    """One lesion, or all connected components of an organ."""

    name: str
    label: LabelClass
    lesion: Lesion
    callipers: Callipers | None
    """None for an organ."""
    intensity: IntensityStatistics | None
    source: FindingSource
    is_unreviewed: bool
    """Whether it contains model output that no rater has accepted."""
    subregions: tuple["Finding", ...] = ()
    """One for each class, if the lesion has several. They are part of its volume."""

    @property
    def longest_diameter(self) -> float | None:
        return self.callipers.diameters.longest if self.callipers else None

    @property
    def perpendicular_diameter(self) -> float | None:
        return self.callipers.diameters.perpendicular if self.callipers else None


@dataclass(frozen=True)
class VolumeTotals:
    """Volumes of unions, in which a voxel counts once. They are None without geometry."""

    lesions_ml: float | None
    outlined_ml: float | None
    """The union of lesions and organs."""
    speck_count: int
    specks_ml: float | None
    min_lesion_mm: float
    unidentified_classes: tuple[str, ...]
    """Numbered classes that are measured as lesions beside other classes, but may be organs."""


@dataclass(frozen=True, eq=False)
class VolumeMeasures:
    volume: Volume
    axis: int
    """The array axis normal to the slices in which diameters are measured."""
    findings: list[Finding]
    warnings: list[str]
    totals: VolumeTotals

    def get_slice_number(self, finding: Finding) -> int | None:
        """The displayed number of the slice that its callipers lie in. None for an organ."""
        if finding.callipers is None:
            return None
        return get_slice_numbers(self.volume, self.axis)[finding.callipers.diameters.index]

    def get_image_number(self, finding: Finding) -> int | None:
        """The DICOM image through the middle of its long axis, even in a reformatted plane."""
        numbers = self.volume.instance_numbers
        if finding.callipers is None or numbers is None:
            return None
        index = np.rint(finding.callipers.ends_zyx[:2, 0].mean())
        return numbers[int(np.clip(index, 0, len(numbers) - 1))]

    @property
    def lesions(self) -> list[Finding]:
        return [each for each in self.findings if each.callipers]

    @property
    def plane(self) -> str:
        return get_plane_name(self.volume, self.axis)

    @property
    def length_unit(self) -> str:
        return "mm" if self.volume.geometry else "px"

    @property
    def intensity_unit(self) -> str | None:
        return self.volume.unit.symbol if self.volume.unit else None


def measure_volume(
    annotation: VolumeAnnotation, voxels: Array | None, lesions: list[Lesion] | None = None
) -> VolumeMeasures:
    """Without `voxels` there are no intensities. Pass `lesions` if they are already listed."""
    store, classes = (
        CalliperStore(annotation.history, annotation.volume),
        annotation.classes.get_classes_by_id(),
    )
    listed = list_lesions(annotation) if lesions is None else lesions
    class_ids = dict.fromkeys(each.class_id for each in listed)
    organ_ids = [key for key in class_ids if is_organ(annotation, classes[key])]
    organs = [merge_lesions([each for each in listed if each.class_id == key]) for key in organ_ids]
    others = [each for each in listed if each.class_id not in organ_ids]
    counted = [each for each in others if not each.speck_count]
    specks = [each for each in others if each.speck_count]

    padding_warnings: list[str] = []

    def build_finding(name: str, lesion: Lesion) -> Finding:
        subregions = [
            build_finding(classes[part.class_id].name, part) for part in lesion.subregions
        ]
        states = [(each.source, each.is_unreviewed) for each in subregions]
        source, unreviewed = _combine_sources(states or [_determine_source(annotation, lesion)])
        measured_mask = lesion.mask
        if voxels is not None:
            measured_mask = annotation.volume.exclude_padding(voxels, lesion.box, lesion.mask)
        if count := np.count_nonzero(lesion.mask) - np.count_nonzero(measured_mask):
            padding_warnings.append(
                f"{name} has {count:,} voxel(s) outside the scanned field, which count in its "
                "size but not in its intensity."
            )
        return Finding(
            name,
            classes[lesion.class_id],
            lesion,
            None if lesion.class_id in organ_ids else store.get_callipers(lesion),
            None
            if voxels is None
            else compute_intensity_statistics(voxels[lesion.box][measured_mask]),
            source,
            unreviewed,
            tuple(subregions),
        )

    findings = list(map(build_finding, name_lesions(counted, classes), counted))
    findings += [build_finding(classes[each.class_id].name, each) for each in organs]
    has_several_groups = len({each.grouped_class_ids for each in counted}) > 1
    ungrouped_ids = {each.class_id for each in counted if len(each.grouped_class_ids) == 1}
    labels = [classes[key] for key in sorted(ungrouped_ids) if has_several_groups]
    totals = VolumeTotals(
        measure_union_ml(annotation, counted),
        measure_union_ml(annotation, counted + organs),
        sum(each.speck_count for each in specks),
        measure_union_ml(annotation, specks),
        read_counting_rules(annotation.history).min_lesion_mm,
        tuple(label.name for label in labels if is_unidentified(annotation, label)),
    )
    warnings = _list_warnings(annotation, findings) + padding_warnings
    return VolumeMeasures(annotation.volume, store.axis, findings, warnings, totals)


def _combine_sources(states: list[tuple[FindingSource, bool]]) -> tuple[FindingSource, bool]:
    """The source and the unreviewed flag of a lesion, from those of its sub-regions."""
    sources, unreviewed = {source for source, _ in states}, any(flag for _, flag in states)
    if len(sources) == 1:
        return sources.pop(), unreviewed
    return FindingSource.EDITED if sources & {
        FindingSource.MODEL,
        FindingSource.EDITED,
    } else FindingSource.IMPORTED, unreviewed


def _determine_source(annotation: VolumeAnnotation, lesion: Lesion) -> tuple[FindingSource, bool]:
    """Return the source of `lesion`, and whether it contains unreviewed model output."""
    stored = annotation.get_stored_provenance(lesion.class_id)
    imported = stored.provenance if stored else None
    has_model_output = has_manual_edits = unreviewed = False
    depth, rows, columns = lesion.box
    for first in range(depth.start, depth.stop, _SLAB_SLICE_COUNT):
        box = slice(first, min(first + _SLAB_SLICE_COUNT, depth.stop)), rows, columns
        mask = lesion.mask[compute_relative_box(box, lesion.box)]
        z, y, x = (slice(span.start - 1, span.stop + 1) for span in box)
        around = intersect_boxes((z, y, x), annotation.whole_box)
        marks, inner = (
            annotation.masks.read_edit_marks(lesion.class_id, around),
            compute_relative_box(box, around),
        )
        proposed = mask & (marks[inner] != DRAWN)
        has_model_output |= bool(proposed.any())
        has_manual_edits |= not np.array_equal(proposed, mask)
        if not has_manual_edits and (erased := marks == ERASED).any():
            has_manual_edits = bool((ndimage.binary_dilation(erased)[inner] & mask).any())
        if imported and imported.has_unreviewed_output:
            proposed = mask
        unreviewed |= bool((proposed & ~annotation.compute_reviewed_mask(box)).any())
    if not has_model_output:
        if imported and (imported.source == SourceKind.PROPOSED or imported.has_unreviewed_output):
            is_edited = annotation.get_class_provenance(lesion.class_id).is_edited
            return FindingSource.EDITED if is_edited else FindingSource.MODEL, unreviewed
        return FindingSource.IMPORTED if imported else FindingSource.HAND, False
    return FindingSource.EDITED if has_manual_edits else FindingSource.MODEL, unreviewed


def _list_finding_warnings(findings: list[Finding]) -> list[str]:
    count = sum(each.is_unreviewed for each in findings)
    return list_unreviewed_warnings(count, len(findings), "outline", "outlines")


def _list_warnings(annotation: VolumeAnnotation, findings: list[Finding]) -> list[str]:
    warnings = list_verdict_warnings(annotation.runs.get_verdict()) + _list_finding_warnings(
        findings
    )
    if annotation.runs.list_runs() and not annotation.list_reviewed_boxes() and not warnings:
        warnings.append("The model's result has not been reviewed.")
    return warnings
