"""Progress reporting and cancellation of long operations."""

from collections.abc import Callable

ProgressCallback = Callable[[float], None]
"""Receives the completed fraction, and may raise `Cancelled` to abort the operation."""


def ignore_progress(fraction: float) -> None:
    """Discard the report. This is the default `ProgressCallback`."""


def create_stage_callback(
    on_progress: ProgressCallback, stage_index: int, stage_count: int
) -> ProgressCallback:
    """Return a callback that maps 0 to 1 onto zero-based stage `stage_index` of `stage_count`."""
    return lambda done: on_progress((stage_index + done) / stage_count)
