"""A slide's cores, and a pathologist's override of a core's score."""

import math
from dataclasses import dataclass

from delineo_engine.clinical.gleason.rules import Score
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.shapes import Geometry

MIN_FOCUS_MM2 = 0.01
WHOLE_SLIDE_KEY, OUTSIDE_CORES_KEY = "whole", "rest"
"""The keys of what is graded when there are no cores, and of what lies outside them."""


@dataclass(frozen=True)
class Core:
    key: str
    name: str
    area: Geometry
    """In level-0 pixels. It may be in several pieces."""


@dataclass(frozen=True)
class Override:
    score: Score
    by: str
    reason: str
    at: str
    """Local time, as ISO 8601."""
    replaced: str
    """What the rule gave at that time."""


def validate_min_focus(mm2: float) -> float:
    if not 0 <= mm2 < math.inf:
        raise DelineoError(f"The least focus should be 0 mm² or more, but is {mm2:g}.")
    return mm2
