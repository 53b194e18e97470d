"""The last view state of each case, stored off the GUI thread."""

import time
from contextlib import suppress
from typing import Any

from delineo_engine.core.errors import DelineoError
from delineo_engine.services.projects import Case, Project
from delineo_plugins.workers import JobRole, JobRunner

ViewState = dict[str, Any]


class ViewStateStore:
    def __init__(self, project: Project, jobs: JobRunner) -> None:
        self._project, self._jobs = project, jobs
        self._states: dict[int, ViewState] = {}
        """By case id. Writers read from here, so their order does not matter."""
        self._visited_at: dict[int, float] = {}

    def save_state(self, case: Case, view: ViewState) -> None:
        if view != self._states.get(case.id):
            self._states[case.id] = view
            self._jobs.start_job("Saving", lambda _: self._write_state(case), role=JobRole.WRITING)

    def record_visit(self, case: Case) -> ViewState:
        """Store `case` as the one to reopen, and return its view state. Call on a worker thread."""
        view = self._states.setdefault(case.id, self._project.get_view(case))
        self._visited_at[case.id] = time.time()
        self._write_state(case)
        return view

    def _write_state(self, case: Case) -> None:
        # A project on a full or read-only disk stays viewable. Edits report the error.
        with suppress(DelineoError), self._project.database.lock:
            self._project.set_view(case, {**self._states[case.id], "at": self._visited_at[case.id]})
