"""Rendering a view of an image with its annotation, and the summaries shown beside the view."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from delineo_engine.algorithms.volume_resampling import resample_volume
from delineo_engine.core.arrays import Array
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.viewport import Viewport
from delineo_engine.core.volumes.slice_numbers import get_slice_numbers
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.lesions.grouping import Lesion, name_lesions
from delineo_engine.rendering.rater_comparison import RaterComparison
from delineo_engine.rendering.slide import SlidePixelCache, SlideScene
from delineo_engine.rendering.thumbnails import THUMBNAIL_SIZE_PX, render_thumbnail_png
from delineo_engine.rendering.volume import PlaneScene
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation

__all__ = [
    "THUMBNAIL_SIZE_PX",
    "LesionEntry",
    "PlaneScene",
    "RaterComparison",
    "Scene",
    "SlidePixelCache",
    "SlideScene",
    "SlideSummary",
    "list_lesion_entries",
    "render_thumbnail_png",
    "resample_sequence",
    "summarise_slide",
]


class Scene(Protocol):
    """A frozen rendering request. It holds all of its state, so any thread can render it."""

    def render(self, viewport: Viewport) -> Array:
        """Return an RGB uint8 array of `viewport.size_wh`."""


@dataclass(frozen=True)
class LesionEntry:
    name: str
    colour: str
    volume_ml: float | None
    slice_number: int
    is_speck: bool
    """Below the minimum lesion size, and therefore not counted."""
    subregion_names: tuple[str, ...]


@dataclass(frozen=True)
class SlideSummary:
    nucleus_count: int
    region_count: int
    proposed_region_count: int
    analysed_fraction: float | None
    """Of the slide's area. None if no nucleus model has run."""
    has_unfinished_run: bool


def list_lesion_entries(
    annotation: VolumeAnnotation, lesions: Sequence[Lesion]
) -> list[LesionEntry]:
    """Return one entry for each of `lesions`, in the same order."""
    classes = annotation.classes.get_classes_by_id()
    slice_numbers = get_slice_numbers(annotation.volume)
    return [
        LesionEntry(
            name,
            classes[lesion.class_id].colour,
            lesion.volume_ml,
            slice_numbers[lesion.centre_zyx[0]],
            bool(lesion.speck_count),
            tuple(classes[subregion.class_id].name for subregion in lesion.subregions),
        )
        for name, lesion in zip(name_lesions(lesions, classes), lesions, strict=True)
    ]


def summarise_slide(annotation: SlideAnnotation) -> SlideSummary:
    has_nucleus_run = not all(run.is_region_run for run in annotation.runs.list_runs())
    return SlideSummary(
        int(annotation.nuclei.compute_density().sum()),
        len(annotation.shapes),
        len(annotation.shapes.filter_by_origin(Origin.MODEL)),
        annotation.nuclei.compute_analysed_area().area / annotation.whole_area.area
        if has_nucleus_run
        else None,
        has_nucleus_run and annotation.has_unfinished_run(),
    )


def resample_sequence(sequence: Volume, target: Volume, on_progress: ProgressCallback) -> Array:
    """Read `sequence` on the voxel grid of `target`, for display under the masks of `target`."""
    return resample_volume(sequence, target, on_progress)
