"""Fine-tuning in another process, so that this one never loads torch or waits for it."""

import _thread
import multiprocessing
import os
import shutil
import signal
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback
from delineo_training.finetuning.comparison import Comparison, has_comparison
from delineo_training.finetuning.request import FinetuningJob, require_training
from delineo_training.output import replace_directory

_POLL_S = 0.2
_NICENESS = 5


def finetune_in_background(
    request: FinetuningJob, out: Path, on_progress: ProgressCallback
) -> Comparison:
    """Fine-tune in a subprocess, terminating it if `on_progress` raises. Replaces `out`."""
    require_training()
    context = multiprocessing.get_context("spawn")  # A fork would copy Qt's threads and locks.
    receiver, sender = context.Pipe(duplex=False)
    with replace_directory(out, True, has_comparison) as staged, receiver:
        process = context.Process(target=_run_worker, args=(request, staged, sender), daemon=True)
        with sender:
            process.start()
        try:
            message: float | str | Comparison = 0.0
            while isinstance(message, float):
                on_progress(message)
                message = receiver.recv() if receiver.poll(_POLL_S) else message
        except (EOFError, BrokenPipeError):
            message = (
                "Training was ended from outside, perhaps for lack of memory. Nothing changed."
            )
        finally:
            process.kill()
            process.join()
        if isinstance(message, str):
            raise DelineoError(message)
        return message


def _run_worker(request: FinetuningJob, directory: Path, sender: Connection) -> None:
    """Send progress fractions, then the comparison or an error message."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # The parent's may have been ignored.
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        # In here, since it interrupts at once if the parent has already gone.
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        sender.send(_run_request(request, directory, sender))
        while (
            True
        ):  # The parent terminates this process. If the parent has exited, the model is unused.
            time.sleep(_POLL_S)
    shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):
        directory.parent.rmdir()  # The enclosing temporary directory, now empty.


def _run_request(request: FinetuningJob, directory: Path, sender: Connection) -> Comparison | str:
    try:
        from delineo_training.finetuning.finetune import run_finetuning

        return run_finetuning(request, directory, lambda done: sender.send(float(done)))
    except DelineoError as error:
        return str(error)
    except Exception as error:  # Its text and its traceback could name a patient.
        return f"Training failed ({type(error).__name__}). Nothing changed."


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        _thread.interrupt_main()
