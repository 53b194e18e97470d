import threading
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QApplication, QLineEdit

from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.models.registry import load_model
from phantoms import (
    AXIS_ORDERS_AND_FLIPS,
    make_geometry,
    make_noise,
    make_tilted_geometry,
    write_dicom_series,
    write_nifti,
)
from shared_data import DATA, FORMATS, needs_shared

CONTROL = Qt.KeyboardModifier.ControlModifier


def read_mask(user):
    annotation = user.editor.annotation
    return annotation.masks.read_mask(user.editor.label_class.id, annotation.whole_box)


def compute_points_lps(geometry, shape):
    return geometry.index_to_lps(np.moveaxis(np.indices(shape), 0, -1))


def to_world_xy(user, plane, *voxels):
    return [user.view.planes[plane].plane.convert_voxel_to_world(voxel) for voxel in voxels]


def get_lesion_texts(user):
    user.qtbot.wait(200)
    return [
        user.window.review_panel.lesions.item(i).text()
        for i in range(user.window.review_panel.lesions.count())
    ]


@needs_shared
def test_liver_series_is_segmented_edited_and_exported_as_dicom_seg(user, tmp_path):
    source = open_volumes(DATA / "ct/lits_hu/images/lits_031.nii.gz")[0]
    truth = open_volumes(DATA / "ct/lits_hu/labels/lits_031.nii.gz")[0].voxels.read_all() > 0
    files = write_dicom_series(tmp_path / "export/CT", source.voxels.read_all(), source.geometry)
    user.open_paths(tmp_path / "export", FORMATS / "dicom/mr_multi_echo")
    assert "Phantom Synthetic" in user.window.central_widget.banner.text()
    user.press_keys("R", "2")
    assert compute_dice(read_mask(user), truth) > 0.93
    assert user.editor.display.window_wl == (150, 90)
    (listed,) = get_lesion_texts(user)
    k = int(read_mask(user).sum(axis=(1, 2)).argmax())
    assert listed.startswith("Liver") and listed.endswith(f"slice {k + 1}")
    assert user.editor.display.crosshair[0] == k
    axial = user.view.planes["Axial"]
    assert np.array_equal(axial.slider.marks[0][0], read_mask(user).any(axis=(1, 2)))

    user.scroll_wheel(axial.canvas, -2)
    before = read_mask(user)
    user.press_keys("B")
    user.drag_mouse(axial.canvas, *to_world_xy(user, "Axial", (k - 2, 40, 200), (k - 2, 40, 220)))
    assert np.unique(np.argwhere(read_mask(user) & ~before)[:, 0]).tolist() == [k - 2]
    corrected = read_mask(user)
    user.press_keys("R", "U", "Ctrl+Return")
    assert "gre_field" in user.window.central_widget.banner.text()
    user.restart_window()
    user.press_keys("PgUp")
    user.answer_dialog(tmp_path / "liver")
    user.press_keys("Ctrl+E")
    seg = highdicom.seg.segread(tmp_path / "liver.dcm")
    uids = [highdicom.imread(file).SOPInstanceUID for file in files]
    actual = seg.get_pixels_by_source_instance(uids, assert_missing_frames_are_empty=True)
    assert np.array_equal(actual[..., 0], corrected)
    assert seg.SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC"


@pytest.mark.parametrize("axes", AXIS_ORDERS_AND_FLIPS[::11])
def test_planes_have_radiological_orientation_and_scale_for_any_axis_order(user, tmp_path, axes):
    shape, geometry = (30, 70, 90), make_geometry(30, axes, (0.8, 1.1, 2.5))
    points = compute_points_lps(geometry, shape)
    offsets_lps = points - points[15, 35, 45]
    # A ball towards the patient's left, back and head, large enough to show in all three planes.
    ball = np.linalg.norm(offsets_lps - 8, axis=-1) < 20
    user.open_paths(write_nifti(tmp_path / "a.nii", (ball * 100).astype(np.int16), geometry))
    for name, letters, down in [
        ("Axial", "RLAP", 1),
        ("Coronal", "RLSI", -1),
        ("Sagittal", "APSI", -1),
    ]:
        view = user.view.planes[name]
        assert (
            "".join(
                view.plane.format_orientation_label(axis, sign)
                for axis in (0, 1)
                for sign in (-1, 1)
            )
            == letters
        )
        xy = view.canvas.viewport.to_world(
            np.argwhere(view.canvas.rendered_image[..., 0] > 127)[:, ::-1] + 0.5
        )
        assert xy.mean(axis=0) - view.plane.convert_voxel_to_world((15, 35, 45)) == pytest.approx(
            [8, 8 * down], abs=0.6
        )
        assert np.ptp(xy, axis=0) == pytest.approx([36.7, 36.7], abs=2.6)


def test_drawing_in_three_planes_of_a_tilted_series(user, tmp_path):
    shape, geometry = (20, 80, 80), make_tilted_geometry(20)
    write_dicom_series(tmp_path / "a", np.indices(shape)[0] * 10, geometry)
    user.open_paths(tmp_path / "a")
    assert "tilted" in user.window.central_widget.notice.text()
    axial, sagittal = (user.view.planes[name].canvas for name in ("Axial", "Sagittal"))
    user.drag_mouse(sagittal, *to_world_xy(user, "Sagittal", (4, 30, 40)))
    assert user.editor.display.crosshair == (4, 30, 40)
    assert user.window.status_bar.readout.text().startswith("40 HU")
    width, _ = user.editor.display.window_wl
    user.drag_mouse(axial, (10, 10), (30, 10), button=Qt.MouseButton.RightButton)
    assert user.editor.display.window_wl[0] > width

    user.press_keys("B")
    user.window.correction_panel.sphere.click()
    user.drag_mouse(sagittal, *to_world_xy(user, "Sagittal", (15, 60, 40)))
    points = compute_points_lps(geometry, shape)
    assert (
        compute_dice(read_mask(user), np.linalg.norm(points - points[15, 60, 40], axis=-1) <= 5)
        > 0.97
    )
    user.window.correction_panel.sphere.click()
    user.window.correction_panel.brush.setValue(2)
    user.drag_mouse(
        axial,
        *to_world_xy(
            user, "Axial", (4, 10, 10), (4, 10, 30), (4, 30, 30), (4, 30, 10), (4, 10, 10)
        ),
    )
    user.press_keys("F")
    user.drag_mouse(axial, *to_world_xy(user, "Axial", (4, 20, 20)))
    assert read_mask(user)[4, 10:31, 10:31].all()
    assert len(get_lesion_texts(user)) == 2

    lesions = user.window.review_panel.lesions
    user.click_row(lesions, 0)
    user.click_row(lesions, 1, CONTROL)
    user.press_keys("J")
    assert len(get_lesion_texts(user)) == 1
    user.press_keys("Ctrl+Z")
    assert len(get_lesion_texts(user)) == 2
    user.click_row(lesions, 1)
    assert user.editor.display.crosshair[0] == 15
    user.press_keys("Del")
    assert read_mask(user).any(axis=(1, 2)).sum() == 1

    user.scroll_wheel(axial, -7)
    user.press_keys("P")
    user.drag_mouse(
        axial, *to_world_xy(user, "Axial", (8, 12, 10), (8, 12, 30), (8, 32, 30), (8, 32, 10))
    )
    user.press_keys("I")
    assert np.flatnonzero(read_mask(user).any(axis=(1, 2))).tolist() == [4, 8]
    assert np.flatnonzero(user.view.planes["Axial"].slider.preview).tolist() == [5, 6, 7]
    user.press_keys("Return")
    assert np.flatnonzero(read_mask(user).any(axis=(1, 2))).tolist() == [4, 5, 6, 7, 8]


def test_another_sequence_shows_under_the_same_mask_and_no_lesion_is_recorded(user, tmp_path):
    study = {"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"}
    for number, axes, shape in [
        (1, None, (20, 60, 60)),
        (2, np.eye(3)[:, [0, 2, 1]], (19, 50, 60)),
    ]:
        geometry = make_geometry(shape[0], axes)
        values = (compute_points_lps(geometry, shape)[..., 2] * 10 * number).round()
        write_dicom_series(
            tmp_path / f"study/{number}", values, geometry, "MR", SeriesNumber=number, **study
        )
    user.open_paths(tmp_path / "study")
    axial = user.view.planes["Axial"].canvas
    user.press_keys("B")
    user.drag_mouse(axial, *to_world_xy(user, "Axial", (10, 20, 30)))
    drawn, first = read_mask(user), user.editor.display.voxels[10, 20, 30]
    user.window.central_widget.sequences.activated.emit(1)
    user.wait_until_idle()
    assert user.editor.display.voxels[10, 20, 30] == pytest.approx(2 * first, abs=1)
    assert drawn.any() and np.array_equal(read_mask(user), drawn)
    user.press_keys("Ctrl+L")
    assert "drawn by hand" in user.pop_error()
    user.press_keys("Ctrl+Z", "Ctrl+L", "Ctrl+F")
    assert [case.status for case in user.window.worklist.list_cases()] == ["no lesion", "flagged"]


@needs_shared
def test_series_are_listed_by_patient_and_study_and_a_mask_can_be_dropped_on_one(user):
    user.open_paths(FORMATS / "dicom/dicomdir")
    worklist = user.window.worklist
    assert (worklist.topLevelItemCount(), len(worklist.list_cases())) == (2, 24)
    directory = FORMATS / "annotations/seg_liver_and_overlaps"
    user.open_paths(directory / "liver.dcm")
    assert "liver.dcm" in user.pop_error()
    assert user.editor.annotation.read_segments() == []
    user.open_paths(directory / "image", directory / "partial_overlaps.dcm")
    assert [each.mask.sum() for each in user.editor.annotation.read_segments()] == [
        9602,
        11888,
        10743,
        6693,
        4713,
    ]


@needs_shared
def test_box_prompt_and_propagation_segment_a_sarcoma(user, with_prompt_model):
    truth = open_volumes(DATA / "mri/sarcoma_t1/labels/STS_001.nii.gz")[0].voxels.read_all() > 0
    user.open_paths(DATA / "mri/sarcoma_t1/images/STS_001.nii.gz")
    k = int(truth.sum(axis=(1, 2)).argmax())
    axial, inside = user.view.planes["Axial"], np.argwhere(truth[k])
    user.scroll_wheel(axial.canvas, k - user.editor.display.crosshair[0])
    user.press_keys("C")
    user.drag_mouse(
        axial.canvas,
        *to_world_xy(user, "Axial", (k, *inside.min(axis=0) - 0.5), (k, *inside.max(axis=0) + 0.5)),
    )
    assert compute_dice(read_mask(user)[k], truth[k]) > 0.85
    user.press_keys("T")
    assert compute_dice(read_mask(user), truth) > 0.7
    whole = read_mask(user)
    user.press_keys("K", "Return", "Ctrl+Z")
    assert np.array_equal(read_mask(user), whole)


def test_first_slice_is_displayed_while_the_volume_loads(user, tmp_path, monkeypatch):
    write_dicom_series(tmp_path / "a", np.indices((9, 40, 40))[0] * 20, make_geometry(9))
    reader = type(open_volumes(tmp_path / "a")[0].voxels)
    read, disk_is_ready = reader.read_all, threading.Event()
    monkeypatch.setattr(
        reader, "read_all", lambda *arguments: disk_is_ready.wait(60) and read(*arguments)
    )
    user.window.open_paths([tmp_path / "a"])
    try:
        user.qtbot.waitUntil(
            lambda: bool(user.view and user.view.canvases[0].rendered_image.any()), timeout=30_000
        )
        assert user.view.canvases[0].rendered_image.max() == pytest.approx(
            255 * (80 + 160) / 400, abs=1
        )
        assert not user.view.canvases[1].rendered_image.any()
        user.window.action_registry["run"].trigger()
        assert "not been read" in user.pop_error()
    finally:
        disk_is_ready.set()
    user.wait_until_idle()
    assert user.view.canvases[1].rendered_image.any()


@needs_shared
def test_a_model_that_needs_a_region_asks_for_one_and_stays_inside_it(user):
    truth = open_volumes(DATA / "mri/sarcoma_t1/labels/STS_001.nii.gz")[0].voxels.read_all() > 0
    user.open_paths(DATA / "mri/sarcoma_t1/images/STS_001.nii.gz")
    user.press_keys("R")
    assert "Choose a model" in user.pop_error()
    chooser = user.window.segment_panel.model_combo
    chooser.setCurrentIndex(chooser.findText(load_model("sarcoma-mri").card.title))
    user.press_keys("R")
    assert "needs a region" in user.pop_error()
    low, high = np.argwhere(truth).min(axis=0) - 4, np.argwhere(truth).max(axis=0) + 4
    user.press_keys("Q")
    for plane in ("Axial", "Coronal"):
        user.drag_mouse(user.view.planes[plane].canvas, *to_world_xy(user, plane, low, high))
    assert user.editor.region == tuple(map(slice, low, high + 1, strict=False))
    user.press_keys("R")
    assert compute_dice(read_mask(user), truth) > 0.7
    assert read_mask(user).sum() == read_mask(user)[user.editor.region].sum()


def test_selected_lesion_is_scrolled_into_view_and_a_split_is_rendered(user, tmp_path):
    write_dicom_series(tmp_path / "a", np.indices((9, 80, 80))[0] * 10, make_geometry(9), "MR")
    user.open_paths(tmp_path / "a")
    editor, axial = user.editor, user.view.planes["Axial"]
    box, block = np.s_[6:8, 4:12, 4:20], np.ones((2, 8, 16), bool)
    editor.annotation.paint_voxels("paint", editor.label_class.id, box, block)
    user.press_keys("R")
    assert "Choose a model" in user.pop_error()
    for name in ("Liver", "Tumour"):
        user.press_keys(".")
        assert editor.label_class.name == name
    user.press_keys("2")
    assert "for CT" in user.pop_error()
    editor.display.set_window(1000, 500)
    user.drag_mouse(axial.canvas, *to_world_xy(user, "Axial", (4, 70, 70)))
    user.press_keys("Up")
    assert user.window.status_bar.readout.text().startswith("50 ")

    def find_white_columns():
        xy = np.argwhere((axial.canvas.rendered_image == 255).all(axis=-1))[:, ::-1]
        origin, next_column = (x for x, _ in to_world_xy(user, "Axial", (0, 0, 0), (0, 0, 1)))
        x = axial.canvas.viewport.to_world(xy)[:, 0]
        return np.rint((x - origin) / (next_column - origin)).tolist()

    user.press_keys("+", "+", "+")
    assert len(get_lesion_texts(user)) == 1 and not find_white_columns()
    user.click_row(user.window.review_panel.lesions, 0)
    assert find_white_columns()
    user.press_keys("X")
    user.drag_mouse(axial.canvas, *to_world_xy(user, "Axial", (6, 2, 9.3), (6, 14, 9.3)))
    assert len(get_lesion_texts(user)) == 2 and not find_white_columns()
    user.click_row(user.window.review_panel.lesions, 1)
    assert (min(find_white_columns()), max(find_white_columns())) == (3, 10)

    plain = axial.canvas.rendered_image.astype(int)
    user.press_keys("Shift+V")
    assert editor.annotation.marks["ambiguous"] == [np.s_[6:8, 4:12, 4:10]]
    assert (axial.canvas.rendered_image[..., 2] - plain[..., 2] > 100).sum() > 500


def test_export_filename_follows_the_series_and_the_selected_format(user, tmp_path):
    for patient in "AB":
        write_dicom_series(
            tmp_path / f"cd/{patient}", make_noise((4, 9, 9)), make_geometry(4), PatientID=patient
        )
    user.open_paths(tmp_path / "cd")
    user.window.file_chooser.directory, defaults = tmp_path, []

    def choose_format():
        dialog = QApplication.activeModalWidget()
        defaults.append((Path(dialog.selectedFiles()[0]).name, dialog.selectedNameFilter()))
        dialog.selectNameFilter("DICOM RTSTRUCT (*.rtss.dcm)")
        dialog.findChild(QLineEdit).setText(f"{len(defaults)}.dcm")
        dialog.accept()

    for _ in range(2):
        box, block = np.s_[1:3, 2:6, 2:6], np.ones((2, 4, 4), bool)
        user.editor.annotation.paint_voxels("paint", user.editor.label_class.id, box, block)
        QTimer.singleShot(0, choose_format)
        user.window.action_registry["export"].trigger()
        user.press_keys("PgDown")
    assert defaults == [
        ("A 20240101 Phantom annotations", "DICOM SEG (*.dcm)"),
        ("B 20240101 Phantom annotations", "DICOM RTSTRUCT (*.rtss.dcm)"),
    ]
    assert pydicom.dcmread(tmp_path / "2.rtss.dcm").Modality == "RTSTRUCT"
