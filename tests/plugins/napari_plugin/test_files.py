"""The manifest, the readers and the writer, through napari's own open and save."""

import json
import subprocess
import sys

import numpy as np
import pydicom
import pytest
import shapely
import SimpleITK as sitk
import tifffile
from shapely.geometry import shape

from delineo import DelineoError
from delineo_engine.io.images.registry import SLIDE_SUFFIXES
from phantoms import OBLIQUE, SHAPE, make_geometry, make_noise, write_dicom_series, write_nifti
from shared_data import FORMATS, needs_shared


def read_features(path):
    return json.loads(path.read_bytes())["features"]


def resample_to_scan(mask_path, scan_path):
    mask, scan = sitk.ReadImage(mask_path), sitk.ReadImage(scan_path)
    return sitk.GetArrayFromImage(sitk.Resample(mask, scan, interpolator=sitk.sitkNearestNeighbor))


def test_manifest_is_valid_and_lists_slide_suffixes(manifest_path, plugins):
    command = [sys.executable, "-m", "npe2", "validate", "--imports", str(manifest_path)]
    assert "valid!" in subprocess.check_output(command, encoding="utf-8", errors="replace")
    (reader,) = plugins.get_manifest("delineo").contributions.readers
    unlisted_suffixes = {
        suffix for suffix in SLIDE_SUFFIXES if f"*{suffix}" not in reader.filename_patterns
    }
    assert unlisted_suffixes == {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp"}


@needs_shared
def test_slide_opens_as_lazy_pyramid_scaled_only_by_known_mpp(viewer):
    (known,) = viewer.open(FORMATS / "slides/svs_jpeg/cmu-1-small-region.svs", plugin="delineo")
    assert known.multiscale and known.rgb and not isinstance(known.data[0], np.ndarray)
    assert (list(known.scale), str(known.units[0])) == ([0.499, 0.499], "micrometer")
    path = FORMATS / "slides/tiff_pyramid_implausible_mpp/valid_tiff.tif"
    (unknown,) = viewer.open(path, plugin="delineo")
    assert (list(unknown.scale), str(unknown.units[0])) == ([1, 1], "pixel")


def test_shapes_and_points_round_trip_in_slide_pixels(viewer, slide_path, tmp_path):
    viewer.open(slide_path, plugin="delineo")
    corners_mm = (np.array([[100, 200], [100, 260], [140, 260], [140, 200]]) - 0.5) * 0.0005
    viewer.add_shapes(
        [corners_mm, corners_mm + 0.05, corners_mm[:2]],
        shape_type=["polygon", "ellipse", "line"],
        features={"class": ["Tumour", "Stroma", "Margin"]},
        units="mm",
    )
    viewer.add_points([[10, 20]], scale=(0.5, 0.5), units="um")
    viewer.layers.selection = set(viewer.layers[1:])
    viewer.layers.save(str(tmp_path / "a.geojson"), selected=True, plugin="delineo")
    geometries = {
        each["properties"]["classification"]["name"]: shape(each["geometry"])
        for each in read_features(tmp_path / "a.geojson")
    }
    assert geometries["Tumour"].bounds == pytest.approx((200, 100, 260, 140), abs=0.01)
    assert geometries["Stroma"].area == pytest.approx(np.pi * 30 * 20, rel=0.01)
    assert geometries["Region"] == shapely.Point(20.5, 10.5)

    labels, lines, points = viewer.open(tmp_path / "a.geojson", plugin="delineo")
    assert (labels.data[100:140, 200:260] == 1).sum() == (labels.data == 1).sum() == 2400
    assert list(labels.scale) == [0.5, 0.5]
    assert np.allclose(lines.data[0], [[99.5, 199.5], [99.5, 259.5]], atol=0.01)
    assert points.data.tolist() == [[10, 20]]
    labels.data[300:310, 300:310] = 1
    labels.save(str(tmp_path / "b.geojson"), plugin="delineo")
    areas = sorted(shape(each["geometry"]).area for each in read_features(tmp_path / "b.geojson"))
    assert areas == pytest.approx([100, geometries["Stroma"].area, 2400])


def test_outlines_on_large_pyramid_are_lazy_and_saved_exactly(viewer, tmp_path):
    viewer.add_image([np.broadcast_to(np.uint8(0), (80_000 >> n,) * 2) for n in (0, 3, 7)])
    circle = shapely.Point(70_000, 50_000).buffer(900)
    (tmp_path / "in.geojson").write_text(shapely.to_geojson(circle))
    (labels,) = viewer.open(tmp_path / "in.geojson", plugin="delineo")
    assert labels.multiscale
    assert np.asarray(labels.data[0][50_000, 69_098:69_102]).tolist() == [0, 0, 1, 1]
    labels.save(str(tmp_path / "out.geojson"), plugin="delineo")
    (saved,) = read_features(tmp_path / "out.geojson")
    assert shape(saved["geometry"]).hausdorff_distance(circle) < 0.01


def test_labels_and_shapes_are_saved_on_oblique_scan_grid(viewer, tmp_path):
    path = write_nifti(tmp_path / "scan.nii.gz", make_noise(), make_geometry(axes=OBLIQUE))
    (scan,) = viewer.open(path, plugin="delineo")
    assert np.array_equal(scan.data, make_noise())
    assert scan.scale == pytest.approx([2.5, 1.1, 0.8])
    mask = np.zeros(SHAPE, np.uint8)
    mask[2, 3:8, 1:4] = 1
    square = [[2, 2.5, 0.5], [2, 2.5, 3.5], [2, 7.5, 3.5], [2, 7.5, 0.5]]
    for layer in (
        viewer.add_labels(mask, scale=scan.scale),
        viewer.add_shapes([square], shape_type="polygon", scale=scan.scale),
    ):
        layer.save(str(tmp_path / "mask.nii.gz"), plugin="delineo")
        assert np.array_equal(resample_to_scan(tmp_path / "mask.nii.gz", path), mask)

    sitk.WriteImage(
        sitk.DICOMOrient(sitk.ReadImage(tmp_path / "mask.nii.gz"), "IRA"), tmp_path / "turned.nrrd"
    )
    (reloaded,) = viewer.open(tmp_path / "turned.nrrd", plugin="delineo")
    assert type(reloaded).__name__ == "Labels" and np.array_equal(reloaded.data, mask)


@needs_shared
def test_overlapping_segments_round_trip_as_separate_layers(viewer, tmp_path):
    directory = FORMATS / "annotations/seg_liver_and_overlaps"
    with pytest.raises(DelineoError, match="First open the volume"):
        viewer.open(directory / "partial_overlaps.dcm", plugin="delineo")
    viewer.open(directory / "image", plugin="delineo")
    layers = viewer.open(directory / "partial_overlaps.dcm", plugin="delineo")
    viewer.layers.selection = set(layers)
    viewer.layers.save(str(tmp_path / "all.dcm"), selected=True, plugin="delineo")
    written, reference = map(
        pydicom.dcmread, (tmp_path / "all.dcm", directory / "partial_overlaps.dcm")
    )
    assert len(layers) > 1 and written.pixel_array.sum() == reference.pixel_array.sum()
    names = [{each.SegmentLabel for each in seg.SegmentSequence} for seg in (written, reference)]
    assert names[0] == names[1]


def test_writer_rejects_mask_with_unknown_or_ambiguous_scan(viewer, tmp_path):
    output_path, mask = tmp_path / "mask.nii.gz", (make_noise() > 900).astype(np.uint8)
    labels = viewer.add_labels(mask)
    with pytest.raises(DelineoError, match="Open that image"):
        labels.save(str(output_path), plugin="delineo")
    plain = viewer.add_image(make_noise(), scale=(2, 1, 1), units="mm")
    with pytest.raises(DelineoError, match="in the patient is unknown"):
        labels.save(str(output_path), plugin="delineo")
    viewer.layers.remove(plain)
    for name, origin in (("a", (0, 0, 0)), ("b", (50, 0, 0))):
        write_dicom_series(
            tmp_path / "study" / name, make_noise(), make_geometry(origin_lps=origin)
        )
    first, second = viewer.open(tmp_path / "study", plugin="delineo")
    assert (second.data.compute() == make_noise()).all() and "Synthetic" not in repr(first.metadata)
    second.visible = True
    with pytest.raises(DelineoError, match="Hide all images but"):
        labels.save(str(output_path), plugin="delineo")
    assert not output_path.exists()
    second.visible = False
    labels.save(str(output_path), plugin="delineo")
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(output_path)), mask)


def test_builtin_napari_writer_takes_precedence(viewer, tmp_path):
    labels = viewer.add_labels(np.ones((2, 2, 5, 6), np.uint8))
    labels.save(str(tmp_path / "labels.tif"))
    assert tifffile.imread(tmp_path / "labels.tif").shape == (2, 2, 5, 6)
