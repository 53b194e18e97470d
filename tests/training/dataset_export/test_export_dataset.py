"""delineo export-dataset, which needs no torch. Its files are read back by other libraries."""

import csv
import gzip
import json
import struct
import zlib

import nibabel
import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from delineo_engine.core.errors import Cancelled
from delineo_engine.editing.slide_runs import run_slide_model
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.models.card import Structure
from delineo_engine.storage.raters import CONSENSUS
from delineo_engine.storage.run_settings import RunSettings
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from delineo_training.dataset_export.dataset import export_dataset
from delineo_training.dataset_export.patients import assign_splits
from delineo_training.dataset_export.provenance import CaseRecord
from delineo_training.datasets.examples import find_examples
from delineo_training.datasets.image_labels import IGNORED, read_instances
from delineo_training.datasets.images import open_example_slide
from delineo_training.datasets.volume_labels import read_labelled_volume
from delineo_training.recipe import DataSet
from phantoms import (
    AXIS_ORDERS_AND_FLIPS,
    make_geometry,
    make_noise,
    make_tilted_geometry,
    make_uneven_geometry,
    write_dicom_series,
    write_nifti,
)
from reviewed_cases import (
    create_nuclei_case,
    create_slide_case,
    create_volume_case,
    draw_nuclei,
    draw_region,
    paint_class,
)

PINK = (220, 150, 200)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def export(delineo, project, out):
    def run(*more):
        arguments = "--project", project.directory, "--out", out, "--overwrite", "--json", *more
        return delineo("export-dataset", *arguments)

    return run


def images(directory, labels):
    """Each tile's pixels, labels and ignore mask."""
    return [
        [
            np.asarray(Image.open(directory / part / path.name))
            for part in ("images", labels, "ignore")
        ]
        for path in sorted((directory / "images").iterdir())
    ]


def scans(directory):
    return [
        [nibabel.load(directory / part / path.name) for part in ("images", "labels", "ignore")]
        for path in sorted((directory / "images").iterdir())
    ]


def voxels_of(image):
    return np.asarray(image.dataobj).T


def png_chunks(data):
    at = 8
    while at < len(data):
        (size,) = struct.unpack_from(">I", data, at)
        yield data[at + 4 : at + 8], data[at + 8 : at + 8 + size]
        at += size + 12


def test_export_has_no_identifier_in_file_contents_or_names(project, export, out, tmp_path):
    planted = {
        "PatientName": "Zebediah^Quillfeather",
        "PatientID": "MRN77310492",
        "PatientBirthDate": "19470611",
        "StudyDate": "20190823",
        "AccessionNumber": "ACC5521907",
        "InstitutionName": "Saint Osyth Infirmary",
        "SeriesDescription": "Follow-up of Quillfeather",
        "StudyInstanceUID": "1.2.826.0.1.3680043.8.498.7766554433",
        "SeriesInstanceUID": "1.2.826.0.1.3680043.8.498.1122334455",
        "FrameOfReferenceUID": "1.2.826.0.1.3680043.8.498.9988776655",
    }
    project.switch_rater(project.raters.get_or_create_rater("Dr Hollyhock"))
    origin = (-187.25, 93.625, -1412.75)
    write_dicom_series(
        tmp_path / "Marigold", make_noise(), make_geometry(origin_lps=origin), **planted
    )
    scan = VolumeAnnotation(project, open_volumes(tmp_path / "Marigold")[0])
    paint_class(scan, "Liver", make_noise() > 0)
    scan.apply_verdict(Verdict.ACCEPTED)
    rgb, instances = np.full((96, 96, 3), PINK, np.uint8), np.zeros((96, 96), int)
    instances[40:50, 40:50] = 1
    label = "Aperio Image Library|MPP = 0.5|Date = 08/23/19|Label = S19-44120"
    tifffile.imwrite(tmp_path / "Larkspur.svs", rgb, tile=(32, 32), description=label)
    slide = SlideAnnotation(project, open_slide(tmp_path / "Larkspur.svs"))
    draw_nuclei(slide, instances)
    draw_region(slide, "Tumour", 10, 10, 60, 60)
    slide.apply_verdict(Verdict.ACCEPTED)
    project.set_patient_key(project.list_cases()[1], "NHS4857773456")

    assert [each["name"] for each in export().json["sets"]] == ["nuclei", "regions", "ct-liver"]
    identifiers = [
        *planted.values(),
        "Zebediah",
        "Quillfeather",
        "2019-08-23",
        "08/23/19",
        "S19-44120",
    ]
    identifiers += ["Hollyhock", "Marigold", "Larkspur", "NHS4857773456", "SECRET", tmp_path.name]
    identifiers += [
        project.get_setting("training salt 1"),
        *(c.fingerprint[:10] for c in project.list_cases()),
    ]
    secrets = [word.lower().encode(code) for word in identifiers for code in ("utf-8", "utf-16-le")]
    numbers = [struct.pack(kind, sign * mm) for mm in origin for sign in (1, -1) for kind in "fd"]
    for path in filter(lambda path: path.is_file(), out.rglob("*")):
        data = path.read_bytes()
        if path.suffix == ".gz":
            assert data[3:8] == bytes(5)  # No name, comment or time.
            assert not any(number in gzip.decompress(data)[:352] for number in numbers)
            data += gzip.decompress(data)
        elif path.suffix == ".png":
            chunks = list(png_chunks(data))
            assert {kind for kind, _ in chunks} == {b"IHDR", b"IDAT", b"IEND"}
            data += zlib.decompress(b"".join(body for kind, body in chunks if kind == b"IDAT"))
        data = (str(path.relative_to(out)).encode() + data).lower()
        assert [secret for secret in secrets if secret in data] == []


def test_pseudonyms_differ_between_projects(project, export, out, tmp_path):
    annotation, mask = create_volume_case(project, tmp_path, 0)
    export()
    with type(project)(tmp_path / "other") as other:
        again = VolumeAnnotation(other, annotation.volume)
        paint_class(again, "Tumour", mask)
        again.apply_verdict(Verdict.ACCEPTED)
        ((other_export,), _) = export_dataset(other, tmp_path / "theirs")
    index = (out / "mr-tumour/index.csv").read_text()
    assert other_export.cases[0].id not in index
    assert other_export.cases[0].patient not in index


def test_nuclei_export_exactly_and_ambiguous_instances_are_ignored(project, export, out, tmp_path):
    annotation, truth = create_nuclei_case(project, tmp_path, 0)
    create_nuclei_case(project, tmp_path, 1, accept=False)
    create_nuclei_case(project, tmp_path, 2)[0].apply_verdict(Verdict.REJECTED)
    assert "another patient" in export().json["warnings"][0]
    ((rgb, instances, ignored),) = images(out / "nuclei", "instances")
    assert np.array_equal(rgb, annotation.slide.read_region(0, 0, 0, 128, 128))
    assert not ignored.any()
    pairs = np.unique([instances.ravel(), truth.ravel()], axis=1)
    assert pairs.shape[1] == len(np.unique(truth)) == len(np.unique(instances))

    annotation.marks.toggle_ambiguous(shapely.box(40, 45, 90, 80))
    export()
    ((_, instances, ignored),) = images(out / "nuclei", "instances")
    assert ignored[45:80, 40:90].all()
    assert not instances[ignored > 0].any()
    fractions = {ignored[truth == nucleus].mean() for nucleus in np.unique(truth)[1:]}
    assert fractions == {0, 255}
    (example,) = find_examples(out, DataSet())
    assert np.array_equal(
        read_instances(example, open_example_slide(example)) == IGNORED, ignored > 0
    )


def test_only_the_accepted_region_of_a_run_is_exported(
    project, annotation, nuclei_model, export, out
):
    list(run_slide_model(annotation, *nuclei_model).nuclei)
    assert "Nothing has been reviewed" in export().error_message
    annotation.apply_verdict(Verdict.ACCEPTED, shapely.Polygon([(0, 0), (400, 0), (0, 400)]))
    export()
    ((_, instances, ignored),) = images(out / "nuclei", "instances")
    rows, columns = np.indices(instances.shape)
    assert max(instances.shape) < 400
    assert ignored[rows + columns > 400].all()
    assert instances.any()
    (case,) = json.loads((out / "nuclei/provenance.json").read_text())["cases"]
    assert case["proposed_by"] == [f"nuclei {nuclei_model[0].version}"]


def test_sparse_manual_nuclei_do_not_mark_the_slide_as_background(project, export, out, tmp_path):
    annotation = create_slide_case(
        project, tmp_path / "wide.tif", np.full((256, 5000, 3), PINK, np.uint8)
    )
    instances = np.zeros((256, 256), int)
    instances[100:110, 100:110] = 1
    draw_nuclei(annotation, instances)
    annotation.apply_verdict(Verdict.ACCEPTED)
    assert "select the part that is outlined" in export().error_message
    annotation.apply_verdict(Verdict.REJECTED)
    annotation.apply_verdict(Verdict.ACCEPTED, shapely.box(50, 50, 200, 200))
    export()
    ((_, exported_instances, _),) = images(out / "nuclei", "instances")
    assert np.count_nonzero(exported_instances) == 100
    assert max(exported_instances.shape) <= 150


def test_large_slide_gives_bounded_tiles_with_every_class(project, export, out, tmp_path):
    rgb = np.full((128, 9000, 3), PINK, np.uint8)
    rgb[:, 8000:] = 245
    annotation = create_slide_case(project, tmp_path / "wide.tif", rgb, mpp=1)
    draw_region(annotation, "Tumour", 0, 0, 6000, 100)
    draw_region(annotation, "Necrosis", 2200, 20, 2240, 60)
    annotation.apply_verdict(Verdict.ACCEPTED)
    export()
    assert [rgb.shape for rgb, *_ in images(out / "regions", "classes")] == [(128, 1000, 3)] * 8
    export("--most-tiles", 4)
    counts = np.bincount(np.ravel([tile[1] for tile in images(out / "regions", "classes")]))
    assert (counts.sum(), counts[1]) == (4 * 128_000, 1600)


def test_regions_have_background_only_where_every_class_was_outlined(
    project, export, out, tmp_path
):
    for number, names in enumerate([("Tumour", "Stroma"), ("Tumour", ""), ()]):
        rgb = np.full((200, 200 + 2 * number, 3), PINK, np.uint8)
        annotation = create_slide_case(project, tmp_path / f"{number}.tif", rgb)
        for name, left in zip(names, (0, 100), strict=False):
            draw_region(annotation, name, left, 0, left + 60, 200)
        annotation.apply_verdict(Verdict.ACCEPTED)

    def first_rows():
        tiles = images(out / "regions", "classes")
        rows = sorted((np.where(t[2], -1, t[1].astype(int))[0] for t in tiles), key=len)
        return [row[[10, 40, 60]].tolist() for row in rows]

    result = export().json
    assert result["sets"][0]["classes"] == ["Stroma", "Tumour"]
    assert "1 case with only some" in result["warnings"][0]
    assert first_rows() == [[2, 0, 1], [2, -1, -1]]
    export("--absent-is-empty")
    assert first_rows() == [[2, 0, 1], [2, 0, -1], [0, 0, 0]]


def test_scan_is_exported_only_for_reviewed_classes(project, export, out, tmp_path):
    create_volume_case(project, tmp_path, 0, "Liver")
    both, mask = create_volume_case(project, tmp_path, 1, "Tumour")
    paint_class(both, "Liver", mask | np.roll(mask, 3, 1))
    create_volume_case(project, tmp_path, 2, None, Verdict.NO_LESION)
    create_volume_case(project, tmp_path, 3, None)
    create_volume_case(project, tmp_path, 4, "Tumour", Verdict.FLAGGED)
    export()
    sizes = {
        name: sorted(int(voxels_of(labels).sum()) for _, labels, _ in scans(out / name))
        for name in ("mr-liver", "mr-tumour")
    }
    assert sizes["mr-tumour"] == [0, mask.sum()]
    assert len(sizes["mr-liver"]) == 2
    assert 0 not in sizes["mr-liver"]


def test_unreviewed_slices_and_voxels_outside_the_run_box_are_ignored(
    project, export, out, tmp_path
):
    annotation, mask = create_volume_case(project, tmp_path, 0, verdict=None)
    annotation.runs.start_run(
        "boxed", "1", 5, RunSettings(box=[(0, 8), (4, 28), (4, 28)], kind="lesion")
    )
    annotation.mark_reviewed((slice(2, 5), slice(0, 32), slice(0, 32)))
    annotation.marks.toggle_ambiguous((slice(3, 4), slice(10, 16), slice(10, 16)))
    export()
    known = np.zeros(mask.shape, bool)
    known[2:5, 4:28, 4:28] = True
    known[3, 10:16, 10:16] = False
    truth = read_labelled_volume(*find_examples(out, DataSet()), [Structure(name="Any")])[1]
    assert np.array_equal(truth, np.where(known, mask, IGNORED))


@pytest.mark.parametrize("axes", AXIS_ORDERS_AND_FLIPS[3::7])
def test_laterality_is_preserved_for_every_storage_order(project, export, out, tmp_path, axes):
    source = write_nifti(tmp_path / "scan.nii.gz", make_noise(), make_geometry(axes=axes))
    annotation = VolumeAnnotation(project, open_volumes(source)[0])
    paint_class(annotation, "Liver", make_noise() > 500)
    annotation.apply_verdict(Verdict.ACCEPTED)
    export()
    ((image, labels, _),) = scans(out / "ct-liver")
    expected, image, labels = map(
        nibabel.as_closest_canonical, (nibabel.load(source), image, labels)
    )
    assert np.array_equal(image.dataobj, expected.dataobj)
    assert np.array_equal(labels.dataobj, np.asarray(expected.dataobj) > 500)
    assert image.header.get_zooms() == pytest.approx(expected.header.get_zooms())


@pytest.mark.parametrize("geometry", [make_tilted_geometry(), make_uneven_geometry()])
def test_masks_stay_aligned_in_tilted_and_unevenly_spaced_series(
    project, export, out, tmp_path, geometry
):
    write_dicom_series(tmp_path / "series", make_noise(), geometry)
    annotation = VolumeAnnotation(project, open_volumes(tmp_path / "series")[0])
    paint_class(annotation, "Liver", annotation.volume.voxels.read_all() > 500)
    annotation.apply_verdict(Verdict.ACCEPTED)
    export()
    ((image, labels, _),) = scans(out / "ct-liver")
    assert np.array_equal(voxels_of(labels), voxels_of(image) > 500)
    gap = float(image.header.get_zooms()[2])
    assert (image.shape[2] - 1) * gap == pytest.approx(geometry.offsets_mm[-1], abs=gap / 2)


def test_images_unsupported_by_any_model_are_excluded(project, export, tmp_path):
    Image.new("RGB", (64, 64), PINK).save(tmp_path / "photo.png")
    for annotation in (
        create_slide_case(
            project, tmp_path / "dapi.tif", np.full((64, 64, 3), (0, 0, 90), np.uint8)
        ),
        SlideAnnotation(project, open_slide(tmp_path / "photo.png")),
    ):
        draw_region(annotation, "Tumour", 0, 0, 40, 40)
        annotation.apply_verdict(Verdict.ACCEPTED)
    error = export().error_message
    assert "fluorescent" in error
    assert "pixel size is unknown" in error


def test_consensus_takes_precedence_over_a_rater(project, export, out, tmp_path):
    annotation, mask = create_volume_case(project, tmp_path, 0)
    merged = VolumeAnnotation(
        project, annotation.volume, project.open_history(*project.list_cases(), CONSENSUS)
    )
    paint_class(merged, "Tumour", np.roll(mask, 2, 2))
    merged.apply_verdict(Verdict.ACCEPTED)
    export()
    assert np.array_equal(voxels_of(scans(out / "mr-tumour")[0][1]), np.roll(mask, 2, 2))
    assert '"consensus"' in (out / "mr-tumour/provenance.json").read_text()


@pytest.mark.parametrize("seed", range(5))
def test_splits_are_stable_and_each_contains_a_lesion(project, seed):
    rng, cases, before = np.random.default_rng(seed), [], {}
    for number in range(40):
        patient = rng.integers(30)
        record = {"patient": f"p{patient}", "labels_by": "one rater", "proposed_by": ()}
        cases.append(CaseRecord(id=f"c{number}", objects=patient % 3, **record))
        splits = assign_splits(project, [cases])
        assert before.items() <= splits.items()
        before = splits
        sides = [splits[patient] for patient in {case.patient for case in cases}]
        lesion_splits = [
            splits[patient] for patient in {case.patient for case in cases if case.objects}
        ]
        assert len(set(lesion_splits)) == min(len(lesion_splits), 2)
        assert len(set(sides)) == 2 or len(sides) < 3
    assert 0.15 < sides.count("test") / len(sides) < 0.4


def test_patient_identified_as_a_training_patient_is_not_held_out(project, export, out, tmp_path):
    def splits():
        export()
        with (out / "mr-tumour/index.csv").open(encoding="utf-8-sig") as file:
            return sorted(row["split"] for row in csv.DictReader(file))

    for seed in range(2):
        create_volume_case(project, tmp_path, seed)
    assert splits() == ["test", "train"]
    for case in project.list_cases():
        project.set_patient_key(case, "the same")
    assert splits() == ["train", "train"]
    create_volume_case(project, tmp_path, 2)
    assert splits() == ["test", "train", "train"]


def test_failed_export_preserves_previous_export_and_leaves_no_files(
    project, export, delineo, out, tmp_path
):
    assert "no project" in delineo("export-dataset", "--project", out, "--out", out).error_message
    for seed in range(3):
        create_volume_case(project, tmp_path, seed)
    (tmp_path / "scan 2.nii.gz").unlink()
    assert export().json["warnings"] == ["1 case left out: the image is missing or damaged."]
    before = sorted(tmp_path.rglob("*"))

    def stop(done):
        if done > 0.5:
            raise Cancelled

    with pytest.raises(Cancelled):
        export_dataset(project, out, overwrite=True, on_progress=stop)
    again = "export-dataset", "--project", project.directory, "--out"
    assert "--overwrite" in delineo(*again, out).error_message
    assert "something else" in delineo(*again, tmp_path, "--overwrite").error_message
    assert (
        "something else" in delineo(*again, tmp_path / "scan 0.nii.gz", "--overwrite").error_message
    )
    assert sorted(tmp_path.rglob("*")) == before
