"""Small images, labels and projects, and what they hold in a form that can be compared."""

import re
import warnings
from functools import cache

import numpy as np
import shapely

from delineo_engine.editing import slide_nuclei_edits, slide_region_edits
from delineo_engine.io.images.opening import open_image
from delineo_engine.io.images.synthetic_slide import generate_tissue, write_pyramid
from delineo_engine.models.registry import load_model
from delineo_engine.models.runners.runner import Runner
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.slide_annotation import SlideAnnotation
from phantoms import make_geometry, make_noise, write_dicom_series

NUCLEUS, TUMOUR, STROMA, LESION, LIVER = 1, 2, 3, 5, 6
"""Class ids of a new project."""
NAME, PATIENT_ID = "Quixley", "MRN-8675309"


@cache
def load_model_and_runner(name):
    model = load_model(name)
    return model, Runner(model, "cpu")


@cache
def create_tissue_strip():
    return generate_tissue((800, 320), seed=1)[0][144:176, 100:700]


def write_slide(path):
    """A thin strip that takes two of the model's tiles."""
    write_pyramid(path, create_tissue_strip(), 0.75)
    return path


def write_scan(directory, shape=(18, 20, 24), **tags):
    """Deeper than a chunk of the project's."""
    write_dicom_series(
        directory, make_noise(shape), make_geometry(shape[0], spacing_xyz=(2, 2, 3)), **tags
    )
    return directory


def open_annotation(project, path):
    return create_annotation(project, open_image(path))


def draw(work, at=0):
    """One undo step, of several chunks."""
    with work.history.record_step("draw"):
        if isinstance(work, SlideAnnotation):
            for x in (10, 530):
                slide_nuclei_edits.add_nucleus(work, shapely.box(x, 2 + at, x + 8, 8 + at), NUCLEUS)
            slide_region_edits.paint_region(
                work, shapely.box(40 + 9 * at, 4, 90 + 9 * at, 20), TUMOUR
            )
        else:
            depth = work.volume.shape[0]
            for class_id, x in ((LESION, 0), (LIVER, 5)):
                box = slice(0, depth), slice(at, at + 3), slice(x, x + 4)
                work.paint_voxels("draw", class_id, box, np.ones((depth, 3, 4), bool))
    return work


def serialize_outlines(labels):
    nuclei = [
        (class_id, geometry)
        for batch in labels.nuclei
        for class_id, geometry in zip(batch.records["class_id"], batch.to_geometries(), strict=True)
    ]
    shapes = [(shape.class_id, shape.geometry) for shape in labels.shapes]
    return sorted((labels.classes[c].name, g.normalize().wkb) for c, g in nuclei + shapes)


def serialize_masks(segments):
    return sorted((each.name, str(each.box), each.mask.tobytes()) for each in segments)


def serialize_annotation(work):
    return (
        serialize_outlines(work.read_labels())
        if isinstance(work, SlideAnnotation)
        else serialize_masks(work.read_segments())
    )


def write_named_scan(directory, patient_id=PATIENT_ID):
    """Its identity is also in values that break DICOM's rules, which libraries like to quote."""
    with warnings.catch_warnings(action="ignore"):
        return write_scan(
            directory,
            (4, 20, 24),
            PatientName=f"{NAME} Zebedee",
            PatientID=patient_id,
            PatientBirthDate="19310417",
            PatientSex=NAME,
            StudyDate="00000000",
            StudyTime="10:30:00",
            AccessionNumber=PATIENT_ID * 3,
            ReferringPhysicianName=f"{NAME * 12}^A",
            StudyInstanceUID=f"1.2.{PATIENT_ID}",
            OtherPatientIDs=PATIENT_ID,
        )


def find_identity(text):
    return re.findall(f"(?:{NAME}|Zebedee|{PATIENT_ID}|19310417).*", text, re.IGNORECASE)
