"""A pathologist's own classifier: how right it is from a dozen examples a type, and how quick.

Accuracy is on CoNSeP's training images, whose true types stand in for the pathologist.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

from delineo_engine.editing import nucleus_typing as slide_typing
from delineo_engine.editing.slide_nuclei_edits import reclassify_nuclei
from delineo_engine.editing.slide_runs import run_slide_model
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.io.images.synthetic_slide import write_pyramid
from delineo_engine.models.nucleus_types.classifier import NucleusType
from delineo_engine.models.nucleus_types.features import FEATURE_MPP, NUCLEUS_FEATURE_NAMES
from delineo_engine.models.nucleus_types.fitting import fit_classifier
from delineo_engine.models.registry import Model, load_model
from delineo_engine.models.runners.runner import Runner
from delineo_engine.storage.project import Project
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_training.evaluation.scoring import find_model_examples
from delineo_training.nucleus_types.recipes import TypesRecipe, load_type_recipe
from delineo_training.nucleus_types.train import extract_typed_image
from timing import SHARED_DATA

EACH, DRAWS = 12, 5
SHOWN = {
    "texture": ("gl",),
    "with shape and stain": ("gl", "shape", "stain"),
    "with surroundings and neighbours": ("",),
    "the same without texture": ("shape", "stain", "around", "neighbours"),
}


def accuracy(model: Model, runner: Runner) -> None:
    recipe = load_type_recipe(TypesRecipe, "nuclei-types", {"restains": 0})
    examples = [
        e for e in find_model_examples(model.card, SHARED_DATA, recipe.data) if e.split != "test"
    ]
    typed_images = [extract_typed_image(each, runner, model.card, recipe) for each in examples]
    features = np.vstack([each.features[0][each.is_matched] for each in typed_images])
    truth = np.concatenate([each.type_indices[each.is_matched] for each in typed_images])
    images = np.repeat(
        np.arange(len(typed_images)), [each.is_matched.sum() for each in typed_images]
    )
    for title, starts in SHOWN.items():
        values = features * [name.startswith(starts) for name in NUCLEUS_FEATURE_NAMES]
        rng, scores = np.random.default_rng(0), []
        for image in np.repeat(np.unique(images), DRAWS):
            here = images == image
            if len(kinds := np.flatnonzero(np.bincount(truth[here]) >= 2 * EACH)) < 2:
                continue
            given = np.concatenate(
                [rng.choice(np.flatnonzero(here & (truth == k)), EACH, False) for k in kinds]
            )
            types = [NucleusType(name=str(kind), examples=EACH) for kind in kinds]
            indices = np.searchsorted(kinds, truth[given])
            predicted_types = kinds[
                fit_classifier("", types, values[given], indices, FEATURE_MPP).predict_types(
                    values
                )[0]
            ]
            is_evaluated = np.isin(truth, kinds)
            is_evaluated[given] = False
            groups = is_evaluated & here, is_evaluated & ~here
            baseline_accuracy = [np.bincount(truth[each]).max() / each.sum() for each in groups]
            scores.append(
                [*((predicted_types == truth)[each].mean() for each in groups), *baseline_accuracy]
            )
        same, other, *baselines = np.mean(scores, axis=0)
        print(f"{title}: {same:.3f} on the same image, {other:.3f} on the others")
    print(f"The commonest type: {np.round(baselines, 3)}. {len(scores) // DRAWS} images.")


def speed(model: Model, runner: Runner) -> None:
    directory = SHARED_DATA / "nuclei/consep/images"
    tiles = [np.array(Image.open(directory / f"train_{n}.jpg").reduce(2)) for n in range(1, 26)]
    rgb = np.vstack([np.hstack(tiles[row : row + 5]) for row in range(0, 25, 5)])
    with tempfile.TemporaryDirectory() as scratch, Project(Path(scratch)) as project:
        write_pyramid(Path(scratch, "slide.tif"), rgb, FEATURE_MPP)
        annotation = SlideAnnotation(project, open_slide(Path(scratch, "slide.tif")))
        start = time.process_time()
        count = sum(map(len, run_slide_model(annotation, model, runner).nuclei))
        print(f"Outlining {count:,} nuclei: {time.process_time() - start:.2f} CPU s")
        nuclei = annotation.nuclei.query_bounds(annotation.slide.bounds)
        ranks = (
            np.argsort(np.argsort(shapely.area(nuclei.to_geometries()))) - count // 3 * np.c_[:3]
        )
        for name, rank in zip("ABC", ranks, strict=True):
            chosen = nuclei.select_by_mask((rank >= 500) & (rank < 500 + EACH))
            reclassify_nuclei(
                annotation, chosen, annotation.classes.get_or_create_class("nucleus", name).id
            )
        start = time.process_time()
        classifier = slide_typing.train_classifier(annotation)
        learned = time.process_time()
        slide_typing.propose_types(annotation, classifier)
        print(f"Learning: {learned - start:.2f}. Typing: {time.process_time() - learned:.2f} CPU s")


if __name__ == "__main__":
    outliner = load_model("nuclei")
    for measure in (accuracy, speed):
        measure(outliner, Runner(outliner, "cpu"))
