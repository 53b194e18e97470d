"""The voxels that a brush, a polygon or a fill covers. Points are a section's two coordinates."""

from itertools import pairwise

import numpy as np
import shapely
from scipy import ndimage

from delineo_engine.core.arrays import Array, Box3, compute_relative_box
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.core.volumes.frame import Section, VolumeFrame


def rasterize_brush_stroke(
    section: Section, path_mm: Array, radius_mm: float, sphere: bool
) -> tuple[Box3, Array]:
    """Return the box and mask of the voxels within `radius_mm` of the path, or crossed by it."""
    frame = section.frame
    points = np.insert(path_mm, section.axis, section.position_mm, axis=1)
    radii_mm = np.full(3, radius_mm)
    radii_mm[section.axis] *= sphere
    box = frame.compute_enclosing_box(points.min(axis=0) - radii_mm, points.max(axis=0) + radii_mm)
    box = box if sphere else _replace_span(box, section.axis, section.box[section.axis])
    covered = np.zeros([span.stop - span.start for span in box], bool)
    corner = np.array([span.start for span in box])
    for start, end in pairwise([points[0], *points]):
        part = frame.compute_enclosing_box(
            np.minimum(start, end) - radii_mm, np.maximum(start, end) + radii_mm
        )
        part = part if sphere else _replace_span(part, section.axis, box[section.axis])
        covered[compute_relative_box(part, box)] |= (
            _compute_squared_distance(frame, part, start, end) <= radius_mm**2
        )
        steps = int(2 * np.linalg.norm(end - start) / min(frame.spacing)) + 2
        path_voxels = (
            np.rint(frame.to_index(np.linspace(start, end, steps).T)).astype(int).T - corner
        )
        covered[
            tuple(path_voxels[((path_voxels >= 0) & (path_voxels < covered.shape)).all(axis=1)].T)
        ] = True
    if not sphere and covered.shape[section.axis] > 1:
        flat = section.embed_plane(
            np.ones([frame.shape[axis] for axis in section.in_plane_axes], bool)
        )
        covered &= flat[_replace_span(box, section.axis, slice(None))]
    return box, covered


def rasterize_polygon(section: Section, outline_mm: Geometry) -> tuple[Box3, Array]:
    rows, columns = np.ogrid[
        tuple(slice(section.frame.shape[axis]) for axis in section.in_plane_axes)
    ]
    first, second = np.broadcast_arrays(*section.to_plane_mm(rows, columns))
    low_1, low_2, high_1, high_2 = outline_mm.bounds
    inside = (first >= low_1) & (first <= high_1) & (second >= low_2) & (second <= high_2)
    shapely.prepare(outline_mm)
    inside[inside] = shapely.contains_xy(outline_mm, first[inside], second[inside])
    return section.box, section.embed_plane(inside)


def flood_fill(plane: Array, pixel: tuple[int, int], erase: bool) -> Array:
    """Return the enclosed background component at `pixel`, or the foreground one if `erase`."""
    if plane[pixel] != erase:
        raise InvalidStateError(
            "Click on the mask to take it away." if erase else "Click inside an empty outline."
        )
    components, _ = ndimage.label(plane == erase, np.ones((3, 3)) if erase else None)
    component: Array = components == components[pixel]
    if not erase and (component[[0, -1]].any() or component[:, [0, -1]].any()):
        raise InvalidStateError(
            "That outline is not closed, so the fill would leak out. Close it first."
        )
    return component


def _compute_squared_distance(frame: VolumeFrame, box: Box3, start: Array, end: Array) -> Array:
    offsets = [
        part - origin for part, origin in zip(frame.to_mm(np.ogrid[box]), start, strict=True)
    ]
    along = end - start
    fraction = np.clip(
        sum(o * a for o, a in zip(offsets, along, strict=True)) / (along @ along or 1), 0, 1
    )
    return np.asarray(sum((o - fraction * a) ** 2 for o, a in zip(offsets, along, strict=True)))


def _replace_span(box: Box3, axis: int, span: slice) -> Box3:
    z, y, x = (span if each == axis else box[each] for each in range(3))
    return z, y, x


def find_nearest_component(plane: Array, pixel: tuple[int, int]) -> Array:
    if not plane.any():
        raise InvalidStateError("Outline the structure on this slice first.")
    inside = np.argwhere(plane)
    row, column = inside[((inside - pixel) ** 2).sum(axis=1).argmin()]
    return flood_fill(plane, (row, column), erase=True)
