"""A box-shaped region of interest in a volume, built from lassos and adjusted face by face."""

from dataclasses import dataclass, replace

import numpy as np

from delineo_engine.core.arrays import Array, Box3, Voxel
from delineo_engine.core.volumes.frame import Section


@dataclass(frozen=True)
class BoxRoi:
    box: Box3
    estimated_axis: int | None = None
    """The array axis whose ends the user has neither set nor confirmed yet."""

    def confirm_ends(self) -> "BoxRoi":
        return replace(self, estimated_axis=None)

    def get_centre(self, section: Section) -> Voxel:
        """Its centre within `section`."""
        centre = [(span.start + span.stop - 1) // 2 for span in self.box]
        centre[section.axis] = section.through_voxel[section.axis]
        return centre[0], centre[1], centre[2]

    def move_face(self, axis: int, is_upper: bool, position: float, size: int) -> "BoxRoi":
        """With one face at the voxel boundary nearest to the fractional index `position`.

        The box stays at least one voxel thick and within the `size` voxels of `axis`.
        """
        spans, boundary = list(self.box), round(position + 0.5)
        start, stop = spans[axis].start, spans[axis].stop
        spans[axis] = (
            slice(start, min(max(boundary, start + 1), size))
            if is_upper
            else slice(max(min(boundary, stop - 1), 0), stop)
        )
        estimated_axis = None if axis == self.estimated_axis else self.estimated_axis
        return BoxRoi((spans[0], spans[1], spans[2]), estimated_axis)


def build_roi(section: Section, lasso_mm: Array, previous: BoxRoi | None) -> BoxRoi:
    """The box around `lasso_mm`, an N x 2 path in `section`.

    A lasso over `previous` keeps its extent across the section. Any other starts a new box, whose
    depth is estimated as the lasso's larger side.
    """
    frame, axis = section.frame, section.axis
    low, high = (
        frame.find_nearest_voxel(section.to_frame_mm(*extreme(lasso_mm, axis=0)))
        for extreme in (np.min, np.max)
    )
    spans = [slice(min(pair), max(pair) + 1) for pair in zip(low, high, strict=True)]
    if previous and all(
        old.start < new.stop and new.start < old.stop
        for old, new in zip(previous.box, spans, strict=True)
    ):
        spans[axis], estimated_axis = previous.box[axis], previous.estimated_axis
        if estimated_axis in section.in_plane_axes:
            # This section may miss the widest part, which the first lasso enclosed.
            (shared_axis,) = set(section.in_plane_axes) - {estimated_axis}
            old, new = previous.box[shared_axis], spans[shared_axis]
            spans[shared_axis] = slice(min(old.start, new.start), max(old.stop, new.stop))
            estimated_axis = None
    else:
        radius = round(float(np.ptp(lasso_mm, axis=0).max()) / 2 / frame.spacing[axis])
        start, stop = spans[axis].start - radius, spans[axis].stop + radius
        spans[axis] = slice(max(start, 0), min(stop, frame.shape[axis]))
        estimated_axis = axis if frame.shape[axis] > 1 else None
    return BoxRoi((spans[0], spans[1], spans[2]), estimated_axis)
