"""The active tool and the overlay style, which persist across cases."""

from dataclasses import dataclass
from enum import StrEnum

from delineo_engine.core.overlay import OverlayStyle


class Tool(StrEnum):
    """The ids of tools that other modules select. A new tool needs no entry."""

    MOVE = "move"
    SELECT = "select"
    BRUSH = "brush"
    ERASER = "eraser"
    POLYGON = "polygon"
    FILL = "fill"
    WAND = "wand"
    PROMPT = "prompt"
    SPLIT = "split"


@dataclass(frozen=True)
class Settings(OverlayStyle):
    tool: str = Tool.MOVE
    slide_class_id: int = 0
    volume_class_id: int = 0
    brush_px: float = 14
    """The diameter on slides, in screen pixels, so that it suits any zoom."""
    brush_mm: float = 10
    sphere: bool = False
    space_held: bool = False
