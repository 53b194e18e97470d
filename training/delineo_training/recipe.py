"""A recipe: the TOML file that says which model to train, on what, and for how long."""

import tomllib
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from delineo_engine.core.errors import DelineoError, InvalidFileError, format_validation_error
from delineo_engine.core.validation import Strict
from delineo_engine.models.card import Card, VolumeTask
from delineo_engine.models.networks import specs

SHIPPED_RECIPES = Path(__file__).parent / "recipes"


class DataSet(Strict):
    """One directory of labelled images under the data root."""

    folder: str = "."
    weight: PositiveFloat = Field(default=1.0, description="Relative share of training crops")
    mpp: PositiveFloat | None = Field(default=None, description="For images whose row gives none")
    mpp_by_id: dict[str, PositiveFloat] = Field(default={}, description="Glob of ids to pixel size")
    validation_share: float = Field(default=0.15, ge=0, lt=1)
    test_share: float = Field(default=0.0, ge=0, lt=1, description="If the index names no test")
    excluded_ids: tuple[str, ...] = ()
    use_index_split: bool = True
    decoy: bool = Field(default=False, description="Other anatomy, shown as having no target")
    labelled: bool = Field(default=True, description="If false, only a teacher supervises it")
    structures: dict[str, tuple[PositiveInt, ...]] = Field(
        default={}, description="Each structure that its volumes label, and the mask's values"
    )
    has_types: bool = Field(default=True, description="False if its classes are not the card's")
    ignore_value: int | None = Field(default=None, description="In a mask: not reviewed")
    ignore_classes: tuple[str, ...] = Field(default=(), description="Of outlines: not reviewed")
    unlabelled: Literal["background", "ignore"] = Field(
        default="background", description="What lies outside every outline"
    )
    min_area_px: NonNegativeFloat = Field(default=0, description="Smaller outlines are dropped")
    patch_px: int | None = Field(default=None, ge=32, description="Cut each picture to patches")
    step_px: int | None = Field(default=None, ge=16, description="From one patch to the next")
    screen: bool = Field(default=False, description="Train on no tile over 70% blank or soiled")
    region_margin: NonNegativeFloat | None = Field(
        default=None, description="Score a model that needs a region in a box around the truth"
    )
    raters: tuple[str, ...] = Field(default=(), description="Map folders, most experienced first")


class Schedule(Strict):
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    batch_size: PositiveInt = Field(default=8, description="Over all processes together")
    crop_px: int = Field(default=128, ge=32, le=4096, multiple_of=16)
    optimiser: Literal["adamw", "sgd", "nadam", "adamax"] = "adamw"
    learning_rate: PositiveFloat = 3e-3
    decay: Literal["cosine", "polynomial", "constant"] = "cosine"
    power: PositiveFloat = Field(default=0.9, description="Of the polynomial")
    warm_up_share: float = Field(default=0.03, ge=0, lt=1)
    encoder_rate_share: PositiveFloat = Field(default=1.0, description="Slows a pretrained encoder")
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 0.02
    max_gradient_norm: PositiveFloat | None = None
    unet_first_share: float = Field(default=0.0, ge=0, lt=1, description="Of OSTransnet's steps")
    freeze_normalisation: bool = Field(default=False, description="Keep batch statistics as found")
    new_head: bool = Field(default=False, description="The last layer is not the start's")
    start_share: float = Field(default=0.0, ge=0, lt=1, description="Of its start, in the result")
    precision: Literal["auto", "single", "mixed"] = "auto"
    pretrained: bool = True
    seed: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs")
        return self


class Augmentation(Strict):
    pipeline: Literal["scanners", "mspinet", "resize-mirror", "none"] = "scanners"
    quarter_turns: bool = False
    immunostain: float = Field(default=0.0, ge=0, le=1, description="Probability of simulated DAB")
    ink: float = Field(default=0.0, ge=0, le=1, description="Probability of marker ink")
    noise_shuffle: float = Field(default=0.0, ge=0, le=1, description="Its probability")
    seek_organ: bool = Field(default=False, description="Aim half the crops at it, as for lesions")


class Loss(Strict):
    """Each term's weight."""

    cross_entropy: NonNegativeFloat = 1.0
    dice: NonNegativeFloat = 1.0
    squared_dice: bool = False
    focal: NonNegativeFloat = 0.0
    focal_exponent: NonNegativeFloat = 2.0
    focal_positive_share: float = Field(default=0.5, gt=0, lt=1)
    boundary: NonNegativeFloat = 0.0
    learn_balance: bool = Field(default=False, description="Between Dice and boundary")
    # The depth map's gradients are the smaller, and it alone separates touching nuclei.
    depth: NonNegativeFloat = 3.0
    types: NonNegativeFloat = 1.0
    auxiliary: NonNegativeFloat = 0.5
    body_and_edge: NonNegativeFloat = 0.5
    l1: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _check_mask_terms(self) -> Self:
        if not (self.cross_entropy or self.dice or self.focal):
            raise ValueError("one of cross_entropy, dice and focal must be above zero")
        if self.learn_balance and not (self.dice and self.boundary):
            raise ValueError("learn_balance needs both dice and boundary")
        return self


class Distillation(Strict):
    """Distillation settings, used only with a teacher."""

    temperature: PositiveFloat = 4.0
    logits: NonNegativeFloat = 3.0
    features: NonNegativeFloat = 50.0
    focal: NonNegativeFloat = Field(default=1.0, description="The least weight of the focal loss")


class Recipe(Strict):
    card: Card
    data: tuple[DataSet, ...] = Field(min_length=1)
    schedule: Schedule
    augmentation: Augmentation = Augmentation()
    loss: Loss = Loss()
    distillation: Distillation = Distillation()
    grid: dict[str, list[Any]] = Field(default={}, description="Dotted keys to values to try")

    @property
    def model_card(self) -> Card:
        """Any network but the student runs in windows of the size that it was trained at."""
        card = self.card
        if self.augmentation.quarter_turns:
            card = card.model_copy(update={"trained_with_rotations": True})
        if isinstance(specs.parse_network_spec(card.network), specs.StudentSpec):
            return card
        return card.model_copy(update={"window_px": self.schedule.crop_px})

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        try:
            spec = specs.parse_network_spec(self.card.network)
        except ValidationError as error:
            raise ValueError(f"card.network: {format_validation_error(error)}") from None
        task, crop_px = self.card.task, self.schedule.crop_px
        if not isinstance(spec, specs.StudentSpec) and crop_px % 32:
            raise ValueError(f"schedule.crop_px must be a multiple of 32 for {spec.architecture}")
        if self.schedule.unet_first_share and not isinstance(spec, specs.OsTransnetSpec):
            raise ValueError("schedule.unet_first_share is for ostransnet alone")
        if isinstance(task, VolumeTask):
            if task.needs_region and task.region_px != crop_px:
                raise ValueError("schedule.crop_px must equal card.task.region_px")
            if self.augmentation.pipeline not in ("scanners", "none"):
                raise ValueError("augmentation.pipeline for MRI and CT is 'scanners' or 'none'")
        searches = isinstance(task, VolumeTask) and not task.needs_region
        if any(data.decoy for data in self.data) and not searches:
            raise ValueError("a decoy is for MRI and CT alone, and not with needs_region")
        if (self.augmentation.immunostain or self.augmentation.ink) and (
            task.kind != "nuclei" or self.augmentation.pipeline != "scanners"
        ):
            raise ValueError("immunostain and ink are for nuclei, with the pipeline 'scanners'")
        if not all(self.grid.values()):
            raise ValueError("every key of grid needs a value to try")
        return self

    def apply_overrides(self, settings: Mapping[str, Any]) -> "Recipe":
        """Return a copy with new values at dotted keys, such as 'schedule.seed'."""
        tree = self.model_dump(mode="json")
        for key, value in settings.items():
            if key in ("schedule.steps", "schedule.epochs"):
                tree["schedule"] |= {"steps": None, "epochs": None}
            try:
                *parents, last = (
                    int(part) if part.isdecimal() else part for part in key.split(".")
                )
                branch: Any = tree
                for part in parents:
                    branch = branch[part]
                branch[last] = value
            except (LookupError, TypeError):
                raise DelineoError(f"A recipe has no setting '{key}'.") from None
        return validate_recipe(Recipe, tree, "The changed recipe")

    def list_trials(self) -> list[dict[str, Any]]:
        """Every combination of the grid's values."""
        return [dict(zip(self.grid, each, strict=True)) for each in product(*self.grid.values())]


def load_recipe(name_or_path: str) -> Recipe:
    """Read a shipped recipe by name, or any recipe by path."""
    return validate_recipe(Recipe, *read_toml(name_or_path, SHIPPED_RECIPES))


def read_toml(name_or_path: str, shipped_in: Path) -> tuple[dict[str, Any], str]:
    """The tables of a recipe of any kind, and its file's name."""
    bundled_recipes = {path.stem: path for path in shipped_in.glob("*.toml")}
    path = bundled_recipes.get(name_or_path, Path(name_or_path))
    if not path.is_file():
        raise DelineoError(
            f"There is no recipe '{name_or_path}'. "
            f"Give a TOML file, or one of: {', '.join(sorted(bundled_recipes))}."
        )
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")), path.name
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidFileError(f"{path.name} is not valid UTF-8 TOML: {error}", path) from error


def parse_dataset(settings: Mapping[str, Any]) -> DataSet:
    try:
        return DataSet.model_validate(settings)
    except ValidationError as error:
        raise DelineoError(
            f"A setting of the data is wrong: {format_validation_error(error)}"
        ) from error


def parse_setting(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is TOML, or a word that needs no quotes."""
    key, _, value = (part.strip() for part in text.partition("="))
    if not (key and value):
        raise DelineoError(f"Expected KEY=VALUE, such as schedule.seed=1, but found '{text}'.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def validate_recipe[Table: Strict](kind: type[Table], tree: dict[str, Any], source: str) -> Table:
    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        raise DelineoError(
            f"{source} is not a valid recipe: {format_validation_error(error)}"
        ) from error
