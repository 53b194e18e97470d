"""A lesion's two diameters on the volume's grid: automatic, or where the user has put them.

Moved callipers are a markup on the lesion's exact shape. They lapse when it is edited, and come
back when that edit is undone.
"""

from dataclasses import dataclass, replace

import numpy as np

from delineo_engine.algorithms.diameters import (
    Diameters,
    find_perpendicular_chord,
    measure_diameters,
    move_short_axis_end,
)
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.markup import Markup, MarkupKind, MarkupSpace
from delineo_engine.core.volumes.frame import VolumeFrame
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.lesions.grouping import Lesion
from delineo_engine.storage.history import History
from delineo_engine.storage.markup_store import MarkupStore

_THICK_SLICE_RATIO = 2
"""Minimum ratio of slice to in-plane spacing that identifies the acquisition plane."""


@dataclass(frozen=True, eq=False)
class Callipers:
    axis: int
    """The array axis that is normal to the measured slice."""
    diameters: Diameters
    """In whole-volume indices."""
    is_manual: bool = False

    @property
    def ends_zyx(self) -> Array:
        """4 x 3: the long axis's ends, and then the perpendicular's."""
        ends = np.vstack([self.diameters.long_ends, self.diameters.short_ends])
        return np.insert(ends, self.axis, self.diameters.index, axis=1)


def select_measurement_axis(volume: Volume) -> int:
    """Return the axial axis, or the acquisition axis of thick, sheared or unspaced slices."""
    geometry = volume.geometry
    if geometry is None or geometry.is_sheared or geometry.spacing_xyz[2] is None:
        return 0
    frame = VolumeFrame(volume)
    finest, second, coarsest = sorted(frame.spacing)
    if second < 1.1 * finest and coarsest >= _THICK_SLICE_RATIO * second:
        return int(np.argmax(frame.spacing))
    return frame.orientation.axes[0]


def get_plane_name(volume: Volume, axis: int) -> str:
    if volume.geometry is None or not volume.geometry.is_oriented:
        return "image"
    return ("axial", "coronal", "sagittal")[VolumeFrame(volume).orientation.axes.index(axis)]


class CalliperStore:
    def __init__(self, history: History, volume: Volume) -> None:
        self._history, self.axis = history, select_measurement_axis(volume)
        self._markups = MarkupStore(history)
        rows, columns = np.delete(VolumeFrame(volume).spacing, self.axis).tolist()
        self._spacing = rows, columns
        self._limits = np.delete(volume.shape, self.axis) - 0.5

    def get_callipers(self, lesion: Lesion) -> Callipers:
        if markup := self._find_markup(lesion):
            index, points = int(markup.points[0][0]), np.array(markup.points)
            ends = points[:2, 1:], points[2:, 1:]
            return Callipers(self.axis, Diameters(index, *ends, self._spacing), is_manual=True)
        return Callipers(self.axis, self._measure_diameters(lesion, slice(0, None)))

    def measure_on_slice(self, lesion: Lesion, index: int) -> Callipers:
        """Measure the longest diameters in slice `index`, which the user selected."""
        local_index = index - lesion.box[self.axis].start
        slices = self._get_mask_slices(lesion)
        if not 0 <= local_index < len(slices) or not slices[local_index].any():
            raise InvalidStateError("The lesion is not on this slice. Scroll to one that shows it.")
        return Callipers(
            self.axis,
            self._measure_diameters(lesion, slice(local_index, local_index + 1)),
            is_manual=True,
        )

    def move_endpoint(
        self, lesion: Lesion, callipers: Callipers, end: int, to_zyx: Array
    ) -> Callipers:
        """Move endpoint `end` to `to_zyx`. Moving the long axis recomputes its perpendicular."""
        old, target = callipers.diameters, np.delete(to_zyx, self.axis).clip(-0.5, self._limits)
        if end >= 2:
            new = replace(old, short_ends=move_short_axis_end(old, end - 2, target))
            return Callipers(self.axis, new, is_manual=True)
        long_ends = old.long_ends.copy()
        long_ends[end] = target
        if np.ptp(long_ends, axis=0).max() < 0.5:
            return callipers
        origin = self._get_in_plane_origin(lesion)
        mask = self._get_mask_slices(lesion)[old.index - lesion.box[self.axis].start]
        short_ends = find_perpendicular_chord(mask, long_ends - origin, self._spacing) + origin
        new = replace(old, long_ends=long_ends, short_ends=short_ends)
        return Callipers(self.axis, new, is_manual=True)

    def save_callipers(self, lesion: Lesion, callipers: Callipers) -> None:
        diameters = callipers.diameters
        ends = np.vstack([diameters.long_ends, diameters.short_ends]).tolist()
        with self._history.record_step("move callipers"):
            stored = self._find_markup(lesion)
            markup = Markup(
                MarkupKind.CALLIPERS,
                MarkupSpace.MEASURING_PLANE,
                tuple((diameters.index, *end) for end in ends),
                lesion.class_id,
                lesion_digest=_get_digest(lesion),
                id=stored.id if stored else "",
            )
            self._markups.put_markup(markup)

    def reset_callipers(self, lesion: Lesion) -> None:
        with self._history.record_step("put callipers back"):
            if markup := self._find_markup(lesion):
                self._markups.remove_markup(markup)

    def _find_markup(self, lesion: Lesion) -> Markup | None:
        markups = [each for each in self._markups.list_markups() if each.lesion_digest]
        digest = _get_digest(lesion) if markups else ""
        return next(
            (m for m in markups if (m.class_id, m.lesion_digest) == (lesion.class_id, digest)), None
        )

    def _measure_diameters(self, lesion: Lesion, slice_range: slice) -> Diameters:
        diameters = measure_diameters(self._get_mask_slices(lesion)[slice_range], self._spacing)
        index = int(lesion.box[self.axis].start + slice_range.start + diameters.index)
        origin = self._get_in_plane_origin(lesion)
        return Diameters(
            index, diameters.long_ends + origin, diameters.short_ends + origin, self._spacing
        )

    def _get_mask_slices(self, lesion: Lesion) -> Array:
        mask = lesion.mask if lesion.tumour_mask is None else lesion.tumour_mask
        return np.moveaxis(mask, self.axis, 0)

    def _get_in_plane_origin(self, lesion: Lesion) -> Array:
        return np.delete(lesion.block.start_zyx, self.axis)


def _get_digest(lesion: Lesion) -> str:
    """Without the class id, which differs between projects."""
    return lesion.key.partition("-")[2]
