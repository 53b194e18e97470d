"""Time strokes, undo and scrolling in the real window, on a large image beside a small one.

Each time runs from the end of the gesture until it is stored and the new picture is on the
screen. Needs a screen, or `xvfb-run`.
"""

import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PySide6.QtCore import QEvent, QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

from delineo_app.launch import start_application
from delineo_app.window import MainWindow
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.storage.project import Project
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_plugins.tools.gestures import Gesture
from delineo_plugins.tools.settings import Tool
from inputs import store_run, write_slide
from load_series import write_series

MAX_RATIO, RUNS = 1.5, 25
Action = Callable[[MainWindow], object]


def wait_until_idle(window: MainWindow) -> None:
    while window.central_widget.view is None or not window.workspace.jobs.is_idle:
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    QApplication.processEvents()
    # The real event loop does this, and processEvents does not.
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def measure_longest_stall(window: MainWindow, act: Callable[[MainWindow], object]) -> float:
    """The longest wait of a timer that should fire every 5 ms."""
    tick_times, timer = [time.perf_counter()], QTimer(interval=5)
    timer.timeout.connect(lambda: tick_times.append(time.perf_counter()))
    timer.start()
    act(window)
    wait_until_idle(window)
    timer.stop()
    return max(b - a for a, b in itertools.pairwise([*tick_times, time.perf_counter()]))


def open_window(project: Project, path: Path) -> MainWindow:
    window = MainWindow(project)
    window.workspace.jobs.failed.connect(lambda message: print(message, file=sys.stderr))
    window.resize(1366, 768)
    window.show()
    window.open_paths([path])
    wait_until_idle(window)
    return window


def open_slide_window(directory: Path, side_px: int, nuclei_side_px: int) -> MainWindow:
    project = Project(directory)
    path = write_slide(directory / "slide.tif", side_px)
    count = store_run(SlideAnnotation(project, open_slide(path)), nuclei_side_px)
    print(f"A slide of {side_px:,} px with {count:,} nuclei")
    window = open_window(project, path)
    canvas = window.central_widget.view.canvas
    canvas.set_viewport(canvas.viewport.centre_on(np.array([1000, 1000]), 1))
    wait_until_idle(window)
    return window


def open_series_window(directory: Path, slices: int) -> MainWindow:
    window = open_window(Project(directory), write_series(directory / "series", slices))
    y, x = np.ogrid[:200, :200]
    organ = np.broadcast_to(np.hypot(y - 100, x - 100) < 100, (slices // 2, 200, 200))
    box = slice(slices // 4, slices // 4 + len(organ)), slice(150, 350), slice(80, 280)
    window.session.editor.annotation.paint_voxels("organ", 6, box, organ)
    wait_until_idle(window)
    return window


def create_stroke_action(class_id: int | None = None, plane: str = "") -> Action:
    rng = np.random.default_rng(0)

    def act(window: MainWindow) -> None:
        view = window.central_widget.view.planes[plane] if plane else window.central_widget.view
        if class_id:
            window.workspace.update_settings(slide_class_id=class_id)
        reach = np.array([150, 15] if plane else [250, 250])
        start = view.canvas.viewport.centre_xy + rng.uniform(-1, 1, 2) * reach
        path = np.array([start, start + np.array([25, 3])])
        view.on_gesture_finished(
            Gesture(Tool.BRUSH, path, view.canvas.viewport.step, 6, False, False)
        )

    return act


def undo_stroke(window: MainWindow) -> None:
    window.action_registry["undo"].trigger()


def create_scroll_action(plane: str) -> Action:
    directions = itertools.cycle([1] * 20 + [-1] * 20)
    return lambda window: window.central_widget.view.planes[plane].scroll_by(next(directions))


def wait_until_drawn(window: MainWindow, act: Action) -> float:
    """Return seconds until drawn. Later list and count updates are awaited, but not timed."""
    start = time.perf_counter()
    act(window)
    while window.workspace.jobs.running_jobs or any(
        each.is_busy for each in window.central_widget.view.canvases
    ):
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    QApplication.processEvents()
    seconds = time.perf_counter() - start
    wait_until_idle(window)
    return seconds


def compare_windows(windows: list[MainWindow], actions: dict[str, Action]) -> float:
    worst = 0.0
    for name, act in actions.items():
        round_seconds = [[wait_until_drawn(each, act) for each in windows] for _ in range(RUNS + 1)]
        small, large = np.median(round_seconds[1:], axis=0)
        print(
            f"{name}: {1000 * small:.0f} ms, then {1000 * large:.0f} ms: {large / small:.2f} times"
        )
        worst = max(worst, large / small)
    for window in windows:
        window.close()
    return worst


def main() -> None:
    start_application()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        slides = [
            open_slide_window(directory / "a", 2000, 2000),
            open_slide_window(directory / "b", 100_000, 40_000),
        ]
        worst = compare_windows(
            slides,
            {
                "Region stroke": create_stroke_action(2),
                "Nucleus stroke": create_stroke_action(1),
                "Undo": undo_stroke,
            },
        )
        print("Series of 50 and of 500 slices")
        actions = {}
        for plane in ("Axial", "Coronal", "Sagittal"):
            actions |= {
                f"{plane} scroll": create_scroll_action(plane),
                f"{plane} stroke": create_stroke_action(plane=plane),
            }
        worst = max(
            worst,
            compare_windows(
                [open_series_window(directory / "c", 50), open_series_window(directory / "d", 500)],
                actions,
            ),
        )
    print(f"At worst {worst:.2f} times as long (target: at most {MAX_RATIO})")
    raise SystemExit(worst > MAX_RATIO)


if __name__ == "__main__":
    main()
