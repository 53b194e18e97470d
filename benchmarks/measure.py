"""Time the measurements of a million nuclei, and the table that shows them.

Needs a screen, or `xvfb-run`. Times are of this process's CPU, so other work does not count.
"""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import shapely
from PySide6.QtWidgets import QApplication, QTableView

from delineo_engine.editing import slide_nuclei_edits, slide_region_edits
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.measurement.heat_map import compute_heat_map
from delineo_engine.measurement.slide import SlideMeasurer
from delineo_engine.storage.project import Project
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_plugins.panels.measurement.nuclei_table_model import NucleiTableModel
from delineo_plugins.panels.measurement.widgets import configure_row_selection
from inputs import store_run, write_slide

SIDE_PX = 40_000


def report(
    name: str, job: Callable[[], object], runs: int = 3, before: Callable[[], object] = int
) -> None:
    seconds = []
    for _ in range(runs):
        before()
        start = time.process_time()
        job()
        seconds.append(time.process_time() - start)
    print(f"{name:<44}{1000 * statistics.median(seconds):8,.0f} ms")


def main(directory: Path) -> None:
    annotation = SlideAnnotation(
        Project(None), open_slide(write_slide(directory / "a.tif", SIDE_PX))
    )
    print(f"{store_run(annotation, SIDE_PX):,} nuclei")
    measurer, offsets = SlideMeasurer(annotation), itertools.count(5000, 6000)

    def add_nucleus() -> None:
        slide_nuclei_edits.add_nucleus(
            annotation, shapely.Point(next(offsets), 20_000).buffer(6), 1
        )

    def add_region() -> None:
        slide_region_edits.paint_region(
            annotation, shapely.Point(20_000, next(offsets)).buffer(9000), 2
        )

    report("Measure all, the first time", measurer.measure, 1)
    report("Measure after a nucleus is drawn", measurer.measure, before=add_nucleus)
    report("Measure after a region is drawn", measurer.measure, before=add_region)
    measures = measurer.measure()
    rows = measures.rows
    rows["area"] *= (
        1 + rows["id"] * 7919 % 10_007 / 10_007
    )  # Equal areas would make sorting trivial.
    report("Heat map", lambda: compute_heat_map(measures))
    report("Sort by area", lambda: measures.sort_row_indices("area"))
    view, model, order = QTableView(), NucleiTableModel(), measures.sort_row_indices("area")
    configure_row_selection(view)
    view.setModel(model)
    view.resize(820, 400)
    view.show()
    report(
        "Show the sorted table (GUI thread)",
        lambda: (model.set_measures(measures, order), view.grab()),
    )
    report("Jump to a row (GUI thread)", lambda: (view.selectRow(next(offsets) * 9), view.grab()))


if __name__ == "__main__":
    application = QApplication([])
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
