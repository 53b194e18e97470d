"""Child processes for kill and resource-limit tests, forked from a preloaded server."""

import importlib
import io
import multiprocessing
import os
import tempfile
import traceback
from contextlib import contextmanager, redirect_stderr
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

from delineo_app.cli import main
from delineo_engine.core.errors import DelineoError

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="platform: this system cannot fork")
needs_linux = pytest.mark.skipif(
    not Path("/proc/self/statm").exists(), reason="platform: Linux's limits"
)


@contextmanager
def start_child(function, *arguments, scratch):
    """Yields the process, and a pipe of what it sends: `function` gets `send` first."""
    context = _get_context()
    receiver, sender = context.Pipe(duplex=False)
    function_reference = Path(function.__code__.co_filename).stem, function.__name__
    process = context.Process(
        target=_run, args=(function_reference, sender, arguments, dict(os.environ), scratch)
    )
    process.start()
    sender.close()
    try:
        yield process, receiver
    finally:
        process.kill()
        process.join()
        receiver.close()


def collect_messages(function, *arguments, scratch):
    """Return all messages of a child that exits successfully."""
    with start_child(function, *arguments, scratch=scratch) as (process, pipe):
        sent = drain_pipe(pipe)
        process.join()
        assert process.exitcode == 0, f"Status {process.exitcode} after: {sent and sent[-1]}"
    return sent


def drain_pipe(pipe):
    sent = []
    while True:
        try:
            sent.append(pipe.recv())
        except EOFError:
            return sent


def capture_outcome(action, *arguments, **options):
    """'done' and the result, 'refused' and the message, or 'fault' and the traceback."""
    try:
        return "done", action(*arguments, **options)
    except DelineoError as error:
        return "refused", str(error)
    except Exception:
        return "fault", traceback.format_exc(limit=-3)


def run_command(*arguments):
    """The status of a command line, and the lines that it wrote to stderr."""
    with redirect_stderr(io.StringIO()) as errors, pytest.raises(SystemExit) as stop:
        main([str(each) for each in arguments])
    return stop.value.code or 0, errors.getvalue().splitlines()


def set_resource_limit(name, value):
    import resource

    kind = getattr(resource, f"RLIMIT_{name}")
    resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))


def limit_resources(megabytes, cpu_seconds):
    """Set limits relative to current usage. CPU time, unlike wall time, is load-independent."""
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    set_resource_limit("AS", pages * os.sysconf("SC_PAGE_SIZE") + (megabytes << 20))
    set_resource_limit("CORE", 0)
    set_resource_limit("CPU", cpu_seconds)


@cache
def _get_context():
    from multiprocessing import forkserver

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["faults.warm"])
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(paths), OMP_NUM_THREADS="1"):
        forkserver.ensure_running()
    return context


def _run(place, pipe, arguments, environment, scratch):
    """The temporary directory, and a file of all that the child prints, go in `scratch`."""
    os.environ.update(environment)
    (scratch / "temporary").mkdir(exist_ok=True)
    tempfile.tempdir = str(scratch / "temporary")
    with (scratch / "printed").open("ab") as printed:
        for stream in (1, 2):
            os.dup2(printed.fileno(), stream)
    try:
        importlib.import_module("faults.warm")  # The fork server ignores a failed preload.
        getattr(importlib.import_module(f"faults.{place[0]}"), place[1])(pipe.send, *arguments)
    except Exception:
        pipe.send(traceback.format_exc(limit=-6))
        raise
