"""Names that distinguish cases on screen. Files never hold them: a directory may name a patient."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import PurePath

from delineo_engine.core.names import compute_name_key
from delineo_engine.storage.project import Case


def get_display_names(cases: Iterable[Case]) -> dict[int, str]:
    """Map case ids to names that are unique within one patient and study.

    Equal names get the shortest path suffix that differs, and equal paths get an ordinal.
    """
    groups: dict[tuple[str, str, str], list[Case]] = defaultdict(list)
    for case in cases:
        groups[case.patient, case.study, compute_name_key(case.name)].append(case)
    names = {}
    for group in groups.values():
        suffixes = _find_unique_suffixes({PurePath(case.path) for case in group})
        ordinals, case_counts = Counter[str](), Counter(case.path for case in group)
        for case in sorted(group, key=lambda case: case.id):
            name, suffix = case.name, suffixes[PurePath(case.path)]
            if len(suffixes) > 1:
                name = f"{name} in {suffix}" if case.patient else suffix
            ordinals[case.path] += 1
            names[case.id] = (
                f"{name} #{ordinals[case.path]}" if case_counts[case.path] > 1 else name
            )
    return names


def _find_unique_suffixes(paths: set[PurePath]) -> dict[PurePath, str]:
    suffixes: dict[PurePath, str] = {}
    for part_count in range(1, max(len(path.parts) for path in paths) + 1):
        counts = Counter(path.parts[-part_count:] for path in paths)
        for path in paths - suffixes.keys():
            if counts[path.parts[-part_count:]] == 1:
                suffixes[path] = PurePath(*path.parts[-part_count:]).as_posix()
    return suffixes
