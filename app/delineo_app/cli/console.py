"""Command output: results on stdout, and progress and warnings on stderr."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from delineo_engine.core.progress import ProgressCallback

_LOG_INTERVAL_S = 10


@contextmanager
def show_progress(title: str) -> Iterator[ProgressCallback]:
    """Yield a callback that shows the completed fraction: a bar on a TTY, otherwise log lines."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress as Bar

        with Bar(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(escape(title), total=1)
            yield lambda done: bar.update(task, completed=done)
        return
    last_log_time = time.monotonic()

    def log_progress(fraction: float) -> None:
        nonlocal last_log_time
        if time.monotonic() - last_log_time > _LOG_INTERVAL_S:
            last_log_time = time.monotonic()
            print(f"{title}: {fraction:.0%}", file=sys.stderr)

    yield log_progress


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)


def print_written_paths(
    as_json: bool, output_path: Path, paths: Sequence[Path], *lines: str, **fields: Any
) -> None:
    """Print `paths` under the JSON key "files". The key "out" is null unless it is one of them."""
    text = "\n".join([f"Wrote {', '.join(map(str, paths))}.", *lines])
    print_result(
        as_json, text, out=output_path if output_path in paths else None, files=paths, **fields
    )


def print_result(as_json: bool, text: str, **fields: Any) -> None:
    print_warnings(fields.get("warnings", ()))
    print(json.dumps(fields, default=str) if as_json else text)
