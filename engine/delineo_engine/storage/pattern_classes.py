"""A label set's classes for the Gleason patterns."""

from delineo_engine.core.gleason_patterns import CLASS_NAMES, COLOURS, parse_pattern
from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX, LabelClass
from delineo_engine.storage.classes import Classes


def find_pattern_classes(classes: Classes) -> dict[int, LabelClass]:
    """The project's oldest class for each pattern that has one, in whatever spelling.

    'Label 3' is graded, but is not drawn with: label images of any other tissue share that class.
    """
    named = [
        each
        for each in classes.list_by_kind("region")
        if not each.name.startswith(UNNAMED_CLASS_PREFIX)
    ]
    return {pattern: each for each in named[::-1] if (pattern := parse_pattern(each.name))}


def ensure_pattern_classes(classes: Classes) -> dict[int, LabelClass]:
    """Return the class of each Gleason pattern, and create any that is missing."""
    known = find_pattern_classes(classes)
    return {
        pattern: known.get(pattern) or classes.get_or_create_class("region", name, COLOURS[pattern])
        for pattern, name in CLASS_NAMES.items()
    }
