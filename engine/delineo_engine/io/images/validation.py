"""Translate parser exceptions and oversized shapes into user-facing errors."""

import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from delineo_engine.core.errors import Cancelled, DelineoError, InvalidFileError, LimitError

MAX_VOXELS = 2_000_000_000

# These libraries also log their warnings, which quote attribute values.
for _library in map(logging.getLogger, ("pydicom", "highdicom")):
    _library.propagate = False
    _library.addHandler(logging.NullHandler())
# The filter that `refusing_damage` sets is reset when another thread exits `catch_warnings`.
warnings.filterwarnings("ignore", module=r"(py|high)dicom\b")


@contextmanager
def translate_read_errors(file: Path | str, kind: str) -> Iterator[None]:
    """Translate the exceptions of a parser of `file`, which is a path or a display name.

    Parsers raise every type of exception on garbled input, and their messages and warnings quote
    the file's values, which may name the patient. So none of that text is passed on.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (DelineoError, Cancelled):
        raise
    except MemoryError:
        raise DelineoError(
            f"There is not enough memory to read {_get_display_name(file)}."
        ) from None
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise _make_file_error(
                f"Cannot read {_get_display_name(file)}: {error.strerror}.", file
            ) from None
        raise make_damaged_file_error(file, kind) from None


def make_damaged_file_error(file: Path | str, kind: str) -> DelineoError:
    name = _get_display_name(file)
    return _make_file_error(
        f"{name} is cut off, damaged or not a valid {kind} file. Copy it again from its source.",
        file,
    )


def _get_display_name(file: Path | str) -> str:
    return file.name if isinstance(file, Path) else file


def _make_file_error(message: str, file: Path | str) -> DelineoError:
    """An archive member has only a name, and `InvalidFileError` requires a path."""
    return InvalidFileError(message, file) if isinstance(file, Path) else DelineoError(message)


def check_voxel_count(name: str, shape: Sequence[int]) -> None:
    if min(shape) < 1 or math.prod(shape) > MAX_VOXELS:
        raise LimitError(
            f"Expected 1 to {MAX_VOXELS:,} voxels, but {name} states "
            f"{' x '.join(map(str, shape))}. Crop or resample it first.",
            MAX_VOXELS,
        )
