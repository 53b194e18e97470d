"""Turns gestures and commands on a volume into service requests."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Signal

from delineo_engine.core.arrays import Array, Box3
from delineo_engine.core.errors import DelineoError, InvalidStateError
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.provenance import Verdict
from delineo_engine.core.volumes.box_roi import BoxRoi, build_roi
from delineo_engine.core.volumes.frame import Section, VolumeFrame
from delineo_engine.core.volumes.plane import ViewPlane
from delineo_engine.core.volumes.slice_numbers import format_slice_range
from delineo_engine.services import editing
from delineo_engine.services.editing import CleanupOperation, Lesion, PlaneTarget
from delineo_engine.services.models import Model
from delineo_engine.services.projects import VolumeAnnotation
from delineo_engine.services.propagation import PropagationRequest, propagate_contour
from delineo_engine.services.refinement import CaseRefinementRequest, propose_refinement
from delineo_engine.services.segmentation import SegmentationResult
from delineo_plugins.tools.editor import Editor
from delineo_plugins.tools.gestures import Gesture
from delineo_plugins.tools.registry import ToolContext, ViewSnapshot, get_tool
from delineo_plugins.viewers.volumes.display import VolumeDisplay
from delineo_plugins.workers import JobRole, LatestRequestWorker
from delineo_plugins.workspace import Workspace

_SET_ENDS_HINT = "Drag its orange ends in another view, or confirm with Enter."


class VolumeEditor(Editor[VolumeAnnotation]):
    kinds = ("volume",)
    proposal: editing.VolumeChange | None
    model_kinds = ("organ", "lesion")
    lesions_changed = Signal()

    def __init__(
        self, workspace: Workspace, annotation: VolumeAnnotation, display: VolumeDisplay
    ) -> None:
        super().__init__(workspace, annotation)
        self.display = display
        self.frame: VolumeFrame = display.frame
        self.roi: BoxRoi | None = None
        self.lesions: list[Lesion] = []
        self.selected_lesions: list[Lesion] = []
        self.last_plane = ViewPlane.from_name(self.frame, "Axial")
        """The last active plane, which slice commands use."""
        self._focus_class_id: int | None = None
        self._focus_voxel = display.crosshair
        """Where the user last drew or pointed, which selects the structure to interpolate."""
        self._lesion_worker = LatestRequestWorker(self.jobs)
        display.crosshair_placed.connect(self._focus_on_crosshair)
        workspace.classes_changed.connect(self._request_lesions)  # Names decide the grouping.
        self.saved.connect(self._request_lesions)
        self._request_lesions()

    def close(self) -> None:
        super().close()
        self.workspace.classes_changed.disconnect(self._request_lesions)
        self._lesion_worker.discard_requests()
        self.display.close()

    @property
    def size_unit(self) -> str:
        return "mm" if self.annotation.volume.geometry else "px"

    @property
    def region(self) -> Box3 | None:
        return self.roi.box if self.roi else None

    def set_roi(self, roi: BoxRoi | None) -> None:
        self.roi = roi
        self.changed.emit()

    def fit_roi(self, section: Section, path_mm: Array) -> None:
        """Set the box's two in-plane axes from a lasso."""
        roi = build_roi(section, path_mm, self.roi)
        self.set_roi(roi)
        if roi.estimated_axis is not None:
            self.display.go_to_voxel(roi.get_centre(section))
            self.workspace.message.emit(f"Set the box's depth. {_SET_ENDS_HINT}")

    def accept_proposal(self) -> None:
        """With no preview on screen, this confirms the estimated ends of the box."""
        if self.proposal is None and self.roi:
            self.set_roi(self.roi.confirm_ends())
        super().accept_proposal()

    def apply_gesture(
        self, gesture: Gesture, plane: ViewPlane, get_snapshot: Callable[[], ViewSnapshot]
    ) -> None:
        tool, target = get_tool(gesture.tool), self._build_target(plane)
        self.last_plane, self._focus_voxel = plane, target.find_voxel(gesture.path.mean(axis=0))
        if tool.edits:
            self.workspace.update_settings(show_masks=True)
        if tool.on_volume:
            tool.on_volume(ToolContext(self, target, get_snapshot), gesture)

    def prepare_tool(self, get_snapshot: Callable[[], ViewSnapshot]) -> None:
        if prepare := get_tool(self.workspace.settings.tool).on_view_settled:
            prepare(self, get_snapshot())

    def choose_class(self, label: LabelClass) -> None:
        self.workspace.update_settings(volume_class_id=label.id)

    def run_model(self, model: Model, whole_image: bool) -> None:
        if model.card.task.needs_region and self.region is None:
            raise DelineoError("This model needs a region. Lasso the tumour (Q).")
        if self.roi and self.roi.estimated_axis is not None:
            raise InvalidStateError(f"The box's depth is only an estimate. {_SET_ENDS_HINT}")

        def describe_result(result: SegmentationResult) -> str:
            segments = result.segments
            note = " This replaces its earlier unreviewed result." * result.is_rerun
            present = [each.name for each in segments if each.mask.any()]
            absent = [each.name.lower() for each in segments if each.name not in present]
            sentences = [f"The model found no {', '.join(absent)}."] * bool(absent)
            if present:
                lesion_names = [s.name for s in model.card.structures if s.kind == "lesion"]
                first = next((name for name in lesion_names if name in present), present[0])
                self.jobs.call_on_gui_thread(lambda: self._show_result(first))
                subject = present[0] if len(present) == 1 else f"{len(present)} structures"
                sentences.insert(0, f"{subject} outlined.")
            notices = self.annotation.volume.warnings  # Already displayed above the views.
            warnings = [each for each in result.warnings if each not in notices]
            return " ".join([" ".join(sentences) + note, *warnings])

        self._start_segmentation(model, self.region, describe_result, self.display.require_voxels())
        self._uncertainty_index = -1

    def start_refinement(self) -> None:
        voxels = self.display.require_voxels(displayed=True)
        request = CaseRefinementRequest(self.annotation, self.label_class, voxels=voxels)
        self._start_proposal(partial(propose_refinement, request))

    def apply_cleanup(self, operation: CleanupOperation, size: float) -> None:
        request = editing.VolumeCleanupRequest(
            self.annotation, self.label_class.id, operation, size
        )
        self.submit_edit(request, is_large=True, title=operation.capitalize())

    def start_interpolation(self) -> None:
        """Preview the slices between the selected contours, or those of the latest structure."""
        self.require_saved()
        self._require_no_run()
        self.reject_proposal()
        request = editing.InterpolationRequest(
            self.annotation,
            self.last_plane.axis,
            self.label_class.id,
            self._focus_voxel,
            self.selected_lesions,
        )

        def show_preview(result: editing.InterpolationResult) -> None:
            self.proposal = result.change
            self.display.go_to_voxel(result.centre_voxel)
            self.workspace.update_settings(show_masks=True)
            self.changed.emit()

        compute = partial(editing.propose_interpolation, request)
        self._preview_job = self.jobs.start_job("Interpolating", compute, show_preview)

    def start_propagation(self) -> None:
        """Propagate the contour on the current slice that is nearest to the crosshair."""
        annotation, display, target = (
            self.annotation,
            self.display,
            self._build_target(self.last_plane),
        )
        request = PropagationRequest(
            target,
            target.find_nearest_component(display.crosshair),
            display.require_voxels(displayed=True),
            display.window_wl,
            self.workspace.prompt_session,
        )

        def run_propagation(on_progress: ProgressCallback) -> str:
            slices = propagate_contour(request, on_progress).slices
            covered = format_slice_range(annotation.volume, target.section.axis, slices)
            return f"The outline now covers {covered}."

        self._require_no_run()
        emit_message = self.workspace.message.emit
        self.jobs.start_job(
            "Following the outline", run_propagation, emit_message, annotation, JobRole.MODEL_RUN
        )

    def go_to_next_uncertainty(self) -> None:
        points_zyx = self.annotation.read_uncertain_points_zyx()
        k, row, column = points_zyx[self._advance_uncertainty_index(len(points_zyx))]
        self.display.go_to_voxel((k, row, column))

    def select_lesions(self, lesions: list[Lesion]) -> None:
        self.selected_lesions = lesions
        if lesions:
            self.workspace.update_settings(volume_class_id=lesions[-1].class_id)
            self.display.go_to_voxel(lesions[-1].centre_zyx)
        self.changed.emit()

    def delete_selected(self) -> None:
        if not self.selected_lesions:
            raise InvalidStateError("Choose a lesion in the list first.")
        request = editing.DeleteLesionsRequest(self.annotation, self.selected_lesions)
        self.submit_edit(request, is_large=True, title="Deleting")

    def merge_selected(self) -> None:
        self.submit_edit(editing.JoinLesionsRequest(self.annotation, self.selected_lesions))

    def clear_selection(self) -> None:
        self.roi, self.selected_lesions = None, []
        self.lesions_changed.emit()
        self.changed.emit()

    def apply_verdict(self, verdict: Verdict) -> bool:
        self._require_no_run()
        self.annotation.apply_verdict(verdict)
        return True

    def mark_reviewed(self) -> None:
        self._require_no_run()
        if self.region is None:
            raise InvalidStateError("Lasso (Q) what you reviewed.")
        self.annotation.mark_reviewed(self.region)
        self.workspace.message.emit("The region is marked as reviewed.")
        self.clear_selection()

    def mark_ambiguous(self) -> None:
        if not (
            boxes := [self.region] if self.region else [each.box for each in self.selected_lesions]
        ):
            raise InvalidStateError(
                "Choose a lesion in the list, or lasso (Q) the ambiguous place."
            )
        message = "What is hatched counts in no merge or training."
        self.submit_edit(editing.VolumeAmbiguityRequest(self.annotation, boxes), message=message)
        self.clear_selection()

    def _build_target(self, plane: ViewPlane) -> PlaneTarget:
        section, sphere = (
            plane.create_section(self.display.crosshair),
            self.workspace.settings.sphere,
        )
        return PlaneTarget(self.annotation, self.label_class, plane, section, sphere)

    def _focus_on_crosshair(self) -> None:
        self._focus_voxel = self.display.crosshair

    def _show_result(self, class_name: str) -> None:
        """Go to the largest component of `class_name`, unless the case has been closed."""
        if self.display.is_open:
            label = self.annotation.classes.get_or_create_class("volume", class_name)
            self.workspace.classes_changed.emit()
            self.choose_class(label)
            self._focus_class_id = label.id
            self._request_lesions()

    def _request_lesions(self) -> None:
        self._lesion_worker.submit_request(
            lambda: editing.list_lesions(self.annotation), self._set_lesions
        )

    def _set_lesions(self, lesions: list[Lesion]) -> None:
        self.lesions = lesions
        if self.selected_lesions:
            self.select_lesions([])
        if largest := next(
            (each for each in lesions if self._focus_class_id in each.grouped_class_ids), None
        ):
            self._focus_class_id = None
            self.display.go_to_voxel(largest.centre_zyx)
        self.lesions_changed.emit()
