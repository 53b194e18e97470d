"""The loop in the window, for `scale.py`, which writes the input files in the current directory.

Prints each step's seconds, and the longest that the window did not answer meanwhile.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from delineo_app.launch import start_application
from delineo_app.window import MainWindow
from delineo_engine.review.external_masks import ExternalMask
from delineo_engine.storage.project import Project
from window import measure_longest_stall, open_window


def main() -> None:
    start_application()
    image = Path(sys.argv[1])
    is_slide = image.is_file()
    suffix = ".geojson" if is_slide else ".nii.gz"
    project = Project(Path("window"))
    window, figures = open_window(project, image), {}

    def timed(step: str, act: Callable[[MainWindow], object]) -> None:
        start = time.perf_counter()
        stall = measure_longest_stall(window, act)
        figures[step] = time.perf_counter() - start, 1000 * stall

    def command(step: str, name: str) -> None:
        timed(step, lambda _: window.action_registry[name].trigger())

    command("segment", "run_all" if is_slide else "run")
    if not is_slide:
        command("refine", "refine")
        window.action_registry["dismiss"].trigger()
    out = Path("window.tif" if is_slide else "window.dcm").absolute()
    with patch("delineo_app.dialogs.ask_export_path", return_value=(out, None)):
        command("export", "export")
    timed("measure", lambda _: window.show_tab("Measure"))
    timed("report", lambda _: window.report_panel.write_report(Path("window.html")))
    window.show_tab("Outline")
    command("accept", "accept")
    command("undo", "undo")
    for number, name in enumerate("abc" if is_slide else "aba"):
        mask = ExternalMask(window.session.editor.image, Path(name + suffix))
        mask.add_as_version(
            project, f"Rater {number}", dict.fromkeys(mask.unnamed_classes, "Liver")
        )
    command("merge", "merge")
    window.close()
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
