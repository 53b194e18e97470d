"""A volume model with several structures gives the same result in each front end."""

import csv

import nibabel
import numpy as np
import pytest

import delineo as delineo_api
from phantoms import write_nifti
from tiny_models import LESION_TASK, make_lesion_scan, make_scan_grid, make_tiny_card

onnx = pytest.importorskip("onnx")

STRUCTURES = [
    {"name": "Spleen", "value": 1},
    {"name": "Liver", "value": 5},
    {"name": "Liver tumour", "value": 9, "kind": "lesion", "parent": "Liver"},
]


@pytest.fixture
def scan_path(isolated_home, tmp_path):
    """Also installs 'organs', which thresholds the body as the liver and its bright ball."""
    card = make_tiny_card("student", LESION_TASK | {"structures": STRUCTURES}, name="organs")
    weights = np.zeros((3, 3, 1, 1), np.float32)
    weights[1:, 1] = 10
    tensors = {"weights": weights, "biases": np.float32([-8, 2.5, -12])}
    image, logits = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 3, "h", "w"])
        for name in ("image", "logits")
    )
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Conv", ["image", *tensors], ["logits"])],
        "organs",
        [image],
        [logits],
        [onnx.numpy_helper.from_array(array, name) for name, array in tensors.items()],
    )
    directory = isolated_home / "models" / "organs"
    directory.mkdir(parents=True)
    (directory / "card.json").write_text(card.model_dump_json())
    opsets = [onnx.helper.make_opsetid("", 18)]
    onnx.save(
        onnx.helper.make_model_gen_version(graph, opset_imports=opsets), directory / "model.onnx"
    )
    path = tmp_path / "scans" / "scan.nii.gz"
    path.parent.mkdir()
    write_nifti(path, make_lesion_scan(0)[0], make_scan_grid())
    return path


def read_label_map(path):
    return np.asarray(nibabel.load(path).dataobj).T


def test_segment_batch_and_the_api_write_the_same_label_values(delineo, scan_path, tmp_path):
    output_path = tmp_path / "labels.nii.gz"
    result = delineo("segment", scan_path, "-m", "organs", "--out", output_path, "--json").json
    label_map = read_label_map(output_path)
    assert np.unique(label_map).tolist() == [0, 5, 9]
    assert np.array_equal(label_map == 9, make_lesion_scan(0)[1])
    voxel_ml = 0.016
    assert result["volume_ml"] is None
    assert result["volumes_ml"] == pytest.approx(
        {
            "Spleen": 0,
            "Liver": np.count_nonzero(label_map) * voxel_ml,
            "Liver tumour": np.count_nonzero(label_map == 9) * voxel_ml,
        }
    )

    outlines = delineo_api.segment(delineo_api.open(scan_path), "organs")
    layers = [layer.to_array() for layer in outlines.layers()]
    assert np.array_equal(np.max(layers, axis=0), label_map)

    arguments = "batch", scan_path.parent, "-m", "organs", "--project", tmp_path / "cohort"
    (case,) = delineo(*arguments, "--out", tmp_path / "results", "--json").json["cases"]
    assert np.array_equal(read_label_map(case["output"]), label_map)
    assert case["volumes_ml"] == pytest.approx(result["volumes_ml"])
    (row,) = csv.DictReader((tmp_path / "results/summary.csv").read_text("utf-8-sig").splitlines())
    assert float(row["volume_ml Liver"]) == pytest.approx(result["volumes_ml"]["Liver"], abs=0.01)
    assert delineo(*arguments, "--json").json["cases"][0]["status"] == "already done"


def test_the_window_stores_each_structure_and_activates_the_lesion(user, scan_path):
    user.open_paths(scan_path)
    panel = user.window.segment_panel
    for index in range(panel.model_combo.count()):
        panel.model_combo.setCurrentIndex(index)
        if panel.model.card.name == "organs":
            panel.model_combo.activated.emit(index)
            break
    user.press_keys("R")
    values = {each.name: each.value for each in user.editor.annotation.read_segments()}
    assert values == {"Liver": 5, "Liver tumour": 9}
    assert user.editor.label_class.name == "Liver tumour"
    user.press_keys("Ctrl+Z")
    assert user.editor.annotation.read_segments() == []
