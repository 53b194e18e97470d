"""A model's history.csv and comparison.json, after a person has edited them."""

import json

import pytest

from delineo_engine.core.errors import DelineoError
from delineo_training.finetuning.comparison import read_comparison
from delineo_training.services.finetuning import read_candidate
from tiny_models import write_tiny_model

COMPARISON = {
    "old_name": "old",
    "new_name": "new",
    "old": [{"dice": 0.5}, {"dice": 0.6}],
    "new": [{"dice": 0.7}, {"dice": 0.8}],
    "training_patients": 3,
    "steps": 10,
    "device": "CPU",
}


def test_corrupt_history_omits_only_the_loss_chart(command, scans, tmp_path):
    directory, report = (
        write_tiny_model(tmp_path / "model", "student").directory,
        tmp_path / "report",
    )
    arguments = "evaluate", "-m", directory, "--data", scans, "-o", report, "--overwrite"
    (directory / "history.csv").write_text("step,loss\n1,0.9\n2,0.5\n")
    expected = command(*arguments)
    assert expected["warnings"] == []
    assert (report / "loss.svg").is_file()
    for text in ("", "step,loss\n", "step,cost\n1,2\n", "step,loss\n1,\n", "step,loss\n1,nan\n"):
        (directory / "history.csv").write_text(text)
        actual = command(*arguments)
        (warning,) = actual["warnings"]
        assert "history.csv" in warning
        assert actual["mean"] == expected["mean"]
        assert (report / "cases.csv").is_file()
        assert not (report / "loss.svg").exists()


@pytest.mark.parametrize(
    "change", [{"old": [{"dice": 0.5}]}, {"old": [{}, {}]}, {"new": [{}, {}]}, {"old": []}]
)
def test_comparison_with_inconsistent_scores_is_rejected(tmp_path, change):
    (tmp_path / "comparison.json").write_text(json.dumps(COMPARISON))
    assert read_candidate(tmp_path).is_better
    (tmp_path / "comparison.json").write_text(json.dumps(COMPARISON | change))
    with pytest.raises(DelineoError, match=r"comparison\.json"):
        read_comparison(tmp_path)
    assert read_candidate(tmp_path) is None
