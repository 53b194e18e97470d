"""The cursor readout, the verdict message and the area labels describe the current state."""

import pytest

from delineo_engine.reports.slide_sections import build_slide_sections
from delineo_engine.services.measurement_views import SlideOverviewBuilder
from phantoms import make_geometry, make_noise, write_nifti


@pytest.fixture
def scan_paths(tmp_path):
    paths = [tmp_path / f"{index}.nii" for index in range(3)]
    for seed, path in enumerate(paths):
        write_nifti(path, make_noise((4, 20, 20), seed), make_geometry(4))
    return paths


def test_opening_another_case_clears_the_cursor_readout(user, slide_path, scan_paths):
    user.open_paths(slide_path)
    user.drag_mouse(user.view.canvas, (100, 100))
    assert user.window.status_bar.readout.text().startswith("x ")
    user.open_paths(scan_paths[0])
    assert user.window.status_bar.readout.text() == ""


def test_a_verdict_on_the_last_case_counts_earlier_cases_without_one(user, scan_paths, monkeypatch):
    user.open_paths(*scan_paths)
    messages = []
    monkeypatch.setattr(user.window.central_widget, "show_message", messages.append)
    user.press_keys("PgDown", "PgDown", "Ctrl+F")
    assert messages[-1].endswith("That was the last case. 2 earlier cases are not reviewed.")
    user.press_keys("PgUp", "Ctrl+F", "Ctrl+R")
    assert messages[-1].endswith("That was the last case. 1 earlier case is not reviewed.")
    user.press_keys("PgUp", "PgUp", "Ctrl+F", "PgDown", "Ctrl+F")
    assert messages[-1].endswith("That was the last case.")


def test_region_areas_are_labelled_as_including_glass(user, slide_path):

    user.open_paths(slide_path)
    user.press_keys("2", "P")
    user.drag_mouse(user.view.canvas, (50, 50), (400, 50), (400, 300), (50, 300), (50, 70))
    builder = SlideOverviewBuilder(user.editor.annotation)
    overview = builder.build_overview()
    builder.close()
    assert overview.text.startswith("Tumour: ")
    assert overview.text.endswith(" mm², including any glass.")
    sections = build_slide_sections(user.editor.annotation, overview.result.measures, None)
    assert "Area is of the whole outline, with any glass and lumina." in sections[0].notes
