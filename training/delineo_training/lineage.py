"""What a model owes to another that taught it, or whose weights it started from."""

from delineo_engine.core.errors import DelineoError
from delineo_engine.models.card import Card
from delineo_engine.models.networks.specs import parse_network_spec
from delineo_training.recipe import Recipe

_SHARED_TASK_KEYS = (
    *("kind", "modality", "mpp", "short_side_px", "rgb_mean", "rgb_std", "classes"),
    *("denoise", "sequences"),
    *("pixel_mm", "slice_mm", "context_slices", "window_hu", "needs_region", "region_px"),
)


def attach_teacher(recipe: Recipe, teacher: Card) -> Recipe:
    """Use the teacher's crop size for both networks, and inherit its licence terms."""
    student_task, teacher_task = recipe.card.task.model_dump(), teacher.task.model_dump()
    for key in _SHARED_TASK_KEYS:
        if student_task.get(key) != teacher_task.get(key):
            raise DelineoError(
                f"A student must see what its teacher sees, but card.task.{key} is "
                f"{student_task.get(key)} "
                f"in the recipe and {teacher_task.get(key)} in '{teacher.name}'."
            )
    names = [[each.name for each in card.structures] for card in (recipe.card, teacher)]
    if names[0] != names[1] and max(map(len, names)) > 1:
        raise DelineoError(
            f"card.task.structures are {names[0]} in the recipe and {names[1]} in '{teacher.name}'."
        )
    return _inherit_terms(recipe, teacher, "Distilled from", "Teacher")


def attach_initial_model(recipe: Recipe, start: Card) -> Recipe:
    """The network and its input must be the same. The resolution and the classes may change."""
    if not start.network or parse_network_spec(start.network) != parse_network_spec(
        recipe.card.network
    ):
        raise DelineoError(f"The recipe's card.network is not that of '{start.name}'.")
    recipe_channels, initial_channels = recipe.card.task.input_channels, start.task.input_channels
    if recipe_channels != initial_channels:
        raise DelineoError(
            f"The recipe's network takes {recipe_channels} channels, "
            f"but '{start.name}' takes {initial_channels}."
        )
    return _inherit_terms(recipe, start, "Started from", "Start")


def _inherit_terms(recipe: Recipe, parent: Card, relation: str, role: str) -> Recipe:
    card = recipe.card
    sources = [*card.training_data, *parent.training_data, f"{relation} {parent.name}"]
    same_terms = parent.licence in card.licence
    return recipe.apply_overrides(
        {
            "schedule.crop_px": parent.window_px or recipe.schedule.crop_px,
            "card.training_data": list(dict.fromkeys(sources)),
            "card.licence": card.licence + ("" if same_terms else f". {role}: {parent.licence}"),
        }
    )
