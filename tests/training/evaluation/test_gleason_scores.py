import csv

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import cohen_kappa_score

from delineo_engine.io.tables import read_table
from delineo_engine.models.card import ClassesTask
from delineo_engine.models.registry import load_model
from delineo_training.datasets.examples import find_examples
from delineo_training.datasets.image_labels import read_classes
from delineo_training.datasets.images import open_example_slide
from delineo_training.evaluation.gleason_scores import CASE_ONLY, compute_agreement
from delineo_training.recipe import load_recipe
from shared_data import DATA, needs_shared
from tiny_models import GLEASON_TASK

COLOURS = np.uint8(
    [[230, 180, 200], [0] * 3, [0] * 3, [200, 90, 160], [120, 60, 170], [60, 20, 80]]
)
SCORES = [(3, 4), (4, 3), (5, 4), (3, 3), (0, 0), (4, 5)] * 2


def write_cores(directory):
    """Six raters: the last calls all tumour 5, and each of the others skips some cores."""
    for core, (primary, secondary) in enumerate(SCORES):
        name = f"slide{core:03}_core001"
        truth = np.repeat(np.uint8([0, primary, secondary]), [12, 24, 12])[None].repeat(48, 0)
        files = {f"Train Imgs/{name}.jpg": COLOURS[truth]}
        for rater in {1, 2, 3, 4, 5, 6} - {core % 5 + 1}:
            drawn = np.where(truth, 5, 1) if rater == 6 else np.roll(truth, rater % 3 - 1, 1)
            files[f"Maps{rater}_T/{name}_classimg_nonconvex.png"] = drawn.astype(np.uint8)
        for path, pixels in files.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(directory / path)


def test_train_command_computes_core_scores_and_kappa_from_six_raters(command, tmp_path):
    write_cores(tmp_path / "data")
    small = {
        "card.network": '{architecture="pspnet", encoder="test_resnet", width=8}',
        "card.task.short_side_px": 48,
        "schedule.crop_px": 32,
        "schedule.learning_rate": 0.05,
        "schedule.pretrained": "false",
    }
    settings = [part for key, value in small.items() for part in ("--set", f"{key}={value}")]
    directories = "--data", tmp_path / "data", "--out", tmp_path / "run"
    result = command("train", "paper-pspnet", *directories, "--folds", 2, "--steps", 60, *settings)
    rows = read_table(tmp_path / "run/core-scores.csv", "id")
    patterns = np.array([[int(row[name]) for name in CASE_ONLY] for row in rows])
    assert list(map(tuple, patterns[:, :2])) == SCORES
    true, predicted = patterns[:, :2].sum(1), patterns[:, 2:].sum(1)
    scores = result["scores"]["2-fold cross-validation"]
    for name, weights in (("score_kappa", None), ("score_quadratic_kappa", "quadratic")):
        expected = cohen_kappa_score(true, predicted, labels=[0, 6, 7, 8, 9, 10], weights=weights)
        assert scores[name] == pytest.approx(expected, abs=1e-4)
    assert scores["score_accuracy"] > scores["commonest_score_accuracy"] == round(4 / 12, 4)
    core = tmp_path / "data/Train Imgs/slide000_core001.jpg"
    mask = tmp_path / "mask.png"
    assert command("segment", core, "-m", tmp_path / "run", "--out", mask)["regions"]
    assert command("grade", mask, "--specimen", "tma")["primary"] == 3


@needs_shared
def test_pathologist_agreement_matches_published_value():
    with (DATA / "prostate/arvaniti-grades/core_grades.csv").open() as file:
        rows = list(csv.reader(file))[1:]
    cases = [dict(zip(CASE_ONLY, map(int, row[-4:]), strict=True)) for row in rows]
    assert compute_agreement(cases)["score_quadratic_kappa"] == pytest.approx(0.7108, abs=1e-4)


@needs_shared
def test_labelled_patches_are_split_by_core_with_every_class_on_each_side():
    examples = find_examples(DATA, load_recipe("gleason-demo").data[0], by_class=True)
    assert len({(e.patient, e.split) for e in examples}) == len({e.patient for e in examples}) == 28
    assert len({(e.split, e.whole_value) for e in examples}) == 3 * 4
    five = next(example for example in examples if example.whole_value == 5)
    assert (read_classes(five, open_example_slide(five), ClassesTask(**GLEASON_TASK)) == 3).all()


@needs_shared
def test_demo_model_matches_card_scores_and_exceeds_the_baseline(command):
    data = "--data", DATA / "prostate/arvaniti-patches", "--set", "test_share=0.3"
    mean = command("evaluate", "-m", "gleason-demo", *data)["mean"]
    stated = load_model("gleason-demo").card.scores["test: arvaniti-patches"]
    assert {name: mean[name] for name in stated} == pytest.approx(stated, abs=0.03)
    assert mean["score_accuracy"] > mean["commonest_score_accuracy"] + 0.3
