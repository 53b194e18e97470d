"""delineo merge, on every kind of mask."""

import json
import subprocess
import sys
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
import shapely
import SimpleITK as sitk
import tifffile
from PIL import Image

import phantoms
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.io.annotations.volumes.files import read_segments, write_segments
from delineo_engine.io.images.open_volume import open_volumes
from shared_data import DATA, needs_shared


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_mask(name, mask):
    if name.endswith(".png"):
        Image.fromarray(mask).save(name)
    else:
        tifffile.imwrite(name, mask)
    return name


def read_mask(name):
    return np.asarray(Image.open(name)) if name.endswith(".png") else tifffile.imread(name)


def write_masks(masks, suffix=".png"):
    return [write_mask(f"r{n}{suffix}", mask) for n, mask in enumerate(masks)]


def make_band_mask(shift, values=(3, 5), dtype=np.uint8):
    mask = np.zeros((530, 600), dtype)
    mask[100:525, 50 + shift : 300 + shift] = values[0]
    mask[100:525, 400 + shift : 550 + shift] = values[-1]
    return mask


def write_geojson(name, *items, kind="annotation"):
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shapely.box(*box)),
            "properties": {"objectType": kind, "classification": {"name": class_name}},
        }
        for class_name, box in items
    ]
    Path(name).write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return name


def read_contour_bounds(path):
    return sorted(
        (f["properties"]["classification"]["name"], shapely.geometry.shape(f["geometry"]).bounds)
        for f in json.loads(path.read_text())["features"]
    )


@pytest.mark.parametrize(
    "suffix, values, dtype",
    [
        (".png", (255,), np.uint8),
        (".png", (300, 7), np.uint16),
        (".tif", (3, 5), np.uint8),
        (".tif", (70_000, 2), np.int32),
    ],
)
def test_merge_preserves_label_values_and_dtype(delineo, suffix, values, dtype):
    masks = [make_band_mask(shift, values, dtype) for shift in (0, 4, 8)]
    result = delineo("merge", *write_masks(masks, suffix), "--out", f"out{suffix}", "--json").json
    assert read_mask(f"out{suffix}").dtype == dtype
    assert (read_mask(f"out{suffix}") == masks[1]).all()
    assert result["raters"][1]["sensitivity"] > 0.995 > result["raters"][0]["sensitivity"]
    assert np.sum(result["raters"][0]["confusion"], axis=1) == pytest.approx(1, abs=1e-5)
    assert len(result["agreement"]) == 3


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_merge_preserves_rgb_labels(delineo, suffix):
    colours = np.array([[0, 0, 0], [200, 10, 0], [0, 90, 255]], np.uint8)
    masks = [colours[make_band_mask(shift, (1, 2))] for shift in (0, 4, 8)]
    assert delineo("merge", *write_masks(masks), "--out", f"out{suffix}").exit_code == 0
    assert (read_mask(f"out{suffix}") == masks[1]).all()


def test_ties_use_the_senior_rater_and_are_marked_for_review(delineo):
    senior, junior = make_band_mask(0, (255,)), make_band_mask(9, (1,))
    options = "--review", "review.png", "--probabilities", "p.tif"
    outcome = delineo("merge", *write_masks([senior, junior]), "--out", "out.png", *options)
    assert "taken as the same" in outcome.stderr
    assert (read_mask("out.png") == senior).all()
    assert (read_mask("review.png") == ((senior > 0) != (junior > 0))).all()
    assert (read_mask("p.tif") == (senior / 255 + junior) / 2).all()


def test_probabilities_have_a_channel_for_each_class(delineo):
    masks = write_masks([make_band_mask(shift) for shift in (0, 4, 8)])
    delineo("merge", *masks, "--out", "out.png", "--probabilities", "p.tif")
    assert ((read_mask("p.tif") > 0.5) == (read_mask("out.png")[..., None] == [3, 5])).all()


@pytest.mark.parametrize("masks", [[make_band_mask(0)], [make_band_mask(0, (0,))] * 3])
def test_single_rater_or_empty_masks_are_unchanged(delineo, masks):
    outcome = delineo(
        "merge", *write_masks(masks), "-o", "out.png", "--probabilities", "p.tif", "--json"
    )
    assert "NaN" not in outcome.stdout
    assert (read_mask("out.png") == masks[0]).all()
    assert read_mask("p.tif").max() == masks[0].any()


def test_ignore_value_does_not_count_as_background(delineo):
    masks = [make_band_mask(0) for _ in range(3)]
    masks[0][:300] = masks[1][:300] = masks[2][:10] = 9
    delineo("merge", *write_masks(masks), "--out", "out.png", "--ignore", 9)
    assert (read_mask("out.png") == masks[2]).all()


def test_large_tiffs_that_differ_in_one_pixel_are_distinguished(delineo):
    masks = np.zeros((2, 2100, 2100), np.uint8)
    masks[1, 25, 0] = 1
    assert (
        delineo("merge", *write_masks(masks, ".tif"), "-o", "o.tif", "--json").json["for_review"]
        == 1
    )


def test_label_images_match_by_their_class_names(delineo, tmp_path):
    image_path = write_mask("picture.png", np.zeros((40, 60, 3), np.uint8))
    items = [("Tumour", (0, 0, 20, 20)), ("Stroma", (30, 5, 50, 30))]
    for n, annotations in enumerate([items, items[::-1], items[::-1]]):
        delineo(
            "convert",
            write_geojson(f"{n}.geojson", *annotations),
            "--image",
            image_path,
            "-o",
            f"{n}.png",
        )
    assert read_mask("0.png")[0, 0] != read_mask("1.png")[0, 0]
    for masks in (["0.png", "1.png", "2.png"], ["0.png", "1.geojson", "2.png"]):
        result = delineo("merge", *masks, "--out", "out.geojson", "--json", "--overwrite").json
        assert read_contour_bounds(tmp_path / "out.geojson") == sorted(items)
        assert result["agreement"][0]["dice"] == 1


def test_merging_label_images_imports_no_large_library():
    script = (
        "import atexit, sys; from delineo_app.cli import main;"
        "atexit.register(lambda: print(*sys.modules)); main()"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "merge",
        *write_masks([make_band_mask(0)] * 3),
        "-o",
        "out.png",
    ]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"numba", "scipy", "shapely", "pydicom", "torch"} & set(loaded)


@needs_shared
def test_real_consensus_lies_between_intersection_and_union(delineo):
    masks = sorted((DATA / "raters" / "lidc-nodules").glob("raters/*/LIDC-IDRI-0001_*.png"))
    result = delineo("merge", *masks, "--out", "out.png", "--json").json
    drawn = np.array([read_mask(str(mask)) for mask in masks])
    assert (drawn.min(axis=0) <= read_mask("out.png")).all()
    assert (read_mask("out.png") <= drawn.max(axis=0)).all()
    assert all(rater["sensitivity"] > 0.6 for rater in result["raters"])


def make_cell_mask(ids, shift=0, stray=False):
    """A row of touching cells."""
    mask = np.zeros((60, 20 * len(ids) + 20), np.uint16)
    mask[10 + shift : 26 + shift, 5 : 5 + 20 * len(ids)] = np.repeat(ids, 20)
    mask[45:55, 5:15] = 999 * stray
    return mask


@pytest.mark.parametrize("count", [2, 40])
def test_touching_nuclei_stay_separate_for_any_instance_ids(delineo, count):
    ids = np.arange(1, count + 1)
    masks = [
        make_cell_mask(ids, stray=True),
        make_cell_mask(ids[::-1], 1),
        make_cell_mask(ids + 100, 2),
    ]
    options = "--probabilities", "p.geojson", "--json"
    result = delineo("merge", *write_masks(masks, ".tif"), "--out", "out.tif", *options).json
    assert (read_mask("out.tif") == make_cell_mask(ids, 1)).all()
    assert result["unit"] == "nuclei"
    assert result["raters"][0]["specificity"] < result["raters"][1]["specificity"]


def test_disconnected_components_with_one_id_are_two_nuclei(delineo):
    ids = np.array([*range(1, 40), 1])
    masks = write_masks([make_cell_mask(ids + n) for n in range(3)])
    assert delineo("merge", *masks, "--out", "out.tif", "--json").json["warnings"] == []
    assert np.unique_counts(read_mask("out.tif")).counts[1:].tolist() == [320] * 40


def test_majority_splits_cells_that_the_senior_rater_merged(delineo):
    masks = [make_cell_mask(ids).astype(np.uint8) for ids in ([1, 1, 2], [1, 2, 3], [3, 2, 1])]
    delineo("merge", *write_masks(masks), "--out", "out.tif", "--holds", "nuclei")
    assert np.unique_counts(read_mask("out.tif")).counts[1:].tolist() == [320] * 3


def test_nuclei_vote_on_their_class_and_only_where_reviewed(delineo, tmp_path):
    one, two, skip = (0, 0, 10, 10), (50, 50, 60, 60), ("Skip", (40, 40, 70, 70))
    raters = [[("A", one), skip], [("B", one), skip], [("B", one), ("A", two)]]
    masks = [
        write_geojson(f"{n}.geojson", *annotations, kind="detection")
        for n, annotations in enumerate(raters)
    ]
    options = "--ignore", "skip", "--method", "majority", "--probabilities", "p.geojson"
    assert delineo("merge", *masks, "--out", "out.geojson", *options).exit_code == 0
    assert read_contour_bounds(tmp_path / "out.geojson") == [("A", two), ("B", one)]
    first = json.loads((tmp_path / "p.geojson").read_text())["features"][0]["properties"]
    assert first["measurements"] == pytest.approx({"A": 1 / 3, "B": 2 / 3})


def test_regions_on_a_gigapixel_slide_keep_their_overlaps(delineo, tmp_path):
    def make_regions(s):
        return [("Gland", (s, 0, 400_000 + s, 300_000)), ("Tumour", (900 + s, 50, 2000 + s, 700))]

    masks = [write_geojson(f"{shift}.geojson", *make_regions(shift)) for shift in (0, 10, 20)]
    delineo("convert", masks[2], "--out", "20.xml")
    result = delineo("merge", *masks[:2], "20.xml", "--out", "out.geojson", "--json").json
    assert read_contour_bounds(tmp_path / "out.geojson") == make_regions(10)
    assert result["further"][0]["classes"] == ["Background", "Tumour"]
    delineo("merge", *masks[:2], "--out", "two.geojson", "--review", "review.geojson")
    assert read_contour_bounds(tmp_path / "two.geojson") == make_regions(0)
    assert len(read_contour_bounds(tmp_path / "review.geojson")) == 4


def test_empty_annotations_give_an_empty_consensus(delineo, tmp_path):
    assert (
        delineo("merge", write_geojson("a.geojson"), "a.geojson", "-o", "out.geojson").exit_code
        == 0
    )
    assert read_contour_bounds(tmp_path / "out.geojson") == []


def make_organ_mask(shift=0):
    labels = np.zeros(phantoms.SHAPE, np.uint8)
    labels[1:5, 2 + shift : 9 + shift, 1:6] = 2
    labels[2:4, 1:4, 7:10] = 7
    return labels


def test_volumes_match_by_geometry_not_array_order(delineo, tmp_path):
    for n in range(3):
        phantoms.write_nifti(tmp_path / f"{n}.nii.gz", make_organ_mask(n), phantoms.make_geometry())
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage("1.nii.gz"), "SAR"), "1.nrrd")
    masks, options = ["0.nii.gz", "1.nrrd", "2.nii.gz"], ["--probabilities", "p.nrrd"]
    result = delineo("merge", *masks, "--out", "out.nii.gz", *options, "--json").json
    merged, source = nibabel.load("out.nii.gz"), nibabel.load("1.nii.gz")
    assert np.array_equal(merged.dataobj, source.dataobj)
    assert np.allclose(merged.affine, source.affine, atol=1e-4)
    assert ((nrrd.read("p.nrrd")[0].T > 0.5) == (make_organ_mask(1)[..., None] == [2, 7])).all()
    assert result["warnings"] == []


def test_volumes_honour_ignore_and_mark_disputes(delineo, tmp_path):
    masks = [(make_organ_mask(shift) > 0).astype(np.uint8) for shift in (0, 2)]
    masks[0][:2] = masks[1][0] = 255
    for n, mask in enumerate(masks):
        phantoms.write_nifti(tmp_path / f"{n}.nii", mask, phantoms.make_geometry())
    options = "--ignore", 255, "--review", "review.nii", "--probabilities", "p.nii.gz"
    delineo("merge", "0.nii", "1.nii", "--out", "out.nii", *options)
    out, review, p = (nibabel.load(n).get_fdata().T for n in ("out.nii", "review.nii", "p.nii.gz"))
    assert (out == np.where(masks[0] == 255, masks[1], masks[0])).all()
    assert (review == ((masks[0] != masks[1]) & (masks[0] != 255))).all()
    assert ((p == 0.5) == review).all()


def test_dicom_and_slicer_masks_match_by_name_and_keep_overlaps(delineo, tmp_path):
    phantoms.write_dicom_series(
        tmp_path / "series", phantoms.make_noise(), phantoms.make_geometry()
    )
    (volume,) = open_volumes(tmp_path / "series")
    tumour = np.zeros(phantoms.SHAPE, bool)
    tumour[2:4, 5:7, 2:4] = True
    names = ["a.seg.nrrd", "b.dcm", "c.rtss.dcm"]
    for n, name in enumerate(names):
        annotations = [
            Segment.from_dense_mask("Liver", None, make_organ_mask(n) == 2),
            Segment.from_dense_mask("Mass", None, tumour),
        ]
        order = annotations[::-1] if n else annotations
        write_segments(tmp_path / name, order, volume, overwrite=False)
    assert "--image" in delineo("merge", *names, "--out", "out.dcm").error_message
    assert "overlap" in delineo("merge", *names, "--image", "series", "-o", "out.nii").stderr
    assert delineo("merge", *names, "--image", "series", "--out", "out.dcm").exit_code == 0
    for name in ("out.nii", "out.dcm"):
        merged = {
            s.name: s.to_dense_mask(volume.shape) for s in read_segments(tmp_path / name, volume)[0]
        }
        assert (merged["Liver"] == (make_organ_mask(1) == 2)).all()
        assert (merged["Mass"] == tumour).all()


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("r0.png small.png -o out.png", "differ in size"),
        ("r0.png absent.png -o out.png", "Cannot find"),
        ("r0.png cut.png -o out.png", "cut.png"),
        ("r0.png scan.nii -o out.png", "one image"),
        ("scan.nii -o out.png", "out.png"),
        ("r0.png -o out.bmp", "as out.bmp"),
        ("r0.png -o out.png --review marks.bmp", "as marks.bmp"),
        ("r0.png -o out.png --review out.png", "same name"),
        ("r0.png -o out.png --probabilities p.png", ".tif"),
        ("r0.png -o out.png --ignore glass", "whole number"),
        ("r0.png -o out.png --image small.png", "the slide is"),
        ("r0.png -o small.png", "--overwrite"),
        ("r0.png -o r0.png --overwrite", "rater's own"),
        ("r0.png " * 65 + "-o out.png", "64 raters"),
    ],
    ids=lambda text: text[-30:],
)
def test_invalid_input_is_rejected_and_changes_no_file(delineo, tmp_path, arguments, cause):
    write_mask("r0.png", make_band_mask(0))
    write_mask("small.png", make_band_mask(0)[:200])
    (tmp_path / "cut.png").write_bytes((tmp_path / "r0.png").read_bytes()[:200])
    phantoms.write_nifti(tmp_path / "scan.nii", make_organ_mask(), phantoms.make_geometry())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in delineo("merge", *arguments.split()).error_message
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
