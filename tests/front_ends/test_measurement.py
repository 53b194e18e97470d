"""Every front end gives the same measurements, report, grade and exchanged file."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import shapely

import delineo
from annotation_snapshots import snapshot_file
from delineo_engine.core.provenance import ModelReference, Provenance
from phantoms import SHAPE, make_geometry, make_noise, write_dicom_series


@pytest.fixture
def slide_case(small_slide_path, tmp_path):
    shapes = [
        (shapely.box(20, 20, 200, 300), "Gleason 3"),
        (shapely.box(210, 20, 300, 300), "Gleason 4"),
    ]
    mask_path = tmp_path / "regions.geojson"
    delineo.outlines_from_shapes(shapes, delineo.open(small_slide_path)).save(mask_path)
    return small_slide_path, mask_path


@pytest.fixture
def volume_case(tmp_path):
    write_dicom_series(tmp_path / "ct", make_noise(), make_geometry())
    labels = np.zeros(SHAPE, np.uint8)
    labels[:2, 2:9, 2:9], labels[4:, 2:9, 3:8] = 1, 2
    names = {1: "Tumour", 2: "Cyst"}
    outlines = delineo.outlines_from_array(labels, delineo.open(tmp_path / "ct"), names=names)
    provenance = Provenance.from_model(ModelReference("some-model", "1"))
    segments = [replace(each, provenance=provenance) for each in outlines.segments]
    replace(outlines, segments=segments).save(tmp_path / "mask.seg.nrrd")
    return tmp_path / "ct", tmp_path / "mask.seg.nrrd"


@pytest.fixture(params=["slide_case", "volume_case"])
def case_paths(request):
    return request.getfixturevalue(request.param)


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def import_in_window(front_ends, image_path, mask_path):
    front_ends.user.open_paths(image_path, mask_path)
    return front_ends.user


def save_in_window(user, keys, path):
    user.answer_dialog(path)
    user.press_keys(keys)
    return path


def measure_with_command(front_ends, image_path, mask_path):
    result = front_ends.run_command("measure", image_path, mask_path)
    return result["objects"], result["warnings"]


def measure_in_project(front_ends, image_path, mask_path):
    user = import_in_window(front_ends, image_path, mask_path)
    result = front_ends.run_command("measure", image_path, "--project", user.directory)
    return result["objects"], result["warnings"]


def measure_in_napari(front_ends, image_path, mask_path):
    panel = front_ends.create_panel("measure")
    front_ends.viewer.open(image_path, plugin="delineo")
    for data, settings, layer_type in build_layers(front_ends, image_path, mask_path):
        getattr(front_ends.viewer, f"add_{layer_type}")(data, **settings)
    panel.image.reset_choices()
    panel.outlines.reset_choices()
    front_ends.run_panel(panel)
    return panel.measurements.objects, list(panel.measurements.warnings)


def build_layers(front_ends, image_path, mask_path):
    from delineo_plugins.napari_plugin import image_layers, to_layers

    layer = front_ends.viewer.layers[0]
    outlines = delineo.load(mask_path, image_layers.layer_to_image(layer))
    return to_layers.build_outline_layers(outlines, "mask", to_layers.get_layer_transform(layer))


@pytest.mark.parametrize("measure", [measure_with_command, measure_in_project, measure_in_napari])
def test_measurements_match_api(front_ends, case_paths, measure):
    image_path, mask_path = case_paths
    expected = delineo.measure(delineo.load(mask_path, delineo.open(image_path)))
    assert len(expected.objects) == 2
    assert measure(front_ends, *case_paths) == (expected.objects, list(expected.warnings))


def test_window_and_command_write_the_same_report(front_ends, case_paths, tmp_path):
    user = import_in_window(front_ends, *case_paths)
    expected = read_rows(save_in_window(user, "Ctrl+P", tmp_path / "window.csv"))
    assert len(expected) >= 2
    front_ends.run_command("report", *case_paths, "-o", tmp_path / "file.csv")
    arguments = case_paths[0], "--project", user.directory, "-o", tmp_path / "project.csv"
    front_ends.run_command("report", *arguments)
    assert read_rows(tmp_path / "file.csv") == read_rows(tmp_path / "project.csv") == expected


def test_import_export_and_conversion_match(front_ends, case_paths, tmp_path):
    image_path, mask_path = case_paths
    suffix = ".xml" if mask_path.suffix == ".geojson" else ".dcm"
    paths = {name: tmp_path / f"{name}{suffix}" for name in ("api", "window", "export", "convert")}
    delineo.load(mask_path, delineo.open(image_path)).save(paths["api"])
    user = import_in_window(front_ends, *case_paths)
    save_in_window(user, "Ctrl+E", paths["window"])
    front_ends.run_command("export", image_path, "--project", user.directory, "-o", paths["export"])
    result = front_ends.run_command(
        "convert", mask_path, "--image", image_path, "-o", paths["convert"]
    )
    assert result["files"] == [result["out"]] == [str(paths["convert"])]
    expected = snapshot_file(mask_path, image_path)
    snapshots = {name: snapshot_file(path, image_path) for name, path in paths.items()}
    assert snapshots == dict.fromkeys(paths, expected)


def test_window_and_command_give_the_same_grade(front_ends, slide_case):
    image_path, mask_path = slide_case
    user = import_in_window(front_ends, *slide_case)
    panel = user.window.gleason_panel
    user.window.show_tab("Measure")
    panel.specimen.activated.emit(1)
    user.qtbot.waitUntil(lambda: panel.grading is not None, timeout=60_000)
    result = front_ends.run_command(
        "grade", mask_path, "--image", image_path, "--specimen", "biopsy"
    )
    (core,) = panel.grading.cores
    assert str(core.score) == "3+4=7"
    assert result["cores"] == [json.loads(json.dumps(core.to_dict()))]
