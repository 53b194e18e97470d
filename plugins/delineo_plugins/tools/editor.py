"""The base editor of an open case: edits, undo, proposals and model runs."""

from collections.abc import Callable

from PySide6.QtCore import QObject, QTimer, Signal

from delineo_engine.core.arrays import Array, Box3
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.label_class import LabelClass, LabelKind
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.provenance import Verdict
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.services.editing import (
    CleanupOperation,
    EditRequest,
    Proposal,
    ProposalRequest,
    apply_edit,
)
from delineo_engine.services.images import Image
from delineo_engine.services.models import Model
from delineo_engine.services.projects import SlideAnnotation, VolumeAnnotation
from delineo_engine.services.segmentation import (
    SegmentationRequest,
    SegmentationResult,
    segment_case,
)
from delineo_engine.services.viewing import RaterComparison
from delineo_plugins.workers import Job, JobRole, LatestRequestWorker
from delineo_plugins.workspace import Workspace

_MAX_SYNCHRONOUS_CHUNK_COUNT = 200
_SLOW_START_MS = 4000


class Editor[A: (SlideAnnotation, VolumeAnnotation)](QObject):
    """Subclasses turn commands into service requests for their kind of image."""

    changed = Signal()
    """The views must redraw."""
    saved = Signal()
    _saved_on_any_thread = Signal()

    kinds: tuple[LabelKind, ...]
    model_kinds: tuple[str, ...]

    def __init__(self, workspace: Workspace, annotation: A) -> None:
        super().__init__()
        self.workspace, self.jobs = workspace, workspace.jobs
        self.annotation: A = annotation
        self.proposal: Proposal | None = None
        self.comparison: RaterComparison | None = None
        """The raters' annotations behind the consensus, while they are displayed."""
        self._preview_job: Job | None = None
        """The job that computes a preview. The next edit, or closing the case, cancels it."""
        self.tool_worker = LatestRequestWorker(self.jobs)
        """Runs a tool's precomputation. Its result is discarded when the case closes."""
        self._uncertainty_index = -1
        self._is_open = True
        self._shown_step = annotation.history.get_latest_step_id()
        # Throttles redraws during a model run, which saves many tiles a second.
        self._redraw_timer = QTimer(self, singleShot=True, interval=300)
        self._redraw_timer.timeout.connect(self._notify_saved)
        self._saved_on_any_thread.connect(self._on_saved)
        self.jobs.changed.connect(self._flush_pending_redraw)
        self._listener = self._saved_on_any_thread.emit
        annotation.history.save_listeners.append(self._listener)

    def close(self) -> None:
        self._is_open = False
        self.annotation.history.save_listeners.remove(self._listener)
        self.jobs.changed.disconnect(self._flush_pending_redraw)
        self._redraw_timer.stop()
        self.tool_worker.discard_requests()
        self.reject_proposal()

    @property
    def image(self) -> Image:
        return self.annotation.image

    @property
    def label_class(self) -> LabelClass:
        settings = self.workspace.settings
        class_id = (
            settings.volume_class_id if self.kinds == ("volume",) else settings.slide_class_id
        )
        return self.annotation.classes.get_classes_by_id()[class_id]

    @property
    def size_unit(self) -> str:
        raise NotImplementedError

    def choose_class(self, label: LabelClass) -> None:
        raise NotImplementedError

    def activate_any_class(self, class_ids: list[int]) -> None:
        """Activate the first available class of `class_ids`, unless one of them is active."""
        available = {each.id: each for each in self.workspace.list_available_classes(*self.kinds)}
        candidates = [available[class_id] for class_id in class_ids if class_id in available]
        if candidates and self.label_class not in candidates:
            self.workspace.activate_class(candidates[0])

    def run_model(self, model: Model, whole_image: bool) -> None:
        raise NotImplementedError

    def start_refinement(self) -> None:
        raise NotImplementedError

    def apply_cleanup(self, operation: CleanupOperation, size: float) -> None:
        raise NotImplementedError

    def go_to_next_uncertainty(self) -> None:
        raise NotImplementedError

    def delete_selected(self) -> None:
        raise NotImplementedError

    def merge_selected(self) -> None:
        raise NotImplementedError

    def clear_selection(self) -> None:
        raise NotImplementedError

    def apply_verdict(self, verdict: Verdict) -> bool:
        """Record `verdict`. Return True if it applies to the whole case."""
        raise NotImplementedError

    def mark_reviewed(self) -> None:
        raise NotImplementedError

    def mark_ambiguous(self) -> None:
        """Toggle the ambiguous mark of the selection."""
        raise NotImplementedError

    def undo_edit(self, redo: bool = False) -> None:
        self.require_saved()
        self.reject_proposal()
        history, verb = self.annotation.history, "redo" if redo else "undo"

        def step_history() -> None:
            label = history.redo() if redo else history.undo()
            message = f"{verb.capitalize()}: {label}" if label else f"Nothing to {verb}."
            self.workspace.message.emit(message)

        self.run_edit(
            step_history,
            is_large=history.count_next_step_chunks(undone=redo) > _MAX_SYNCHRONOUS_CHUNK_COUNT,
        )

    def accept_proposal(self) -> None:
        if proposal := self.proposal:
            self.reject_proposal()
            self.submit_edit(ProposalRequest(self.annotation, proposal), is_large=True)

    def reject_proposal(self) -> bool:
        """Discard the proposal and cancel its job. Return whether there was a proposal."""
        if self._preview_job:
            self._preview_job.cancel()
        had_proposal, self.proposal, self._preview_job = self.proposal is not None, None, None
        if had_proposal:
            self.changed.emit()
        return had_proposal

    def submit_edit(
        self, request: EditRequest, is_large: bool = False, title: str = "Saving", message: str = ""
    ) -> None:
        """Store the edit, then show its warnings or else `message`."""

        def apply_request() -> None:
            if text := " ".join(apply_edit(request).warnings) or message:
                self.workspace.message.emit(text)

        self.run_edit(apply_request, is_large, title)

    def run_edit(
        self, edit: Callable[[], object], is_large: bool = False, title: str = "Saving"
    ) -> None:
        """Run the edit synchronously, unless `is_large` is set or an earlier edit is running."""
        if is_large or self._list_running_jobs(JobRole.EDIT):
            self.run_edit_in_background(title, edit)
        else:
            edit()

    def run_edit_in_background(self, title: str, edit: Callable[[], object]) -> None:
        """Run the edit after the earlier ones. It completes even if the case is closed."""
        self.reject_proposal()
        earlier = self._list_running_jobs(JobRole.EDIT, JobRole.WRITING)

        def run_after_earlier_edits(_: ProgressCallback) -> None:
            for job in earlier:
                job.thread.join()
            edit()

        self.jobs.start_job(
            title, run_after_earlier_edits, owner=self.annotation, role=JobRole.EDIT
        )

    def require_saved(self) -> None:
        """Raise if a write is running: the caller would miss it, or undo the previous edit."""
        if self._list_running_jobs(JobRole.EDIT, JobRole.WRITING):
            raise InvalidStateError("The last change is still being saved. Try again in a moment.")

    def start_model_run(self, title: str, run: Callable[[ProgressCallback], str]) -> None:
        """Start `run`, which returns the status message. A case has at most one model run."""
        workspace = self.workspace
        project = workspace.project
        project.raters.apply_assignment(project.rater, self.image.fingerprint).require_unblinded()
        self._require_no_run()
        self.reject_proposal()
        workspace.update_settings(show_masks=True, show_nuclei=True)
        tool_state = self._get_tool_state()

        def activate_classes(class_ids: list[int]) -> None:
            # A user who has since changed the tool or the class keeps that choice.
            if self._is_open and self._get_tool_state() == tool_state:
                self.activate_any_class(class_ids)

        def run_job(progress: ProgressCallback) -> str:
            with self.annotation.classes.record_usage() as class_ids:
                outcome = run(progress)
            workspace.classes_changed.emit()
            self.jobs.call_on_gui_thread(lambda: activate_classes(class_ids))
            return outcome

        job = self.jobs.start_job(
            title, run_job, workspace.message.emit, self.annotation, JobRole.MODEL_RUN
        )
        QTimer.singleShot(_SLOW_START_MS, self, lambda: self._report_slow_start(job))

    def _get_tool_state(self) -> tuple[str, int]:
        return self.workspace.settings.tool, self.label_class.id

    def _report_slow_start(self, job: Job) -> None:
        if job in self.jobs.running_jobs and not (job.completed_fraction or job.is_cancelled):
            self.workspace.message.emit("Getting ready. The first run after installing is slowest.")

    def _start_segmentation(
        self,
        model: Model,
        region: Geometry | Box3 | None,
        describe_result: Callable[[SegmentationResult], str],
        voxels: Array | None = None,
    ) -> None:
        request = SegmentationRequest(
            annotation=self.annotation, model=model, region=region, voxels=voxels
        )

        def run_model(on_progress: ProgressCallback) -> str:
            result = segment_case(request, on_progress)
            self.workspace.device_used.emit(result.device)
            return describe_result(result)

        self.start_model_run(f"Running {model.card.title}", run_model)

    def _require_no_run(self) -> None:
        if self._list_running_jobs(JobRole.MODEL_RUN):
            raise InvalidStateError("The model is still running here. Wait for it, or cancel it.")

    def _list_running_jobs(self, *roles: JobRole) -> list[Job]:
        case_jobs = (job for job in self.jobs.running_jobs if job.owner is self.annotation)
        return [job for job in case_jobs if job.role in roles and job.thread.is_alive()]

    def _start_proposal(self, work: Callable[[ProgressCallback], Proposal]) -> None:
        def show_proposal(proposal: Proposal) -> None:
            self.proposal = proposal
            self.workspace.update_settings(show_masks=True)
            self.changed.emit()

        self._require_no_run()
        self.reject_proposal()
        self._preview_job = self.jobs.start_job("Refining", work, show_proposal)

    def _advance_uncertainty_index(self, count: int) -> int:
        if not count:
            raise InvalidStateError(
                "No doubtful place is left to see. Places come from running a model."
            )
        self._uncertainty_index = (self._uncertainty_index + 1) % count
        self.workspace.message.emit(f"Doubtful place {self._uncertainty_index + 1} of {count}.")
        return self._uncertainty_index

    def _on_saved(self) -> None:
        step = self.annotation.history.get_latest_step_id()  # A run's tiles make no new step.
        is_edit, self._shown_step = step != self._shown_step, step
        if is_edit or not self._list_running_jobs(JobRole.MODEL_RUN):
            self._notify_saved()
        elif not self._redraw_timer.isActive():
            self._redraw_timer.start()

    def _flush_pending_redraw(self) -> None:
        if self._redraw_timer.isActive() and not self._list_running_jobs(JobRole.MODEL_RUN):
            self._notify_saved()

    def _notify_saved(self) -> None:
        self._redraw_timer.stop()
        self.reject_proposal()
        self.changed.emit()
        self.saved.emit()
