"""Check that Qt and OpenGL start. The probe is a subprocess, because Qt aborts on failure."""

import subprocess
import sys
from importlib.resources import files

from delineo_app.screen import has_screen
from delineo_engine.services.diagnostics.finding import Finding, format_reinstall_advice

_PROBE_TIMEOUT_S = 60
_GL_RENDERER = 0x1F01


def check_display() -> Finding:
    if not has_screen():
        advice = "The window needs a desktop session, or ssh -X. Every other command works."
        return Finding("Window", "there is no screen", "missing", advice)
    try:
        probe = subprocess.run(
            [sys.executable, "-m", __name__],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_PROBE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return Finding(
            "Window",
            f"the screen did not answer in {_PROBE_TIMEOUT_S} s",
            "broken",
            _get_repair_advice(),
        )
    if probe.returncode == 0:
        return Finding("Window", probe.stdout.strip())
    lines = probe.stderr.strip().splitlines() or ["Qt did not start"]
    # The cause is the last line of a Python traceback, and the first line of Qt's output.
    return Finding(
        "Window", lines[-1 if "Traceback" in lines[0] else 0], "broken", _get_repair_advice()
    )


def _get_repair_advice() -> str:
    if sys.platform != "linux":
        return (
            "Update the graphics driver. "
            f"{format_reinstall_advice('PySide6-Essentials', 'shiboken6')}"
        )
    names = files("delineo_resources").joinpath("debian-packages.txt").read_text("utf-8").split()
    return f"Check $DISPLAY. On Debian or Ubuntu, run: sudo apt-get install {' '.join(names)}"


def _probe_opengl() -> None:
    from PySide6.QtGui import QGuiApplication, QOffscreenSurface, QOpenGLContext

    application = QGuiApplication(["delineo"])
    surface, context = QOffscreenSurface(), QOpenGLContext()
    surface.create()
    if not (context.create() and context.makeCurrent(surface)):
        sys.exit("OpenGL did not start")
    size, gl = application.primaryScreen().size(), context.format()
    print(
        f"{application.platformName()}, {size.width()} x {size.height()}, "
        f"OpenGL {gl.majorVersion()}.{gl.minorVersion()} "
        f"on {context.functions().glGetString(_GL_RENDERER)}"
    )


if __name__ == "__main__":
    _probe_opengl()
