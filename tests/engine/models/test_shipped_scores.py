"""Shipped models, scored on the test splits through the command line."""

import pytest

from delineo_engine.models.registry import load_model
from shared_data import DATA, needs_shared


@needs_shared
@pytest.mark.parametrize(
    ("name", "folders", "split", "targets"),
    [
        ("nuclei", ["nuclei/monuseg"], "test: monuseg", {"dice": 0.82, "pq": 0.63}),
        ("nuclei-full", ["nuclei/monuseg"], "test: monuseg", {"dice": 0.82, "pq": 0.64}),
        ("liver-ct", ["ct/lits_window", "ct/lits_hu", "ct/btcv"], "test: all", {"dice": 0.95}),
        ("glioma-mri", ["mri/lgg_flair"], "test: lgg_flair", {"dice": 0.82}),
    ],
)
def test_a_model_meets_its_target_and_scores_what_its_card_says(
    delineo, name, folders, split, targets
):
    data = [part for directory in folders for part in ("--data", DATA / directory)]
    scores = delineo("evaluate", "--model", name, *data, "--json").json["mean"]
    card = load_model(name).card
    for metric, target in targets.items():
        assert scores[metric] >= target
        assert scores[metric] == pytest.approx(card.scores[split][metric], abs=0.002)


@needs_shared
def test_the_crf_of_a_card_improves_its_recomputed_validation_score(delineo):
    names = "lits_window", "lits_hu", "btcv"
    data = [part for name in names for part in ("--data", DATA / "ct" / name)]
    command = "evaluate", "--model", "liver-ct", *data, "--split", "val", "--json"
    plain, refined = (delineo(*command, *flag).json["mean"]["dice"] for flag in ([], ["--crf"]))
    scores = load_model("liver-ct").card.scores
    assert plain == pytest.approx(scores["validation"]["dice"], abs=0.001)
    assert refined == pytest.approx(scores["validation with CRF"]["dice"], abs=0.001)
    assert refined > plain
