"""The typed errors. A message states the cause, and each front end adds its own advice."""

import importlib.util
import logging
import shutil
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError


class DelineoError(Exception):
    """Invalid input or a rejected request."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls the constructor with `args`, which lack a subclass's fields.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class UnrecoverableError(DelineoError):
    """An error that would recur for every image, and so aborts a cohort run."""


class ArgumentError(DelineoError):
    """The request's `parameter` needs another value, such as `suggested_value` if one is given."""

    def __init__(
        self, message: str, parameter: str, suggested_value: str | int | None = None
    ) -> None:
        super().__init__(message)
        self.parameter, self.suggested_value = parameter, suggested_value


class InvalidFileError(DelineoError):
    """The file at `path` is damaged, unsupported, or not of the expected kind."""

    def __init__(self, message: str, path: Path) -> None:
        super().__init__(message)
        self.path = path


class LimitError(DelineoError):
    """An input exceeds a documented size `limit`."""

    def __init__(self, message: str, limit: float) -> None:
        super().__init__(message)
        self.limit = limit


class GeometryError(DelineoError):
    """An annotation does not fit its image, or a format cannot hold its geometry."""


class ModelMismatchError(DelineoError):
    """The image does not match the input specification in the model's card."""


class InvalidStateError(DelineoError):
    """The request does not apply to the case, the selection or the project as they are now."""


class OutputExistsError(DelineoError):
    def __init__(self, message: str, path: Path) -> None:
        super().__init__(message)
        self.path = path


class MissingPixelSizeError(DelineoError):
    """The request needs a physical scale, which the image does not state."""


class MissingImageError(DelineoError):
    """An annotation file cannot be read or written without its image."""


class AmbiguousImageError(DelineoError):
    """A path holds `image_count` images, and the request chose none."""

    def __init__(self, message: str, image_count: int) -> None:
        super().__init__(message)
        self.image_count = image_count


class RegionRequiredError(DelineoError):
    """The model segments inside a box, and the request has none."""


class MissingModelError(DelineoError):
    """The downloadable model `model_name` is absent or damaged."""

    def __init__(self, message: str, model_name: str) -> None:
        super().__init__(message)
        self.model_name = model_name


class CorruptDataError(DelineoError):
    """Data stored in `project_directory` fails its checksum."""

    def __init__(self, message: str, project_directory: Path | None) -> None:
        super().__init__(message)
        self.project_directory = project_directory


class UnverifiedImageError(DelineoError):
    """`image_path` changed before it was hashed, so a person must say if its pixels did."""

    def __init__(self, message: str, image_path: Path, project_directory: Path | None) -> None:
        super().__init__(message)
        self.image_path, self.project_directory = image_path, project_directory


class Cancelled(Exception):
    """Raised by a progress callback to stop the work that called it."""


def describe_error(error: BaseException) -> str:
    """Return a user message. Log only stack locations: exception text may name a patient."""
    if isinstance(error, DelineoError):
        return str(error)
    if isinstance(error, MemoryError):
        return (
            "There is not enough memory for that. Close other programs, or choose a smaller region."
        )
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'A file'}: {error.strerror}."
    frames = traceback.extract_tb(error.__traceback__)
    locations = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    logging.getLogger("delineo").error("%s at %s", type(error).__name__, locations)
    return f"That failed through a fault in Delineo ({type(error).__name__})."


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Raise an error with the install command if the optional dependency `module` is absent."""
    if importlib.util.find_spec(module) is None:
        raise DelineoError(f"{purpose} needs the '{extra}' extra. {format_install_advice(extra)}")


def format_install_advice(extra: str = "") -> str:
    """Return the instruction that installs `extra`, or the base dependencies if it is empty."""
    extras = f"[{extra}]" if extra else ""
    script = Path(__file__).parents[3] / "scripts" / "install"
    if script.is_file() and Path(sys.prefix) == script.parents[1] / ".venv":
        suffix = ".cmd" if sys.platform == "win32" else ""
        return f'Run: "{script}{suffix}" "{extras}"'.removesuffix(' ""')
    # The installer finds Delineo already installed, and fetches only what that requires.
    return f'Run: {get_install_command()} "delineo{extras}"'


def get_install_command() -> str:
    """Return the command prefix that installs into this environment. uv's have no pip."""
    if importlib.util.find_spec("pip"):
        return f'"{sys.executable}" -m pip install'
    local_uv = shutil.which("uv", path=Path(__file__).parents[3] / ".uv" / "bin")
    return f'"{local_uv or "uv"}" pip install --python "{sys.executable}"'


def format_validation_error(error: "ValidationError") -> str:
    """Format the first validation failure as 'key: message'."""
    first_error = error.errors()[0]
    key = ".".join(str(part) for part in first_error["loc"])
    return f"{key}: {first_error['msg']}" if key else first_error["msg"]
