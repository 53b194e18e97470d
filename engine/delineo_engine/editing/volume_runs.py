"""Running a model on a volume, and storing its output as a proposal."""

from collections.abc import Mapping

from delineo_engine.core.arrays import Array, Box3, intersect_boxes
from delineo_engine.core.errors import GeometryError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.models.inference.volume import segment_volume
from delineo_engine.models.registry import Model
from delineo_engine.models.runners.runner import Runner
from delineo_engine.storage.volume_annotation import VolumeAnnotation


def run_volume_model(
    annotation: VolumeAnnotation,
    model: Model,
    runner: Runner,
    voxels: Array,
    region: Box3 | None = None,
    *,
    crf: bool = False,
    companions: Mapping[str, Volume] | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> list[Segment]:
    """Store and return the model's masks without hand edits, cropped to `region`."""
    box = intersect_boxes(region or annotation.whole_box, annotation.whole_box)
    if any(span.start == span.stop for span in box):
        depth, height, width = annotation.volume.shape
        raise GeometryError(
            f"The region lies outside the volume, which is {width} x {height} x {depth}."
        )
    result = segment_volume(
        annotation.volume,
        voxels,
        model.card,
        runner,
        region=None if region is None else box,
        crf=crf,
        companions=companions,
        on_progress=on_progress,
    )
    return annotation.store_run(model, result, box, crf, companions)
