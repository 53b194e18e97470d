import json
import shutil

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from PySide6.QtCore import Qt

from delineo_engine.core.slides.nuclei import Origin
from delineo_engine.editing.slide_runs import run_slide_model
from delineo_plugins.tools.gestures import Gesture
from delineo_plugins.tools.settings import Tool
from phantoms import make_geometry, make_noise, write_nifti
from shared_data import FORMATS, needs_shared

SHIFT, ALT = Qt.KeyboardModifier.ShiftModifier, Qt.KeyboardModifier.AltModifier


def get_nuclei(user):
    return user.editor.annotation.nuclei.query_bounds(user.editor.annotation.slide.bounds)


def get_region_union(user):
    return shapely.union_all(
        [shape.geometry for shape in user.editor.annotation.shapes.list_shapes()]
    )


def compute_green_fraction(user):
    red, green, blue = user.grab_canvas(user.view.canvas).T
    return ((green > red + 60) & (green > blue + 40)).mean()


def set_viewport(user, xy, step):
    user.view.canvas.set_viewport(user.view.canvas.viewport.centre_on(np.array(xy), step))
    user.wait_until_idle()


@needs_shared
def test_real_slide_is_segmented_edited_and_exported_as_geojson(user, tmp_path, delineo):
    path = FORMATS / "slides/svs_jpeg/cmu-1-small-region.svs"
    user.open_paths(path)
    canvas = user.view.canvas
    set_viewport(user, (1150, 850), 0.5)
    assert compute_green_fraction(user) < 0.002
    user.press_keys("R")
    in_view = len(get_nuclei(user))
    assert in_view > 80
    assert compute_green_fraction(user) > 0.01
    user.press_keys("H")
    assert compute_green_fraction(user) < 0.002
    user.press_keys("H")

    largest = np.argsort(shapely.area(get_nuclei(user).to_geometries()))[::-1]
    centres = [
        g.representative_point().coords[0] for g in get_nuclei(user).to_geometries()[largest]
    ]
    deleted, grown = [xy for xy in centres if abs(np.subtract(xy, (1100, 880))).max() < 120][:2]
    user.drag_mouse(canvas, deleted)
    user.press_keys("Del", "B")
    assert len(get_nuclei(user)) == in_view - 1
    user.drag_mouse(canvas, grown, np.add(grown, (12, 0)))
    user.drag_mouse(canvas, (990, 760), (996, 764))
    assert (get_nuclei(user).records["origin"] == Origin.HAND).sum() == 2
    user.press_keys("2", "P")
    for corner in [(1000, 900), (1100, 900), (1100, 1000), (1000, 1000)]:
        user.drag_mouse(canvas, corner)
    user.press_keys("Return", "E")
    user.drag_mouse(canvas, (1050, 950))
    painted = get_region_union(user)
    assert (painted.area, len(painted.interiors)) == (pytest.approx(10_000 - 38, abs=5), 1)

    user.press_keys("Shift+R")
    total = len(get_nuclei(user))
    assert total > 10 * in_view
    assert not shapely.contains_xy(get_nuclei(user).to_geometries(), *deleted).any()
    user.restart_window()
    assert (user.view.canvas.viewport.centre_xy, user.view.canvas.viewport.step) == (
        (1150, 850),
        0.5,
    )
    assert (len(get_nuclei(user)), get_region_union(user)) == (total, painted)
    user.press_keys("Ctrl+Z")
    assert len(get_nuclei(user)) == in_view
    user.press_keys("Ctrl+Shift+Z", "Ctrl+Return")
    assert "Accepted" in user.window.worklist.topLevelItem(0).text(0)

    user.answer_dialog(tmp_path / "for qupath")
    user.press_keys("Ctrl+E")
    written = (tmp_path / "for qupath.geojson").read_text()
    sources = [
        f["properties"].get("metadata", {}).get("source") for f in json.loads(written)["features"]
    ]
    assert (sources.count("model, reviewed"), sources.count(None)) == (total - 2, 1)
    assert (
        delineo(
            "export", path, "--project", user.directory, "--out", tmp_path / "a.geojson"
        ).exit_code
        == 0
    )
    assert (tmp_path / "a.geojson").read_text() == written


def test_demo_is_labelled_synthetic_and_segmented_automatically(user):
    user.window.file_actions.open_demo()
    user.qtbot.waitUntil(
        lambda: "nuclei" in user.window.central_widget.message.text(), timeout=120_000
    )
    assert "Synthetic" in user.window.central_widget.banner.text()
    assert len(get_nuclei(user)) > 1000


def test_rendered_pixels_match_viewport_coordinates(user, tmp_path):
    rgb = np.full((300, 400, 3), 230, np.uint8)
    rgb[100:140, 200:260] = (200, 0, 0)
    Image.fromarray(rgb).save(tmp_path / "a.png")
    user.open_paths(tmp_path / "a.png")
    user.scroll_wheel(user.view.canvas, 2)
    red, green, _ = np.moveaxis(user.grab_canvas(user.view.canvas), 2, 0)
    yx = np.argwhere((red > 150) & (green < 115) & (red > 2 * green - 20))
    yx = yx[yx[:, 1] < user.view.overview_map.x()]
    corners = user.view.canvas.viewport.to_world(
        np.array([yx.min(axis=0), yx.max(axis=0) + 1])[:, ::-1]
    )
    assert corners.ravel() == pytest.approx([200, 100, 260, 140], abs=0.5)


def test_unknown_pixel_size_is_requested_once_and_stored(user, tissue, tmp_path):
    Image.fromarray(tissue[0]).save(tmp_path / "a.png")
    user.open_paths(tmp_path / "a.png")
    assert "pixel size is unknown" in user.window.central_widget.notice.text()
    user.answer_dialog("500")
    user.press_keys("R")
    assert "not plausible" in user.pop_error()
    user.answer_dialog("0,5")
    user.press_keys("R")
    assert len(get_nuclei(user)) > 100
    user.restart_window()
    assert user.editor.annotation.slide.mpp_xy == (0.5, 0.5)
    assert not user.window.central_widget.notice.isVisible()


def test_a_stroke_across_a_gigapixel_slide_is_one_seamless_region(user, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif", bigtiff=True) as tiff:
        for side in (102_400, 25_600, 6400, 1600):
            unscanned = (b"" for _ in range((-(-side // 1024)) ** 2))
            tiff.write(
                unscanned,
                shape=(side, side, 3),
                dtype="uint8",
                tile=(1024, 1024),
                compression="zlib",
                subfiletype=int(side < 1e5),
                metadata=None,
            )
    user.open_paths(tmp_path / "a.tif")
    user.press_keys("2", "B")
    user.drag_mouse(user.view.canvas, (5000, 50_000), (95_000, 50_000))
    set_viewport(user, (51_200, 50_000), 0.25)
    user.drag_mouse(user.view.canvas, (51_190, 50_000), (51_210, 50_000), keys=ALT)
    (shape,) = user.editor.annotation.shapes.list_shapes()
    assert shape.geometry.length > 180_000
    assert shapely.Polygon(shape.geometry.interiors[0]).area == pytest.approx(20 * 3.5 + 9.5, abs=1)


def test_lasso_edits_many_nuclei_and_crf_shows_a_preview(user, slide_path):
    user.open_paths(slide_path)
    user.press_keys("R")
    canvas, total = user.view.canvas, len(get_nuclei(user))
    user.press_keys("U")
    assert len(user.editor.selection.get_nuclei(user.editor.annotation)) == 1
    user.press_keys("Esc", "Ctrl+0", "Q")
    user.answer_dialog("Lymphocyte")
    user.window.correction_panel.classes.prompt_add_class("nucleus")
    user.drag_mouse(canvas, (0, 0), (450, 0), (450, 700), (0, 700))
    user.press_keys("2")
    assert np.array_equal(
        get_nuclei(user).records["class_id"] != 1, get_nuclei(user).centres[:, 0] < 450
    )
    user.press_keys("L", "1")
    user.drag_mouse(canvas, (0, 0), (900, 0), (900, 350), (0, 350))
    user.press_keys("Del")
    assert (
        len(
            get_nuclei(user).select_by_mask(
                (get_nuclei(user).centres > (450, 0)).all(1)
                & (get_nuclei(user).centres[:, 1] < 350)
            )
        )
        == 0
    )
    assert total * 0.6 < len(get_nuclei(user)) < total * 0.9

    before = get_nuclei(user).xy
    user.press_keys("K")
    assert user.window.central_widget.preview.isVisible()
    user.press_keys("Esc")
    assert np.array_equal(get_nuclei(user).xy, before)
    user.press_keys("K", "Return")
    assert not np.array_equal(get_nuclei(user).xy, before)
    user.press_keys("Ctrl+Z")
    assert np.array_equal(get_nuclei(user).xy, before)


def test_the_wand_outlines_a_nucleus_that_is_then_split_and_merged(user, slide_path, tissue):
    y, x = np.argwhere(tissue[1] == tissue[1].max()).mean(axis=0) + 0.5
    user.open_paths(slide_path)
    set_viewport(user, (x, y), 0.25)
    canvas = user.view.canvas
    user.press_keys("W")
    user.drag_mouse(canvas, (x, y))
    (contour,) = get_nuclei(user).to_geometries()
    assert 0.5 < contour.area / (tissue[1] == tissue[1].max()).sum() < 1.2
    user.press_keys("X")
    user.drag_mouse(canvas, (x, y - 30), (x, y + 30))
    user.press_keys("M")
    for centre in get_nuclei(user).centres:
        user.drag_mouse(canvas, centre, keys=SHIFT)
    assert len(user.editor.selection.get_nuclei(user.editor.annotation)) == 2
    user.press_keys("J")
    assert len(get_nuclei(user)) == 1


def test_click_to_segment_asks_before_it_downloads(user, slide_path):
    pytest.importorskip("transformers", reason="click-to-segment needs the torch extra")
    user.open_paths(slide_path)
    user.answer_dialog("No")
    user.press_keys("C")
    assert "delineo models add sam2.1-tiny" in user.window.central_widget.message.text()
    assert user.window.action_registry["move"].isChecked()


def test_click_to_segment_outlines_a_structure_in_one_step(user, tmp_path, with_prompt_model):
    y, x = np.indices((500, 600)) + 0.5
    disc = np.hypot(x - 300, y - 240) < 70
    Image.fromarray(
        np.where(disc[..., None], (110, 60, 150), (235, 200, 220)).astype(np.uint8)
    ).save(tmp_path / "a.png")
    user.open_paths(tmp_path / "a.png")
    user.press_keys("2", "C")
    user.drag_mouse(user.view.canvas, (222, 162), (378, 318))
    user.drag_mouse(user.view.canvas, (300, 240), keys=SHIFT)
    assert (get_region_union(user) ^ shapely.Point(300, 240).buffer(70)).area < 0.06 * disc.sum()
    user.press_keys("L")
    user.drag_mouse(user.view.canvas, (310, 240), keys=SHIFT)
    assert "locked" in user.pop_error() and not get_region_union(user).is_empty
    user.press_keys("Ctrl+Z")
    assert get_region_union(user).is_empty


def test_navigation_handles_corrupt_and_moved_files(user, tissue, tmp_path):
    (directory := tmp_path / "slides").mkdir()
    for number in range(3):
        Image.fromarray(tissue[0][number * 50 :]).save(directory / f"{number}.png")
    (directory / "broken.svs").write_bytes(b"II*\0 cut off")
    user.open_paths(directory)
    assert user.pop_error().startswith("broken.svs")
    for _ in range(6):
        for key, name in [
            ("PgDown", "1.png"),
            ("PgDown", "2.png"),
            ("PgUp", "1.png"),
            ("PgUp", "0.png"),
        ]:
            user.press_keys(key)
            user.scroll_wheel(user.view.canvas, 1)
            assert user.window.central_widget.banner.text() == name
    assert all(
        user.window.session.project.get_thumbnail(case)
        for case in user.window.worklist.list_cases()
    )
    shutil.move(directory / "1.png", tmp_path)
    user.press_keys("PgDown")
    assert "no longer at" in user.pop_error()
    user.press_keys("PgDown")
    assert user.window.central_widget.banner.text() == "2.png"


def test_background_run_completes_during_rapid_case_switching(
    user, slide_path, tmp_path, annotation, nuclei_model
):
    write_nifti(tmp_path / "a.nii", make_noise(), make_geometry())
    user.open_paths(slide_path, tmp_path / "a.nii")
    user.window.action_registry["run_all"].trigger()
    for number, pause_ms in enumerate(np.random.default_rng(0).integers(0, 60, 40)):
        user.window.action_registry["previous" if number % 2 else "next"].trigger()
        user.qtbot.wait(int(pause_ms))
        user.window.action_registry["zoom_in"].trigger()
    user.wait_until_idle()
    assert user.editor.annotation.read_labels().provenance.is_complete
    assert len(get_nuclei(user)) == sum(map(len, run_slide_model(annotation, *nuclei_model).nuclei))


def test_labelled_examples_train_a_classifier_that_can_be_saved(user, slide_path):
    user.open_paths(slide_path)
    user.press_keys("Shift+R", "T")
    assert "at least 3 nuclei" in user.pop_error()
    user.window.show_tab("Train")
    panel, annotation = user.window.nucleus_types_panel, user.editor.annotation
    untyped = annotation.nuclei.query_bounds(annotation.slide.bounds)
    by_size = untyped.centres[np.argsort(shapely.area(untyped.to_geometries()))]
    for name, centres in (("Small", by_size[20:26]), ("Large", by_size[-6:])):
        for xy in centres:
            user.drag_mouse(user.view.canvas, xy, keys=Qt.KeyboardModifier.ShiftModifier)
        user.answer_dialog(name)
        user.window.action_registry["new_type"].trigger()
        user.wait_until_idle()
    user.qtbot.waitUntil(
        lambda: panel.list.count() == 2 and "6 examples" in panel.list.item(1).text()
    )
    user.press_keys("T")
    typed = annotation.nuclei.query_bounds(annotation.slide.bounds)
    areas, ids = shapely.area(typed.to_geometries()), typed.records["class_id"]
    small, large = (
        annotation.classes.get_or_create_class("nucleus", name).id for name in ("Small", "Large")
    )
    assert set(ids) == {small, large}
    assert areas[ids == large].mean() > 1.3 * areas[ids == small].mean()
    user.answer_dialog("By size")
    user.window.action_registry["keep_classifier"].trigger()
    assert panel.source.itemText(1) == "By size"
    user.press_keys("Ctrl+Z")
    assert (
        np.isin(
            annotation.nuclei.query_bounds(annotation.slide.bounds).records["class_id"],
            (small, large),
        ).sum()
        == 12
    )


def test_wide_strokes_are_committed_in_order(user, tmp_path):
    Image.new("RGB", (4000, 3000), "pink").save(tmp_path / "wide.png")
    user.open_paths(tmp_path / "wide.png")
    user.press_keys("2")
    wide, narrow = np.array([(200, 900), (3800, 900)]), np.array([(2000, 900), (2001, 900)])
    with user.editor.annotation.history.lock:  # Block the first edit until both are queued.
        user.view.on_gesture_finished(Gesture(Tool.BRUSH, wide, 5, 100, False, False))
        user.view.on_gesture_finished(Gesture(Tool.ERASER, narrow, 5, 50, True, False))
    user.wait_until_idle()
    assert get_region_union(user).covers(shapely.Point(1000, 900))
    assert not get_region_union(user).covers(shapely.Point(2000, 900))
