"""Application start-up. The import order determines the start-up time."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import delineo_resources
from delineo_app.screen import has_screen
from delineo_engine.core.directories import get_default_project_directory, get_home_directory
from delineo_engine.core.errors import DelineoError
from delineo_plugins.advice import format_error

if TYPE_CHECKING:
    from PySide6.QtWidgets import QApplication

    from delineo_app.window import MainWindow


def launch_window(project_directory: Path | None, on_start: Callable[[MainWindow], object]) -> None:
    application = start_application()
    from delineo_app.project_switcher import ProjectSwitcher

    switcher = ProjectSwitcher()
    window = switcher.open_window(project_directory or get_default_project_directory())
    sys.excepthook = lambda _, error, __: switcher.show_error(format_error(error))
    # Every edit is already committed, so the default handlers can terminate the process.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_DFL)
    on_start(window)
    application.exec()


def start_application() -> QApplication:
    """Create the QApplication, and change process-wide settings (GC, pint, switch interval)."""
    if not has_screen():
        raise DelineoError("There is no screen to open the window on. See: delineo --help")
    gc.disable()
    _isolate_libraries()
    # Before PySide6, which reads the source of every module that is imported after it.
    import_module("napari.components")
    import pint
    from PySide6.QtCore import Qt
    from PySide6.QtWidgets import QApplication

    # All layers use pixel units, and loading the default unit registry takes 0.3 s.
    pint.set_application_registry(pint.UnitRegistry(["pixel = [printing_unit]"]))
    QApplication.setAttribute(Qt.ApplicationAttribute.AA_ShareOpenGLContexts)
    application = QApplication(["delineo"])
    configure_application(application)
    import_module("delineo_app.window")

    # Modules are never collected, and scanning them again would block the GUI thread.
    gc.freeze()
    gc.set_threshold(2000)
    gc.enable()
    # Each Qt call releases the GIL. By default, reacquiring it from a worker takes 5 ms.
    sys.setswitchinterval(0.0005)
    return application


def configure_application(application: QApplication) -> None:
    """Set the style and icon path on `application`, which may belong to a test."""
    from PySide6.QtCore import QDir

    _isolate_libraries()
    resources = Path(delineo_resources.__file__).parent
    QDir.addSearchPath("icons", str(resources / "icons"))
    application.setApplicationName("Delineo")
    application.setStyle("Fusion")
    application.setStyleSheet((resources / "style.qss").read_text(encoding="utf-8"))


def _isolate_libraries() -> None:
    # Use a separate settings file, so that the user's napari configuration is not modified.
    os.environ["NAPARI_CONFIG"] = str(get_home_directory() / "napari.yaml")
    # torch imports Triton if it can, and its LLVM crashes beside the one in Mesa's OpenGL.
    # Nothing in the window compiles kernels, and None makes that import fail cleanly.
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
