"""Matching class names across raters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX

_GENERIC_FOREGROUND_KEYS = {
    "",
    *(f"{UNNAMED_CLASS_PREFIX} {value}".casefold() for value in (1, 255, 65_535)),
}


@dataclass(frozen=True)
class ClassMatching:
    names: list[str]
    """Each in the spelling of the most senior rater who used it."""
    numbers: dict[str, int]
    """Maps every spelling to its one-based index into `names`."""
    warnings: list[str]


def match_classes(names_by_rater: Sequence[Iterable[str]]) -> ClassMatching:
    """Match by name, ignoring case and spacing. An unnamed value 3 has the name 'Label 3'."""
    used = [list(rater_classes) for rater_classes in names_by_rater]
    keys = {name: _compute_key(name) for rater_classes in used for name in rater_classes}
    keys_by_rater = [
        {keys[name] for name in rater_classes} for rater_classes in used if rater_classes
    ]
    named = set(keys.values()) - _GENERIC_FOREGROUND_KEYS
    warnings = []
    if len(set(keys.values())) > 1:
        listed = ", ".join(f"'{name}'" for name in list(keys)[:8])
        has_one_class_each = all(len(rater_classes) == 1 for rater_classes in keys_by_rater)
        if has_one_class_each and len(named) <= 1 and not any(map(is_unnamed, named)):
            warnings.append(f"Each rater gave one class, so {listed} were taken as the same.")
            ordered = sorted(keys, key=lambda name: keys[name] not in named)
            keys = dict.fromkeys(ordered, "")
        elif any(not rater_classes & keys_by_rater[0] for rater_classes in keys_by_rater):
            warnings.append(f"Some raters share no class with the first. The classes are {listed}.")
    spellings = {key: name for name, key in reversed(keys.items())}
    order = sorted(dict.fromkeys(keys.values()), key=_parse_label_value)
    numbers = {name: order.index(key) + 1 for name, key in keys.items()}
    return ClassMatching([spellings[key] for key in order], numbers, warnings)


def is_unnamed(name: str) -> bool:
    return _parse_label_value(_compute_key(name)) > 0


def is_ignored_class(ignore: str | None, name: str, value: int | None = None) -> bool:
    """`ignore` is a class's name, or its value in the file."""
    return ignore is not None and (
        _compute_key(name)
        in (_compute_key(ignore), _compute_key(f"{UNNAMED_CLASS_PREFIX} {ignore}"))
        or ignore == str(value)
    )


def group_exclusive_classes(class_count: int, overlapping: set[int]) -> list[list[int]]:
    """Return one group of the mutually exclusive classes, and one for each `overlapping` class."""
    exclusive = [number for number in range(1, class_count + 1) if number not in overlapping]
    singletons = [[number] for number in sorted(overlapping)]
    return [exclusive, *singletons] if exclusive or not singletons else singletons


def _compute_key(name: str) -> str:
    return " ".join(name.casefold().split())


def _parse_label_value(key: str) -> int:
    word, _, number = key.partition(" ")
    return int(number) if word == UNNAMED_CLASS_PREFIX.casefold() and number.isdecimal() else 0
