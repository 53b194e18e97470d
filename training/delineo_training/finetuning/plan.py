"""The recipe that takes a model further: on what it knows already, or on to new classes."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from delineo_engine.core.errors import ArgumentError, DelineoError
from delineo_engine.core.volumes.anatomy import is_organ_name
from delineo_engine.models.card import Card, ClassesTask, NucleiTask, VolumeTask
from delineo_engine.models.registry import Model
from delineo_training.dataset_export.provenance import CaseRecord, Subject
from delineo_training.dataset_export.review_coverage import get_class_key
from delineo_training.recipe import Recipe

# Users do not have the data that a model was trained on, so these alone keep it from forgetting.
_KNOWN_CLASSES = {
    "steps": 4000,
    "learning_rate": 1.5e-3,
    "weight_decay": 0,
    "freeze_normalisation": True,
    "start_share": 0.4,
}
_NEW_CLASSES = {"steps": 20_000, "learning_rate": 2e-3, "new_head": True}
_RARE_TARGET = {"focal": 20, "focal_exponent": 0, "focal_positive_share": 0.99}
"""A lesion is a thousandth of a scan. Unless its voxels weigh more, a short run finds nothing."""
_CROP_PX = 128
_REGIONS_MPP = 2.0
"""A crop then spans a quarter of a millimetre, which holds several glands."""
_REGION_MARGIN = 0.25
_BACKGROUND = "Background"


def can_learn(model: Model, subject: Subject) -> bool:
    """Any slide model can be fine-tuned on regions, but only a nuclei model on nuclei."""
    task = model.card.task
    fits = task.modality == subject.modality and (subject.kind != "nuclei" or task.kind == "nuclei")
    return fits and model.has_torch_weights


def is_known_subject(card: Card, subject: Subject) -> bool:
    task, names = card.task, set(map(get_class_key, subject.classes))
    if task.modality != subject.modality:
        return False
    if isinstance(task, VolumeTask):
        # A subject is one class, so a model of several structures learns it with a new head.
        return [*names] == [get_class_key(each.name) for each in card.structures]
    if isinstance(task, ClassesTask) and subject.kind == "regions":
        return task.mpp is not None and names <= set(map(get_class_key, task.classes))
    return task.kind == subject.kind == "nuclei"


def rank_initial_models(models: Iterable[Model], subject: Subject) -> list[Model]:
    """Rank models: first those that know the subject, then those that train quickly."""

    def get_sort_key(model: Model) -> tuple[bool, ...]:
        card = model.card
        is_slow = card.window_px is not None
        return (
            card.demonstration,
            not is_known_subject(card, subject),
            card.task.needs_region,
            is_slow,
        )

    return sorted((model for model in models if can_learn(model, subject)), key=get_sort_key)


def choose_subject(model: Model, subjects: Sequence[Subject], requested: str | None) -> Subject:
    """Select a subject by directory or class name. Defaults to the one that the model knows."""
    name, usable = model.card.name, [each for each in subjects if can_learn(model, each)]
    if not usable:
        listed = "; ".join(each.title for each in subjects)
        raise DelineoError(f"'{name}' cannot learn any of what was reviewed: {listed}.")
    if requested is None:
        known_subjects = [each for each in usable if is_known_subject(model.card, each)]
    else:
        known_subjects = [
            each
            for each in usable
            if requested.casefold() in map(str.casefold, (each.name, *each.classes))
        ]
    if not known_subjects:
        problem = (
            f"No reviewed case has {f'{requested!r}' if requested else 'its classes'} for '{name}'"
        )
        choices = ", ".join(each.name for each in usable)
        raise ArgumentError(f"{problem}. It can learn one of: {choices}.", "learn")
    return known_subjects[0]


def build_recipe(
    start: Card,
    subject: Subject | None,
    cases: Sequence[CaseRecord],
    taken: Iterable[str],
    changes: Mapping[str, Any],
) -> Recipe:
    """Build the recipe. Without a subject, the task is unchanged. `taken` lists model names."""
    is_new = subject is not None and not is_known_subject(start, subject)
    card = (
        _create_card(start, subject, cases) if subject and is_new else _derive_card(start, subject)
    )
    if is_new or not all(_was_proposed_by(case, start) for case in cases):
        # Cases that the model never ran on may show another body part or sequence.
        card.pop("applies_to", None)
    taken = {name.casefold() for name in taken}
    number = next(n for n in count(1) if card["name"].casefold() + f"-{n}" * (n > 1) not in taken)
    card["name"] += f"-{number}" * (number > 1)
    card["title"] += f" {number}" * (number > 1)
    task = start.task
    region_px = task.region_px if isinstance(task, VolumeTask) and task.needs_region else None
    recipe = {
        "card": card | {"scores": {}},
        "data": [
            {
                "validation_share": 0,
                "test_share": 0 if subject else 0.2,
                "region_margin": _REGION_MARGIN if region_px else None,
            }
        ],
        "schedule": {
            "crop_px": start.window_px or region_px or _CROP_PX,
            **(_NEW_CLASSES if is_new else _KNOWN_CLASSES),
        },
        "augmentation": {"seek_organ": is_new},
        "loss": _RARE_TARGET if is_new and isinstance(task, VolumeTask) else {},
    }
    changed = Recipe.model_validate(recipe).apply_overrides(changes)
    if changed.card.name.casefold() in taken:
        raise DelineoError(f"There is a model '{changed.card.name}' already. Choose another name.")
    return changed


def _was_proposed_by(case: CaseRecord, card: Card) -> bool:
    return card.name in [model.partition(" ")[0] for model in case.proposed_by]


def _derive_card(start: Card, subject: Subject | None) -> dict[str, Any]:
    """Derive a card with the same thresholds, which were fitted on a larger cohort."""
    card = start.model_dump(mode="json")
    if isinstance(start.task, ClassesTask) and subject:
        names = [next(iter(start.task.classes)), *subject.classes]
        card["task"]["classes"] = {
            model_class: [
                value
                for value, name in enumerate(names)
                if get_class_key(name) == get_class_key(model_class)
            ]
            for model_class in start.task.classes
        }
    stem = start.name.removeprefix("your-")
    return card | {
        "name": f"your-{stem.rstrip('0123456789').rstrip('-') if stem != start.name else stem}",
        "title": start.title.partition(", improved")[0] + ", improved",
        "description": f"'{start.name}', fine-tuned on your cases. {_get_base_description(start)}",
    }


def _get_base_description(start: Card) -> str:
    """Return the description without the prefix of an earlier fine-tuning."""
    return start.description.rpartition("fine-tuned on your cases. ")[2]


def _create_card(start: Card, subject: Subject, cases: Sequence[CaseRecord]) -> dict[str, Any]:
    task = start.task.model_dump(mode="json")
    if isinstance(start.task, NucleiTask | ClassesTask):
        classes = {_BACKGROUND: [0]}
        for value, name in enumerate(subject.classes, 1):
            classes.setdefault(_BACKGROUND if name.lower() == "background" else name, []).append(
                value
            )
        task = {key: task[key] for key in ("modality", "rgb_mean", "rgb_std", "denoise")}
        task |= {"kind": "classes", "classes": classes, "mpp": _REGIONS_MPP}
    else:
        # An organ keeps only its largest component, which would drop one of a paired organ.
        is_organ = is_organ_name(subject.classes[0]) and all(c.objects == 1 for c in cases)
        task |= {"kind": "organ" if is_organ else "lesion", "mirror": False, "min_area_mm2": 20}
        task |= {"structures": []}
        task |= {"threshold": 0.85, "min_confidence": 0.98}  # High, to undo those weights.
    inside = ", inside a region drawn around it" * start.task.needs_region
    return start.model_dump(mode="json", exclude={"crf", "demonstration"}) | {
        "name": f"your-{subject.name}",
        "title": f"{subject.title}, yours",
        "description": f"Outlines {subject.title}{inside}. It learnt this from your cases alone.",
        "class_name": subject.classes[0] if len(subject.classes) == 1 else "Region",
        "task": task,
    }
