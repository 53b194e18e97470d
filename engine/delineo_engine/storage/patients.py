"""Assigning patients to cases from a table."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath

from delineo_engine.core.errors import InvalidFileError
from delineo_engine.core.names import compute_name_key, normalize_name
from delineo_engine.io.files import get_stem
from delineo_engine.io.tables import read_table
from delineo_engine.storage.project import Case, Project

_FILE_COLUMNS = ("file", "filename", "file name", "path", "image", "slide", "name", "id")


def import_patients(project: Project, path: Path) -> tuple[int, list[str]]:
    """Rows give a case's file name or path, with or without its extension.

    Returns the number of cases that were set, and warnings.
    """
    rows = read_table(path, "patient")
    column = next((each for each in _FILE_COLUMNS if rows and each in rows[0]), None)
    if column is None:
        raise InvalidFileError(
            f"{path.name} needs rows under the columns 'file' and 'patient'.", path
        )
    cases: dict[str, list[Case]] = defaultdict(list)
    for case in project.list_all_cases():
        name = compute_name_key(Path(case.path).name)
        for spelling in {name, get_stem(Path(name))}:
            cases[spelling].append(case)
    keys: dict[Case, str] = {}
    unknown = []
    for row in filter(lambda row: row["patient"], rows):
        listed_path = PureWindowsPath(row[column])  # It accepts both separators.
        matches = _match_directory(
            cases[compute_name_key(listed_path.name)], listed_path, path.parent
        )
        patient = normalize_name(row["patient"])
        if len({case.path for case in matches}) > 1:
            first, second, *_ = sorted({case.path for case in matches})
            raise InvalidFileError(
                f"Several files match '{row[column]}', such as {first} and {second}. "
                f"Give more of each file's path in {path.name}.",
                path,
            )
        for case in matches:
            if keys.setdefault(case, patient) != patient:
                raise InvalidFileError(f"{path.name} gives '{row[column]}' two patients.", path)
        unknown += [row[column]] * (not matches)
    with project.database.open_transaction():
        for case, key in keys.items():
            project.set_patient_key(case, key)
    others = f", or for {len(unknown) - 1} more" if len(unknown) > 1 else ""
    warnings = [f"There is no case for '{name}'{others}." for name in unknown[:1]]
    if blank_count := sum(bool(row[column]) and not row["patient"] for row in rows):
        warnings.append(f"Rows with no patient, which changed nothing: {blank_count:,}.")
    return len(keys), warnings


def _match_directory(
    cases: list[Case], listed_path: PureWindowsPath, table_directory: Path
) -> list[Case]:
    """Return the cases whose directory agrees with that of `listed_path`.

    A relative path starts at `table_directory`, or else is a suffix of the case's path. An absolute
    path may come from another computer: the longest common suffix wins, if it has a directory.
    """
    listed = _split_directory(listed_path)
    if not listed:
        return cases
    directories = {case: _split_directory(PureWindowsPath(case.path)) for case in cases}
    resolved = _split_directory(PureWindowsPath(table_directory.absolute()) / listed_path)
    if exact := [case for case in cases if directories[case] == resolved]:
        return exact
    lengths = {case: _count_common_suffix(directories[case], listed) for case in cases}
    min_length = max([1, *lengths.values()]) if listed_path.anchor else len(listed)
    return [case for case in cases if lengths[case] >= min_length]


def _count_common_suffix(first: list[str], second: list[str]) -> int:
    return [*map(str.__eq__, reversed(first), reversed(second)), False].index(False)


def _split_directory(path: PureWindowsPath) -> list[str]:
    parts: list[str] = []
    for part in path.parent.parts:
        if part == ".." and parts and parts[-1] != "..":
            parts.pop()
        else:
            parts.append(compute_name_key(part))
    return parts
