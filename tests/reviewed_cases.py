"""Small cases with reviewed work, put into a project as a person's would be."""

import numpy as np
import shapely

from delineo_engine.algorithms.tracing import trace_pixel_outlines
from delineo_engine.core.slides.shapes import Shape
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.io.images.synthetic_slide import generate_tissue, write_pyramid
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from phantoms import write_nifti
from tiny_models import make_lesion_scan, make_scan_grid


def create_slide_case(project, path, rgb, mpp=0.5):
    write_pyramid(path, rgb, mpp)
    return SlideAnnotation(project, open_slide(path))


def draw_nuclei(annotation, instances):
    nuclei = trace_pixel_outlines(instances.astype(np.int32))
    class_id = annotation.classes.get_or_create_class("nucleus", "Nucleus").id
    with annotation.history.record_step("draw"):
        annotation.nuclei.replace_nuclei(
            nuclei.select_by_mask(np.zeros(len(nuclei), bool)),
            nuclei.replace_fields(id=0, class_id=class_id, origin=1),
        )


def draw_region(annotation, name, *bounds):
    class_id = annotation.classes.get_or_create_class("region", name).id if name else 0
    with annotation.history.record_step("draw"):
        annotation.shapes.replace_shapes(
            [], [Shape(shapely.box(*bounds), class_id, "SECRET-OUTLINE")]
        )


def create_nuclei_case(project, directory, seed, accept=True):
    rgb, instances = (each[96:224, 96:224] for each in generate_tissue((320, 320), seed))
    annotation = create_slide_case(project, directory / f"tissue {seed}.tif", rgb)
    draw_nuclei(annotation, instances)
    if accept:
        annotation.apply_verdict(Verdict.ACCEPTED)
    return annotation, instances


def paint_class(annotation, name, mask):
    class_id = annotation.classes.get_or_create_class("volume", name).id
    annotation.paint_voxels("draw", class_id, annotation.whole_box, mask)


def create_volume_case(project, directory, seed, name="Tumour", verdict=Verdict.ACCEPTED):
    voxels, mask = make_lesion_scan(seed)
    path = write_nifti(directory / f"scan {seed}.nii.gz", voxels, make_scan_grid())
    annotation = VolumeAnnotation(project, open_volumes(path)[0])
    if name:
        paint_class(annotation, name, mask)
    if verdict:
        annotation.apply_verdict(verdict)
    return annotation, mask
