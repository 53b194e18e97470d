"""Morphological clean-up operations on a whole outline or mask."""

from enum import StrEnum


class CleanupOperation(StrEnum):
    """The size parameter is a distance, or the minimum diameter of a retained component."""

    FILL_HOLES = "fill holes"
    REMOVE_ISLANDS = "remove islands"
    SMOOTH = "smooth"
    GROW = "grow"
    SHRINK = "shrink"
