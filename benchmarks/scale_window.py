"""The window at a laboratory's size: 100,000 px slides, two million nuclei and 2,000 cases.

Needs a screen, or `xvfb-run`.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from delineo_app.launch import start_application
from delineo_app.window import MainWindow
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.storage.project import Project
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_plugins.tools.gestures import Gesture
from delineo_plugins.tools.settings import Tool
from inputs import store_run, write_slide
from timing import run_python, time_interleaved
from window import measure_longest_stall, open_window, wait_until_idle

SIDE_PX, NUCLEI_SIDE_PX, CASES, CHANGES = 100_000, 57_000, 2000, 200
MAX_RATIO, MAX_STALL_S, MAX_GROWTH = 2, 0.1, 1.1

_OUR_LAUNCH = """
import sys
from pathlib import Path
from delineo_app.launch import launch_window

def start(window):
    from PySide6.QtWidgets import QApplication
    def quit_when_drawn(*_):
        window.central_widget.view.canvas.rendered.connect(QApplication.quit)
    window.session.opened.connect(quit_when_drawn)
    window.open_paths([Path(sys.argv[2])])

launch_window(Path(sys.argv[1]), start)
"""
_NAPARI_LAUNCH = """
import napari, numpy
from PySide6.QtWidgets import QApplication
napari.Viewer().add_image(numpy.eye(256))
QApplication.processEvents()
"""


def create_cohort(directory: Path, slides: list[Path], with_nuclei: bool) -> MainWindow:
    project = Project(directory)
    for path in slides:
        annotation = SlideAnnotation(project, open_slide(path))
        if with_nuclei:
            print(f"{store_run(annotation, NUCLEI_SIDE_PX):,} nuclei on {path.name}")
        annotation.history.close()
    with project.database.open_transaction():
        for number in range(CASES - len(slides)):
            project.add_placeholder_case(str(number), "slide", directory / f"{number}.svs", None)
    return open_window(project, slides[0])


def create_view_action(step: float) -> Callable[[MainWindow], None]:
    """Use a new position on each call, so that nothing is cached."""
    rng = np.random.default_rng(0)

    def act(window: MainWindow) -> None:
        canvas = window.central_widget.view.canvas
        canvas.set_viewport(canvas.viewport.centre_on(rng.uniform(10_000, 45_000, 2), step))

    return act


def open_other_case(window: MainWindow) -> None:
    window.action_registry["next" if window.session.case.id == 1 else "previous"].trigger()


def create_command_action(name: str) -> Callable[[MainWindow], None]:
    return lambda window: window.action_registry[name].trigger()


def create_gesture_action(tool: Tool, *path: tuple[int, int]) -> Callable[[MainWindow], None]:
    prepared_gesture = Gesture(tool, np.array(path, float), 140, 1000, tool == Tool.ERASER, False)
    return lambda window: window.central_widget.view.on_gesture_finished(prepared_gesture)


LARGE_WORK = {
    "Erasing across the slide": create_gesture_action(
        Tool.ERASER, (25_000, 1000), (55_000, 40_000)
    ),
    "A lasso of 250,000 nuclei": create_gesture_action(
        Tool.SELECT, (0, 0), (20_000, 0), (20_000, 20_000), (0, 20_000)
    ),
    "Deleting them": create_command_action("delete_nuclei"),
    "Undoing that": create_command_action("undo"),
    "Measuring": lambda window: window.show_tab("Measure"),
    "Going to 5x": create_view_action(8),
    "Running the model on the view": create_command_action("run"),
    "Accepting": create_command_action("accept"),
}


def get_resident_mb() -> float:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def main() -> int:
    start_application()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        slides = [write_slide(directory / f"{seed}.tif", SIDE_PX, seed) for seed in range(2)]
        delineo_seconds, napari = time_interleaved(
            7,
            lambda: run_python(_OUR_LAUNCH, directory / "launch", slides[0]),
            lambda: run_python(_NAPARI_LAUNCH),
        )
        print(
            f"Launch to the first image: {delineo_seconds:.1f} s, and a stock napari {napari:.1f} s"
        )
        targets_met = [delineo_seconds <= napari]
        windows = [create_cohort(directory / str(n), slides, with_nuclei=bool(n)) for n in range(2)]
        actions = {f"Pan or zoom at {40 / step:g}x": step for step in (1, 4, 8, 32)}
        for title, step in {**actions, "Next case": 0}.items():
            acts = [create_view_action(step) if step else open_other_case for _ in windows]
            empty_seconds, full = time_interleaved(
                9,
                *(
                    lambda w=w, a=a: (a(w), wait_until_idle(w))
                    for w, a in zip(windows, acts, strict=True)
                ),
            )
            stall = max(measure_longest_stall(windows[1], acts[1]) for _ in range(4))
            print(
                f"{title}: {1000 * empty_seconds:.0f} ms, with nuclei {1000 * full:.0f} ms "
                f"({full / empty_seconds:.2f} times), longest stall {1000 * stall:.0f} ms"
            )
            targets_met += [full <= MAX_RATIO * empty_seconds, stall <= MAX_STALL_S]
        windows[0].close()
        window, memory = windows[1], []
        for _ in range(4):
            for _ in range(CHANGES // 4):
                open_other_case(window)
                wait_until_idle(window)
            memory.append(get_resident_mb())
        print(f"Memory over {CHANGES} case changes:", *(f"{each:.0f}" for each in memory), "MB")
        targets_met.append(memory[-1] <= MAX_GROWTH * memory[0])
        for title, act in LARGE_WORK.items():
            start, stall = time.perf_counter(), measure_longest_stall(window, act)
            seconds = time.perf_counter() - start
            print(f"{title}: {seconds:.1f} s, longest stall {1000 * stall:.0f} ms")
            targets_met.append(stall <= MAX_STALL_S)
        window.close()
    return int(not all(targets_met))


if __name__ == "__main__":
    raise SystemExit(main())
