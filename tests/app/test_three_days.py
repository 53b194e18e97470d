"""End-to-end workflows of each user role, in the real window and on real images."""

import csv
import json
import shutil

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest

from delineo_engine.services.raters import ASSIGNMENT_SUFFIX, SUBMISSION_SUFFIX
from phantoms import make_geometry, write_dicom_series
from shared_data import DATA, FORMATS, needs_shared

pytestmark = needs_shared


def make_rectangle_path(x0, y0, x1, y1):
    return (x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0 + 5)


def wait_until(user, condition):
    user.qtbot.waitUntil(lambda: bool(condition()), timeout=60_000)


def get_statuses(user):
    return [case.status for case in user.window.worklist.list_cases()]


def test_a_pathologist_counts_grades_reports_and_resumes(user, tmp_path):
    user.open_paths(DATA / "nuclei/monusac/format_samples/A9K0_2.svs", FORMATS / "slides/svs_jpeg")
    user.press_keys("R", "Ctrl+Return")
    assert get_statuses(user) == ["accepted", "new"]

    user.press_keys("Shift+R", "Ctrl+4", "U")
    annotation, canvas = user.editor.annotation, user.view.canvas
    nucleus_count = annotation.nuclei.compute_density().sum()
    user.press_keys("Del", "H", "H", "Ctrl+0")
    assert annotation.nuclei.compute_density().sum() == nucleus_count - 1 > 100
    user.window.show_tab("Measure")
    wait_until(
        user,
        lambda: user.window.measurement_panel.section.summary.text().startswith(
            f"{nucleus_count - 1:,} nuclei"
        ),
    )
    gleason = user.window.gleason_panel
    gleason.specimen.activated.emit(1)
    wait_until(user, lambda: gleason.grading)
    for pattern, box in (("4", (800, 800, 1500, 1600)), ("3", (800, 1700, 1500, 2100))):
        gleason.actions_by_id[pattern].trigger()
        user.drag_mouse(canvas, *make_rectangle_path(*box))
    wait_until(user, lambda: "4+3=7" in gleason.cores.item(0).text())
    user.answer_dialog(tmp_path / "report.html")
    user.press_keys("Ctrl+P")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(
        fragment in page for fragment in ("4+3=7", "Needle biopsy", f"{nucleus_count - 1:,}")
    )

    user.press_keys("Ctrl+3", "Right")
    field = canvas.viewport.centre_xy
    user.restart_window()
    assert user.view.canvas.viewport.centre_xy == pytest.approx(field)
    assert get_statuses(user) == ["accepted", "in progress"]


def test_a_radiologist_outlines_measures_and_exports_a_seg(user, tmp_path):
    scan = nibabel.as_closest_canonical(nibabel.load(DATA / "ct/lits_hu/images/lits_031.nii.gz"))
    voxels = np.asarray(scan.dataobj).T[:, ::-1, ::-1]
    write_dicom_series(
        tmp_path / "cd/a", voxels, make_geometry(len(voxels), None, scan.header.get_zooms())
    )
    user.open_paths(tmp_path / "cd/a", FORMATS / "dicom/ct_study_with_localizer")
    assert len(get_statuses(user)) > 2
    user.press_keys("R", "2")
    editor, axial = user.editor, user.view.planes["Axial"]
    assert editor.display.window_wl == (150, 90)
    wait_until(user, lambda: editor.lesions and editor.lesions[0].volume_ml > 500)

    user.click_row(user.window.correction_panel.classes.list, 0)
    user.press_keys("B")
    middle = axial.plane.convert_voxel_to_world(editor.display.crosshair)
    user.drag_mouse(axial.canvas, middle, middle + np.array([20, 0]))
    user.window.show_tab("Measure")
    part = user.window.measurement_panel.section
    wait_until(user, lambda: part.findings.rowCount() == 2)
    sizes = [part.findings.item(row, 1).text() for row in range(2)]
    assert sorted(float(size.split()[0]) for size in sizes if "×" in size) == [
        pytest.approx(30, abs=2)
    ]

    user.answer_dialog(tmp_path / "liver.dcm")
    user.press_keys("Ctrl+E")
    seg = highdicom.seg.segread(tmp_path / "liver.dcm")
    assert {item.SegmentLabel for item in seg.SegmentSequence} == {"Liver", "Tumour"}
    sources = {pydicom.dcmread(path).SOPInstanceUID for path in (tmp_path / "cd/a").iterdir()}
    assert {uid for *_, uid in seg.get_source_image_uids()} <= sources
    user.press_keys("Ctrl+Return", "Ctrl+L")
    assert get_statuses(user)[:2] == ["accepted", "no lesion"]


def test_an_annotator_submits_and_the_lead_merges_and_exports(user, tmp_path, delineo):
    directory, lead = tmp_path / "images", ("--project", tmp_path / "lead")
    directory.mkdir()
    for image in sorted((DATA / "nuclei/tnbc/images").iterdir())[::30]:
        shutil.copy(image, directory)
        mask = DATA / f"nuclei/tnbc/instances/{image.stem}.png"
        result = delineo(
            "raters", "import-mask", image, mask, "--rater", "Senior", "--mpp", 0.25, *lead
        )
        assert result.exit_code == 0, result.stderr
    delineo("raters", "add", "Senior", "--seniority", 20, *lead)
    assignment_options = "--mpp", 0.25, "--out", tmp_path / f"Mei{ASSIGNMENT_SUFFIX}"
    delineo("raters", "assign", "Mei", directory, *assignment_options, *lead)

    user.answer_dialog(directory)
    user.open_paths(tmp_path / f"Mei{ASSIGNMENT_SUFFIX}")
    assert user.editor.annotation.nuclei.compute_density().sum() == 0
    user.press_keys("R", "Q")
    user.drag_mouse(user.view.canvas, *make_rectangle_path(20, 20, 400, 400))
    user.press_keys("V")
    user.drag_mouse(user.view.canvas, *make_rectangle_path(30, 30, 90, 90))
    user.press_keys("Shift+V", "Ctrl+Return", "R", "Ctrl+Return")
    user.answer_dialog(tmp_path / "Mei")
    user.window.action_registry["submit_file"].trigger()
    user.wait_until_idle()

    user.directory = tmp_path / "lead"
    user.restart_window()
    user.open_paths(tmp_path / f"Mei{SUBMISSION_SUFFIX}")
    user.window.action_registry["merge_all"].trigger()
    user.wait_until_idle()
    user.press_keys("N", "F3", "N", "O")
    assert sorted(user.window.adjudicator.get_settled_disputes().values()) == ["", "Mei"]
    error_message = delineo("export-dataset", "--out", tmp_path / "set", *lead).error_message
    assert "2 cases left out: nobody has accepted the consensus" in error_message
    user.press_keys("Ctrl+Return", "Ctrl+Return")
    assert delineo("export-dataset", "--out", tmp_path / "set", *lead).exit_code == 0
    index = csv.DictReader((tmp_path / "set/nuclei/index.csv").read_text("utf-8-sig").splitlines())
    assert len({row["split"] for row in index}) == 2
    cases = json.loads((tmp_path / "set/nuclei/provenance.json").read_bytes())["cases"]
    assert [case["labels_by"] for case in cases] == ["consensus"] * 2
