"""--mpp lasts for its command. A stored calibration applies to all commands, and is reversible."""

import pytest

from delineo_engine.io.images.opening import open_image
from delineo_engine.io.images.synthetic_slide import MPP, write_pyramid
from delineo_engine.services.projects import find_annotation, open_project


@pytest.fixture
def small_slide(tissue, tmp_path):
    write_pyramid(tmp_path / "a.tif", tissue[0][200:400, 300:500].copy(), MPP)
    return tmp_path / "a.tif"


def get_stored_scale(path):
    with open_project(None) as project:
        return find_annotation(project, open_image(path))[1].slide.mpp_xy[0]


def test_an_override_is_not_stored(delineo, small_slide, tmp_path):
    command = "segment", small_slide, "-m", "nuclei", "-o", tmp_path / "a.geojson", "--mpp", 0.25
    assert delineo(*command).exit_code == 0
    plain, stated, overridden = (
        delineo("measure", small_slide, "--json", *option).json
        for option in ([], ["--mpp", MPP], ["--mpp", 0.25])
    )
    assert plain == stated != overridden
    assert delineo("batch", small_slide, "-m", "nuclei", "--mpp", 0.3).exit_code == 0
    assert get_stored_scale(small_slide) == pytest.approx(MPP)


def test_a_calibration_applies_everywhere_until_it_is_reset(delineo, small_slide, tmp_path):
    segment = "segment", small_slide, "-m", "nuclei", "--overwrite", "--json", "-o"
    delineo(*segment, tmp_path / "expected.geojson", "--mpp", 0.35, "--no-keep")
    assert delineo("calibrate", small_slide, "--mpp", 0.35).exit_code == 0
    (warning,) = delineo(*segment, tmp_path / "actual.geojson").json["warnings"]
    assert "set for this case, 0.35 microns" in warning
    expected, actual = (tmp_path / f"{name}.geojson" for name in ("expected", "actual"))
    assert actual.read_bytes() == expected.read_bytes()
    assert warning in delineo("measure", small_slide, "--json").json["warnings"]
    assert warning not in delineo("measure", small_slide, "--json", "--mpp", 1).json["warnings"]
    (row,) = delineo("batch", small_slide, "-m", "nuclei", "--json").json["cases"]
    assert (row["status"], row["warnings"]) == ("already done", warning)
    assert delineo("calibrate", small_slide, "--reset").exit_code == 0
    assert get_stored_scale(small_slide) == pytest.approx(MPP)


def test_calibrate_rejects_invalid_arguments(delineo, small_slide):
    assert "either" in delineo("calibrate", small_slide).error_message
    assert "not plausible" in delineo("calibrate", small_slide, "--mpp", 500).error_message
    with open_project(None) as project:
        assert project.list_cases() == []
