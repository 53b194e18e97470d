"""Hand edits. Each is a typed request that `apply_edit` stores as one undo step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import shapely

from delineo_engine.core.arrays import Array, Bounds, Box3
from delineo_engine.core.errors import DelineoError, InvalidStateError
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.editing import interpolation, slide_changes, volume_edits
from delineo_engine.editing import slide_nuclei_edits as nuclei
from delineo_engine.editing import slide_region_edits as regions
from delineo_engine.editing.cleanup import CleanupOperation
from delineo_engine.editing.image_patch import PatchSource
from delineo_engine.editing.slide_changes import SlideChange as SlideChange
from delineo_engine.editing.slide_selection import Selection
from delineo_engine.editing.targets import EditTarget, PlaneTarget, SlideTarget
from delineo_engine.editing.volume_edits import VolumeChange as VolumeChange
from delineo_engine.lesions import grouping
from delineo_engine.lesions.grouping import Lesion
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.steps import StepKind
from delineo_engine.storage.volume_annotation import VolumeAnnotation

__all__ = [
    "CleanupOperation",
    "EditTarget",
    "Lesion",
    "PatchSource",
    "PlaneTarget",
    "Selection",
    "SlideChange",
    "SlideTarget",
    "VolumeChange",
    "apply_edit",
]

_WAND_RADIUS_PX = 110
_MAX_WAND_SEED_COUNT = 25


@dataclass(frozen=True)
class EditResult:
    warnings: Sequence[str] = ()
    step: int | None = None
    """The undo step that an `OutlineRequest` created, which a later one can replace."""


class EditRequest(ABC):
    @abstractmethod
    def _execute(self) -> EditResult | None: ...


class Proposal(Protocol):
    def apply(self, annotation: Any) -> None: ...


def apply_edit(request: EditRequest, on_progress: ProgressCallback = ignore_progress) -> EditResult:
    """An edit reports no progress, so that it cannot be cancelled and lost."""
    return request._execute() or EditResult()


@dataclass(frozen=True)
class BrushRequest(EditRequest):
    target: EditTarget
    path: Geometry
    """A line, or the point of a click."""
    radius: float
    erase: bool = False

    def _execute(self) -> EditResult:
        return EditResult(self.target.paint_stroke(self.path, self.radius, self.erase))


@dataclass(frozen=True)
class AreaRequest(EditRequest):
    target: EditTarget
    area: Geometry
    erase: bool = False

    def _execute(self) -> EditResult:
        return EditResult(self.target.write_area(self.area, self.erase))


@dataclass(frozen=True)
class SplitRequest(EditRequest):
    target: EditTarget
    line: Geometry

    def _execute(self) -> None:
        self.target.split_along(self.line)


@dataclass(frozen=True, eq=False)
class FillRequest(EditRequest):
    target: PlaneTarget
    xy: Array
    erase: bool = False

    def _execute(self) -> None:
        self.target.flood_fill(self.xy, self.erase)


@dataclass(frozen=True)
class WandRequest(EditRequest):
    """Grow areas of similar colour from points along `path`."""

    target: EditTarget
    surface: PatchSource
    path: Geometry
    """A line, or the point of a click."""
    screen_pixel_size: float
    erase: bool = False

    def _execute(self) -> EditResult:
        radius, areas = _WAND_RADIUS_PX * self.screen_pixel_size, []
        seed_count = min(int(3 * self.path.length / radius) + 1, _MAX_WAND_SEED_COUNT)
        seeds = self.path
        if self.path.length:
            fractions = np.linspace(0, 1, seed_count)
            seeds = shapely.line_interpolate_point(self.path, fractions, normalized=True)
        for xy in shapely.get_coordinates(seeds)[:seed_count]:
            if shapely.contains_xy(shapely.box(*self.surface.extent), *xy):
                patch = self.surface.read_patch(
                    (*(xy - radius), *(xy + radius)), 2 * _WAND_RADIUS_PX
                )
                areas.append(self.target.smooth_outline(patch.grow_outline(xy, radius), patch.step))
        if not areas:
            return EditResult()
        if self.erase:
            return EditResult(self.target.write_area(shapely.union_all(areas), erase=True))
        return EditResult(self.target.add_seeded_area(shapely.union_all(areas), self.path))


@dataclass(frozen=True)
class OutlineRequest(EditRequest):
    """Store an outline that was traced on pixels of `pixel_size`."""

    target: EditTarget
    outline: Geometry
    pixel_size: float
    replaced_step: int | None = None
    """It is undone first, if it is still the latest step."""

    def _execute(self) -> EditResult:
        history = self.target.annotation.history
        area = self.target.smooth_outline(self.outline, self.pixel_size)
        with history.lock:
            is_undone = history.get_latest_step_id() == self.replaced_step and history.undo()
            previous_step = history.get_latest_step_id()
            try:
                warnings = self.target.write_area(area, erase=False)
            except DelineoError:
                if is_undone:
                    history.redo()
                raise
            step = history.get_latest_step_id()
        return EditResult(warnings, None if step == previous_step else step)


@dataclass(frozen=True)
class ProposalRequest(EditRequest):
    """Store a previewed refinement or interpolation."""

    annotation: Annotation
    proposal: Proposal

    def _execute(self) -> None:
        self.proposal.apply(self.annotation)


@dataclass(frozen=True)
class _SelectionRequest(EditRequest):
    annotation: SlideAnnotation
    selection: Selection


@dataclass(frozen=True)
class ReclassifyRequest(_SelectionRequest):
    """Give `label` to the selected objects of its kind."""

    label: LabelClass

    def _execute(self) -> None:
        annotation, selection = self.annotation, self.selection
        if self.label.kind == "nucleus":
            nuclei.reclassify_nuclei(annotation, selection.get_nuclei(annotation), self.label.id)
        else:
            regions.reclassify_regions(annotation, selection.get_shapes(annotation), self.label.id)


@dataclass(frozen=True)
class DeleteSelectionRequest(_SelectionRequest):
    """Delete the selected objects of the kind of `label`, or else those of the other kind."""

    label: LabelClass

    def _execute(self) -> None:
        annotation, selection = self.annotation, self.selection
        with annotation.history.record_step("delete"):
            selected_nuclei, shapes = (
                selection.get_nuclei(annotation),
                selection.get_shapes(annotation),
            )
            if shapes and (self.label.kind == "region" or not len(selected_nuclei)):
                regions.delete_regions(annotation, shapes)
            else:
                nuclei.delete_nuclei(annotation, selected_nuclei)


@dataclass(frozen=True)
class MergeNucleiRequest(_SelectionRequest):
    def _execute(self) -> None:
        nuclei.merge_nuclei(self.annotation, self.selection.get_nuclei(self.annotation))


@dataclass(frozen=True)
class SlideAmbiguityRequest(_SelectionRequest):
    """Toggle the ambiguous mark on the selected area and on the clicked nuclei."""

    def _execute(self) -> None:
        clicks = Selection(tuple(each for each in self.selection.geometries if not each.area))
        cells = shapely.buffer(clicks.get_nuclei(self.annotation).to_geometries(), 1, quad_segs=2)
        area = shapely.union_all([self.selection.get_area(self.annotation), *cells])
        if not area.area:
            raise InvalidStateError("Nothing is there. Draw a lasso around the ambiguous place.")
        self.annotation.marks.toggle_ambiguous(area)


@dataclass(frozen=True)
class SlideCleanupRequest(_SelectionRequest):
    view: Bounds
    """Used if the selection is empty."""
    label: LabelClass
    operation: CleanupOperation
    size: float
    """In microns, or in pixels if the pixel size is unknown."""

    def _execute(self) -> None:
        annotation = self.annotation
        size_px = self.size / (annotation.slide.mpp_xy or (1,))[0]
        with annotation.history.record_step(self.operation):
            slide_changes.clean_up_outlines(
                annotation, self.selection, self.view, self.label, self.operation, size_px
            ).apply(annotation)


@dataclass(frozen=True)
class VolumeCleanupRequest(EditRequest):
    annotation: VolumeAnnotation
    class_id: int
    operation: CleanupOperation
    size: float
    """In millimetres, or in voxels if the geometry is unknown."""

    def _execute(self) -> None:
        change = volume_edits.clean_up_mask(
            self.annotation, self.class_id, self.operation, self.size
        )
        change.apply(self.annotation)


@dataclass(frozen=True)
class DeleteLesionsRequest(EditRequest):
    annotation: VolumeAnnotation
    lesions: list[Lesion]

    def _execute(self) -> None:
        grouping.delete_lesions(self.annotation, self.lesions)


@dataclass(frozen=True)
class JoinLesionsRequest(EditRequest):
    annotation: VolumeAnnotation
    lesions: list[Lesion]

    def _execute(self) -> None:
        grouping.join_lesions(self.annotation, self.lesions)


@dataclass(frozen=True)
class VolumeAmbiguityRequest(EditRequest):
    """Toggle the ambiguous mark on each box."""

    annotation: VolumeAnnotation
    boxes: Sequence[Box3]

    def _execute(self) -> None:
        with self.annotation.history.record_step("mark ambiguous", StepKind.METADATA):
            for box in self.boxes:
                self.annotation.marks.toggle_ambiguous(box)


@dataclass(frozen=True)
class InterpolationRequest:
    """Between several `lesions`, or else along the class's structure that is nearest to `seed`."""

    annotation: VolumeAnnotation
    axis: int
    class_id: int
    seed: tuple[int, int, int]
    lesions: Sequence[Lesion] = ()


@dataclass(frozen=True)
class InterpolationResult:
    change: VolumeChange
    centre_voxel: tuple[int, int, int]
    """The added voxel that is nearest to the centroid of all added voxels."""
    warnings: Sequence[str] = ()


def propose_interpolation(
    request: InterpolationRequest, on_progress: ProgressCallback = ignore_progress
) -> InterpolationResult:
    """Nothing is stored until the change is passed in a `ProposalRequest`."""
    annotation, axis = request.annotation, request.axis
    change = (
        interpolation.interpolate_selection(annotation, request.lesions, axis)
        if len(request.lesions) > 1
        else interpolation.interpolate_structure(annotation, request.class_id, axis, request.seed)
    )
    added = np.argwhere(change.after & ~change.before) + [each.start for each in change.box]
    k, row, column = added[np.square(added - added.mean(axis=0)).sum(axis=1).argmin()].tolist()
    return InterpolationResult(change, (k, row, column))


def list_lesions(annotation: VolumeAnnotation) -> list[Lesion]:
    """The objects that lesion requests take."""
    return grouping.list_lesions(annotation)


def find_uncertain_nuclei(annotation: SlideAnnotation, max_count: int) -> Array:
    """The xy centres of the nuclei that have the lowest model confidence."""
    return nuclei.find_least_confident(annotation, max_count)
