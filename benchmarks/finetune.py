"""The whole loop: five CoNSeP images are accepted as a user's work, exported and fine-tuned on.

The base must never have seen CoNSeP. Without --base, one is trained, which takes 11 CPU minutes.
"""

import argparse
import json
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from delineo_engine.editing.exchange import import_file
from delineo_engine.models.registry import Model, load_model
from delineo_engine.models.runners.runner import Runner
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_training.datasets.examples import Example, find_examples
from delineo_training.datasets.images import open_example_slide
from delineo_training.evaluation.scoring import average_scores, score_examples
from delineo_training.recipe import load_recipe
from timing import SHARED_DATA, run_delineo

MIN_GAIN, MAX_LOSS = 0.04, 0.03
CORRECTED, BASE_STEPS = 5, 6000
RECIPE = load_recipe("nuclei")


def examples_of(root: Path, name: str, *splits: str) -> list[Example]:
    (data,) = (each for each in RECIPE.data if each.folder.endswith(name))
    return [example for example in find_examples(root, data) if example.split in splits]


def train_base(root: Path, directory: Path) -> Model:
    from delineo_training.train import TrainingContext, train_recipe

    data = [each.model_dump() for each in RECIPE.data if "consep" not in each.folder]
    sources = [each for each in RECIPE.card.training_data if "CoNSeP" not in each]
    recipe = RECIPE.apply_overrides(
        {"data": data, "card.training_data": sources, "schedule.steps": BASE_STEPS}
    )
    setting = TrainingContext(root)
    return Model(
        directory,
        train_recipe(recipe, setting.find_sets(recipe), setting, directory, lambda _: None),
    )


def accept_all(examples: list[Example], directory: Path) -> None:
    with Project(directory) as project:
        for example in examples:
            annotation = SlideAnnotation(project, open_example_slide(example))
            import_file(annotation, example.label)
            annotation.apply_verdict(Verdict.ACCEPTED)


def mean_pq(model: Model, examples: list[Example]) -> float:
    return average_scores(score_examples(model.card, Runner(model, "cpu"), examples))["pq"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=SHARED_DATA)
    parser.add_argument("--base", type=Path, help="a model's folder")
    parser.add_argument("--steps", type=int, help="with no limit on time, for a loaded machine")
    parser.add_argument("--split", choices=("test", "validation"), default="test")
    options = parser.parse_args()
    root, consep = options.data, examples_of(options.data, "consep", "train", "val")
    scored = {
        "CoNSeP": consep[CORRECTED::3],
        "MoNuSeg": examples_of(root, "monuseg", "val"),
    }
    if options.split == "test":
        scored = {name: examples_of(root, name.lower(), "test") for name in scored}
    with TemporaryDirectory() as scratch:
        work = Path(scratch)
        os.environ["DELINEO_HOME"] = scratch
        old = load_model(options.base) if options.base else train_base(root, work / "base")
        if any("CoNSeP" in source for source in old.card.training_data):
            parser.error("the base has seen CoNSeP")
        accept_all(consep[:CORRECTED], work / "project")
        run_delineo("export-dataset", "--project", work / "project", "--out", work / "data")
        tuning = ["-m", old.directory, "--data", work / "data", "--out", work / "new"]
        start_time, before = time.perf_counter(), os.times()
        peak_mb = run_delineo(
            "finetune", *tuning, *["--steps", options.steps] * bool(options.steps)
        )
        seconds, cpu = time.perf_counter() - start_time, sum(os.times()[2:4]) - sum(before[2:4])
        new = load_model(work / "new")
        steps = json.loads((new.directory / "comparison.json").read_text())["steps"]
        print(f"{steps} steps in {seconds:.0f} s, {cpu:.0f} CPU seconds and {peak_mb:.0f} MB")
        for name, scores in new.card.scores.items():
            print(f"PQ, {name}: {scores['pq']:.3f}")
        for (name, examples), target in zip(scored.items(), (MIN_GAIN, -MAX_LOSS), strict=True):
            was, now = mean_pq(old, examples), mean_pq(new, examples)
            print(
                f"PQ on {len(examples)} {name} {options.split} images: {was:.3f} to {now:.3f}, "
                f"{now - was:+.3f} (target: at least {target:+.2f})"
            )


if __name__ == "__main__":
    main()
