"""Background jobs. Results and errors are delivered on the GUI thread."""

import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any
from weakref import WeakSet

from qtpy.QtCore import QObject, Qt, Signal

from delineo_engine.core.errors import Cancelled, DelineoError
from delineo_engine.core.progress import ProgressCallback
from delineo_plugins.advice import format_error


class JobRole(Enum):
    WORK = auto()
    MODEL_RUN = auto()
    """A case has at most one."""
    INDEPENDENT = auto()
    """Independent of every open case, such as training."""
    EDIT = auto()
    """Not cancellable. Later edits of the same case wait for it."""
    WRITING = auto()
    """Not cancellable."""


@dataclass(eq=False)
class Job:
    title: str
    owner: object = None
    """The object that the job writes to, which must stay open until the job finishes."""
    role: JobRole = JobRole.WORK
    completed_fraction: float = 0
    is_cancelled: bool = False
    thread: threading.Thread = field(init=False)

    @property
    def can_cancel(self) -> bool:
        return self.role not in (JobRole.EDIT, JobRole.WRITING)

    def report_progress(self, fraction: float) -> None:
        if self.is_cancelled:
            raise Cancelled
        self.completed_fraction = fraction

    def cancel(self) -> None:
        self.is_cancelled = True


class JobRunner(QObject):
    changed = Signal()
    failed = Signal(str)
    _call_requested = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.running_jobs: list[Job] = []
        self.workers: WeakSet[LatestRequestWorker] = WeakSet()
        self.is_stopped = False
        self._call_requested.connect(self._dispatch_call, Qt.ConnectionType.QueuedConnection)

    @property
    def is_idle(self) -> bool:
        return not self.running_jobs and not any(worker.is_busy for worker in self.workers)

    def start_job[Result](
        self,
        title: str,
        work: Callable[[ProgressCallback], Result],
        on_done: Callable[[Result], object] = lambda result: None,
        owner: object = None,
        role: JobRole = JobRole.WORK,
    ) -> Job:
        """Run `work` on a thread. If cancelled, it stops at its next progress call."""
        job = Job(title, owner, role)

        def run_job() -> None:
            if sys.platform == "linux" and role == JobRole.MODEL_RUN:
                # On Linux this affects only the thread and its children, not rendering.
                os.nice(10)
            try:
                result = work(job.report_progress)
                self.call_on_gui_thread(lambda: job.is_cancelled or on_done(result))
            except Cancelled:
                pass
            except Exception as error:
                message = format_error(error)
                self.call_on_gui_thread(
                    lambda: None if job.is_cancelled else self.failed.emit(message)
                )
            self.call_on_gui_thread(lambda: self._remove_job(job))

        job.thread = threading.Thread(target=run_job, daemon=True)
        self.running_jobs.append(job)
        job.thread.start()
        self.changed.emit()
        return job

    def call_on_gui_thread(self, call: Callable[[], object]) -> None:
        self._call_requested.emit(call)

    def run_guarded(self, action: Callable[[], object]) -> None:
        """Call `action` synchronously, and emit `failed` for a `DelineoError`."""
        try:
            action()
        except DelineoError as error:
            self.failed.emit(format_error(error))

    def stop_all(self) -> None:
        """Cancel and join all jobs, without callbacks. Edits report no progress, so complete."""
        self.is_stopped = True
        for job in self.running_jobs:
            job.cancel()
        for worker in self.workers:
            worker.stop_and_join()
        while self.running_jobs:
            self.running_jobs.pop().thread.join()

    def _dispatch_call(self, call: Callable[[], object]) -> None:
        if not self.is_stopped:
            self.run_guarded(call)

    def _remove_job(self, job: Job) -> None:
        self.running_jobs.remove(job)
        self.changed.emit()


class LatestRequestWorker:
    """A worker for requests of which only the newest matters, such as redrawing."""

    def __init__(self, jobs: JobRunner) -> None:
        self._jobs = jobs
        self._pending_request: tuple[Callable[[], Any], Callable[[Any], object]] | None = None
        self._thread: threading.Thread | None = None
        self._generation = 0
        jobs.workers.add(self)

    @property
    def is_busy(self) -> bool:
        return self._thread is not None

    def submit_request[Result](
        self, work: Callable[[], Result], on_done: Callable[[Result], object]
    ) -> None:
        self._pending_request = work, on_done
        if self._thread is None and not self._jobs.is_stopped:
            self._start_next()

    def discard_requests(self) -> None:
        """Discard the pending request, and the result of the running one."""
        self._pending_request, self._generation = None, self._generation + 1

    def stop_and_join(self) -> None:
        self.discard_requests()
        if self._thread:
            self._thread.join()
        self._thread = None

    def _start_next(self) -> None:
        self._thread = None
        if self._pending_request is None:
            return
        (work, on_done), self._pending_request, era = self._pending_request, None, self._generation

        def run_request() -> None:
            try:
                result = work()
                self._jobs.call_on_gui_thread(lambda: era == self._generation and on_done(result))
            except Exception as error:
                message = format_error(error)
                self._jobs.call_on_gui_thread(
                    lambda: self._jobs.failed.emit(message) if era == self._generation else None
                )
            self._jobs.call_on_gui_thread(self._start_next)

        self._thread = threading.Thread(target=run_request, daemon=True)
        self._thread.start()
