"""Model inference that needs no project, and so can run on any host."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.slides.tile_grid import TileIndex
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.models.inference.slide_nuclei import NucleiInference, TileResult
from delineo_engine.models.inference.volume import VolumeResult, require_volume_task, segment_volume
from delineo_engine.models.registry import Model
from delineo_engine.models.runners.runner import Runner


class LocalExecutor:
    """Runs inference in this process, one case at a time, because a run uses all cores."""

    max_concurrent_cases = 1

    def __init__(self, model: Model, device: str, crf: bool) -> None:
        self.model, self.device, self.crf = model, device, crf

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.model, self.device)

    @property
    def description(self) -> str:
        return self.runner.device.description

    def segment_tiles(self, slide: Slide, tiles: list[TileIndex]) -> Iterator[TileResult]:
        """Yield the outlines of each of `tiles`, in unspecified order."""
        return NucleiInference(slide, self.model.card, self.runner, crf=self.crf).segment_tiles(
            tiles
        )

    def predict_masks(self, volume: Volume, companions: Mapping[str, Volume]) -> VolumeResult:
        require_volume_task(volume, self.model.card)  # Before the voxels are read.
        return segment_volume(
            volume,
            volume.voxels.read_all(),
            self.model.card,
            self.runner,
            crf=self.crf,
            companions=companions,
        )

    def close(self) -> None:
        """Cancel any running work."""
