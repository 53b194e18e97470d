"""The open case, and asynchronous switching between cases."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from delineo_engine.core.errors import CorruptDataError, DelineoError, InvalidStateError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.services.cases import (
    AddedCases,
    AddImagesRequest,
    LoadCaseRequest,
    LoadedCase,
    add_images,
    load_case,
    open_annotation,
)
from delineo_engine.services.projects import Annotation, Case, SlideAnnotation
from delineo_engine.services.raters import Rater
from delineo_plugins.tools.slide_editor import SlideEditor
from delineo_plugins.tools.volume_editor import VolumeEditor
from delineo_plugins.viewers.view_state import ViewState, ViewStateStore
from delineo_plugins.viewers.volumes.display import VolumeDisplay
from delineo_plugins.workers import Job, JobRole
from delineo_plugins.workspace import Workspace

AnyEditor = SlideEditor | VolumeEditor


class Session(QObject):
    opened = Signal(object, dict)
    """The new editor, and the case's saved view state."""
    closing = Signal()
    cases_changed = Signal()
    case_changed = Signal(object)
    """One case was opened, or its status may have changed."""
    rater_changed = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace, self.project, self._jobs = workspace, workspace.project, workspace.jobs
        self.case: Case | None = None
        self.editor: AnyEditor | None = None
        self._load_job: Job | None = None
        self._annotations: dict[tuple[int, int], Annotation] = {}
        """By rater and case: the open case's, and any that a job is still writing to."""
        self._closed_editors: dict[AnyEditor, set[Job]] = {}
        """Closed editors, each retained until the jobs that could call back to it have finished."""
        self._view_states = ViewStateStore(self.project, self._jobs)
        self._volumes: dict[str, Volume] = {}
        """Cached headers by fingerprint, so that a large directory is scanned once."""
        self.open_image = self.project.create_image_opener(self._volumes)
        """Blocks on I/O, so call it on a worker thread."""
        self._jobs.changed.connect(self._release_unused)

    def add_paths(
        self,
        paths: Sequence[Path],
        mpp: float | None = None,
        image_index: int | None = None,
        on_opened: Callable[[], object] = lambda: None,
    ) -> None:
        """Add the images in `paths`, and open the first. An invalid path does not stop the rest."""
        request = AddImagesRequest(self.project, paths, mpp, image_index)

        def on_added(added: AddedCases) -> None:
            self._volumes |= {
                each.fingerprint: each for each in added.images if isinstance(each, Volume)
            }
            self.cases_changed.emit()
            if added.preferred_case:
                self.open_case(added.preferred_case, on_opened)
            if added.skipped:
                self.workspace.message.emit(" ".join(added.skipped))
            if warnings := added.warnings:
                more = (
                    f" {len(warnings) - 1} more could not be opened." if len(warnings) > 1 else ""
                )
                raise DelineoError(" ".join([warnings[0] + more, *added.skipped]))

        self._jobs.start_job("Looking for images", partial(add_images, request), on_added)

    def require_editor(self) -> AnyEditor:
        if self.editor is None:
            raise InvalidStateError("Open an image first.")
        return self.editor

    def switch_rater(self, rater: Rater, on_opened: Callable[[], object] = lambda: None) -> None:
        """Switch to `rater`. Open the current case if it is in their queue, or else the first."""
        previous_case = self.case
        self.close_case()
        self.project.switch_rater(rater)
        self.workspace.classes_changed.emit()
        self.rater_changed.emit()
        cases = self.project.list_cases()
        if (
            candidates := [each for each in cases if previous_case and each.id == previous_case.id]
            or cases
        ):
            self.open_case(candidates[0], on_opened)
        self.cases_changed.emit()

    def open_case(self, case: Case, on_opened: Callable[[], object] = lambda: None) -> None:
        request = LoadCaseRequest(self.project, case, self.project.rater, self.open_image)

        def read_case(progress: ProgressCallback) -> tuple[LoadedCase, ViewState]:
            try:
                return load_case(request, progress), self._view_states.record_visit(case)
            except CorruptDataError:
                self._jobs.call_on_gui_thread(
                    self.cases_changed.emit
                )  # Its status is now 'damaged'.
                raise

        def on_loaded(result: tuple[LoadedCase, ViewState]) -> None:
            (loaded, view), key = result, (self.project.rater.id, case.id)
            annotation = self._annotations[key] = open_annotation(
                self.project, case, loaded.image, self._annotations.get(key)
            )
            kinds = (SlideEditor if case.kind == "slide" else VolumeEditor).kinds
            self.workspace.set_label_set(annotation.classes, kinds, loaded.fixed_class_ids)
            if isinstance(annotation, SlideAnnotation):
                self.editor = SlideEditor(self.workspace, annotation)
            else:
                display = VolumeDisplay(self._jobs, annotation.volume, view)
                self.editor = VolumeEditor(self.workspace, annotation, display)
            # Early slots start workers, whose database access would block the later slots.
            with self.project.database.lock:
                self.opened.emit(self.editor, view)
            on_opened()

        self.close_case()
        self.case = case
        self.case_changed.emit(case)
        self._load_job = self._jobs.start_job("Opening", read_case, on_loaded)

    def close_case(self) -> None:
        if self._load_job:
            self._load_job.cancel()
        if self.editor:
            self.closing.emit()
            self.editor.close()
            self._closed_editors[self.editor] = set(self._jobs.running_jobs)
        self.case = self.editor = self._load_job = None

    def save_view_state(self, view: ViewState) -> None:
        if self.case:
            self._view_states.save_state(self.case, view)

    def set_pixel_size(
        self, mpp: float | None, on_opened: Callable[[], object] = lambda: None
    ) -> None:
        """Store the open slide's calibration. None returns to the file's pixel size."""
        if self.editor and self.case and self.case.kind == "slide":
            self.open_case(self.project.set_calibration(self.case, mpp), on_opened)

    def _release_unused(self) -> None:
        for editor, jobs in list(self._closed_editors.items()):
            if not jobs & {
                job for job in self._jobs.running_jobs if job.role != JobRole.INDEPENDENT
            }:
                del self._closed_editors[editor]
                editor.deleteLater()
        in_use = [job.owner for job in self._jobs.running_jobs]
        open_key = self.case and (self.project.rater.id, self.case.id)
        for key, annotation in list(self._annotations.items()):
            if annotation not in in_use and key != open_key:
                self._annotations.pop(key).history.close()
                self.case_changed.emit(self.project.find_case(annotation.image.fingerprint))
