import cv2
import numpy as np
import pytest
from shapely import Point

from delineo_engine.editing import slide_nuclei_edits
from delineo_engine.io.images.synthetic_slide import write_pyramid


def test_the_wand_keeps_an_outlined_nucleus_that_it_touches(user, tmp_path):
    rgb = np.full((400, 400, 3), (225, 170, 205), np.uint8)
    for x in (180, 210):
        cv2.circle(rgb, (x, 200), 17, (80, 50, 130), -1)
    write_pyramid(tmp_path / "pair.tif", rgb, 0.25)
    user.open_paths(tmp_path / "pair.tif")
    annotation = user.editor.annotation
    slide_nuclei_edits.add_nucleus(
        annotation, Point(180.5, 200.5).buffer(16), user.editor.label_class.id
    )
    (existing,) = annotation.nuclei.query_bounds(annotation.slide.bounds).to_geometries()
    user.press_keys("W")
    user.drag_mouse(user.view.canvas, (212, 200))
    added, retained = sorted(
        annotation.nuclei.query_bounds(annotation.slide.bounds).to_geometries(), key=existing.equals
    )
    assert retained.equals(existing)
    assert added.centroid.x == pytest.approx(211, abs=2) and added.bounds[0] > 188
    user.drag_mouse(user.view.canvas, (178, 200))
    assert "already outlined" in user.pop_error()
    assert len(annotation.nuclei.query_bounds(annotation.slide.bounds)) == 2
