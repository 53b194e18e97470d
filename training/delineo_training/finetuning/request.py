"""What to fine-tune, on what, and for how long."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from delineo_engine.core.errors import require_extra

DEFAULT_MINUTES = 5.0


@dataclass(frozen=True)
class FinetuningJob:
    model: str
    """A name or a directory."""
    source: Path
    """A project's directory, or with `is_project` false, labelled data."""
    is_project: bool = True
    learn: str | None = None
    minutes: float | None = None
    """For all of the work. With None, every step of the schedule is taken."""
    changes: dict[str, Any] = field(default_factory=dict)
    absent_is_empty: bool = False
    device: str = "auto"


def require_training() -> None:
    """Check that the training dependencies are installed, without importing them."""
    for module in ("torch", "timm", "onnx"):
        require_extra(module, "torch", "Training")
