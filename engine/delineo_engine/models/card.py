"""The model card: valid inputs, pre-processing and post-processing."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from delineo_engine.algorithms.crf.weights import CrfWeights
from delineo_engine.core.validation import Strict
from delineo_engine.core.volumes.protocol_terms import BodyPart, MrSequence

CARD_FILE = "card.json"
ONNX_FILE = "model.onnx"
WEIGHTS_FILE = "model.safetensors"


class _RgbTask(Strict):
    modality: Literal["H&E"]
    rgb_mean: float = 170.0
    rgb_std: PositiveFloat = 60.0
    denoise: bool = Field(default=False, description="In training and inference")
    needs_region: Literal[False] = False

    @property
    def input_channels(self) -> int:
        return 3


class NucleusType(Strict):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    colour: str | None = Field(default=None, pattern=r"^#[0-9a-fA-F]{6}$")
    mask_value: int | None = Field(default=None, ge=1, description="In a data set's class masks")
    examples: int = Field(default=0, ge=0)


class NucleiTask(_RgbTask):
    """RGB input. Two logit maps as output: nucleus, and proximity to the nucleus centre."""

    kind: Literal["nuclei"]
    mpp: PositiveFloat
    threshold: float = Field(default=0.5, gt=0, lt=1)
    peak_threshold: float = Field(default=0.5, gt=0, lt=1)
    peak_prominence_logit: PositiveFloat = 0.5
    min_area_um2: float = Field(default=4.0, ge=0)
    types: tuple[NucleusType, ...] = Field(
        default=(), max_length=32, description="One further logit map for each"
    )

    @property
    def output_channels(self) -> int:
        return 2 + len(self.types)


class ClassesTask(_RgbTask):
    """RGB input. One logit map per class as output, such as each Gleason pattern."""

    kind: Literal["classes"]
    classes: dict[str, tuple[int, ...]] = Field(
        min_length=2, max_length=100, description="Each name's mask values, background first"
    )
    mpp: PositiveFloat | None = None
    short_side_px: PositiveInt | None = Field(default=None, description="Resize each image to it")
    gleason: bool = Field(default=False, description="The classes are benign, then 3, 4 and 5")

    @property
    def output_channels(self) -> int:
        return len(self.classes)

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        values = [value for each in self.classes.values() for value in each]
        if (self.mpp is None) == (self.short_side_px is None):
            raise ValueError("give either mpp or short_side_px")
        if len(values) != len(set(values)):
            raise ValueError("a mask value belongs to one class only")
        if self.gleason and len(self.classes) != 4:
            raise ValueError("Gleason grading has four classes: benign, 3, 4 and 5")
        return self


class Structure(Strict):
    """One output channel of a volume model."""

    name: str = Field(min_length=1)
    value: PositiveInt | None = Field(default=None, description="Its value in a label map")
    kind: Literal["organ", "lesion"] = "organ"
    parent: str | None = Field(default=None, description="The earlier structure that contains it")
    min_area_mm2: float = Field(default=0.0, ge=0, description="Of a component's largest slice")
    min_confidence: float = Field(default=0.5, gt=0, lt=1, description="At a component's maximum")


class VolumeTask(Strict):
    """Adjacent axial slices as input. One logit map per structure for the central slice."""

    kind: Literal["organ", "lesion"]
    modality: Literal["CT", "MR"]
    pixel_mm: PositiveFloat
    slice_mm: PositiveFloat
    context_slices: int = Field(ge=0, description="Slices shown on each side of the middle one")
    window_hu: tuple[float, float] | None = None
    mirror: bool = Field(default=False, description="Average with the left-right mirror image")
    threshold: float = Field(default=0.5, gt=0, lt=1)
    min_area_mm2: float = Field(default=0.0, ge=0, description="Of a component's largest slice")
    min_confidence: float = Field(default=0.5, gt=0, lt=1, description="At a component's maximum")
    needs_region: bool = Field(
        default=False, description="It outlines inside a box, and finds none"
    )
    region_px: int = Field(default=96, ge=32, le=1024, multiple_of=32, description="The box's side")
    sequences: tuple[Literal[MrSequence, "T1c"], ...] = Field(
        default=(), description="One input each. The first is required, and the others optional"
    )
    structures: tuple[Structure, ...] = Field(
        default=(), max_length=126, description="For a model with several output channels"
    )

    @property
    def input_channels(self) -> int:
        """With `needs_region`, one more channel encodes each pixel's position in the box."""
        return (len(self.sequences) or 1) * (2 * self.context_slices + 1) + self.needs_region

    @property
    def output_channels(self) -> int:
        return len(self.structures) or 1

    @model_validator(mode="after")
    def _check_structures(self) -> Self:
        names = [each.name.casefold() for each in self.structures]
        values = [each.value for each in self.structures]
        if None in values or len(set(values)) < len(values) or len(set(names)) < len(names):
            raise ValueError("each of structures needs a unique name and a unique value")
        for index, each in enumerate(self.structures):
            roots = [other.name for other in self.structures[:index] if other.parent is None]
            if each.parent is not None and each.parent not in roots:
                raise ValueError(
                    f"the parent of '{each.name}' must be an earlier structure with no parent"
                )
        if self.needs_region and (self.structures or self.sequences):
            raise ValueError("a model with needs_region has neither structures nor sequences")
        return self

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if (self.modality == "CT") != (self.window_hu is not None):
            raise ValueError("CT, and only CT, needs window_hu")
        if self.window_hu and self.window_hu[0] >= self.window_hu[1]:
            raise ValueError("window_hu is the lowest value, then the highest")
        return self


Task = Annotated[NucleiTask | ClassesTask | VolumeTask, Field(discriminator="kind")]


class InputConstraints(Strict):
    """The volumes that a model may run on, besides its modality. An empty tuple allows any."""

    body_parts: tuple[BodyPart, ...] = ()
    sequences: tuple[MrSequence, ...] = ()
    min_axial_field_mm: float = Field(default=0.0, ge=0, description="Left-right and front-back")


class Card(Strict):
    format_version: Literal[1] = 1
    name: str = Field(pattern=r"^[A-Za-z0-9][\w.-]*$")
    title: str
    description: str
    class_name: str
    demonstration: bool = Field(
        default=False, description="It only shows the pipeline, and no default selects it"
    )
    task: Task
    applies_to: InputConstraints = InputConstraints()
    network: dict[str, Any] = Field(
        default={}, description="As networks.specs defines it. An ONNX file alone needs none"
    )
    window_px: int | None = Field(
        default=None, ge=32, le=4096, multiple_of=32, description="The one size the network takes"
    )
    window_step_px: int | None = Field(
        default=None, ge=8, description="At most this from one window to the next"
    )
    rotations: bool = Field(default=False, description="Average over the four quarter turns")
    trained_with_rotations: bool = Field(default=False, description="On all four quarter turns")
    training_data: tuple[str, ...]
    licence: str
    crf: CrfWeights = CrfWeights()
    scores: dict[str, dict[str, float]] = Field(default={})

    @model_validator(mode="after")
    def _check_input_constraints(self) -> Self:
        if self.image_kind == "slide" and self.applies_to != InputConstraints():
            raise ValueError("applies_to is for models of volumes")
        if self.applies_to.sequences and self.task.modality != "MR":
            raise ValueError("applies_to.sequences is for MR models")
        return self

    def remove_input_constraints(self) -> "Card":
        """Return a copy that runs on any body part, sequence and field of view."""
        return self.model_copy(update={"applies_to": InputConstraints()})

    @property
    def accepts_rotations(self) -> bool:
        """Slides and boxes have no fixed orientation, but a whole scan has one."""
        return self.image_kind == "slide" or self.task.needs_region or self.trained_with_rotations

    @property
    def image_kind(self) -> Literal["slide", "volume"]:
        return "volume" if isinstance(self.task, VolumeTask) else "slide"

    @property
    def structures(self) -> tuple[Structure, ...]:
        """A volume model's output channels. A card that lists none has one, `class_name`."""
        if not isinstance(task := self.task, VolumeTask):
            return ()
        limits = task.model_dump(include={"kind", "min_area_mm2", "min_confidence"})
        return task.structures or (Structure(name=self.class_name, **limits),)

    @property
    def companion_names(self) -> tuple[str, ...]:
        """The sequences that the model reads besides the image that it runs on."""
        return self.task.sequences[1:] if isinstance(self.task, VolumeTask) else ()

    def describe_mismatch(self, image_kind: str, modality: str | None = None) -> str:
        """Return why `image_kind` or `modality` contradicts the card, or an empty string."""
        prefix = f"'{self.name}' is for {self.task.modality}"
        if image_kind != self.image_kind:
            return f"{prefix} {self.image_kind}s, and this is a {image_kind}."
        return (
            "" if modality in (None, self.task.modality) else f"{prefix}, and this is {modality}."
        )


def to_logit(probability: float) -> float:
    return math.log(probability / (1 - probability))
