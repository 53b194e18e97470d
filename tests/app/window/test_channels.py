import json

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QColor
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QColorDialog


def get_centre_colour(user):
    pixels = user.view.canvas.rendered_image
    return pixels[pixels.shape[0] // 2, pixels.shape[1] // 2].tolist()


def test_channel_visibility_colour_and_limits_persist_after_restart(user, tmp_path, monkeypatch):
    planes = np.zeros((2, 300, 400), np.uint16)
    planes[0, 100:200], planes[1, :, 150:250] = 1000, 3000
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "CD8"]}}
    metadata |= {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(tmp_path / "a.ome.tif", planes, metadata=metadata)
    user.open_paths(tmp_path / "a.ome.tif")
    bar = user.view.channel_bar
    assert get_centre_colour(user) == [0, 255, 255]
    checkbox = bar.channel_list.visualItemRect(bar.channel_list.item(0)).topLeft() + QPoint(9, 9)
    QTest.mouseClick(bar.channel_list.viewport(), Qt.MouseButton.LeftButton, pos=checkbox)
    user.click_row(bar.channel_list, 1)
    assert get_centre_colour(user) == [0, 255, 0]
    monkeypatch.setattr(QColorDialog, "getColor", lambda *_: QColor("#ff0000"))
    bar.colour_button.click()
    bar.limit_boxes[1].setValue(15_000)
    user.wait_until_idle()
    assert get_centre_colour(user) == [51, 0, 0]
    user.restart_window()
    assert get_centre_colour(user) == [51, 0, 0]
    user.click_row(user.view.channel_bar.channel_list, 1)
    user.view.channel_bar.auto_button.click()
    user.wait_until_idle()
    assert get_centre_colour(user) == [255, 0, 0]


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_grey_image_is_annotated_and_exported(user, delineo, tmp_path, dtype):
    ramp = np.tile(np.linspace(0, np.iinfo(dtype).max, 400), (300, 1)).astype(dtype)
    Image.fromarray(ramp).save(path := tmp_path / "radiograph.png")
    user.open_paths(path)
    assert get_centre_colour(user) == pytest.approx([128] * 3, abs=2)
    user.view.channel_bar.sliders[1].setValue(500)
    user.wait_until_idle()
    assert get_centre_colour(user) == pytest.approx([255] * 3, abs=2)
    user.window.session.set_pixel_size(140)
    user.wait_until_idle()
    user.press_keys("P")
    user.drag_mouse(user.view.canvas, (50, 50), (250, 50), (250, 150), (50, 150))
    user.press_keys("Return")
    for name in ("a.geojson", "mask.png"):
        delineo("export", path, "--project", user.directory, "--out", tmp_path / name)
    (feature,) = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert shapely.geometry.shape(feature["geometry"]).area == pytest.approx(20_000, rel=0.02)
    assert np.asarray(Image.open(tmp_path / "mask.png"))[55:145, 55:245].all()


def test_the_scan_opens_and_its_overview_is_listed(user, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for name, side in (("macro", 50), ("scan", 300)):
            writer.write(np.full((side, side, 3), 200, np.uint8), metadata={"Name": name})
    user.open_paths(tmp_path / "a.ome.tif")
    assert user.editor.image.size_wh == (300, 300)
    assert not user.view.channel_bar.isVisible()
    assert len(user.window.session.project.list_cases()) == 2
