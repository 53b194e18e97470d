"""What, with the model, decides a run's result. Field names are the stored JSON keys."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from delineo_engine.core.arrays import Box3

type Spans = tuple[tuple[int, int], ...]
"""The start and stop of slices, rows and columns."""
type RunKind = Literal["nuclei", "regions", "organ", "lesion"]


@dataclass(frozen=True)
class RunSettings:
    kind: RunKind = "nuclei"
    crf: bool = False
    demonstration: bool = False

    area: str = ""
    """What the run covers on a slide, as hexadecimal WKB in level-0 pixels."""
    grid: tuple[tuple[int, int], ...] = ()
    """The fields of a nuclei run's TileGrid."""
    types: tuple[int, ...] = ()
    """The class id of each nucleus type that the model gives."""
    mpp_xy: tuple[float, ...] | None = None
    """Of the slide when a region model ran. None in project format 2, which did not store it."""

    box: Spans = ()
    """What the run covers on a volume."""
    value: int | None = None
    """The structure's value in a label map, if the model gives one."""
    structure_index: int = 0
    sequences: tuple[tuple[str, str], ...] = ()
    """The name and fingerprint of each further sequence that the model read, sorted."""
    visible_boxes: tuple[Spans, ...] | None = None
    """After a rerun, the only boxes in which the mask still shows. None is all of `box`."""
    reviewed_boxes: tuple[Spans, ...] = ()
    """Where it had been reviewed when a later run or import reset the case's review."""

    def __post_init__(self) -> None:
        # JSON returns lists, and a stored run must equal the same run when it is started again.
        for each in fields(self):
            object.__setattr__(self, each.name, _convert_to_tuples(getattr(self, each.name)))

    def list_visible_spans(self) -> tuple[Spans, ...]:
        return (self.box,) if self.visible_boxes is None else self.visible_boxes


def convert_to_box(spans: Spans) -> Box3:
    z, y, x = (slice(*span) for span in spans)
    return z, y, x


def convert_to_spans(box: Box3) -> Spans:
    return tuple((int(span.start), int(span.stop)) for span in box)


def _convert_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_to_tuples, value)) if isinstance(value, list | tuple) else value
