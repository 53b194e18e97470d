"""The training loop: seeds, resuming, precision, and several processes."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from delineo_engine.core.errors import Cancelled, DelineoError
from delineo_engine.models.networks.build import build_network
from delineo_training import trainer as loop
from delineo_training.datasets.batches import BatchSampler
from delineo_training.datasets.examples import find_examples
from delineo_training.datasets.volume_crops import VolumeCropSampler
from delineo_training.losses.objective import Objective
from delineo_training.recipe import DataSet, Recipe
from tiny_models import make_recipe_table


@pytest.fixture
def fit(scans, tmp_path):
    def run(table, name="run.pt", on_progress=lambda done: None, **options):
        recipe = Recipe.model_validate(table)
        torch.manual_seed(0)
        objective = Objective(build_network(recipe.model_card, False), recipe)
        sources = [VolumeCropSampler(find_examples(scans, DataSet())[0], recipe.card)]
        batches = BatchSampler(sources, np.ones(1), recipe)
        return loop.fit_objective(
            objective, batches, tmp_path / name, on_progress, **options
        ), objective.state_dict()

    return run


@pytest.mark.parametrize("network", ["pspnet", "ostransnet"])
def test_stopped_run_resumes_to_the_same_weights(fit, monkeypatch, network):
    """PSPNet has dropout, and OSTransnet two phases."""
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", -1)
    schedule = {"unet_first_share": 0.5 * (network == "ostransnet"), "encoder_rate_share": 0.5}
    table = make_recipe_table(
        network, schedule=schedule, loss={"boundary": 1, "learn_balance": True}
    )

    def stop(done):
        raise Cancelled

    with pytest.raises(Cancelled):
        fit(table, on_progress=stop)
    fractions = []
    resumed = fit(table, on_progress=fractions.append)
    assert fractions == [0.5, 0.75, 1]
    torch.testing.assert_close(resumed, fit(table, "unbroken.pt"), rtol=1e-3, atol=1e-3)


def test_mismatched_or_corrupt_checkpoint_is_rejected(fit, tmp_path):
    history, _ = fit(make_recipe_table())
    assert fit(make_recipe_table(schedule={"seed": 1}), "other.pt")[0] != history
    with pytest.raises(DelineoError, match="another recipe"):
        fit(make_recipe_table(schedule={"seed": 1}))
    with pytest.raises(DelineoError, match="another recipe"):
        fit(make_recipe_table(), origin="a teacher")
    (tmp_path / "run.pt").write_bytes((tmp_path / "run.pt").read_bytes()[:900])
    with pytest.raises(DelineoError, match="damaged"):
        fit(make_recipe_table())


@pytest.mark.parametrize(
    "schedule",
    [
        {"optimiser": "sgd", "learning_rate": 0.2},
        {"optimiser": "nadam"},
        {"optimiser": "adamax"},
        {"precision": "mixed"},
    ],
)
def test_each_optimiser_and_mixed_precision_lower_the_loss(fit, schedule):
    history, _ = fit(make_recipe_table(schedule={"steps": 25, **schedule}, loss={"l1": 1e-6}))
    assert np.mean(history[-5:]) < 0.7 * history[0]


def test_epoch_has_enough_batches_to_cover_every_slice(fit):
    assert (
        len(fit(make_recipe_table(schedule={"steps": None, "epochs": 2, "batch_size": 3}))[0]) == 6
    )


def test_divergence_raises_an_error(fit):
    with pytest.raises(DelineoError, match="diverged"):
        fit(make_recipe_table(schedule={"learning_rate": 1e30}))


@pytest.mark.gpu
def test_gpu_trains_in_mixed_precision(fit):
    history, _ = fit(make_recipe_table(schedule={"steps": 40}), device="cuda")
    assert np.mean(history[-5:]) < 0.7 * history[0]


def test_two_processes_step_with_their_mean_gradient(scans, tmp_path, recipe_file):
    schedule = {"steps": 1, "optimiser": "sgd", "weight_decay": 0, "learning_rate": 0.5}
    table, out = make_recipe_table(schedule=schedule), tmp_path / "out"
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    train = [
        "train",
        recipe_file(table),
        "--data",
        scans,
        "--out",
        out,
        "--device",
        "cpu",
        "--json",
    ]
    printed = subprocess.check_output(
        [*torchrun, "--nproc-per-node=2", "-m", "delineo_app", *train], timeout=300
    )
    assert "test: scans" in json.loads(printed)["scores"]
    recipe = Recipe.model_validate(table)
    torch.manual_seed(0)
    objective = Objective(build_network(recipe.model_card, False), recipe)
    sources = [VolumeCropSampler(e, recipe.card) for e in find_examples(scans, DataSet())[:4]]
    for rank in (0, 1):
        batch = BatchSampler(sources, np.full(4, 0.25), recipe).sample_batch(0, rank, 2)
        (objective(*map(torch.from_numpy, batch)) / 2).backward()
    trained = torch.load(out / "checkpoint.pt")["network"]
    for name, start in objective.network.named_parameters():
        torch.testing.assert_close(trained[name], start - 0.5 * start.grad, atol=1e-3, rtol=0)
