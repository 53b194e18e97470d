"""delineo finetune, on tiny models."""

import importlib.util
import itertools
import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from delineo_engine.models.registry import load_model
from delineo_engine.storage.runs import Verdict
from delineo_training import trainer as loop
from reviewed_cases import create_nuclei_case, create_slide_case, create_volume_case, draw_region
from tiny_models import GLEASON_TASK, LESION_TASK, NUCLEI_TASK, REGION_TASK, write_tiny_model

QUICK = "--set", "schedule.learning_rate=0.02", "--set", "schedule.batch_size=4"
UNGUARDED = "--set", "schedule.start_share=0", "--set", "schedule.freeze_normalisation=false"
"""A tiny model starts from random weights, which have nothing worth keeping."""


@pytest.fixture
def finetune(command, project, tmp_path):
    def run(model, *more, out="new", source=("--project", project.directory), **options):
        arguments = "-m", model.directory, *source, "--out", tmp_path / out, *QUICK, *more
        return command("finetune", *arguments, **options)

    return run


def weights(directory):
    return load_file(directory / "model.safetensors")


def stripes(project, directory, names):
    colours = np.uint8([[230, 180, 200], [200, 90, 160], [90, 40, 130]])
    for number in range(2):
        rgb = colours[np.arange(192) // 64][None].repeat(128 + number, 0)
        annotation = create_slide_case(project, directory / f"{number}.tif", rgb, mpp=1)
        for name, left in zip(names, (64, 128), strict=True):
            draw_region(annotation, name, left, 0, left + 64, len(rgb))
        annotation.apply_verdict(Verdict.ACCEPTED)


def test_a_model_improves_and_is_kept_beside_the_old(finetune, command, project, tmp_path):
    old = write_tiny_model(
        tmp_path / "old", licence="Research only", scores={"test": {"dice": 0.9}}
    )
    before = {path: path.read_bytes() for path in old.directory.iterdir()}
    for seed in range(5):
        create_volume_case(project, tmp_path, seed)
    result = finetune(old, "--steps", 60, *UNGUARDED)
    assert result["new"]["dice"] > 0.8 > result["old"]["dice"]
    assert (result["better"], result["training_patients"], result["new"]["cases"]) == (True, 4, 1)
    assert before == {path: path.read_bytes() for path in old.directory.iterdir()}
    command("models", "add", tmp_path / "new")
    card = load_model("your-tiny").card
    assert (card.task, card.licence) == (old.card.task, "Research only")
    assert card.scores == {
        "your held-out patients": result["new"],
        "tiny on the same": result["old"],
    }
    assert card.training_data[:2] == ("Generated", "Started from tiny")
    assert finetune(load_model("your-tiny"), "--steps", 1, out="again")["name"] == "your-tiny-2"


def test_held_out_labels_change_nothing_and_the_start_is_blended_in(
    finetune, command, project, tmp_path
):
    old = write_tiny_model(tmp_path / "old", task=NUCLEI_TASK)
    for seed in range(2):
        create_nuclei_case(project, tmp_path, seed)
    command("export-dataset", "--project", project.directory, "--out", tmp_path / "data")
    source = "--data", tmp_path / "data"
    finetune(old, "--steps", 3, "--set", "schedule.start_share=0", source=source, out="pure")
    cases = json.loads((tmp_path / "data/nuclei/provenance.json").read_text())["cases"]
    trained, held_out = (
        tmp_path / f"data/nuclei/instances/{case['id']}-1.png"
        for case in sorted(cases, key=lambda case: case["split"] == "test")
    )
    held_out.write_bytes(trained.read_bytes())
    finetune(old, "--steps", 3, "--set", "schedule.start_share=0.25", source=source)
    start, pure, blended = (weights(tmp_path / name) for name in ("old", "pure", "new"))
    for name in start:
        assert np.array_equal(pure[name], start[name]) == ("running" in name or "batches" in name)
        assert np.allclose(blended[name], 0.25 * start[name] + 0.75 * pure[name], atol=2e-3)


def test_a_volume_model_goes_on_to_a_new_organ(finetune, project, tmp_path):
    old = write_tiny_model(tmp_path / "old")
    for seed in range(3):
        create_volume_case(project, tmp_path, seed, "Spleen")
    assert "one of: mr-spleen. Give --learn" in finetune(old, fails=True)
    result = finetune(old, "--learn", "spleen", "--steps", 50)
    assert (result["old"], result["name"]) == (None, "your-mr-spleen")
    assert result["new"]["dice"] > 0.8
    card = load_model(tmp_path / "new").card
    assert (card.class_name, card.task.kind) == ("Spleen", "organ")


def test_a_model_of_several_structures_learns_one_class_on_request(finetune, project, tmp_path):
    structures = [{"name": "Liver", "value": 5}, {"name": "Spleen", "value": 1}]
    old = write_tiny_model(tmp_path / "old", task=LESION_TASK | {"structures": structures})
    for seed in range(3):
        create_volume_case(project, tmp_path, seed, "Spleen")
    assert "one of: mr-spleen" in finetune(old, fails=True)
    assert finetune(old, "--learn", "spleen", "--steps", 50)["new"]["dice"] > 0.8
    assert [each.name for each in load_model(tmp_path / "new").card.structures] == ["Spleen"]


def test_a_model_of_several_sequences_is_fine_tuned_on_the_first_alone(finetune, project, tmp_path):
    old = write_tiny_model(tmp_path / "old", task=LESION_TASK | {"sequences": ["FLAIR", "T1"]})
    for seed in range(3):
        create_volume_case(project, tmp_path, seed)
    assert finetune(old, "--steps", 60, *UNGUARDED)["new"]["dice"] > 0.8
    assert load_model(tmp_path / "new").card.task == old.card.task


def test_a_model_with_types_is_fine_tuned_on_untyped_nuclei(finetune, project, tmp_path):
    old = write_tiny_model(
        tmp_path / "old", task=NUCLEI_TASK | {"types": [{"name": "A"}, {"name": "B"}]}
    )
    for seed in range(2):
        create_nuclei_case(project, tmp_path, seed)
    finetune(old, "--steps", 3)
    assert load_model(tmp_path / "new").nucleus_types == old.nucleus_types


def test_a_region_model_is_compared_in_a_box_and_skips_empty_cases(finetune, project, tmp_path):
    for seed in range(2):
        create_volume_case(project, tmp_path, seed)
    create_volume_case(project, tmp_path, 2, None, Verdict.NO_LESION)
    old = write_tiny_model(tmp_path / "old", task=REGION_TASK)
    result = finetune(old, "--steps", 50, *UNGUARDED)
    assert result["warnings"] == ["1 of 3 images have nothing to draw a region around."]
    assert result["new"]["dice"] > 0.7


def test_a_model_of_nuclei_goes_on_to_regions(finetune, command, project, tmp_path):
    stripes(project, tmp_path, ("Stroma", "Tumour"))
    old = write_tiny_model(tmp_path / "old", task=NUCLEI_TASK)
    assert finetune(old, "--learn", "regions", "--steps", 60)["new"]["dice"] > 0.8
    outlines = tmp_path / "found.geojson"
    command("segment", tmp_path / "0.tif", "-m", tmp_path / "new", "--no-keep", "--out", outlines)
    features = json.loads(outlines.read_text())["features"]
    assert {f["properties"]["classification"]["name"] for f in features} == {"Stroma", "Tumour"}


def test_known_classes_are_matched_by_name_and_keep_their_values(finetune, project, tmp_path):
    stripes(project, tmp_path, ("Pattern 3", "GP5"))
    old = write_tiny_model(tmp_path / "old", task=GLEASON_TASK | {"short_side_px": None, "mpp": 4})
    result = finetune(old, "--steps", 60, *UNGUARDED)
    assert result["new"]["dice"] > 0.6 > result["old"]["dice"]
    assert load_model(tmp_path / "new").card.task == old.card.task


def test_the_schedule_follows_the_clock_when_time_is_short(finetune, scans, tmp_path, monkeypatch):
    """Each look at the loop's clock takes six seconds, and a step looks twice."""
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=itertools.count(0, 6).__next__))
    result = finetune(write_tiny_model(tmp_path / "old"), source=("--data", scans))
    assert 7 <= result["steps"] <= 25


def test_bad_requests_get_one_line_and_leave_nothing(finetune, project, tmp_path, monkeypatch):
    old, nuclei = write_tiny_model(tmp_path / "old"), load_model("nuclei")
    assert "Nothing has been reviewed" in finetune(old, fails=True)
    create_volume_case(project, tmp_path, 0)
    before = sorted(tmp_path.iterdir())
    assert "no patient to hold out" in finetune(old, fails=True)
    assert "cannot learn any" in finetune(nuclei, fails=True)
    assert "mr-tumour" in finetune(old, "--learn", "Liver", fails=True)
    assert "above 0" in finetune(old, "--minutes", "nan", fails=True)
    assert "card.name" in finetune(old, "--name", "../up", fails=True)
    assert "another name" in finetune(old, "--name", "Nuclei", fails=True)
    assert "always stays" in finetune(old, "--overwrite", out="old", fails=True)
    assert "not both" in finetune(old, "--data", tmp_path, fails=True)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert '[torch]"' in finetune(old, fails=True)
    assert sorted(tmp_path.iterdir()) == before


def test_training_ends_and_tidies_up_when_its_parent_is_killed(scans, tmp_path):
    script = """
import pathlib, sys
from delineo_training.dataset_export import dataset
from delineo_training.finetuning import plan
from delineo_training.finetuning.background import finetune_in_background
from delineo_training.finetuning.request import FinetuningJob
model, data, out = map(pathlib.Path, sys.argv[1:])
def tell(done):
    print("torch" in sys.modules, flush=True)
request = FinetuningJob(str(model), data, False, changes={"schedule.steps": 10**6})
finetune_in_background(request, out, tell)
"""
    arguments = write_tiny_model(tmp_path / "old").directory, scans, tmp_path / "runs/new"
    with subprocess.Popen([sys.executable, "-c", script, *arguments], stdout=-1) as parent:
        assert parent.stdout.readline().strip() == b"False"
        assert any((tmp_path / "runs").iterdir())
        parent.kill()
        parent.stdout.read()  # The child holds this pipe too, until it ends.
    assert list(tmp_path.glob("runs/*")) == []
