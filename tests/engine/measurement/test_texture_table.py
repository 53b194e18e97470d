"""delineo features, on slides and volumes."""

import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from delineo_engine.algorithms.texture import FEATURE_NAMES, compute_texture_features
from delineo_engine.core.slides import nuclei
from delineo_engine.core.slides.slide import Slide
from delineo_engine.editing import slide_region_edits
from delineo_engine.editing.exchange import export_file
from delineo_engine.measurement import texture_table as tables
from measured_shapes import create_half_glass_slide, run_lattice
from phantoms import make_geometry, write_nifti
from shared_data import DATA, needs_shared


@pytest.fixture
def run_features(delineo, tmp_path):
    def run(*arguments):
        out = tmp_path / "features.csv"
        count = delineo("features", *arguments, "--out", out, "--overwrite", "--json").json["rows"]
        with out.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        assert len(rows) == count
        return rows

    return run


def assert_features(row, grey, mask, *options):
    actual = [float(row[name] or "nan") for name in FEATURE_NAMES]
    np.testing.assert_array_equal(actual, compute_texture_features(grey, mask, *options))


def write_image(path, pixels):
    if path.suffix == ".tif":
        tifffile.imwrite(path, pixels, tile=(64, 64))
    else:
        Image.fromarray(pixels).save(path)
    return path


@pytest.fixture
def rgb_image(tmp_path):
    """A colour image's file, and its luminance by Pillow."""
    rgb = np.random.default_rng(0).integers(16, size=(40, 60, 3), dtype=np.uint8) * 17
    return write_image(tmp_path / "he.png", rgb), np.array(Image.fromarray(rgb).convert("L"))


def test_each_value_gets_a_row_and_the_slide_is_read_in_parts(run_features, tmp_path, monkeypatch):
    grey = np.random.default_rng(0).integers(3000, size=(70, 4300), dtype=np.uint16)
    labels = np.zeros(grey.shape, np.uint32)
    labels[5:30, 2040:2060], labels[60:, 4290:], labels[3, 3] = 70_000, 9, 12
    labels[40:45, 10:20] = labels[50:55, 300:310] = 4
    widths, read = [], Slide.read_region

    def record_read(slide, level, x, y, width, height):
        widths.append(width)
        return read(slide, level, x, y, width, height)

    monkeypatch.setattr(Slide, "read_region", record_read)
    monkeypatch.setattr(tables, "_ROW_BATCH_SIZE", 3)
    files = write_image(tmp_path / "a.tif", grey), write_image(tmp_path / "b.tif", labels)
    rows = run_features(*files, "--bin-width", 100, "--mpp", 0.5)
    assert [row["label"] for row in rows] == ["4", "9", "12", "70000"]
    for row in rows:
        assert_features(row, grey, labels == int(row["label"]), 100)
    assert [float(rows[3][name]) for name in ("x", "y", "area_um2")] == [2050, 17.5, 125]
    assert rows[2]["glcm_Contrast"] == ""
    assert max(widths) <= 2048


def test_outlines_that_overlap_each_keep_their_pixels_and_names_stay_text(run_features, rgb_image):
    path, grey = rgb_image
    ring = shapely.box(5, 5, 30, 30) - shapely.box(10, 10, 15, 15)
    shapes = [ring, shapely.Point(28.2, 20.1).buffer(9), shapely.box(55, 35, 90, 90)]
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shape),
            "properties": {"classification": {"name": '=SUM(1,2)\n"null"'}},
        }
        for shape in [*shapes, shapely.Point(1, 1)]
    ]
    path.with_suffix(".geojson").write_text(json.dumps(features))
    rows = run_features(path, path.with_suffix(".geojson"))
    y, x = np.indices(grey.shape) + 0.5
    for row, shape in zip(rows, shapes, strict=True):
        assert_features(row, grey, shapely.contains_xy(shape, x, y))
        assert (row["class"], row["area_um2"]) == ('\'=SUM(1,2)\n"null"', "")


def test_outlines_are_numbered_across_batches_with_unreviewed_warning(
    delineo, run_features, project, tmp_path, monkeypatch
):
    slide = create_half_glass_slide(project, tmp_path / "half.tif")
    run_lattice(slide, shapely.box(0, 0, 800, 400))
    slide_region_edits.paint_region(slide, shapely.box(0, 0, 9, 9), 2)
    for name in ("all.geojson", "all.tif"):
        export_file(slide, tmp_path / name, overwrite=False)
        input_paths = tmp_path / "half.tif", tmp_path / name
        result = delineo("features", *input_paths, "--out", tmp_path / f"{name}.csv", "--json").json
        assert "model output that nobody has reviewed" in result["warnings"][-1]
    whole = run_features(tmp_path / "half.tif", tmp_path / "all.geojson")
    assert [int(row["label"]) for row in whole] == list(range(1, 202))
    monkeypatch.setattr(nuclei, "NUCLEI_BATCH_SIZE", 7)
    assert run_features(tmp_path / "half.tif", tmp_path / "all.geojson") == whole


def test_oversized_region_is_rejected_unless_split_into_patches(
    delineo, run_features, rgb_image, tmp_path, monkeypatch
):
    path, grey = rgb_image
    labels = np.zeros(grey.shape, np.uint8)
    labels[3:16, 2:20] = labels[35:, 50:] = 5
    mask = write_image(tmp_path / "mask.png", np.dstack([labels] * 3))
    monkeypatch.setattr(tables, "MAX_SIDE_PX", 16)
    assert "--patch" in delineo("features", path, mask, "--out", tmp_path / "no.csv").error_message
    assert not list(tmp_path.glob("*no.csv"))
    rows = run_features(path, mask, "--patch", 16)
    for row, (y, x) in zip(rows, [(0, 0), (0, 16), (32, 48)], strict=True):
        box = np.s_[y : y + 16, x : x + 16]
        assert row["label"] == "5"
        assert_features(row, grey[box], labels[box] > 0)


def test_volume_features_default_to_3d(run_features, tmp_path):
    voxels = np.random.default_rng(0).integers(-200, 200, (5, 8, 9), np.int16)
    labels = np.zeros_like(voxels)
    labels[1:4, :4], labels[2:, 5:] = 7, 2
    files = tmp_path / "scan.nii.gz", tmp_path / "mask.nii.gz"
    for path, values in zip(files, (voxels, labels), strict=True):
        write_nifti(path, values, make_geometry(5))
    for options in ([], ["--2d"]):
        for row, label in zip(run_features(*files, *options), (2, 7), strict=True):
            assert (row["label"], int(row["voxels"])) == (str(label), (labels == label).sum())
            assert_features(row, voxels, labels == label, 25, bool(options))


@needs_shared
def test_a_real_slide_with_imagescope_outlines(run_features):
    (slide,) = (DATA / "nuclei/monusac/format_samples").glob("*_3.svs")
    rows = run_features(slide, slide.with_suffix(".xml"))
    assert [row["class"] for row in rows] == ["Neutrophil"] * 5
    drawn = ElementTree.parse(slide.with_suffix(".xml")).iter("Region")
    for row, region in zip(rows, drawn, strict=True):
        outline = [(float(v.get("X")), float(v.get("Y"))) for v in region.iter("Vertex")]
        expected = shapely.Polygon(outline).area * 0.19448**2
        assert float(row["area_um2"]) == pytest.approx(expected, rel=0.05)


def test_invalid_input_reports_error_and_writes_no_file(delineo, rgb_image, tmp_path):
    path, grey = rgb_image
    good, out = write_image(tmp_path / "good.png", grey // 200), tmp_path / "out.csv"
    cases = {
        "holds no region": [write_image(tmp_path / "empty.png", 0 * grey), "--out", out],
        "and the slide is 60 x 40": [write_image(tmp_path / "small.png", grey[:9]), "--out", out],
        "colour image": [path, "--out", out],
        "missing.png": [tmp_path / "missing.png", "--out", out],
        "above 0": [good, "--out", out, "--bin-width", -1],
        "with .csv": [good, "--out", tmp_path / "out.xlsx"],
    }
    for message, arguments in cases.items():
        assert message in delineo("features", path, *arguments).error_message
    assert not list(tmp_path.glob("*out*"))
    out.write_text("mine")
    assert "--overwrite" in delineo("features", path, good, "--out", out).error_message
    assert out.read_text() == "mine"
