"""Trains a classifier on manually classified nuclei, and proposes classes for the others."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
import shapely

from delineo_engine.core.errors import InvalidStateError, ModelMismatchError
from delineo_engine.core.parallel import get_cpu_count
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.slides.nuclei import Nuclei, Origin
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.core.slides.slide import Slide
from delineo_engine.models.card import NucleusType
from delineo_engine.models.nucleus_types.classifier import Classifier
from delineo_engine.storage.classes import Classes
from delineo_engine.storage.nuclei_store import MANUAL_LAYER_ID, TileAddress, pack_types
from delineo_engine.storage.runs import ACCEPTED_LAYER
from delineo_engine.storage.steps import StepKind

if TYPE_CHECKING:
    from delineo_engine.storage.slide_annotation import SlideAnnotation

MIN_EXAMPLE_COUNT = 3
MAX_EXAMPLE_COUNT = 1000
"""Per class. A class with more examples is subsampled."""
_MAX_WORKER_COUNT = 4


def count_examples(annotation: "SlideAnnotation") -> dict[int, int]:
    """By class id: the nuclei that were classed by hand, here or in an imported file."""
    ids = (batch.records["class_id"].tolist() for batch in _iter_examples(annotation))
    return dict(sorted(Counter(each for batch in ids for each in batch).items()))


def train_classifier(
    annotation: "SlideAnnotation", on_progress: ProgressCallback = ignore_progress
) -> Classifier:
    """Fit a classifier without editing `annotation`. Classes with too few examples are omitted."""
    from delineo_engine.models.nucleus_types.features import FEATURE_MPP, compute_nucleus_features
    from delineo_engine.models.nucleus_types.fitting import cross_validate_accuracy, fit_classifier

    slide, counts = annotation.slide, count_examples(annotation)
    mpp = FEATURE_MPP if slide.mpp_xy else None
    _require_resolution(slide, mpp)
    sample_fractions = {
        k: MAX_EXAMPLE_COUNT / n for k, n in counts.items() if n >= MIN_EXAMPLE_COUNT
    }
    rng, samples = np.random.default_rng(0), []
    for batch in _iter_examples(annotation):
        probabilities = [
            sample_fractions.get(each, 0) for each in batch.records["class_id"].tolist()
        ]
        samples.append(batch.select_by_mask(rng.random(len(batch)) < probabilities))
    class_ids, type_indices = np.unique_inverse(
        Nuclei.concatenate_batches(samples).records["class_id"]
    )
    if len(class_ids) < 2:
        raise InvalidStateError(
            f"Give at least {MIN_EXAMPLE_COUNT} nuclei, and better a dozen, to each of two or more "
            "classes of your own. 'Nucleus' stands for no type."
        )
    parts = []
    for batch in samples:
        parts.append(compute_nucleus_features(slide, batch, annotation.nuclei.query_bounds, mpp))
        on_progress(len(parts) / (len(samples) + 1))
    classes, features = annotation.classes.get_classes_by_id(), np.concatenate(parts)
    types = [
        NucleusType(name=classes[each].name, colour=classes[each].colour, examples=count)
        for each, count in zip(class_ids.tolist(), np.bincount(type_indices).tolist(), strict=True)
    ]
    classifier = fit_classifier("own classifier", types, features, type_indices, mpp)
    accuracy = round(cross_validate_accuracy(types, features, type_indices), 4)
    on_progress(1)
    return classifier.model_copy(update={"accuracy": accuracy})


def propose_types(
    annotation: "SlideAnnotation",
    classifier: Classifier,
    area: Geometry | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> dict[str, int]:
    """Type the nuclei whose centres are in `area`, as one undo step. Returns each type's count.

    Hand-made nuclei, locked classes, and types that were imported or accepted stay as they are.
    Nothing is written until all is computed, so raising in `on_progress` changes nothing.
    """
    from delineo_engine.core.parallel import map_ordered
    from delineo_engine.models.nucleus_types.features import classify_nuclei

    store, history, classes = annotation.nuclei, annotation.history, annotation.classes
    _require_resolution(annotation.slide, classifier.mpp)
    names = {each.name.casefold() for each in classifier.types}
    for each in classes.list_by_kind("nucleus"):
        if each.name.casefold() in names:
            classes.require_unlocked(each.id)
    untyped, locked = _list_untyped_class_ids(annotation), classes.list_locked_ids()
    accepted = history.read_layer(ACCEPTED_LAYER)
    area = annotation.whole_area if area is None else area
    shapely.prepare(area)

    def read_eligible(chunk_key: TileAddress) -> tuple[TileAddress, Nuclei]:
        nuclei = store.read_tile(chunk_key)
        origins, class_ids = nuclei.records["origin"], nuclei.records["class_id"]
        is_eligible = (origins == Origin.MODEL) | np.isin(class_ids, untyped) & (
            origins != Origin.HAND
        )
        is_eligible &= ~np.isin(class_ids, locked) & shapely.intersects_xy(area, nuclei.centres)
        return chunk_key, nuclei.select_by_mask(is_eligible)

    def classify_chunk(item: tuple[TileAddress, Nuclei]) -> tuple[TileAddress, Nuclei]:
        return item[0], classify_nuclei(classifier, annotation.slide, item[1], store.query_bounds)

    chunk_keys, workers = (
        store.list_tile_addresses(area.bounds),
        min(get_cpu_count(), _MAX_WORKER_COUNT),
    )
    proposals, counts = {}, np.zeros(len(classifier.types) + 1, int)
    with ThreadPoolExecutor(workers) as pool:
        results = map_ordered(pool, classify_chunk, map(read_eligible, chunk_keys), workers)
        for done, (chunk_key, classified) in enumerate(results, 1):
            if len(classified):
                proposals[chunk_key] = pack_types(classified)
                counts += np.bincount(classified.records["class_id"], minlength=len(counts))
            on_progress(done / len(chunk_keys))
    if not proposals:
        if not any(map(len, map(store.read_tile, chunk_keys))):
            raise InvalidStateError("There are no nuclei here to type. Segment first.")
        return {}
    with history.record_step("type nuclei", StepKind.RUN):
        if (accepted, locked) != (history.read_layer(ACCEPTED_LAYER), classes.list_locked_ids()):
            raise InvalidStateError("Nuclei were accepted or locked meanwhile. Type them again.")
        class_ids = ensure_type_classes(classes, classifier.types)
        store.propose_types(f"{classifier.name} {classifier.version}", class_ids, proposals)
        annotation.marks["nucleus"] -= area
        annotation.runs.set_verdict(None)
    return {each.name: n for each, n in zip(classifier.types, counts[1:].tolist(), strict=True)}


def ensure_type_classes(classes: Classes, types: tuple[NucleusType, ...]) -> list[int]:
    """Return the class id for each type's name, adding missing classes. Call inside a step."""
    class_ids = [
        classes.get_or_create_class("nucleus", each.name, each.colour).id for each in types
    ]
    for class_id in class_ids:
        classes.require_unlocked(class_id)
        classes.mark_used(class_id)
    return class_ids


def _list_untyped_class_ids(annotation: "SlideAnnotation") -> list[int]:
    """Return the ids of the generic nucleus classes, which carry no type."""
    plain = [
        c.id for c in annotation.classes.list_by_kind("nucleus") if c.name.casefold() == "nucleus"
    ]
    return [0, *plain, *(run.class_id for run in annotation.runs.list_runs())]


def _iter_examples(annotation: "SlideAnnotation") -> Iterator[Nuclei]:
    untyped = _list_untyped_class_ids(annotation)
    for chunk_key in annotation.nuclei.list_tile_addresses():
        if chunk_key[0] == MANUAL_LAYER_ID:
            batch = annotation.nuclei.read_tile(chunk_key)
            is_manual = np.isin(batch.records["origin"], (Origin.HAND, Origin.IMPORTED))
            yield batch.select_by_mask(is_manual & ~np.isin(batch.records["class_id"], untyped))


def _require_resolution(slide: Slide, mpp: float | None) -> None:
    if mpp and (actual_mpp := max(slide.require_mpp_xy())) > 2 * mpp:
        raise ModelMismatchError(
            f"Typing nuclei needs {2 * mpp:g} microns a pixel or finer, and this image has "
            f"{actual_mpp:.3g}. Use a scan at 20x or 40x."
        )
