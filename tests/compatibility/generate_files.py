"""Store one of everything with a released commit's code, and record what that code reads back.

Usage: generate_files.py COMMIT SOURCE_DIRECTORY OUTPUT_DIRECTORY, with that commit on PYTHONPATH.
Every delineo_engine name here is the released commit's: never rename one with the current code.
"""

import hashlib
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from delineo_engine.images import open_image
from delineo_engine.models.catalogue import SHIPPED_MODELS, load_model
from delineo_engine.models.runner import Runner
from delineo_engine.project.project import Project
from delineo_engine.project.runs import Verdict
from delineo_engine.project.slide_annotation import SlideAnnotation
from delineo_engine.project.volume_annotation import VolumeAnnotation
from delineo_engine.refine import slide_nuclei_edits
from delineo_engine.slides.nuclei import Nuclei, Origin
from delineo_engine.slides.shapes import Shape
from delineo_engine.slides.synthetic import MPP, synthetic_tissue, write_pyramid

import delineo_engine

COMMIT, SOURCE_DIRECTORY, OUTPUT_DIRECTORY = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
HAS_RATERS, HAS_TEAMWORK = COMMIT != "9c40a7c", COMMIT == "68ecc6d"


def describe_annotation(annotation):
    classes = {each.id: [each.name, each.colour] for each in annotation.classes.by_id().values()}
    state = {
        "verdict": annotation.runs.verdict(),
        "runs": [
            [run.model, run.model_version, annotation.runs.is_complete(run)]
            for run in annotation.runs.all()
        ],
    }
    if isinstance(annotation, VolumeAnnotation):
        masks = [(each, each.dense(annotation.volume.shape)) for each in annotation.segments()]
        return state | {
            "segments": sorted(
                [each.name, each.colour, hashlib.sha256(np.packbits(mask)).hexdigest()]
                for each, mask in masks
            )
        }
    nuclei = Nuclei.joined(list(annotation.nuclei.batches()))
    return state | {
        "nuclei": sorted(
            [geometry.wkb_hex, *classes[traits["class_id"]], int(traits["origin"])]
            for geometry, traits in zip(nuclei.geometries(), nuclei.traits, strict=True)
        ),
        "regions": [
            [shape.geometry.wkb_hex, *classes[shape.class_id], shape.name, shape.foreign]
            for shape in annotation.shapes.all()
        ],
    }


def describe_history(annotation):
    """The state after each step, newest first. The stored project has its last step undone."""
    states = [describe_annotation(annotation)]
    while annotation.history.undo():
        states.append(describe_annotation(annotation))
    for _ in states[2:]:
        annotation.history.redo()
    return states


def add_region(annotation, class_name, geometry, **attributes):
    with annotation.history.step("draw region"):
        class_id = annotation.classes.named("region", class_name).id
        annotation.classes.mark_used(class_id)
        annotation.shapes.replace([], [Shape(geometry, class_id, **attributes)])


def annotate_slide(annotation):
    model = load_model("nuclei-types" if HAS_TEAMWORK else "nuclei")
    list(annotation.segment(model, Runner(model, "cpu")).nuclei)
    nuclei = Nuclei.joined(list(annotation.nuclei.batches()))
    assert len(nuclei) > 5
    slide_nuclei_edits.delete(annotation, nuclei.where(np.arange(len(nuclei)) == 0))
    mitosis = annotation.classes.named("nucleus", "Mitose à vérifier", "#123456")
    slide_nuclei_edits.reclassify(annotation, nuclei.where(np.arange(len(nuclei)) == 3), mitosis.id)
    slide_nuclei_edits.add(annotation, shapely.Point(20, 20).buffer(6), 1)
    ring = shapely.box(40, 40, 200, 200) - shapely.box(90, 90, 120, 120)
    add_region(annotation, "Tumour", ring, name="Focus 1", foreign={"note": "kept"})
    if HAS_TEAMWORK:
        add_region(annotation, "Stroma", shapely.box(220, 40, 300, 90), origin=Origin.MODEL)
    annotation.judge(Verdict.ACCEPTED)
    add_region(annotation, "Necrosis", shapely.box(210, 210, 250, 250))


def annotate_volume(annotation):
    random = np.random.default_rng(0)
    tumour, cyst = (annotation.classes.named("volume", name).id for name in ("Tumour", "Cyst"))
    box = (slice(10, 19), slice(50, 68), slice(55, 69))
    masks = random.random((4, 9, 18, 14)) < 0.5
    settings = {"box": [(0, side) for side in annotation.volume.shape], "kind": "lesion"}
    with annotation.history.step("run glioma-mri"):
        annotation.classes.mark_used(tumour)
        run = annotation.runs.start("glioma-mri", "1", tumour, settings | {"crf": False})
        annotation.runs.add(run, annotation.masks.run_chunks(tumour, box, masks[0]), complete=True)
    annotation.paint("erase", tumour, box, masks[1], erase=True)
    annotation.paint("paint", cyst, box, masks[2])
    annotation.judge(Verdict.ACCEPTED)
    annotation.paint("paint", tumour, box, masks[3])


def add_second_rater(project, slide, expected):
    """A senior rater with a queue, two submitted versions, and a flag on the later work."""
    rater = project.raters.update(replace(project.raters.named("Zoé"), seniority=12))
    case = project.find(slide.fingerprint)
    project.raters.set_queue(rater, [case.id])
    annotation = SlideAnnotation(project, slide, project.history(case, rater))
    for offset in (0, 100):
        add_region(annotation, "Tumour", shapely.box(offset + 10, 10, offset + 80, 80))
        annotation.judge(Verdict.ACCEPTED)
        assert project.versions.freeze(case.id, rater, annotation.history)
        expected["versions"].append(describe_annotation(annotation))
    annotation.judge(Verdict.FLAGGED)
    expected["second_rater"] = describe_annotation(annotation)


def write_exchange_files(project, expected):
    from delineo_engine.nucleus_types.kept import keep_classifier
    from delineo_engine.teamwork.assignments import write_assignment
    from delineo_engine.teamwork.submissions import submit, write_submission

    submit(project, project.rater)
    write_submission(project, project.rater, OUTPUT_DIRECTORY / "submission.zip", False)
    rater = project.raters.update(replace(project.raters.named("Bo"), seniority=3, blind=True))
    write_assignment(project, rater, OUTPUT_DIRECTORY / "assignment.json", False)
    classifier = load_model("nuclei-types").classifier
    keep_classifier(classifier, "Saved types")
    features = np.random.default_rng(0).normal(
        classifier.means, classifier.scales, (20, len(classifier.features))
    )
    expected["classifier"] = {
        "types": [each.name for each in classifier.types],
        "features": features.tolist(),
        "type_indices": classifier.predict(features)[0].tolist(),
    }
    shutil.copytree(SHIPPED_MODELS, OUTPUT_DIRECTORY / "models")


def main():
    assert Path(delineo_engine.__file__).is_relative_to(SOURCE_DIRECTORY)
    pixels = np.ascontiguousarray(synthetic_tissue((640, 640), seed=3)[0][160:480, 160:480])
    write_pyramid(OUTPUT_DIRECTORY / "slide.tif", pixels, MPP)
    slide = open_image(OUTPUT_DIRECTORY / "slide.tif", mpp=0.45)
    volume = open_image(OUTPUT_DIRECTORY / "scan.nii")
    expected = {"versions": []}
    with Project(OUTPUT_DIRECTORY / "project") as project:
        annotations = SlideAnnotation(project, slide), VolumeAnnotation(project, volume)
        annotate_slide(annotations[0])
        annotate_volume(annotations[1])
        expected["histories"] = [describe_history(each) for each in annotations]
        project.set_view(project.cases()[0], {"zoom": 2.5})
        expected["cases"] = [[case.name, case.mpp, case.status] for case in project.cases()]
        if HAS_RATERS:
            project.work_as(project.raters.update(replace(project.rater, name="Ann")))
            add_second_rater(project, slide, expected)
        if HAS_TEAMWORK:
            write_exchange_files(project, expected)
    (OUTPUT_DIRECTORY / "expected.json").write_text(json.dumps(expected), "utf-8")


if __name__ == "__main__":
    main()
