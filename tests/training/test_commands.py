"""train, distill and evaluate from the command line, on generated data."""

import csv
import json
import subprocess
import sys
from xml.etree import ElementTree

import nibabel
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.models.inference.volume import threshold_logits
from delineo_engine.models.registry import load_model
from delineo_engine.models.runners.runner import Runner
from delineo_training.datasets.examples import find_examples
from delineo_training.evaluation.predictions import predict_case, predict_volume_logits
from delineo_training.evaluation.report import PREDICTION_RGB, TRUTH_RGB
from delineo_training.recipe import DataSet
from phantoms import write_nifti
from shared_data import DATA, needs_shared
from tiny_models import (
    GLEASON_TASK,
    NUCLEI_TASK,
    REGION_TASK,
    make_lesion_scan,
    make_recipe_table,
    make_scan_grid,
    write_gleason,
    write_scans,
    write_tiny_model,
    write_tissue,
)


@pytest.fixture
def train(command, recipe_file, tmp_path):
    def run(table, data, *more, out="model", verb="train", **options):
        return command(
            verb, recipe_file(table), "--data", data, "--out", tmp_path / out, *more, **options
        )

    return run


def test_train_evaluate_and_distil_a_lesion_model(train, command, scans, tmp_path):
    scores = train(make_recipe_table(), scans, "--steps", 60)["scores"]
    assert scores["test: scans"]["dice"] > 0.8
    assert scores["validation with CRF"]["dice"] >= scores["validation"]["dice"]
    evaluation = [
        "evaluate",
        "--model",
        tmp_path / "model",
        "--data",
        scans,
        "--out",
        tmp_path / "report",
    ]
    result = command(*evaluation)
    assert result["mean"]["dice"] == scores["test: scans"]["dice"]
    assert list(result["cases"]) == ["s5", "s6"]
    low, high = result["intervals"]["iou"]
    assert low <= result["mean"]["iou"] <= high
    assert result["mean"]["mean_surface_distance_mm"] < 2
    assert result["cost"]["flops"] > result["cost"]["parameters"] > 1000
    rows = list(csv.DictReader((tmp_path / "report/cases.csv").read_text().splitlines()))
    assert min(rows, key=lambda row: row["dice"])["overlay"] == "worst-1.png"
    colours = {colour for _, colour in Image.open(tmp_path / "report/worst-1.png").getcolors(999)}
    assert {PREDICTION_RGB, TRUTH_RGB} <= colours
    for name in ("loss", "roc", "precision-recall"):
        assert ElementTree.parse(tmp_path / f"report/{name}.svg").find("{*}polyline") is not None
    assert "--overwrite" in command(*evaluation, fails=True)

    teacher = "--teacher", tmp_path / "model"
    student = train(
        make_recipe_table("student"), scans, *teacher, "--steps", 200, out="student", verb="distill"
    )
    assert student["scores"]["test: scans"]["dice"] > 0.7
    assert (tmp_path / "student/model.onnx").is_file()
    assert command("models", "add", tmp_path / "student")["name"] == "tiny"
    assert "tiny" in [card["name"] for card in command("models")["models"]]


def test_nuclei_model_is_scored_by_instance_whole_or_in_patches(train, command, tmp_path):
    data = write_tissue(tmp_path / "tissue")
    table = make_recipe_table(task=NUCLEI_TASK | {"denoise": True}, data={"screen": True})
    scores = train(table, data, "--steps", 80)["scores"]["test: tissue"]
    assert min(scores["dice"], scores["pq"], scores["aji"]) > 0.6
    patches = command(
        "evaluate",
        "-m",
        tmp_path / "model",
        "--data",
        data,
        "--set",
        "patch_px=64",
        "-o",
        tmp_path / "r",
    )
    assert patches["mean"]["cases"] == 8
    assert patches["mean"]["dice"] == pytest.approx(scores["dice"], abs=0.1)


def test_gleason_2019_is_cross_validated_and_scored_by_pattern(train, command, tmp_path):
    write_gleason(tmp_path / "cores", core_count=6)
    table = make_recipe_table(task=GLEASON_TASK, augmentation={"pipeline": "resize-mirror"})
    result = train(table, tmp_path / "cores", "--steps", 50, "--folds", 2)
    assert [fold["cases"] for fold in result["trials"][0]["folds"]] == [3, 3]
    assert result["scores"]["2-fold cross-validation"]["dice"] > 0.8
    options = (
        "--data",
        tmp_path / "cores",
        "--split",
        "val",
        "--crf",
        "--rotations",
        "-o",
        tmp_path / "r",
    )
    mean = command("evaluate", "-m", tmp_path / "model", *options)["mean"]
    expected_keys = (
        "quadratic_kappa",
        "macro_f1",
        "micro_f1",
        "dice 4",
        "pattern_3_v_4_and_5 accuracy",
    )
    assert min(mean[name] for name in (*expected_keys, "benign_v_malignant recall")) > 0.8


def test_grid_search_keeps_the_best_on_validation_and_tests_only_that(train, scans, tmp_path):
    table = make_recipe_table(grid={"schedule.learning_rate": [1e-7, 0.02]})
    assert train(table, scans, "--steps", 30)["chosen"] == {"schedule.learning_rate": 0.02}
    best, trial = (tmp_path / "model" / name for name in (".", "trial-2"))
    assert (best / "model.safetensors").read_bytes() == (trial / "model.safetensors").read_bytes()
    tested = [
        "test: scans" in json.loads((f / "card.json").read_text())["scores"] for f in (best, trial)
    ]
    assert tested == [True, False]


def test_region_model_requires_a_box_and_segments_only_inside_it(train, command, scans, tmp_path):
    assert (
        train(make_recipe_table(task=REGION_TASK), scans, "--steps", 60)["scores"]["test: scans"][
            "dice"
        ]
        > 0.75
    )
    voxels, mask = make_lesion_scan(20)
    padding = [(5, 3), (40, 10), (7, 0)]
    image = write_nifti(
        tmp_path / "scan.nii.gz", np.pad(np.tile(voxels, 2), padding), make_scan_grid(16)
    )
    segment = "segment", image, "-m", tmp_path / "model", "--out", tmp_path / "mask.nii.gz"
    assert "--region" in command(*segment, fails=True)
    command(*segment, "--region", "11,44,5,35,68,13", "--rotations")
    predicted_mask = np.asarray(nibabel.load(tmp_path / "mask.nii.gz").dataobj).T > 0
    assert compute_dice(predicted_mask, np.pad(np.dstack([mask, ~mask & mask]), padding)) > 0.8
    assert command(*segment, "--region", "all", "--overwrite")["volume_ml"] >= 0


@needs_shared
def test_region_model_is_calibrated_on_the_box_that_it_is_scored_in():
    model = load_model("sarcoma-mri")
    example = find_examples(DATA / "mri/sarcoma_t1", DataSet(region_margin=0.1))[0]
    runner = Runner(model, "cpu")
    prediction, case = (
        predict_volume_logits(example, model.card, runner),
        predict_case(example, model.card, runner),
    )
    (signed,) = threshold_logits(prediction.logits, model.card.structures, model.card.task)
    _, mask = prediction.grid.to_source(signed)
    assert prediction.truth.size < case.truth.size
    assert mask.sum() == case.prediction.sum() > 0


def test_onnx_model_is_evaluated_without_torch(scans, tmp_path):
    model = write_tiny_model(tmp_path / "m", "student")
    script = "import sys; sys.modules['torch'] = None; from delineo_app.cli import main; main()"
    arguments = ["evaluate", "-m", model.directory, "--data", scans, "--json", "-o", tmp_path / "r"]
    result = json.loads(subprocess.check_output([sys.executable, "-c", script, *arguments]))
    assert (result["mean"]["cases"], result["cost"]) == (2, None)


def test_invalid_requests_print_one_error_line_and_write_nothing(train, command, scans, tmp_path):
    assert "no labelled images" in train(make_recipe_table(), tmp_path / "absent", fails=True)
    assert "'val' split" in train(
        make_recipe_table(), write_scans(tmp_path / "one", ["train"]), fails=True
    )
    assert "no device" in train(make_recipe_table(), scans, "--device", "tpu", fails=True)
    assert "not an image" in train(make_recipe_table(task=NUCLEI_TASK), scans, fails=True)
    assert not (tmp_path / "model").exists()
    model = write_tiny_model(tmp_path / "model")
    assert "holds a model already" in train(make_recipe_table(), scans, fails=True)
    assert "--split all" in command(
        "evaluate", "-m", model.directory, "--data", tmp_path / "one", fails=True
    )


def test_training_from_initial_model_inherits_weights_and_licence_terms(train, scans, tmp_path):
    start = write_tiny_model(tmp_path / "start", name="first", licence="Research only").directory
    table = make_recipe_table(schedule={"learning_rate": 1e-9, "seed": 7, "steps": 1})
    train(table, scans, "--start-from", start, "--no-test")
    before, after = (load_file(f / "model.safetensors") for f in (start, tmp_path / "model"))
    assert all(np.allclose(after[k], before[k], atol=1e-3) for k in before if before[k].ndim > 1)
    card = json.loads((tmp_path / "model/card.json").read_text())
    assert "Started from first" in card["training_data"]
    assert "Research only" in card["licence"]
    assert "another recipe" in train(table, scans, fails=True)
    other = make_recipe_table("segnet")
    assert "not that of" in train(other, scans, "--start-from", start, out="other", fails=True)
