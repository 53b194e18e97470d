import csv

import numpy as np
import pydicom
import pytest
from PySide6.QtCore import QPoint, Qt

import delineo as delineo_api
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.slice_numbers import (
    find_slice_index,
    format_slice_position,
    get_slice_numbers,
)
from delineo_engine.editing.exchange import import_file
from delineo_engine.io.images.opening import open_image
from phantoms import make_geometry, make_noise, write_dicom_series, write_nifti
from shared_data import FORMATS, needs_shared

SHAPE = (12, 40, 40)
LESION_INDEX = 2


def write_series(directory, numbers, geometry=None):
    paths = write_dicom_series(directory, make_noise(SHAPE), geometry or make_geometry(SHAPE[0]))
    for path, number in zip(paths, numbers, strict=True):
        dataset = pydicom.dcmread(path)
        dataset.InstanceNumber = number
        dataset.save_as(path)
    return directory


def write_mask(path, geometry):
    mask = np.zeros(SHAPE, np.uint8)
    mask[LESION_INDEX, 10:20, 10:25] = 1
    return write_nifti(path, mask, geometry)


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        (range(12, 0, -1), "10/12"),
        (range(212, 200, -1), "210 (201 to 212)"),
        (range(12), "2 (0 to 11)"),
        ([1] * 12, "3/12"),
        ([None] * 12, "3/12"),
    ],
)
def test_a_slice_has_its_instance_number_if_that_identifies_it(tmp_path, numbers, expected):
    volume = open_image(write_series(tmp_path / "ct", numbers))
    assert format_slice_position(volume, 0, LESION_INDEX) == expected
    assert find_slice_index(volume, int(expected.replace("/", " ").split()[0])) == LESION_INDEX
    assert format_slice_position(volume, 1, 0) == "1/40"
    with pytest.raises(DelineoError, match="no slice 99"):
        find_slice_index(volume, 99)


def test_the_api_gives_each_slices_number(tmp_path):
    image = delineo_api.open(write_series(tmp_path / "ct", range(12, 0, -1)))
    assert image.slice_numbers == tuple(range(12, 0, -1))


@needs_shared
def test_a_multi_frame_file_has_its_frame_numbers():
    (path,) = (FORMATS / "dicom/mr_enhanced").glob("*.dcm")
    volume, groups = open_image(path), pydicom.dcmread(path).PerFrameFunctionalGroupsSequence
    expected = [
        groups[number - 1].PlanePositionSequence[0].ImagePositionPatient
        for number in get_slice_numbers(volume)
    ]
    assert np.allclose(volume.geometry.positions_lps, np.array(expected, float), atol=0.01)


def test_tables_json_csv_and_the_report_give_the_instance_number(delineo, tmp_path):
    series = write_series(tmp_path / "ct", range(12, 0, -1))
    mask = write_mask(tmp_path / "mask.nii", make_geometry(SHAPE[0]))
    (record,) = delineo("measure", series, mask, "-o", tmp_path / "a.csv", "--json").json["objects"]
    assert (record["slice_number"], record["image_number"], record["slice"]) == (10, 10, 2)
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        assert [row["slice_number"] for row in csv.DictReader(file)] == ["10"]
    assert delineo("measure", series, mask).stdout.splitlines()[1].split()[:3] == [
        "Label",
        "1",
        "10",
    ]
    delineo("report", series, mask, "-o", tmp_path / "a.html")
    assert "Axial slice 10," in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_a_reformatted_slice_is_given_with_the_acquired_image(delineo, tmp_path):
    sagittal = make_geometry(SHAPE[0], np.array([[0, 0, -1], [1, 0, 0], [0, -1, 0]]), (1, 1, 1))
    series = write_series(tmp_path / "mr", range(12, 0, -1), sagittal)
    mask = write_mask(tmp_path / "mask.nii", sagittal)
    (record,) = delineo("measure", series, mask, "--json").json["objects"]
    assert (record["plane"], record["image_number"]) == ("axial", 10)
    assert f"{record['slice'] + 1} (image 10)" in delineo("measure", series, mask).stdout


def test_the_window_shows_the_instance_number(user, tmp_path):
    user.open_paths(write_series(tmp_path / "ct", range(12, 0, -1)))
    import_file(user.editor.annotation, write_mask(tmp_path / "mask.nii", make_geometry(SHAPE[0])))
    user.qtbot.waitUntil(lambda: bool(user.editor.lesions))
    assert user.window.review_panel.lesions.item(0).text().endswith("slice 10")
    user.click_row(user.window.review_panel.lesions, 0)
    axial = user.view.planes["Axial"]
    user.drag_mouse(axial.canvas, axial.plane.convert_voxel_to_world((LESION_INDEX, 30, 31)))
    assert user.window.status_bar.readout.text().endswith("slice 10     voxel index 31, 30, 2")
    user.qtbot.mouseClick(axial.slider, Qt.MouseButton.LeftButton, pos=QPoint(1, 5))
    assert get_slice_numbers(user.editor.annotation.volume)[user.editor.display.crosshair[0]] == 1
