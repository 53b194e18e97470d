"""Click-to-segment: an outline from a box or from points."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from cachetools import LRUCache

from delineo_engine.core.arrays import Bounds
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.provenance import ModelReference, Provenance
from delineo_engine.core.slides.labels import ClassTable, SlideLabels
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import Geometry, Shape
from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.volumes.frame import VolumeFrame
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.editing.exchange import Labels
from delineo_engine.editing.image_patch import ImagePatch, PatchSource
from delineo_engine.io.images.opening import Image
from delineo_engine.models.prompting.installation import NAME
from delineo_engine.models.prompting.prompt import Prompt

if TYPE_CHECKING:
    from delineo_engine.models.prompting.sam import Embedding, PromptSegmenter

__all__ = [
    "PatchSource",
    "Prompt",
    "PromptRequest",
    "PromptResult",
    "PromptSession",
    "segment_prompt",
]

_CLASS_NAME = "Structure"
_PROVENANCE = Provenance.from_model(ModelReference(NAME, is_interactive=True))
_MAX_PATCH_SIDE_PX = 1024
_MIN_HALF_SIDE_PX = 256


class PromptSession:
    """The model, loaded once, and a cache of embeddings. Every method is slow and thread-safe."""

    def __init__(self, model_directory: Path | None = None) -> None:
        self._model_directory, self._lock = model_directory, threading.RLock()
        self._prompter: PromptSegmenter | None = None
        self._embeddings: LRUCache[Hashable, tuple[ImagePatch, Embedding]] = LRUCache(12)

    def get_prompter(self) -> "PromptSegmenter":
        from delineo_engine.models.prompting.sam import PromptSegmenter

        with self._lock:
            self._prompter = self._prompter or PromptSegmenter(self._model_directory)
            return self._prompter

    def get_embedding(
        self, key: Hashable, surface: PatchSource, bounds: Bounds
    ) -> tuple[ImagePatch, "Embedding"]:
        """`key` identifies the pixels of `surface` in the cache."""
        with self._lock:
            if (key, bounds) not in self._embeddings:
                patch = surface.read_patch(bounds, _MAX_PATCH_SIDE_PX)
                self._embeddings[key, bounds] = patch, self.get_prompter().embed_image(patch.pixels)
            return self._embeddings[key, bounds]

    def predict_outline(
        self, key: Hashable, surface: PatchSource, bounds: Bounds, prompt: Prompt
    ) -> tuple[Geometry, float]:
        """Return the outline, and the side of the pixels that it follows."""
        patch, embedding = self.get_embedding(key, surface, bounds)
        return patch.segment_prompt(self.get_prompter(), embedding, prompt), patch.step


@dataclass(frozen=True)
class PromptRequest:
    image: Image
    prompt: Prompt
    """In a slide's level-0 pixels, or in the columns and rows of a volume's slice."""
    slice_index: int = 0
    propagate: bool = False
    """Whether to continue through a volume's neighbouring slices."""
    model_directory: Path | None = None
    """None is the installed model."""


@dataclass(frozen=True)
class PromptResult:
    labels: Labels
    model_name: str = NAME
    warnings: tuple[str, ...] = ()


def segment_prompt(
    request: PromptRequest, on_progress: ProgressCallback = ignore_progress
) -> PromptResult:
    """Return one structure as unreviewed model output. Nothing is stored."""
    session, image = PromptSession(request.model_directory), request.image
    if isinstance(image, Volume):
        return PromptResult([_segment_volume(session.get_prompter(), image, request, on_progress)])
    return PromptResult(_segment_slide(session, image, request.prompt))


def _segment_slide(session: PromptSession, slide: Slide, prompt: Prompt) -> SlideLabels:
    bounds = prompt.compute_context_bounds(_MIN_HALF_SIDE_PX)
    outline, _ = session.predict_outline(
        slide.fingerprint, PatchSource.from_slide(slide), bounds, prompt
    )
    classes = ClassTable()
    class_id = classes.get_or_create_id("region", _CLASS_NAME)
    shapes = [] if outline.is_empty else [Shape(outline, class_id, origin=Origin.MODEL)]
    return SlideLabels(classes.by_id, shapes, [], _PROVENANCE)


def _segment_volume(
    prompter: "PromptSegmenter",
    volume: Volume,
    request: PromptRequest,
    on_progress: ProgressCallback,
) -> Segment:
    from delineo_engine.models.prompting.propagation import apply_window, propagate_mask

    index = request.slice_index
    embedding = prompter.embed_image(apply_window(volume.voxels.read_slice(index)))
    mask = prompter.predict_mask(embedding, *request.prompt)
    if request.propagate and mask.any():
        voxels, spacing = volume.voxels.read_all(), VolumeFrame(volume).spacing
        mask = propagate_mask(prompter, voxels, index, mask, spacing, on_progress)
        return replace(Segment.from_dense_mask(_CLASS_NAME, None, mask), provenance=_PROVENANCE)
    box = slice(index, index + 1), slice(0, mask.shape[0]), slice(0, mask.shape[1])
    return Segment(_CLASS_NAME, None, box, mask[None], provenance=_PROVENANCE)
