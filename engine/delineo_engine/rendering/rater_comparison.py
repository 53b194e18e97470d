"""The view state for comparing the raters of a consensus."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from delineo_engine.core.arrays import Box3

if TYPE_CHECKING:
    from delineo_engine.review.slide_merge import SlideMerge
    from delineo_engine.review.volume_merge import VolumeMerge


@dataclass(frozen=True, eq=False)
class RaterComparison:
    merge: "SlideMerge | VolumeMerge"
    current_index: int | None
    """The index of the selected dispute."""
    resolved_indices: Collection[int]
    """Disputes drawn without a highlight. Includes the selected one, so its tissue is visible."""

    def get_current_box(self) -> Box3 | None:
        """Return the bounding box of a volume's current dispute."""
        if self.current_index is None:
            return None
        return cast("VolumeMerge", self.merge).disputes[self.current_index].block.box
