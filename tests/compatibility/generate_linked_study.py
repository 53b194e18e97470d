"""Store a DICOM study with moved callipers, and a slide with lines and points, as 68ecc6d did.

Usage: generate_linked_study.py DIRECTORY, with that commit on PYTHONPATH. Every delineo_engine name
here is that commit's: never rename one with the current code.
"""

import json
import sys
from pathlib import Path

import numpy as np
import shapely
from delineo_engine.images import open_image, open_images
from delineo_engine.measure.callipers import CalliperStore
from delineo_engine.measure.volume import measure_volume
from delineo_engine.project.project import Project
from delineo_engine.project.slide_annotation import SlideAnnotation
from delineo_engine.project.volume_annotation import VolumeAnnotation
from delineo_engine.slides.shapes import Shape

DIRECTORY = Path(sys.argv[1])

with Project(DIRECTORY / "project") as project:
    volumes = open_images(DIRECTORY / "study")[0]
    cases = [project.add(volume) for volume in volumes]
    project.set_patient_key(cases[0], "P1")
    scan = VolumeAnnotation(project, volumes[0])
    box = (slice(1, 4), slice(4, 16), slice(4, 20))
    for name, kind in (("Structure", "organ"), ("Kidney", "lesion")):
        class_id = scan.classes.named("volume", name).id
        run = scan.runs.start(
            name, "1", class_id, {"box": [(0, 5), (0, 24), (0, 24)], "kind": kind}
        )
        scan.runs.add(run, scan.masks.run_chunks(class_id, box, np.ones((3, 12, 16), bool)), True)
    store, lengths = CalliperStore(scan.history, scan.volume), []
    for column in (9.25, 12.5, None):
        (finding,) = measure_volume(scan, None).lesions
        lengths.append(finding.longest)
        if column:
            end_zyx = np.array([2, 8, column])
            store.keep(finding.lesion, store.dragged(finding.lesion, finding.callipers, 0, end_zyx))
    scan.history.undo()

    slide = SlideAnnotation(project, open_image(DIRECTORY / "slide.png"))
    shapes = [
        Shape(shapely.Point(3.5, 4), 2, "Mitosis"),
        Shape(shapely.LineString([(1, 2), (30.25, 9)]), 0, "Margin"),
        Shape(shapely.LineString([(1, 2), (5, 5), (9, 2)]), 2),
        Shape(shapely.Point(8, 8), 2, foreign={"note": "kept"}),
    ]
    with slide.history.step("import"):
        slide.shapes.replace([], shapes)
    with slide.history.step("delete"):
        slide.shapes.replace([min(slide.shapes.near((0, 0, 40, 40)))], [])
    expected = {
        "cases": [[c.name, c.patient, c.study, c.patient_key, c.status] for c in project.cases()],
        "lengths": lengths,
        "shapes": [[s.geometry.wkt, s.class_id, s.name, s.foreign] for s in shapes],
    }
(DIRECTORY / "expected.json").write_text(json.dumps(expected), "utf-8")
