"""Commands that take their labels from a file use the pixel size that the project stores."""

import pytest
import shapely

import delineo as api
from delineo_engine.core.directories import get_default_project_directory
from delineo_engine.storage.connection import DATABASE_FILE


@pytest.fixture
def paths(slide_path, tmp_path):
    shapes = [(shapely.box(100, 100, 300, 200), "Gleason 4")]
    api.outlines_from_shapes(shapes, api.open(slide_path)).save(tmp_path / "mask.geojson")
    return slide_path, tmp_path / "mask.geojson"


@pytest.mark.parametrize("is_default_project", [True, False])
def test_measure_uses_the_stored_pixel_size(delineo, paths, tmp_path, is_default_project):
    project = () if is_default_project else ("--project", tmp_path / "project")
    assert delineo("calibrate", paths[0], "--mpp", "2", *project).exit_code == 0
    result = delineo("measure", *paths, *project, "--json").json
    assert result["objects"][0]["area_um2"] == 80_000
    assert "2 microns, is used in place of the file's" in result["warnings"][0]
    overridden = delineo("measure", *paths, *project, "--mpp", "1", "--json").json
    assert overridden["objects"][0]["area_um2"] == 20_000


def test_other_commands_use_the_stored_pixel_size(delineo, paths, tmp_path):
    slide_path, mask_path = paths

    def run_commands(name, *options):
        delineo("report", *paths, "-o", tmp_path / f"{name}_report.csv", *options)
        delineo("features", *paths, "-o", tmp_path / f"{name}_features.csv", *options)
        arguments = mask_path, "--image", slide_path, *options
        delineo("convert", *arguments, "-o", tmp_path / f"{name}_labels.tif")
        report_rows = (tmp_path / f"{name}_report.csv").read_text(encoding="utf-8").splitlines()
        return (
            [row.split(",")[:9] for row in report_rows],
            (tmp_path / f"{name}_features.csv").read_bytes(),
            api.open(tmp_path / f"{name}_labels.tif").spacing,
            delineo("grade", *arguments, "--specimen", "biopsy", "--json").json["cores"],
        )

    uncalibrated, expected = run_commands("file"), run_commands("given", "--mpp", "2")
    assert all(a != b for a, b in zip(uncalibrated, expected, strict=True))
    delineo("calibrate", slide_path, "--mpp", "2")
    assert run_commands("stored") == expected


def test_a_missing_default_project_is_not_created(delineo, paths, tmp_path):
    assert delineo("measure", *paths, "--json").json["warnings"] == []
    assert not get_default_project_directory().exists()
    assert delineo("measure", *paths, "--project", tmp_path / "absent").error_message


def test_an_unreadable_default_project_gives_a_warning(delineo, paths):
    get_default_project_directory().mkdir(parents=True)
    (get_default_project_directory() / DATABASE_FILE).write_bytes(b"not a database" * 100)
    (warning,) = delineo("measure", *paths, "--json").json["warnings"]
    assert "default project is not applied" in warning
