"""The command line. Commands import their dependencies lazily, so --help stays fast."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import NoReturn

import typer

from delineo_app.cli.advice import format_error
from delineo_engine.core.errors import DelineoError, describe_error

COMMANDS = {
    "open": "window.open_window",
    "demo": "window.open_demo",
    "info": "info.show_info",
    "segment": "segment.run_segment",
    "batch": "batch.run_batch",
    "refine": "refine.run_refine",
    "prompt": "refine.run_prompt",
    "merge": "merge.run_merge",
    "measure": "measure.run_measure",
    "report": "measure.run_report",
    "features": "radiomics.write_features",
    "classify": "radiomics.run_classify",
    "classifiers": "radiomics.show_classifiers",
    "grade": "grade.run_grade",
    "patients": "raters.import_patients",
    "export": "annotations.run_export",
    "convert": "annotations.run_convert",
    "export-dataset": "finetuning.export_dataset",
    "finetune": "finetuning.run_finetune",
    "train": "training.run_train",
    "distill": "training.run_distill",
    "train-types": "radiomics.train_types",
    "train-radiomics": "radiomics.train_radiomics",
    "evaluate": "training.run_evaluate",
    "models": "models.app",
    "raters": "raters.app",
    "calibrate": "storage.run_calibrate",
    "relink": "storage.run_relink",
    "backup": "storage.run_backup",
    "doctor": "doctor.run_doctor",
}
"""Map from command name to "module.attribute" of its function or Typer group in this package."""


def _create_application(names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        help="Outline disease on slides, MRI and CT. 'delineo [PATH...]' opens the window.\n\n"
        "Research software, not a certified medical device.",
        callback=lambda: None,  # Without a callback, Typer drops a single command's name.
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        module, attribute = COMMANDS[name].split(".")
        command = getattr(import_module(f"{__name__}.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main(arguments: list[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["--version"]:
        from delineo_engine import __version__

        print(f"Delineo {__version__}")
        sys.exit(0)
    if not arguments or arguments[0] not in (*COMMANDS, "-h", "--help"):
        arguments = ["open", *arguments]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a pipe has the locale's encoding, which may lack a name's letters, or µ.
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000)  # Importing makes many objects, and almost no garbage.
    app = _create_application(arguments[:1] if arguments[0] in COMMANDS else COMMANDS)
    atexit.register(_skip_final_collection)
    # Raise SystemExit on SIGTERM, so that context managers remove partial files.
    signal.signal(signal.SIGTERM, lambda *_: _exit_with_error("Stopped.", 143))
    try:
        status = app(arguments, prog_name="delineo", standalone_mode=False)
    except DelineoError as error:
        _exit_with_error(format_error(error), 1)
    except typer.TyperException as error:
        _exit_with_error(f"{error.format_message()} See: delineo {arguments[0]} --help", 2)
    except OSError as error:
        _exit_with_error(describe_error(error), 1)
    except typer.Abort:
        _exit_with_error("Stopped.", 130)
    except Exception as error:
        if os.environ.get("DELINEO_TRACEBACK"):
            raise
        _exit_with_error(describe_error(error), 1)
    sys.exit(status)


def _skip_final_collection() -> None:
    """Skip garbage collection at exit, except with torch, which would report leaks on stderr."""
    if "torch" not in sys.modules:
        gc.freeze()


def _exit_with_error(message: str, exit_code: int) -> NoReturn:
    print("Error:", *message.split(), file=sys.stderr)
    sys.exit(exit_code)
