"""Measurements of an MR volume's axial cross-sections that distinguish a head from other parts."""

from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy import ndimage

from delineo_engine.core.arrays import Array
from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.core.volumes.orientation import Orientation

_PIXEL_MM = 2.0
_SAMPLED_SLICE_COUNT = 15
_TISSUE_FRACTION_OF_TYPICAL = 0.25
_SURFACE_DEPTH_MM = (2, 10)
_SKULL_DEPTH_MM = (6, 22)
_MIN_CORE_DEPTH_MM = 26


@dataclass(frozen=True)
class CrossSection:
    width_mm: float
    """From left to right, of the largest connected component of tissue."""
    truncated_fraction: float
    """Of the tissue's perimeter, which lies on the image's border."""
    surface_ratio: float
    """The brightest shell under the surface over the core's median. Fat raises it on T1."""
    skull_ratio: float
    """The darkest shell at the skull's depth over the core's median. Bone has little signal."""


def measure_cross_section(voxels: Array, geometry: VolumeGeometry) -> CrossSection | None:
    """Return typical values of the larger axial slices, or None if the volume shows no tissue."""
    orientation = Orientation.from_geometry(geometry)
    axial = orientation.to_patient(voxels)
    zoom = [geometry.typical_spacing_zyx[axis] / _PIXEL_MM for axis in orientation.axes[1:]]
    indices = np.unique(np.linspace(0, len(axial) - 1, _SAMPLED_SLICE_COUNT).round().astype(int))
    planes = np.nan_to_num(axial[indices].astype(np.float32), posinf=0, neginf=0)
    planes = ndimage.zoom(planes, [1, *zoom], order=1, mode="nearest", grid_mode=True)
    if min(planes.shape[1:]) < 3 or planes.min() == planes.max():
        return None
    # Z-scored files keep their background at 0, in the middle of the range.
    corners = planes[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    if planes.min() < 0 and not corners.any():
        planes = np.where(planes == 0, planes.min(), planes)
    planes -= np.percentile(planes, 1)
    threshold = _TISSUE_FRACTION_OF_TYPICAL * np.median(planes[planes >= planes.mean()])
    masks = [_find_body(plane > threshold) for plane in planes]
    areas = np.array([mask.sum() for mask in masks])
    if not areas.any():
        return None
    measurements = [
        astuple(_measure_slice(planes[index], masks[index]))
        for index in np.flatnonzero(areas >= 0.6 * areas.max())
    ]
    medians = CrossSection(*np.median(measurements, axis=0).tolist())
    # The face and the skull base hide the ring of bone, so the slices that show it best count.
    return replace(medians, skull_ratio=float(np.percentile(np.array(measurements)[:, -1], 25)))


def _find_body(tissue: Array) -> Array:
    """Closing joins a scalp that the threshold broke, so that the skull is filled in."""
    padded = np.pad(tissue, 3, mode="edge")
    filled = ndimage.binary_fill_holes(ndimage.binary_closing(padded, iterations=2)[3:-3, 3:-3])
    components, count = ndimage.label(filled)
    largest = np.bincount(components.ravel())[1:].argmax() + 1 if count else 1
    return np.asarray(components == largest)


def _measure_slice(plane: Array, mask: Array) -> CrossSection:
    perimeter = mask & ~ndimage.binary_erosion(mask)
    truncated_fraction = 1 - perimeter[1:-1, 1:-1].sum() / perimeter.sum()
    depth_mm = ndimage.distance_transform_edt(np.pad(mask, 1), _PIXEL_MM)[1:-1, 1:-1]
    core = plane[depth_mm >= _MIN_CORE_DEPTH_MM]
    core_median = float(np.median(core)) if core.size else 0.0

    def list_shell_ratios(first_mm: int, last_mm: int) -> list[float]:
        if core_median <= 0:
            return [1.0]
        return [
            float(np.median(plane[(depth_mm > mm - _PIXEL_MM) & (depth_mm <= mm)])) / core_median
            for mm in np.arange(first_mm, last_mm + 1, _PIXEL_MM)
        ]

    return CrossSection(
        width_mm=mask.any(axis=0).sum() * _PIXEL_MM,
        truncated_fraction=truncated_fraction,
        surface_ratio=max(list_shell_ratios(*_SURFACE_DEPTH_MM)),
        skull_ratio=min(list_shell_ratios(*_SKULL_DEPTH_MM)),
    )
