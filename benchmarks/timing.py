"""What the benchmarks share: interleaved medians, and whole processes with their peak memory."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

_REPORT_PEAK = (
    "import atexit, pathlib; atexit.register(lambda: print("
    "pathlib.Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0]))\n"
)


def time_interleaved(runs: int, *jobs: Callable[[], object]) -> list[float]:
    """Return each job's median seconds over interleaved rounds, after one warm-up round."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(runs + 1):
        for job_seconds, job in zip(seconds, jobs, strict=True):
            start = time.perf_counter()
            job()
            job_seconds.append(time.perf_counter() - start)
    return [statistics.median(job_seconds[1:]) for job_seconds in seconds]


def run_python(script: str, *arguments: object) -> float:
    """In a new process. Returns its peak memory in MB, which only Linux reports this way."""
    command = [sys.executable, "-c", _REPORT_PEAK + script, *map(str, arguments)]
    # An installed program has its bytecode, whatever the developer's shell says.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    output = subprocess.check_output(command, text=True, env=environment, stderr=subprocess.PIPE)
    return int(output.split()[-1]) / 1024


def run_delineo(*arguments: object) -> float:
    return run_python("from delineo_app.cli import main; main()", *arguments)
