"""CPU count and bounded parallel mapping."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def get_cpu_count() -> int:
    """Return the number of CPUs available to this process."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ordered[Item, Result](
    pool: ThreadPoolExecutor,
    function: Callable[[Item], Result],
    items: Iterable[Item],
    max_pending_count: int,
) -> Iterator[Result]:
    """Like `pool.map`, but with at most `max_pending_count` pending results in memory."""
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        while pending and (pending[0].done() or len(pending) > max_pending_count):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
