"""The consensus of a slide's raters, whether their work came from files or from a project."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from delineo_engine.algorithms.consensus.objects import MergedNuclei, RaterNuclei
from delineo_engine.algorithms.consensus.regions import MergedRegions, RaterRegions, merge_regions
from delineo_engine.algorithms.consensus.staple import ConsensusMethod
from delineo_engine.core.label_class import LabelKind
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.shapes import Shape


class MergedDrawings:
    def __init__(
        self,
        raters: Sequence[tuple[RaterRegions, RaterNuclei]],
        method: ConsensusMethod,
        on_progress: ProgressCallback,
    ) -> None:
        """Each rater's regions and nuclei, the most senior's first."""
        regions, nuclei = zip(*raters, strict=True)
        self.nuclei = MergedNuclei(nuclei, method, on_progress)
        any_regions = any(drawing.names for drawing in regions)
        self.regions = merge_regions(regions, method) if any_regions else MergedRegions()
        self.scores = self.nuclei.scores + self.regions.scores
        self.warnings = list(dict.fromkeys(self.nuclei.warnings + self.regions.warnings))

    def assign_class_ids(
        self, get_class_id: Callable[[LabelKind, str], int]
    ) -> tuple[list[Shape], Iterator[Nuclei]]:
        """Return regions and nuclei. All `get_class_id` calls complete before this returns."""
        shapes = [Shape(area, get_class_id("region", name)) for area, name in self.regions.outlines]
        ids = np.array([get_class_id("nucleus", name) for name in self.nuclei.names])
        batches = self.nuclei.outlines
        return shapes, (
            each.replace_fields(id=0, class_id=ids[each.records["class_id"]]) for each in batches
        )
