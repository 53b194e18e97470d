"""Models that type nuclei, and the radiomics paper's three stages."""

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import f1_score

from delineo_engine.algorithms.metrics.classification import compute_confusion_matrix
from delineo_engine.algorithms.texture import FEATURE_NAMES
from delineo_engine.core.errors import DelineoError
from delineo_engine.models.registry import load_model
from delineo_training.datasets.patches import Patches
from delineo_training.datasets.type_labels import TypeTable
from delineo_training.evaluation.scoring import average_scores
from delineo_training.nucleus_types import radiomics_study
from delineo_training.nucleus_types.recipes import RadiomicsRecipe, TypesRecipe, load_type_recipe
from delineo_training.nucleus_types.retrieval import retrieve_patches, select_lasso_columns
from delineo_training.recipe import load_recipe
from shared_data import DATA, needs_shared
from tiny_models import write_tissue


@needs_shared
def test_bundled_model_meets_its_target_and_matches_card_scores(delineo):
    data = DATA / "nuclei/consep"
    scores = delineo("evaluate", "--model", "nuclei-types", "--data", data, "--json").json["mean"]
    model = load_model("nuclei-types")
    assert scores["type_accuracy"] >= 0.75
    for name in ("type_accuracy", *(f"f1 {each.name}" for each in model.classifier.types)):
        assert scores[name] == pytest.approx(model.card.scores["test: consep"][name], abs=0.005)


def test_type_scores_are_pooled_over_nuclei_and_not_averaged_over_images():
    rng = np.random.default_rng(0)
    images = [rng.integers(3, size=(2, count)) for count in (0, 1, 5, 200)]
    scores = average_scores(
        [
            TypeTable([*"abc"], compute_confusion_matrix(*each, 3)).compute_scores()
            for each in images
        ]
    )
    predicted, truth = np.hstack(images)
    assert scores["type_accuracy"] == pytest.approx((predicted == truth).mean(), abs=1e-4)
    expected = f1_score(truth, predicted, average=None)
    assert [scores[f"f1 {name}"] for name in "abc"] == pytest.approx(expected, abs=1e-4)


def test_typing_model_is_trained_added_and_scored(delineo, tmp_path):
    data = write_tissue(tmp_path / "data", ("train",) * 4 + ("test",))
    settings = ["data.folder=.", "name=mine", "types={Up=7,Down=9}", "hidden=0", "folds=2"]
    options = [part for each in (*settings, "restains=1") for part in ("--set", each)]
    command = "train-types", "nuclei-types", "--data", data, "--out", tmp_path / "mine", *options
    assert "gives no types" in delineo(*command).error_message
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
    (data / "classes").mkdir()
    for path in (data / "instances").iterdir():
        # Nuclei are blue in the lower half, and that is their type.
        inside, rgb = (
            np.array(Image.open(path)) > 0,
            np.array(Image.open(data / "images" / path.name)),
        )
        rgb[64:, :, 2][inside[64:]] += 50
        Image.fromarray(rgb).save(data / "images" / path.name)
        types = inside * np.where(np.arange(128) < 64, 7, 9)[:, None]
        Image.fromarray(types.astype(np.uint8)).save(data / "classes" / path.name)
    scores = delineo(*command, "--json").json["scores"]
    assert scores["2-fold cross-validation"]["type_accuracy"] > 0.7
    assert delineo("models", "add", tmp_path / "mine").exit_code == 0
    assert [each.name for each in load_model("mine").classifier.types] == ["Up", "Down"]
    assert scores["test: data"]["type_accuracy"] > 0.7


def test_lasso_selects_informative_features_and_retrieval_drops_mislabelled_patches():
    rng = np.random.default_rng(0)
    types, patients = np.tile([1, 2], 60), np.repeat([*"abcdef"], 20)
    features = rng.normal(0, 0.1, (120, len(FEATURE_NAMES)))
    features[:, 5] += np.where(patients == "f", 3 - types, types)
    features[:, 6] += patients == "f"  # A classifier that had seen this patient would know.
    patches, rows = Patches([], types, features, patients), np.arange(120)
    columns = select_lasso_columns(patches, rows[:100], np.arange(20))
    assert 5 in columns
    assert len(columns) < 10
    retained = retrieve_patches(patches, 5, rows, np.array([5, 6])).retained
    assert (patients[retained] == "f").sum() <= 10  # No more than by chance.
    assert len(retained) > 80


def test_no_stage_trains_on_its_evaluation_patients(delineo, tmp_path, monkeypatch):
    rng, data = np.random.default_rng(0), tmp_path / "data"
    for name in ("images", "classes"):
        (data / name).mkdir(parents=True)
    for patient in range(4):
        classes = np.zeros((32, 224), np.uint8)
        classes[8:24, :96], classes[8:24, 96:192], classes[:4] = 1, 2, 255
        rgb = 120 + (classes == 1)[..., None] * rng.integers(-90, 90, (32, 224, 1))
        Image.fromarray(np.uint8(rgb + np.array([30, 0, 40]))).save(data / f"images/{patient}.png")
        Image.fromarray(classes).save(data / f"classes/{patient}.png")
    trained, scored, fitted, table = [], [], radiomics_study._fitted, radiomics_study._table
    crops = radiomics_study.PictureCrops

    class Crops(crops):
        def __init__(self, example, *rest):
            super().__init__(example, *rest)
            self.patient = example.patient

    def watched_fit(recipe, sources, *rest):
        trained.append({each.patient for each in sources})
        return fitted(recipe, sources, *rest)

    def watched_table(model, setting, pictures):
        scored.append({each.patient for each in pictures})
        counts = table(model, setting, pictures)
        assert counts.sum() == 28 * 224 * len(pictures)
        return counts

    for name, value in {
        "PictureCrops": Crops,
        "_fitted": watched_fit,
        "_table": watched_table,
    }.items():
        monkeypatch.setattr(radiomics_study, name, value)
    settings = ["folds=2", "trees=2", "patch_px=32", "step_px=32", "data.0.mpp=0.5"]
    settings += ["schedule.steps=1", "schedule.crop_px=32", "card.network.widths=[8,8]"]
    options = [part for each in settings for part in ("--set", each)]
    out = tmp_path / "study"
    study = delineo(
        "train-radiomics", "small-radiomics", "--data", data, "--out", out, *options, "--json"
    ).json
    assert (study["patches"], len(scored), trained[-1]) == (24, 6, {*"0123"})
    assert all(a | b == {*"0123"} and not a & b for a, b in zip(trained, scored, strict=False))
    accuracy = {(r["features"], r["classifier"]): r["accuracy"] for r in study["classifiers"]}
    assert (accuracy["all", "the best in training"], accuracy["none", "the commonest type"]) == (
        1,
        0.5,
    )
    assert len((out / "classifiers.csv").read_text("utf-8").splitlines()) == 1 + 5 * 2 * 4 + 2 + 1
    assert "2-fold cross-validation" in load_model(out).card.scores


@pytest.mark.parametrize("name", ["paper-radiomics", "small-radiomics"])
def test_each_bundled_study_is_compatible_with_its_network(name):
    recipe = load_type_recipe(RadiomicsRecipe, name)
    assert load_recipe(recipe.network).apply_overrides(recipe.changes).card.task.kind == "classes"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hiden": 3}, "hiden: Extra"),
        ({"data.weight": -1}, "greater than 0"),
        ({"types": {"A": 1, "a": 2}}, "of its own"),
    ],
)
def test_invalid_recipe_is_rejected(settings, message):
    with pytest.raises(DelineoError, match=message):
        load_type_recipe(TypesRecipe, "nuclei-types", settings)
