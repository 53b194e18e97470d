"""Refuses a verdict on a case that has not been on screen, as after a repeated key press."""

import time

from delineo_engine.core.errors import InvalidStateError
from delineo_engine.services.projects import Case
from delineo_plugins.session import Session

MIN_DISPLAY_SECONDS = 1.0
"""Applies to a case that opened automatically after a verdict, until it is edited."""


class VerdictGuard:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._first_frame_time: float | None = None
        self._auto_opened_case_id: int | None = None
        session.closing.connect(self._reset)
        session.opened.connect(lambda editor, _: editor.saved.connect(self._end_delay))

    @property
    def is_delaying(self) -> bool:
        """True from the first frame of an automatically opened case until the minimum time ends."""
        case = self._session.case
        if not case or case.id != self._auto_opened_case_id or self._first_frame_time is None:
            return False
        return time.monotonic() - self._first_frame_time < MIN_DISPLAY_SECONDS

    def record_frame(self) -> None:
        if self._first_frame_time is None and self._session.editor:
            self._first_frame_time = time.monotonic()

    def record_auto_open(self, case: Case) -> None:
        self._auto_opened_case_id = case.id

    def require_displayed(self) -> None:
        if self._first_frame_time is None or self.is_delaying:
            raise InvalidStateError(
                "This case has only just opened, so it was not marked. Review it, then press again."
            )

    def _end_delay(self) -> None:
        self._auto_opened_case_id = None

    def _reset(self) -> None:
        self._first_frame_time = self._auto_opened_case_id = None
