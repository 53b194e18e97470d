"""Rendering of one plane of a volume and its masks to an RGB image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import cv2
import numpy as np

from delineo_engine.core.arrays import Array, Box3, compute_relative_box, intersect_boxes
from delineo_engine.core.overlay import REVIEWED_RGB, OverlayStyle, get_rater_rgb
from delineo_engine.core.viewport import Viewport
from delineo_engine.core.volumes.frame import Section
from delineo_engine.core.volumes.plane import ViewPlane
from delineo_engine.core.volumes.window import apply_window
from delineo_engine.editing.image_patch import PatchSource
from delineo_engine.editing.volume_edits import VolumeChange
from delineo_engine.lesions.grouping import Lesion
from delineo_engine.rendering.rater_comparison import RaterComparison
from delineo_engine.storage.volume_annotation import VolumeAnnotation

if TYPE_CHECKING:
    from delineo_engine.review.volume_merge import VolumeMerge

_Layer = tuple[Array, tuple[int, int, int], float, bool]
"""A block of the section's box, its colour and opacity, and whether it gets an outline."""

_WHITE = (255, 255, 255)
_AMBIGUOUS_RGB, _HATCH_PX = (255, 150, 255), 9
"""Hatched in a colour, since the grey that a slide gets cannot be seen on a scan."""
_STRUCTURING_ELEMENT = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))


@dataclass(frozen=True, eq=False)
class PlaneScene:
    annotation: VolumeAnnotation
    voxels: Array
    plane: ViewPlane
    section: Section
    window_wl: tuple[float, float]
    inverted: bool
    style: OverlayStyle
    proposal: VolumeChange | None
    comparison: RaterComparison | None
    selected: Sequence[Lesion]

    def render(self, viewport: Viewport) -> Array:
        columns, rows = self._compute_sample_grid(
            viewport.bounds[:2], viewport.step, viewport.size_wh
        )
        rgb = cv2.cvtColor(self._render_greyscale(columns, rows), cv2.COLOR_GRAY2RGB)
        if not self.style.show_masks:
            return rgb
        for block, colour, opacity, edged in self._iter_layers():
            if (mask := self.section.extract_plane(block)).any():
                _draw_mask(rgb, _remap_mask(mask, columns, rows), colour, opacity, edged)
        for box in self.annotation.marks["ambiguous"]:
            if (mask := self.section.extract_plane(self._create_box_mask(box))).any():
                _draw_hatched(rgb, _remap_mask(mask, columns, rows), _AMBIGUOUS_RGB)
        for lesion in self.selected:
            if (
                mask := self.section.extract_plane(
                    _reframe_mask(lesion.mask, lesion.box, self.section.box)
                )
            ).any():
                around = cv2.dilate(
                    _remap_mask(mask, columns, rows), _STRUCTURING_ELEMENT, iterations=3
                )
                _draw_mask(rgb, around, _WHITE, 0, True)
        return rgb

    @property
    def surface(self) -> PatchSource:
        return PatchSource(
            self.plane.extent,
            self.plane.finest_step,
            lambda *arguments: self._render_greyscale(*self._compute_sample_grid(*arguments)),
        )

    def _iter_layers(self) -> Iterator[_Layer]:
        """Yield layers bottom first, by descending size, so that a tumour is above its organ."""
        annotation, box = self.annotation, self.section.box
        masks, classes = annotation.masks, annotation.classes.get_classes_by_id()
        opacity = 0.4 if self.style.filled else 0.2 if self.comparison else 0.1
        shown = [(masks.read_mask(each, box), classes[each].rgb) for each in masks.list_class_ids()]
        for block, colour in sorted(shown, key=lambda each: -np.count_nonzero(each[0])):
            yield block, colour, opacity, True
        if annotation.whole_box not in (reviewed := annotation.marks["reviewed"]):
            for each in reviewed:
                yield self._create_box_mask(each), REVIEWED_RGB, 0, True
        if self.comparison:
            yield from self._iter_rater_layers(self.comparison)
        if self.proposal:
            yield _reframe_mask(self.proposal.after, self.proposal.box, box), _WHITE, 0, True

    def _iter_rater_layers(self, comparison: RaterComparison) -> Iterator[_Layer]:
        merge, box = cast("VolumeMerge", comparison.merge), self.section.box
        unsettled = _reframe_mask(merge.disputed.mask, merge.disputed.box, box)
        for done in (merge.disputes[number].block for number in comparison.resolved_indices):
            unsettled &= ~_reframe_mask(done.mask, done.box, box)
        for block in (unsettled, unsettled & _reframe_mask(merge.tied.mask, merge.tied.box, box)):
            yield block, _WHITE, 0.25, False
        for number, rater_annotation in reversed(list(enumerate(merge.annotations))):
            for class_id in rater_annotation.masks.list_class_ids():
                yield (
                    rater_annotation.masks.read_mask(class_id, box),
                    get_rater_rgb(number),
                    0,
                    True,
                )

    def _create_box_mask(self, box: Box3) -> Array:
        full = np.broadcast_to(True, [span.stop - span.start for span in box])
        return _reframe_mask(full, box, self.section.box)

    def _compute_sample_grid(
        self, origin_xy: tuple[float, float], step: float, size_wh: tuple[int, int]
    ) -> list[Array]:
        """Return the section's column and row coordinates for each output pixel."""
        x, y = (
            start + (np.arange(side) + 0.5) * step
            for start, side in zip(origin_xy, size_wh, strict=True)
        )
        rows, columns = self.section.to_pixel_index(*self.plane.to_section(x[None], y[:, None]))
        return [
            np.broadcast_to(each.astype(np.float32), size_wh[::-1]).copy()
            for each in (columns, rows)
        ]

    def _render_greyscale(self, columns: Array, rows: Array) -> Array:
        block = self.voxels[self.section.box]
        grey = apply_window(self.section.extract_plane(block), self.window_wl, self.inverted)
        grey *= self.section.extract_plane(np.broadcast_to(np.uint8(1), block.shape))
        shown = cv2.remap(grey, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(shown * cv2.remap(np.ones_like(grey), columns, rows, cv2.INTER_NEAREST))


def _remap_mask(mask: Array, columns: Array, rows: Array) -> Array:
    return cv2.remap(np.ascontiguousarray(mask).view(np.uint8), columns, rows, cv2.INTER_NEAREST)


def _draw_mask(
    rgb: Array, inside: Array, colour: tuple[int, int, int], opacity: float, has_outline: bool
) -> None:
    paint = cv2.rectangle(np.empty_like(rgb), (0, 0, *rgb.shape[1::-1]), colour, cv2.FILLED)
    if opacity:
        cv2.copyTo(cv2.addWeighted(paint, opacity, rgb, 1 - opacity, 0), inside, rgb)
    if has_outline:
        cv2.copyTo(paint, inside - cv2.erode(inside, _STRUCTURING_ELEMENT), rgb)


def _draw_hatched(rgb: Array, inside: Array, colour: tuple[int, int, int]) -> None:
    y, x = np.ogrid[: len(inside), : inside.shape[1]]
    _draw_mask(rgb, inside, colour, 0, True)
    _draw_mask(rgb, inside & (x % _HATCH_PX == -y % _HATCH_PX), colour, 0.7, False)


def _reframe_mask(mask: Array, box: Box3, target_box: Box3) -> Array:
    """Crop or zero-pad `mask`, which covers `box`, to cover `target_box`."""
    block = np.zeros([span.stop - span.start for span in target_box], bool)
    shared = intersect_boxes(box, target_box)
    block[compute_relative_box(shared, target_box)] = mask[compute_relative_box(shared, box)]
    return block
