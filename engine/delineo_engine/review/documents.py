"""The schemas of assignment and submission files."""

from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic_core import from_json

from delineo_engine.core.errors import DelineoError, format_validation_error
from delineo_engine.core.label_class import LabelKind
from delineo_engine.core.markup import Markup
from delineo_engine.storage.run_settings import RunKind
from delineo_engine.storage.runs import Verdict

FORMAT_VERSION = 1
MARKUPS_FORMAT_VERSION = 2
"""Of a submission with markups, which an older Delineo must refuse and not read without them."""
MAX_BYTE_COUNT = 64 << 20

Span = tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]]


class _DocumentModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class RaterEntry(_DocumentModel):
    name: str
    seniority: float = Field(default=0, ge=0)
    blind: bool = False


class ClassEntry(_DocumentModel):
    kind: LabelKind
    name: str
    colour: str = Field(pattern="^#[0-9a-fA-F]{6}$")


class CaseEntry(_DocumentModel):
    fingerprint: str
    kind: Literal["slide", "volume"]
    file_name: str
    mpp: float | None = Field(default=None, gt=0)

    @field_validator("file_name")
    @classmethod
    def _strip_directories(cls, name: str) -> str:
        return PureWindowsPath(name).name.strip(".") or "image"


class Assignment(_DocumentModel):
    delineo: Literal["assignment"] = "assignment"
    format_version: int = FORMAT_VERSION
    rater: RaterEntry
    study_id: str | None = None
    """A random id of the lead's project."""
    classes: list[ClassEntry]
    cases: list[CaseEntry] = Field(min_length=1)


class SubmittedRun(_DocumentModel):
    model: str
    model_version: str
    class_name: str
    kind: RunKind
    crf: bool = False
    demonstration: bool = False
    box: tuple[Span, ...] | None = Field(default=None, min_length=3, max_length=3)
    """What the run covered on a volume."""
    value: int | None = None
    """The class's value in a label map, if the model gives one."""
    area: str | None = None
    """What the run covered on a slide, as WKT in level-0 pixels."""
    parent_name: str | None = None
    """The class of which this one is a sub-region."""


class SubmittedMarkup(_DocumentModel):
    markup: Markup
    label: ClassEntry | None
    """It replaces `markup.class_id`, which is an id in the rater's project."""


class SubmittedCase(CaseEntry):
    token: str = Field(min_length=1)
    submitted_at: AwareDatetime
    verdict: Verdict | None
    labels: str | None
    """The name of the archive entry with the labels."""
    areas: dict[Literal["nucleus", "region", "ambiguous"], str] = {}
    """A slide's marks, as WKT in level-0 pixels."""
    boxes: dict[Literal["reviewed", "ambiguous"], list[tuple[Span, Span, Span]]] = {}
    """A volume's marks, as the start and stop of slices, rows and columns."""
    runs: list[SubmittedRun] = []
    markups: list[SubmittedMarkup] = []
    proposals: str | None = None
    """The entry of the archive that holds a volume's model output without hand edits."""


class Submission(_DocumentModel):
    delineo: Literal["submission"] = "submission"
    format_version: int = FORMAT_VERSION
    rater: RaterEntry
    cases: list[SubmittedCase]


def parse_document[Document: (Assignment, Submission)](
    kind: type[Document], data: bytes, file_name: str
) -> Document:
    document_type = kind.__name__.lower()
    try:
        tree: Any = from_json(data.decode("utf-8-sig"))
    except ValueError:
        tree = None
    if not isinstance(tree, dict) or tree.get("delineo") != document_type:
        raise DelineoError(
            f"{file_name} is damaged, or is not a Delineo {document_type}. Ask for it again."
        )
    max_version = MARKUPS_FORMAT_VERSION if document_type == "submission" else FORMAT_VERSION
    if isinstance(version := tree.get("format_version"), int) and version > max_version:
        raise DelineoError(f"{file_name} comes from a newer Delineo. Install that, to open it.")
    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        raise DelineoError(
            f"{file_name} is not a valid {document_type}: {format_validation_error(error)}"
        ) from None
