"""A fair, reentrant lock."""

import threading


class FairLock:
    """Prevents starvation of the GUI thread.

    With a plain lock, a worker that acquires it once per tile reacquires it before the waiting
    thread is scheduled, and so blocks that thread until the last tile.
    """

    def __init__(self) -> None:
        self._main_lock, self._queue_lock = threading.Lock(), threading.Lock()
        self._owner_thread_id: int | None = None
        self._depth = 0

    def __enter__(self) -> None:
        if self._owner_thread_id != (thread := threading.get_ident()):
            with self._queue_lock:
                self._main_lock.acquire()
            self._owner_thread_id = thread
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._owner_thread_id = None
            self._main_lock.release()
