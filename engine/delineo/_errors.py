"""The API's exceptions, and the advice that names its arguments."""

from collections.abc import Iterator
from contextlib import contextmanager

from delineo_engine.core import errors
from delineo_engine.core.errors import Cancelled, DelineoError
from delineo_engine.core.progress import ProgressCallback, ignore_progress

__all__ = [
    "Cancelled",
    "DelineoError",
    "ProgressCallback",
    "append_api_advice",
    "format_error",
    "ignore_progress",
]


@contextmanager
def append_api_advice() -> Iterator[None]:
    """Appends advice that names this API's arguments to an error's message, once."""
    try:
        yield
    except DelineoError as error:
        if (advice := _get_advice(error)) and not hasattr(error, "advice"):
            error.args = (f"{error} {advice}",)
            vars(error)["advice"] = advice
        raise


def format_error(error: BaseException) -> str:
    return f"{errors.describe_error(error)} {_get_advice(error)}".rstrip()


def _get_advice(error: BaseException) -> str:
    match error:
        case errors.ArgumentError(parameter=parameter, suggested_value=None):
            return f"Give {parameter}= another value."
        case errors.ArgumentError(parameter=parameter, suggested_value=value):
            return f"Pass {parameter}={value!r}."
        case errors.OutputExistsError():
            return "Choose another name, or pass overwrite=True."
        case errors.MissingPixelSizeError():
            return "Give it with mpp=: about 0.25 at 40x and 0.5 at 20x."
        case errors.AmbiguousImageError(image_count=count):
            return f"List them with open_all(), and choose one with volume=0 to {count - 1}."
        case errors.RegionRequiredError():
            return "Pass region=(x0, y0, z0, x1, y1, z1) around the lesion."
        case errors.CorruptDataError(project_directory=directory):
            return f'To recover what is intact, run: delineo doctor --project "{directory}"'
    return ""
