"""Read and write CSV tables that are compatible with spreadsheet programs."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from delineo_engine.core.errors import DelineoError, InvalidFileError, LimitError
from delineo_engine.core.numbers import parse_decimal
from delineo_engine.io.files import write_atomically
from delineo_engine.io.images.validation import translate_read_errors

if TYPE_CHECKING:
    from delineo_engine.core.arrays import Array

_MAX_TABLE_BYTES = 64 << 20
_THOUSANDS_PATTERN = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
"""Excel also takes the full-width forms of these signs."""


def write_csv(
    path: Path, header: Iterable[str], rows: Iterable[Iterable[object]], overwrite: bool = True
) -> None:
    """Stream `rows` to `path` atomically.

    Numbers stay numbers, and None, NaN and infinities are empty cells. Text that a spreadsheet
    would run as a formula gets a leading apostrophe. Excel needs the byte order mark to read UTF-8.
    """
    with _open_csv(path, header, overwrite) as file:
        csv.writer(file).writerows(map(_format_cell, row) for row in rows)


def write_numeric_csv(
    path: Path,
    header: Iterable[str],
    rows: Iterable[tuple[Iterable[object], "Array"]],
    overwrite: bool = True,
) -> int:
    """Write rows of (cells, numeric array), faster than `write_csv`. Return the row count."""
    import orjson

    line, row_count = io.StringIO(), 0
    writer = csv.writer(line)
    with _open_csv(path, header, overwrite) as file:
        for cells, numbers in rows:
            line.seek(0)
            line.truncate()
            writer.writerow(map(_format_cell, cells))
            numeric_cells = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode()
            file.write(f"{line.getvalue()[:-2]},{numeric_cells.replace('null', '')}\r\n")
            row_count += 1
    return row_count


@contextmanager
def _open_csv(path: Path, header: Iterable[str], overwrite: bool) -> Iterator[TextIO]:
    with (
        write_atomically(path, overwrite) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        csv.writer(file).writerow(map(_format_cell, header))
        yield file


def _format_cell(value: object) -> object:
    if value is None:
        return None
    if isinstance(value, str) or not isinstance(value, float | int | Real):
        return _escape_text(str(value))
    return value if math.isfinite(value) else None


@lru_cache(256)
def _escape_text(text: str) -> str:
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    return ";".join(map(_escape_formula, text.replace("\t", " ").split(";")))


def _escape_formula(text: str) -> str:
    return f"'{text}" if text.lstrip(' \r\n"').startswith(_FORMULA_STARTS) else text


def read_table(path: Path, key_column: str) -> list[dict[str, str]]:
    """Return rows keyed by lower-case column name. The header is the first with `key_column`."""
    with translate_read_errors(path, "CSV"):
        if path.stat().st_size > _MAX_TABLE_BYTES:
            raise LimitError(
                f"Expected a table of at most 64 MB, but {path.name} is larger.", _MAX_TABLE_BYTES
            )
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                lines = file.readlines()
        except UnicodeDecodeError:
            raise InvalidFileError(
                f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8'.", path
            ) from None
    for line_index, line in enumerate(lines):
        for separator in sorted(",;\t|", key=line.count, reverse=True):
            header = [cell.lower() for cell in _parse_rows([line], separator)[0]]
            if key_column in header:
                return _build_records(
                    path, header, _parse_rows([*lines[line_index + 1 :], "\n"], separator)
                )
    raise InvalidFileError(f"{path.name} has no column called '{key_column}'.", path)


def _parse_rows(lines: list[str], separator: str) -> list[list[str]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return [[cell.strip() for cell in row] for row in reader]
    except csv.Error as error:
        raise DelineoError(f"The table cannot be read ({error}). Is a quote left open?") from error


def _build_records(path: Path, header: list[str], rows: list[list[str]]) -> list[dict[str, str]]:
    """`rows` end with an empty sentinel row, which is missing only after an unclosed quote."""
    if rows[-1]:
        start = " ".join(rows[-1][0].split())[:30]
        raise InvalidFileError(
            f"{path.name}: the row that starts with '{start}' leaves a quote open.", path
        )
    if duplicate_names := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InvalidFileError(
            f"{path.name} has two columns called '{duplicate_names[0]}'. Rename one.", path
        )
    return [_build_record(path, header, row) for row in rows if any(row)]


def _build_record(path: Path, header: list[str], row: list[str]) -> dict[str, str]:
    if any(row[len(header) :]):
        raise InvalidFileError(
            f"{path.name}: the row that starts with '{row[0]}' has more cells than the header. "
            "Put quotes around values that contain the separator.",
            path,
        )
    return dict(zip(header, row + [""] * len(header), strict=False))


def read_number_columns(path: Path, columns: Sequence[str]) -> list[list[float]]:
    """Return the rows of a table's numeric `columns`, which must all be present and finite.

    '1,200' is refused unless another cell has a decimal comma, and then '1.200' is.
    """
    rows = read_table(path, columns[0])
    if missing := [name for name in columns if rows and name not in rows[0]]:
        raise InvalidFileError(f"{path.name} has no column called '{missing[0]}'.", path)
    cells = [row[name] for row in rows for name in columns]
    has_decimal_comma = any(
        "," in cell and not _THOUSANDS_PATTERN.fullmatch(cell) for cell in cells
    )
    group_separator = "." if has_decimal_comma else ","

    def parse_cell(text: str, column: str) -> float:
        if group_separator in text and _THOUSANDS_PATTERN.fullmatch(text):
            raise InvalidFileError(
                f"{column} in {path.name} is '{text}', which may have a thousands separator. "
                "Save the numbers without one, and with a decimal point.",
                path,
            )
        if not math.isfinite(number := parse_decimal(text, f"{column} in {path.name}")):
            raise InvalidFileError(
                f"{column} in {path.name} should be finite, but is '{text}'.", path
            )
        return number

    return [[parse_cell(row[name], name) for name in columns] for row in rows]
