"""Who made a nucleus or a region."""

from enum import IntEnum


class Origin(IntEnum):
    MODEL = 0
    HAND = 1
    IMPORTED = 2
    REVIEWED_MODEL = 3
    DELETED = 4
    """The footprint of a nucleus that a person removed, which no later run may fill."""


ORIGIN_DESCRIPTIONS = {
    Origin.MODEL: "model, not reviewed",
    Origin.REVIEWED_MODEL: "model, reviewed",
    Origin.HAND: "drawn or corrected by hand",
    Origin.IMPORTED: "imported",
}
"""The text that exported files contain for each origin."""
