"""A valid file of each supported format, and a reader that exercises it."""

import bz2
import shutil
import zipfile
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import tifffile
from PIL import Image
from pydicom import encaps, uid

import delineo_training
from delineo_engine.cohort.listing import iter_cohort_images
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.editing.exchange import export_file, import_file
from delineo_engine.io.annotations.probability_maps import read_probabilities
from delineo_engine.io.annotations.volumes.itksnap import read_itksnap_labels
from delineo_engine.io.images.opening import open_image
from delineo_engine.models.nucleus_types.classifier import read_classifier
from delineo_engine.models.registry import SHIPPED_MODELS, load_model
from delineo_engine.models.runners.runner import Runner
from delineo_engine.review import assignments, submissions
from delineo_engine.review.agreement import compute_table_pairs
from delineo_engine.storage.database import DATABASE_FILE
from delineo_engine.storage.patients import import_patients
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from delineo_training.nucleus_types.recipes import TypesRecipe, load_type_recipe
from delineo_training.recipe import load_recipe
from faults.samples import (
    NAME,
    PATIENT_ID,
    create_tissue_strip,
    draw,
    open_annotation,
    serialize_annotation,
    write_scan,
    write_slide,
)
from phantoms import make_geometry, make_noise, write_nifti, write_nrrd
from shared_data import FORMATS

_TEXTS = {
    "asap.xml": """<?xml version="1.0"?>
<ASAP_Annotations><Annotations><Annotation Name="A" Type="Polygon" PartOfGroup="Tumour">
<Coordinates><Coordinate Order="0" X="5" Y="4"/><Coordinate Order="1" X="60.5" Y="4"/>
<Coordinate Order="2" X="30" Y="25"/></Coordinates></Annotation></Annotations>
<AnnotationGroups><Group Name="Tumour" Color="#ff0000"/></AnnotationGroups></ASAP_Annotations>""",
    "qupath.geojson": """[{"type": "Feature", "id": "a",
"geometry": {"type": "Polygon", "coordinates": [[[4, 4], [30, 4], [30, 20], [4, 4]]]},
"nucleusGeometry": {"type": "Polygon", "coordinates": [[[20, 6], [28, 6], [28, 14], [20, 6]]]},
"properties": {"objectType": "cell", "name": "One", "measurements": {"Area": 3.5},
"classification": {"name": "Immune", "color": [10, 20, 30]}}},
{"type": "Feature", "geometry": {"type": "LineString", "coordinates": [[50, 4], [80, 9]]},
"properties": {"metadata": {"by": "me"}, "classification": {"name": "Edge", "colorRGB": -256}}}]""",
    "a.label": '# ITK-SNAP\n0 0 0 0 0 0 0 "Clear Label"\n1 255 0 0 1 1 1 "Liver"\n',
    "grades.csv": 'id,Ann,Bo\n1,3+4,4+3\n"2",6,3+3\n3,9,8\n',
    "patients.csv": 'file,patient\nslide.tif,"P, 1"\nscan,P2\n',
    "cohort.csv": 'path,mpp,patient\n../slide.tif,0.5,"P, 1"\n../a.nii,,P2\n',
}
_REAL = {
    "real.svs": "slides/svs_jpeg/*",
    "real.ndpi": "slides/ndpi_fluorescence/*",
    "real-slide.dcm": "slides/dicom_wsi_jpeg/*",
    "real-enhanced.dcm": "dicom/mr_enhanced_no_geometry/*",
    "real-lossless.dcm": "dicom/mr_sagittal_jpeg_lossless/*",
}


def write_all(directory):
    write_slide(directory / "slide.tif")
    _write_images(directory)
    _write_scans(directory)
    _write_work(directory)
    for name, text in _TEXTS.items():
        (directory / name).write_text(text)
    recipes = Path(delineo_training.__file__).parent / "recipes"
    shutil.copy(recipes / "nuclei.toml", directory / "recipe.toml")
    shutil.copy(recipes / "types/nuclei-types.toml", directory / "types.toml")
    for name in ("card.json", "model.onnx", "types.json"):
        shutil.copy(SHIPPED_MODELS / "nuclei-types" / name, directory)
    for name, pattern in _REAL.items():
        for path in sorted(FORMATS.glob(pattern))[:1]:
            shutil.copyfile(path, directory / name)


def _write_images(directory):
    rgb = create_tissue_strip()[:, :64]
    for suffix in ("png", "jpg", "bmp"):
        Image.fromarray(rgb).save(directory / f"a.{suffix}")
    tifffile.imwrite(directory / "strips.tif", rgb, rowsperstrip=8, compression="lzw")
    size = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(directory / "a.ome.tif", rgb, tile=(16, 16), compression="zlib", metadata=size)
    fractions = create_tissue_strip()[..., 0] / np.float32(255)
    tifffile.imwrite(directory / "odds.tif", fractions, compression="zlib")


def _write_scans(directory):
    write_scan(directory / "scan", (3, 20, 24), PatientName=NAME, PatientID=PATIENT_ID)
    shutil.make_archive(directory / "scan", "zip", directory / "scan")
    shutil.copy(directory / "scan/0000.dcm", directory / "a.dcm")
    for name, syntax in {
        "rle": uid.RLELossless,
        "jpeg-ls": uid.JPEGLSLossless,
        "jpeg-2000": uid.JPEG2000Lossless,
        "deflated": uid.DeflatedExplicitVRLittleEndian,
    }.items():
        image = pydicom.dcmread(directory / "a.dcm")
        if name == "jpeg-2000":
            frame = imagecodecs.jpeg2k_encode(image.pixel_array, codecformat="j2k")
            image.PixelData = encaps.encapsulate([frame])
        elif name == "jpeg-ls":
            frame = imagecodecs.jpegls_encode(image.pixel_array.view("u2"))
            image.PixelData = encaps.encapsulate([frame])
        elif syntax.is_compressed:
            image.compress(syntax)
        image.file_meta.TransferSyntaxUID = syntax
        image.save_as(directory / f"{name}.dcm")
    for name in ("a.nii", "a.nii.gz"):
        write_nifti(directory / name, make_noise(), make_geometry())
    write_nrrd(directory / "a.nrrd", make_noise(), make_geometry())
    header, _, data = (
        write_nrrd(directory / "raw.nrrd", make_noise(), make_geometry(), False)
        .read_bytes()
        .partition(b"\n\n")
    )
    header = header.replace(b"encoding: raw", b"encoding: bzip2")
    (directory / "a.nhdr").write_bytes(header + b"\ndata file: voxels.bz2\n")
    (directory / "voxels.bz2").write_bytes(bz2.compress(data))


def _write_work(directory):
    with Project(directory / "project") as project:
        project.switch_rater(rater := project.raters.get_or_create_rater("Ann"))
        slide, scan = (
            draw(open_annotation(project, directory / name)) for name in ("slide.tif", "scan")
        )
        for suffix, only in {
            "geojson": None,
            "xml": None,
            "tif": "nuclei",
            "png": "regions",
        }.items():
            export_file(slide, directory / f"labels.{suffix}", False, only)
        for suffix in ("nii", "nii.gz", "seg.nrrd", "dcm", "rtss.dcm"):
            export_file(scan, directory / f"mask.{suffix}", False)
        for work in (slide, scan):
            work.apply_verdict(Verdict.ACCEPTED)
        assignments.write_assignment(project, rater, directory / "assignment.json", False)
        submissions.submit_cases(project, rater)
        submissions.write_submission(project, rater, directory / "submission.zip", False)
    with zipfile.ZipFile(directory / "submission.zip") as archive:
        archive.extract("submission.json", directory)
    shutil.copy(directory / "project" / DATABASE_FILE, directory)


def read_pixels(path, sound):
    if path.suffix == ".nhdr":
        shutil.copy(sound / "voxels.bz2", path.parent)
    image = open_image(path)
    if isinstance(image, Volume):
        return image.voxels.read_all().tobytes()
    return [
        image.read_region(number, 0, 0, *(min(side, 600) for side in level.size_wh)).tobytes()
        for number, level in enumerate(image.levels)
    ]


def read_on_slide(path, sound):
    return _through_a_project(path, sound / "slide.tif", "again.geojson")


def read_on_scan(path, sound):
    return _through_a_project(path, sound / "scan", "again.seg.nrrd")


def _through_a_project(path, image, export):
    """Invalid input that was accepted often fails only when it is stored or written."""
    with Project(None) as project:
        import_file(work := open_annotation(project, image), path)
        export_file(work, path.with_name(export), True)
        return serialize_annotation(work)


def read_probability_file(path, sound):
    probability_maps = read_probabilities(path, open_image(sound / "slide.tif"))
    return None if probability_maps is None else probability_maps.tobytes()


def read_card_file(path, sound):
    path.with_name("model.onnx").touch()
    return load_model(path.parent).card


def read_weights_file(path, sound):
    shutil.copy(sound / "card.json", path.parent)
    return (
        Runner(load_model(path.parent), "cpu")
        .predict_logits(np.ones((1, 3, 32, 32), np.float32))
        .tobytes()
    )


def read_assignment_file(path, sound):
    with Project(None) as project:
        rater = assignments.open_assignment(project, path)
        return assignments.list_missing_images(
            project, rater
        ), project.label_sets.assigned.get_classes_by_id()


def read_submission_file(path, sound):
    if path.suffix == ".json":
        with (
            zipfile.ZipFile(sound / "submission.zip") as whole,
            zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive,
        ):
            for name in whole.namelist():
                archive.writestr(name, path.read_bytes() if name == path.name else whole.read(name))
    with Project(None) as project:
        for name in ("slide.tif", "scan"):
            open_annotation(project, sound / name)
        received = submissions.import_submission(project, path.with_suffix(".zip"))
        if received.problems:
            raise DelineoError(received.problems[0])
        return received


def read_patients_file(path, sound):
    with Project(None) as project:
        open_annotation(project, sound / "slide.tif")
        return import_patients(project, path)


def read_cohort_file(path, sound):
    return [(type(each), patient) for each, patient in iter_cohort_images(path, None)]


def read_project_file(path, sound):
    with Project(path.parent) as project:
        if not project.list_all_cases():
            return None
        project.rater = project.raters.require_rater("Ann")
        return [
            serialize_annotation(open_annotation(project, sound / name))
            for name in ("slide.tif", "scan")
        ]


READERS = {
    **dict.fromkeys(
        ("slide.tif", "strips.tif", "a.ome.tif", "a.png", "a.jpg", "a.bmp"), read_pixels
    ),
    **dict.fromkeys(
        ("a.dcm", "rle.dcm", "jpeg-ls.dcm", "jpeg-2000.dcm", "deflated.dcm"), read_pixels
    ),
    **dict.fromkeys(("scan.zip", "a.nii", "a.nii.gz", "a.nrrd", "raw.nrrd", "a.nhdr"), read_pixels),
    **dict.fromkeys(_REAL, read_pixels),
    **dict.fromkeys(("labels.geojson", "labels.xml", "labels.tif", "labels.png"), read_on_slide),
    **dict.fromkeys(("qupath.geojson", "asap.xml"), read_on_slide),
    **dict.fromkeys(("mask.nii", "mask.nii.gz", "mask.seg.nrrd"), read_on_scan),
    **dict.fromkeys(("mask.dcm", "mask.rtss.dcm"), read_on_scan),
    **dict.fromkeys(("submission.zip", "submission.json"), read_submission_file),
    "odds.tif": read_probability_file,
    "a.label": lambda path, _: read_itksnap_labels(path),
    "card.json": read_card_file,
    "model.onnx": read_weights_file,
    "types.json": lambda path, _: read_classifier(path).version,
    "recipe.toml": lambda path, _: load_recipe(str(path)),
    "types.toml": lambda path, _: load_type_recipe(TypesRecipe, str(path)),
    "assignment.json": read_assignment_file,
    "grades.csv": lambda path, _: compute_table_pairs(path),
    "patients.csv": read_patients_file,
    "cohort.csv": read_cohort_file,
    DATABASE_FILE: read_project_file,
}
"""Each takes a file's copy, alone in a subdirectory of the valid files' directory."""
DOCUMENTS = [
    name for name in READERS if name.endswith((".json", ".geojson", ".toml", ".xml", ".label"))
]
