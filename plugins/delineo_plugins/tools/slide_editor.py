"""Turns gestures and commands on a slide into service requests."""

from functools import partial

import numpy as np
import shapely
from PySide6.QtCore import Signal

from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.provenance import Verdict
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.services import editing
from delineo_engine.services.editing import CleanupOperation, Selection
from delineo_engine.services.models import Model
from delineo_engine.services.projects import SlideAnnotation
from delineo_engine.services.refinement import CaseRefinementRequest, propose_refinement
from delineo_engine.services.segmentation import SegmentationResult
from delineo_plugins.tools.editor import Editor
from delineo_plugins.tools.gestures import Gesture
from delineo_plugins.tools.registry import ToolContext, ViewSnapshot, get_tool
from delineo_plugins.tools.settings import Tool
from delineo_plugins.workspace import Workspace

_MAX_UNCERTAIN_NUCLEUS_COUNT = 200


class SlideEditor(Editor[SlideAnnotation]):
    kinds = ("nucleus", "region")
    proposal: editing.SlideChange | None
    model_kinds = ("nuclei", "classes")
    point_view_requested = Signal(object)
    """An (x, y) point in slide pixels, to centre at high magnification."""
    bounds_view_requested = Signal(object)
    """Bounds to fill the view with."""

    def __init__(self, workspace: Workspace, annotation: SlideAnnotation) -> None:
        super().__init__(workspace, annotation)
        self.selection = Selection()
        self.view_bounds: Bounds = annotation.slide.bounds
        self._uncertain_points_xy: Array | None = None

    @property
    def size_unit(self) -> str:
        return "µm" if self.annotation.slide.mpp_xy else "px"

    def get_snapshot(self) -> ViewSnapshot:
        slide = self.annotation.slide
        return ViewSnapshot(
            slide.fingerprint, editing.PatchSource.from_slide(slide), self.view_bounds
        )

    def apply_gesture(self, gesture: Gesture) -> None:
        tool, label = get_tool(gesture.tool), self.label_class
        if tool.edits:
            overlay = "show_nuclei" if label.kind == "nucleus" else "show_regions"
            self.workspace.update_settings(show_masks=True, **{overlay: True})
        if tool.on_slide:
            target = editing.SlideTarget(self.annotation, label)
            tool.on_slide(ToolContext(self, target, self.get_snapshot), gesture)

    def prepare_tool(self) -> None:
        if prepare := get_tool(self.workspace.settings.tool).on_view_settled:
            prepare(self, self.get_snapshot())

    def get_run_area(self, whole_image: bool) -> Geometry | None:
        """The selection, or else the view. None is the whole slide."""
        return (
            None
            if whole_image
            else self.selection.get_area(self.annotation) or shapely.box(*self.view_bounds)
        )

    def choose_class(self, label: LabelClass) -> None:
        """Activate `label`, and assign it to the selected nuclei. Regions do not change."""
        self.workspace.update_settings(slide_class_id=label.id)
        if not self.selection or self.workspace.settings.tool not in (Tool.MOVE, Tool.SELECT):
            return
        if label.kind == "nucleus":
            self.reclassify_selected()
        elif self.selection.get_shapes(self.annotation):
            self.workspace.message.emit(f"Press Y to change the selected regions to {label.name}.")

    def reclassify_selected(self) -> None:
        """Assign the active class to the selected objects of its kind."""
        request = editing.ReclassifyRequest(
            self.annotation, self._take_selection(), self.label_class
        )
        self.submit_edit(request, is_large=True, title="Reclassifying")

    def run_model(self, model: Model, whole_image: bool) -> None:
        def describe_result(result: SegmentationResult) -> str:
            if result.region_count is None:
                return f"Found {result.nucleus_count:,} nuclei in {result.image.source.name}."
            warning = f" {model.card.description}" * model.card.demonstration
            return f"Proposed {result.region_count:,} regions, to be reviewed.{warning}"

        self._start_segmentation(model, self.get_run_area(whole_image), describe_result)
        if model.card.task.kind == "classes":
            self.workspace.update_settings(show_regions=True)
        self._uncertain_points_xy, self._uncertainty_index = None, -1
        self.clear_selection()

    def start_refinement(self) -> None:
        request = CaseRefinementRequest(
            self.annotation, self.label_class, self.selection, self.view_bounds
        )
        self._start_proposal(partial(propose_refinement, request))

    def apply_cleanup(self, operation: CleanupOperation, size: float) -> None:
        request = editing.SlideCleanupRequest(
            self.annotation, self.selection, self.view_bounds, self.label_class, operation, size
        )
        self.submit_edit(request, is_large=True, title=operation.capitalize())

    def go_to_next_uncertainty(self) -> None:
        if self._uncertain_points_xy is not None and self._uncertainty_index + 1 < len(
            self._uncertain_points_xy
        ):
            self._go_to_uncertain_point(self._uncertain_points_xy)
        else:
            self._uncertainty_index = -1
            self.reject_proposal()
            self._preview_job = self.jobs.start_job(
                "Looking for doubts",
                lambda _: editing.find_uncertain_nuclei(
                    self.annotation, _MAX_UNCERTAIN_NUCLEUS_COUNT
                ),
                self._go_to_uncertain_point,
            )

    def delete_selected(self) -> None:
        request = editing.DeleteSelectionRequest(
            self.annotation, self._take_selection(), self.label_class
        )
        self.submit_edit(request, is_large=True, title="Deleting")

    def merge_selected(self) -> None:
        request = editing.MergeNucleiRequest(self.annotation, self.selection)
        self.clear_selection()
        self.submit_edit(request, is_large=True, title="Merging")

    def clear_selection(self) -> None:
        self.set_selection(Selection())

    def apply_verdict(self, verdict: Verdict) -> bool:
        self._require_no_run()
        area = self.selection.get_area(self.annotation) if verdict == Verdict.ACCEPTED else None
        self.annotation.apply_verdict(verdict, area)
        if area is not None:
            self.workspace.message.emit("The selection is marked as reviewed.")
            self.clear_selection()
        return area is None

    def mark_reviewed(self) -> None:
        if self.selection.get_area(self.annotation) is None:
            raise InvalidStateError(
                "Draw a lasso (Q) around what you reviewed, or select a region."
            )
        self.apply_verdict(Verdict.ACCEPTED)

    def mark_ambiguous(self) -> None:
        self.submit_edit(editing.SlideAmbiguityRequest(self.annotation, self._take_selection()))

    def _go_to_uncertain_point(self, points_xy: Array) -> None:
        self._uncertain_points_xy = points_xy
        xy = np.array(points_xy[self._advance_uncertainty_index(len(points_xy))])
        self.point_view_requested.emit(xy)
        self.set_selection(Selection((shapely.Point(xy),)))

    def _take_selection(self) -> Selection:
        selection = self.selection
        if not selection:
            raise InvalidStateError(
                "Select something first: click on it, or draw a lasso around it."
            )
        self.clear_selection()
        return selection

    def set_selection(self, selection: Selection) -> None:
        if selection or self.selection:
            self.selection = selection
            self.changed.emit()
