"""Adding types to a nuclei model: its own outlines, and a classifier of their features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from delineo_engine.algorithms.metrics.classification import compute_confusion_matrix
from delineo_engine.algorithms.metrics.overlap import match_instances
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, format_validation_error
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.slides.slide import TileSource
from delineo_engine.models.card import ONNX_FILE, WEIGHTS_FILE, Card, NucleusType
from delineo_engine.models.nucleus_types.classifier import Classifier, write_classifier
from delineo_engine.models.nucleus_types.features import FEATURE_MPP, compute_nucleus_features
from delineo_engine.models.nucleus_types.fitting import fit_classifier
from delineo_engine.models.registry import TYPES_FILE, Model
from delineo_engine.models.runners.runner import Runner
from delineo_training.augmentation.transforms import perturb_stains
from delineo_training.datasets.examples import Example, assign_folds
from delineo_training.datasets.image_labels import read_instances
from delineo_training.datasets.images import open_example_slide
from delineo_training.datasets.type_labels import TypeTable, find_majority_types, read_types
from delineo_training.evaluation.predictions import predict_nuclei
from delineo_training.evaluation.scores import Scores
from delineo_training.evaluation.scoring import average_scores, find_model_examples, score_examples
from delineo_training.nucleus_types.recipes import TypesRecipe
from delineo_training.output import save_card, write_bytes_atomically


@dataclass(frozen=True)
class _RestainedTiles:
    """A slide view that applies one random stain transform to all tiles."""

    tiles: TileSource
    seed: tuple[int, ...]

    def read_tile(self, level: int, column: int, row: int) -> Array:
        return perturb_stains(
            np.random.default_rng(self.seed), self.tiles.read_tile(level, column, row)
        )


@dataclass(frozen=True)
class TypedImage:
    """Detected nuclei whose majority of pixels has a known type."""

    features: list[Array]
    """As stained, and then restained."""
    type_indices: Array
    """Of those types, among the recipe's."""
    is_matched: Array
    """Is it a true nucleus, by an IoU over a half?"""


def train_types(
    recipe: TypesRecipe,
    outliner: Model,
    root: Path,
    directory: Path,
    on_progress: ProgressCallback = ignore_progress,
    test: bool = True,
) -> Card:
    """Write a model, with a copy of the segmenter, to `directory`. No score selects it."""
    card = _create_card(recipe, outliner.card)
    examples = find_model_examples(card, root, recipe.data)
    training = [example for example in examples if example.split == "train"]
    patient_folds = assign_folds(training, recipe.folds) if recipe.folds else {}
    runner, images = Runner(outliner), []
    for done, example in enumerate(training, 1):
        images.append(extract_typed_image(example, runner, card, recipe, seed=done))
        on_progress(0.7 * done / len(training))
    classifier, scores = _fit_classifier(recipe, images), {}
    if recipe.folds:
        folds = [patient_folds[example.patient] for example in training]
        scores[f"{recipe.folds}-fold cross-validation"] = _score_out_of_fold(recipe, images, folds)
    for name in (ONNX_FILE, WEIGHTS_FILE):
        if (outliner.directory / name).is_file():
            write_bytes_atomically(directory / name, (outliner.directory / name).read_bytes())
    write_classifier(classifier, directory / TYPES_FILE, overwrite=True)
    titles = {"val": "validation"}
    titles |= {"test": f"test: {(root / recipe.data.folder).resolve().name}"} if test else {}
    scores |= _score_model(Model(directory, card), examples, titles)
    card = card.model_copy(update={"scores": scores})
    save_card(card, directory)
    on_progress(1)
    return card


def _create_card(recipe: TypesRecipe, outliner: Card) -> Card:
    if outliner.task.kind != "nuclei":
        raise DelineoError(f"'{outliner.name}' does not outline nuclei.")
    card_text = recipe.model_dump(include={"name", "title", "description"})
    sources = [f"Types: {recipe.training_data}", *outliner.training_data]
    try:
        return Card.model_validate(outliner.model_dump() | card_text | {"training_data": sources})
    except ValidationError as error:
        raise DelineoError(f"The recipe is not valid: {format_validation_error(error)}") from error


def extract_typed_image(
    example: Example, runner: Runner, card: Card, recipe: TypesRecipe, seed: int = 0
) -> TypedImage:
    slide = open_example_slide(example)
    if (types := read_types(example, slide, _list_types(recipe))) is None:
        raise DelineoError(
            f"'{example.id}' gives no types. Expected classes/ beside instances/, "
            "or outlines in classes that have the types' names."
        )
    nuclei, instances = predict_nuclei(example, slide, card, runner)
    type_indices = find_majority_types(instances, types, len(nuclei)) - 1
    matched, _ = match_instances(instances, read_instances(example, slide).clip(0))
    stainings = [slide] + [
        replace(slide, tiles=_RestainedTiles(slide.tiles, (seed, n)), cache_key=object())
        for n in range(recipe.restains if slide.dtype == np.uint8 else 0)
    ]
    known = nuclei.select_by_mask(type_indices >= 0)
    features = [
        compute_nucleus_features(each, known, nuclei.select_by_bounds) for each in stainings
    ]
    return TypedImage(
        features, type_indices[type_indices >= 0], np.isin(known.records["id"], matched)
    )


def _list_types(recipe: TypesRecipe) -> tuple[NucleusType, ...]:
    return tuple(NucleusType(name=n, mask_value=v, examples=0) for n, v in recipe.types.items())


def _fit_classifier(recipe: TypesRecipe, images: list[TypedImage]) -> Classifier:
    types = []
    for index, each in enumerate(_list_types(recipe)):
        if not (count := sum(int((image.type_indices == index).sum()) for image in images)):
            raise DelineoError(f"The training images have no nucleus of '{each.name}'.")
        types.append(each.model_copy(update={"examples": count}))
    features = np.vstack([staining for each in images for staining in each.features])
    type_indices = np.concatenate([each.type_indices for each in images for _ in each.features])
    return fit_classifier(recipe.name, types, features, type_indices, FEATURE_MPP, recipe.hidden)


def _score_out_of_fold(recipe: TypesRecipe, images: list[TypedImage], folds: list[int]) -> Scores:
    """Only the classifier is held out: the outliner may have trained on these images."""
    cases = []
    for fold in sorted(set(folds)):
        classifier = _fit_classifier(
            recipe, [p for p, f in zip(images, folds, strict=True) if f != fold]
        )
        for each in (p for p, f in zip(images, folds, strict=True) if f == fold):
            predicted_types, _ = classifier.predict_types(each.features[0][each.is_matched])
            counts = compute_confusion_matrix(
                predicted_types, each.type_indices[each.is_matched], len(recipe.types)
            )
            cases.append(TypeTable(list(recipe.types), counts).compute_scores())
    return average_scores(cases)


def _score_model(
    model: Model, examples: list[Example], titles: Mapping[str, str]
) -> dict[str, Scores]:
    runner = Runner(model)
    return {
        title: average_scores(score_examples(model.card, runner, held_out))
        for split, title in titles.items()
        if (held_out := [example for example in examples if example.split == split])
    }
