"""A volume and its reviewed masks on a plain grid, which says nothing of where or when it was."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from delineo_engine.core.arrays import Array, compute_bounding_box
from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.core.volumes.orientation import Orientation
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.volumes.nifti_file import write_nifti
from delineo_engine.storage.volume_annotation import VolumeAnnotation

_MAX_REPEATS = 4
_MIN_FRACTION_OF_LARGEST = 0.05


class AnonymousGrid:
    """A grid with patient-aligned axes, uniform slice spacing and a zero origin.

    The table's position and the slices' tilt could be matched with the hospital's archive, and no
    model reads them. Uneven gaps take the nearest slice, so no value or outline is made up.
    """

    def __init__(self, volume: Volume) -> None:
        geometry = volume.geometry
        assert geometry is not None
        offsets, (gap, *pixel_yx) = geometry.offsets_mm, geometry.typical_spacing_zyx
        gap = max(gap, offsets[-1] / len(offsets) / _MAX_REPEATS)
        target_offsets = np.arange(round(offsets[-1] / gap) + 1) * gap
        self._slices = (
            np.interp(target_offsets, offsets, np.arange(len(offsets))).round().astype(int)
        )
        self._orientation = Orientation.from_geometry(geometry)
        axes = list(self._orientation.axes)
        depth, height, width = np.array([len(target_offsets), *volume.shape[1:]])[axes].tolist()
        spacing_xyz = np.round([gap, *pixel_yx], 3)[axes][::-1]
        plain = VolumeGeometry.from_affine(np.diag([*spacing_xyz, 1]), depth)
        self._volume = replace(volume, shape=(depth, height, width), geometry=plain, spaces=())

    def write_nifti(self, path: Path, values: Array) -> None:
        if not np.array_equal(self._slices, np.arange(len(values))):
            values = values[self._slices]
        values = values.view(np.uint8) if values.dtype == bool else values
        write_nifti(path, self._orientation.to_patient(values), values.dtype, self._volume)


def read_reviewed_mask(
    annotation: VolumeAnnotation, class_name: str, everywhere: bool
) -> tuple[Array, Array]:
    """Return the class's mask and its ignore mask.

    A model that was run in a box says nothing of the rest, unless the case speaks for `everywhere`.
    """
    known = annotation.compute_reviewed_mask(annotation.whole_box)
    if (label := annotation.classes.find_by_name("volume", class_name)) is None:
        return np.zeros_like(known), ~known
    mask = annotation.masks.read_mask(label.id, annotation.whole_box)
    runs = [run for run in annotation.runs.list_runs() if run.class_id == label.id]
    if runs and not everywhere:
        seen = mask.copy()
        for run in runs:
            seen[tuple(slice(*span) for span in run.settings.box)] = True
        known &= seen
    mask &= known
    return mask, ~known


def count_components(mask: Array) -> int:
    """Count connected components, excluding very small ones."""
    if not mask.any():
        return 0
    sizes = np.bincount(
        ndimage.label(mask[compute_bounding_box(mask)], np.ones((3, 3, 3)))[0].ravel()
    )[1:]
    return int(np.count_nonzero(sizes >= _MIN_FRACTION_OF_LARGEST * sizes.max()))
