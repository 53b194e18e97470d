"""The class list is per case, and the active class follows imports and case changes."""

import json

import numpy as np

from delineo_engine.io.images.synthetic_slide import MPP, generate_tissue, write_pyramid
from phantoms import make_geometry, make_noise, write_nifti

SHAPE = (4, 40, 40)


def open_scans(user, directory, count=2):
    paths = [directory / f"{seed}.nii" for seed in range(count)]
    for seed, path in enumerate(paths):
        write_nifti(path, make_noise(SHAPE, seed), make_geometry(4))
    user.open_paths(*paths)


def import_mask(user, directory, value):
    mask = np.zeros(SHAPE, np.int16)
    mask[:, 10:30, 10:30] = value
    write_nifti(path := directory / f"mask{value}.nii", mask, make_geometry(4))
    user.window.file_actions.import_annotations(path)
    user.wait_until_idle()


def get_listed_names(user):
    rows = user.window.correction_panel.classes.list
    return [rows.item(index).text() for index in range(rows.count())]


def trigger_menu_item(user, *texts):
    menu = user.window.correction_panel.classes.menu
    menu.aboutToShow.emit()
    for text in texts:
        (action,) = (each for each in menu.actions() if each.text() == text)
        menu = action.menu()
    action.trigger()
    user.wait_until_idle()


def erase_centre(user):
    axial, index = user.view.planes["Axial"], user.editor.display.crosshair[0]
    user.press_keys("E")
    user.drag_mouse(axial.canvas, axial.plane.convert_voxel_to_world((index, 20, 20)))


def count_voxels(user):
    return sum(int(segment.mask.sum()) for segment in user.editor.annotation.read_segments())


def test_the_eraser_acts_on_an_import_whose_class_stays_in_its_case(user, tmp_path):
    open_scans(user, tmp_path)
    import_mask(user, tmp_path, 3)
    assert user.editor.label_class.name == "Label 3"
    erase_centre(user)
    assert 0 < count_voxels(user) < 4 * 20 * 20
    user.press_keys("PgDown")
    assert (get_listed_names(user), user.editor.label_class.name) == (["Tumour", "Liver"], "Tumour")


def test_the_active_class_carries_over_by_name(user, tmp_path):
    open_scans(user, tmp_path, 3)
    import_mask(user, tmp_path, 3)
    user.press_keys("PgDown")
    import_mask(user, tmp_path, 5)
    trigger_menu_item(user, "Add from another case", "Label 3")
    assert get_listed_names(user) == ["Tumour", "Liver", "Label 5", "Label 3"]
    user.press_keys("PgUp")
    assert user.editor.label_class.name == "Label 3"
    trigger_menu_item(user, "Use in every case")
    user.press_keys("PgDown", "PgDown")
    assert get_listed_names(user) == ["Tumour", "Liver", "Label 3"]


def test_the_eraser_names_the_class_that_it_cannot_erase(user, tmp_path):
    open_scans(user, tmp_path, 1)
    import_mask(user, tmp_path, 3)
    user.click_row(user.window.correction_panel.classes.list, 0)
    erase_centre(user)
    assert count_voxels(user) == 4 * 20 * 20
    assert "To erase 'Label 3'" in user.window.central_widget.message.text()


def test_the_eraser_acts_on_imported_regions_and_reports_a_miss(user, tmp_path):
    write_pyramid(slide_path := tmp_path / "a.tif", generate_tissue((256, 256), 0)[0], MPP)
    ring = [[20, 20], [220, 20], [220, 220], [20, 220], [20, 20]]
    feature = {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {"objectType": "annotation", "classification": {"name": "Gland"}},
    }
    (geojson_path := tmp_path / "a.geojson").write_text(json.dumps([feature]))
    user.open_paths(slide_path, geojson_path)
    user.press_keys("E")
    user.drag_mouse(user.view.canvas, (100, 100))
    (shape,) = user.editor.annotation.shapes.list_shapes()
    assert shape.geometry.area < 200 * 200
    user.press_keys("1")
    user.drag_mouse(user.view.canvas, (150, 150))
    assert "acts on unlocked nuclei" in user.window.central_widget.message.text()
