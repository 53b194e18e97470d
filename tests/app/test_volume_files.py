"""Volumes and their masks, as the command line and the window present them."""

import csv

import highdicom
import nrrd
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from delineo_engine.core.volumes.segment import Segment
from delineo_engine.editing.exchange import import_file
from delineo_engine.io.annotations.volumes.files import write_segments
from delineo_engine.io.images.opening import open_image
from phantoms import SHAPE, make_geometry, make_noise, write_dicom_series


def write_case(directory, boxes_by_name, voxels=None, **attributes):
    """The paths of a series and of a .seg.nrrd with one box a segment."""
    voxels = make_noise() if voxels is None else voxels
    write_dicom_series(directory / "ct", voxels, make_geometry(), **attributes)
    segments = []
    for name, box in boxes_by_name.items():
        mask = np.zeros(SHAPE, bool)
        mask[box] = True
        segments.append(Segment.from_dense_mask(name, None, mask))
    mask_path = directory / "mask.seg.nrrd"
    write_segments(mask_path, segments, open_image(directory / "ct"), overwrite=False)
    return directory / "ct", mask_path


def test_convert_names_the_files_of_crossing_segments(delineo, tmp_path):
    series, mask = write_case(tmp_path, {"A": np.s_[:3], "B": np.s_[2:]})
    result = delineo("convert", mask, "--image", series, "--out", tmp_path / "out.nii.gz")
    paths = [tmp_path / "out_1_A.nii.gz", tmp_path / "out_2_B.nii.gz"]
    assert result.stdout == "Wrote {}, {}.\n".format(*paths)
    assert "out_1_A.nii.gz, out_2_B.nii.gz" in result.stderr
    arguments = "--image", series, "--out", tmp_path / "out.nii.gz", "--overwrite", "--json"
    facts = delineo("convert", mask, *arguments).json
    assert (facts["out"], facts["files"]) == (None, list(map(str, paths)))


@pytest.mark.parametrize(("name", "expected"), [("a.mha", "3D Slicer"), ("a.PAR", "dcm2niix")])
def test_an_unsupported_volume_format_is_named(name, expected, delineo, tmp_path):
    (tmp_path / name).write_bytes(b"header")
    assert expected in delineo("info", tmp_path / name).error_message


def test_sr_has_correct_codes_and_units(delineo, tmp_path):
    boxes = {"Left kidney\x1bcyst": np.s_[:2, 2:9, 2:9], "Stroma": np.s_[4:, 2:9, 2:9]}
    series, mask = write_case(tmp_path, boxes, RescaleType="MGML")
    delineo("report", series, mask, "--out", tmp_path / "sr.dcm")
    groups = highdicom.sr.srread(tmp_path / "sr.dcm").content.get_image_measurement_groups()
    by_type = {group.finding_type.meaning: group for group in groups}
    assert set(by_type) == {"Cyst", "Tissue"}
    (site,) = by_type["Cyst"].finding_sites
    assert (site.value, site.laterality) == (codes.SCT.Kidney, codes.SCT.Left)
    measurements = by_type["Cyst"].get_measurements()
    assert measurements[0].method == codes.SCT.Automated
    assert {each.unit.value for each in measurements} == {"mm", "mL", "mg/mL"}
    elements = list(pydicom.dcmread(tmp_path / "sr.dcm").iterall())
    assert not any("RECIST" in each.value for each in elements if each.keyword == "CodeMeaning")
    assert not any("\x1b" in each.value for each in elements if isinstance(each.value, str))


def test_padding_is_left_out_of_intensities(delineo, tmp_path):
    voxels = np.full(SHAPE, 70)
    voxels[:, :4] = -2000
    series, mask = write_case(tmp_path, {"Tumour": np.s_[1:4, 2:9, 2:9]}, voxels)
    for path in series.iterdir():
        image = pydicom.dcmread(path)
        image.add_new("PixelPaddingValue", "SS", -2000)
        image.save_as(path)
    result = delineo("measure", series, mask, "--out", tmp_path / "a.csv")
    assert "42 voxel(s) outside the scanned field" in result.stderr + result.stdout
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())
    assert (float(row["intensity_min"]), row["intensity_unit"]) == (70, "HU")


def test_a_ct_model_refuses_other_units_and_unknown_axes(delineo, tmp_path):
    series, _ = write_case(tmp_path, {}, RescaleType="MGML")
    nrrd.write(str(tmp_path / "a.nrrd"), make_noise().T, {"spacings": [1, 1, 2]})
    options = "--model", "liver-ct", "--out", tmp_path / "out.nrrd"
    assert "in mg/ml" in delineo("segment", series, *options).error_message
    assert "no orientation" in delineo("segment", tmp_path / "a.nrrd", *options).error_message


def test_the_window_shows_the_unit_and_exports_crossing_segments(user, tmp_path):
    series, mask = write_case(tmp_path, {"A": np.s_[:3], "B": np.s_[2:]}, RescaleType="MGML")
    user.open_paths(series)
    axial = user.view.planes["Axial"]
    user.drag_mouse(axial.canvas, axial.plane.convert_voxel_to_world((3, 5, 5)))
    assert " mg/ml " in user.window.status_bar.readout.text()
    import_file(user.editor.annotation, mask)
    user.answer_dialog(tmp_path / "out.nii.gz")
    user.press_keys("Ctrl+E")
    assert len(list(tmp_path.glob("out_*.nii.gz"))) == 2


def test_the_window_counts_the_dicom_objects_that_it_skips(user, delineo, tmp_path):
    series, mask = write_case(tmp_path, {"A": np.s_[:3]})
    delineo("report", series, mask, "--out", series / "sr.dcm")
    user.open_paths(series)
    message = user.window.central_widget.message
    assert message.isVisible() and message.text() == "Skipped 1 structured report(s)."


def test_info_counts_the_dicom_objects_that_it_skips(delineo, tmp_path):
    series, mask = write_case(tmp_path, {"A": np.s_[:3]})
    for name in ("seg.dcm", "a.rtss.dcm"):
        delineo("convert", mask, "--image", series, "--out", series / name)
    delineo("report", series, mask, "--out", series / "sr.dcm")
    masks, reports = sorted(delineo("info", series, "--json").json["warnings"], reverse=True)
    assert masks.startswith("Skipped 2 SEG or RTSTRUCT")
    assert reports == "Skipped 1 structured report(s)."
