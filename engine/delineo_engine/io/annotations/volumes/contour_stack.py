"""One ROI's closed contours as voxels, whichever planes they were drawn on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from delineo_engine.algorithms import contours
from delineo_engine.algorithms.mask_placement import MaskResampler
from delineo_engine.core.arrays import Array
from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.core.volumes.segment import MaskBlock, Segment
from delineo_engine.io.images.validation import check_voxel_count

_SAME_PLANE_MM = 0.11
_MISSING_PLANE_GAPS = 1.5
"""A gap of at least this multiple of the typical gap indicates a missing plane."""
_MAX_INTERPOLATED_GAP_MM = 15.0
_MIN_REGULAR_STEP_FRACTION = 0.66
_MAX_OVERHANG_PX = 100_000


def rasterize_roi(
    rings_lps: Sequence[Array], placer: MaskResampler, *, interpolate: bool
) -> tuple[list[MaskBlock], list[str]]:
    """The blocks on the image's grid, and warnings that continue the sentence 'The ROI ...'.

    With `interpolate`, an ROI that is drawn on every n-th slice is filled in between.
    """
    slices = [placer.find_coplanar_slice(ring) for ring in rings_lps]
    unplaced = (ring for ring, k in zip(rings_lps, slices, strict=True) if k is None)
    has_intermediate_planes = any(_is_between_slices(ring, placer.geometry) for ring in unplaced)
    if has_intermediate_planes and (source := _rasterize_on_contour_planes(rings_lps, placer)):
        placer.is_resampled = True
        return list(placer.transfer_block(*source)), []
    rings_by_slice = defaultdict(list)
    for ring_lps, k in zip(rings_lps, slices, strict=True):
        if k is None:
            placer.unmatched_plane_count += 1
        else:
            rings_by_slice[k].append(placer.geometry.lps_to_index(ring_lps))
    blocks, warnings = _fill_slices(rings_by_slice, placer)
    if interpolate and (
        interpolated_blocks := list(_interpolate_skipped_slices(blocks, placer.geometry))
    ):
        warnings.append(
            f"skips slices at a regular step, and {len(interpolated_blocks)} were interpolated."
        )
        blocks += interpolated_blocks
    return blocks, warnings


def _fill_slices(
    rings_by_slice: dict[int, list[Array]], placer: MaskResampler
) -> tuple[list[MaskBlock], list[str]]:
    """The rings hold fractional (slice, row, column) indices."""
    shape, blocks, empty_count = placer.shape[1:], [], 0
    all_rings = [ring[:, 1:] for rings in rings_by_slice.values() for ring in rings]
    if any(np.abs(ring).max() > _MAX_OVERHANG_PX for ring in all_rings):
        raise ValueError("Expected contour coordinates near the image")
    on_centres = contours.are_on_pixel_centres(all_rings)
    for k, rings in sorted(rings_by_slice.items()):
        # Rings of several planes near one slice would XOR each other, so use only the nearest.
        depths_mm = (
            np.array([ring[:, 0].mean() - k for ring in rings]) * placer.geometry.slice_depths_mm[k]
        )
        is_nearest = np.abs(depths_mm - depths_mm[np.abs(depths_mm).argmin()]) < _SAME_PLANE_MM
        nearest = [rings[index][:, 1:] for index in np.flatnonzero(is_nearest)]
        is_cut = any(((ring < -1) | (ring > shape)).any() for ring in nearest)
        placer.is_cropped = placer.is_cropped or is_cut
        block = contours.fill_contours(nearest, k, shape, include_boundary=on_centres)
        if block.mask.size:
            blocks.append(block)
        elif not is_cut:
            empty_count += 1
    if not empty_count:
        return blocks, []
    if blocks:
        return blocks, [f"covers no voxel centre on {empty_count} of its slices."]
    points = np.concatenate([ring for rings in rings_by_slice.values() for ring in rings])
    middle = points.mean(axis=0)
    middle[0] = points[np.abs(points[:, 0] - middle[0]).argmin(), 0]
    k, row, column = np.clip(np.rint(middle), 0, np.subtract(placer.shape, 1)).astype(int).tolist()
    warning = "covers no voxel centre, and is kept as the one nearest voxel."
    return [MaskBlock((k, row, column), np.ones((1, 1, 1), bool))], [warning]


def _is_between_slices(ring_lps: Array, image: VolumeGeometry) -> bool:
    """For a ring on no slice: False if it is beyond the ends, or where a slice is missing."""
    depths_mm = (ring_lps - image.positions_lps[0]) @ image.z_lps
    if np.ptp(depths_mm) > 2 * _SAME_PLANE_MM:
        return True
    gaps_mm = np.diff(image.offsets_mm)
    index = int(np.searchsorted(image.offsets_mm, depths_mm.mean())) - 1
    if not 0 <= index < len(gaps_mm):
        return False
    return bool(gaps_mm[index] < _MISSING_PLANE_GAPS * np.quantile(gaps_mm, 0.25, method="lower"))


def _rasterize_on_contour_planes(
    rings_lps: Sequence[Array], placer: MaskResampler
) -> tuple[MaskBlock, VolumeGeometry] | None:
    """A mask on a grid through the rings' planes. None if those are not parallel."""
    image = placer.geometry
    centred = np.concatenate([ring - ring.mean(axis=0) for ring in rings_lps])
    axes, pixel_xy_mm = np.stack([image.z_lps, image.y_lps, image.x_lps]), image.pixel_xy_mm
    if np.abs(centred @ image.z_lps).max() > _SAME_PLANE_MM:
        axes = np.linalg.eigh(centred.T @ centred).eigenvectors.T
        pixel_xy_mm = (min(pixel_xy_mm) / 2,) * 2
    if np.abs(centred @ axes[0]).max() > _SAME_PLANE_MM:
        return None
    scale = np.array([1, *pixel_xy_mm[::-1]])
    rings = [(ring - image.positions_lps[0]) @ axes.T / scale for ring in rings_lps]
    points = np.concatenate(rings)[:, 1:]
    low, high = np.floor(points.min(axis=0)), np.ceil(points.max(axis=0))
    row_count, column_count = (int(side) + 1 for side in high - low)
    ring_depths_mm = np.array([ring[:, 0].mean() for ring in rings])
    depths_mm = _list_plane_depths(ring_depths_mm)
    check_voxel_count(placer.file_name, (len(depths_mm), row_count, column_count))
    rings_by_plane = defaultdict(list)
    for ring, depth_mm in zip(rings, ring_depths_mm, strict=True):
        rings_by_plane[int(np.abs(depths_mm - depth_mm).argmin())].append(ring[:, 1:] - low)
    blocks = [
        contours.fill_contours(plane_rings, k, (row_count, column_count))
        for k, plane_rings in rings_by_plane.items()
    ]
    origins = np.insert(np.tile(low * scale[1:], (len(depths_mm), 1)), 0, depths_mm, axis=1)
    positions_lps = image.positions_lps[0] + origins @ axes
    geometry = VolumeGeometry(
        axes[2], axes[1], pixel_xy_mm, positions_lps, image.typical_spacing_zyx[0]
    )
    return Segment.from_blocks("", None, blocks).block, geometry


def _list_plane_depths(ring_depths_mm: Array) -> Array:
    """The distinct depths in rising order, with empty planes on either side of a wide gap."""
    depths_mm = np.sort(ring_depths_mm)
    depths_mm = depths_mm[np.diff(depths_mm, prepend=-np.inf) > _SAME_PLANE_MM]
    if len(depths_mm) == 1:
        return depths_mm
    gaps_mm = np.diff(depths_mm)
    step_mm = np.quantile(gaps_mm, 0.5, method="lower")
    before_gap = depths_mm[:-1][gaps_mm > _MISSING_PLANE_GAPS * step_mm]
    after_gap = depths_mm[1:][gaps_mm > (1 + _MISSING_PLANE_GAPS) * step_mm]
    return np.sort(np.concatenate([depths_mm, before_gap + step_mm, after_gap - step_mm]))


def _interpolate_skipped_slices(
    blocks: Sequence[MaskBlock], image: VolumeGeometry
) -> Iterator[MaskBlock]:
    """Only for three or more planes, mostly at one step, and between outlines that overlap."""
    steps = np.diff([block.start_zyx[0] for block in blocks])
    step = int(np.median(steps)) if len(steps) >= 2 else 1
    if step < 2 or np.mean(steps == step) < _MIN_REGULAR_STEP_FRACTION:
        return
    if step * image.typical_spacing_zyx[0] > _MAX_INTERPOLATED_GAP_MM:
        return
    from scipy import ndimage

    for pair in pairwise(blocks):
        (first_k, row, column), mask = Segment.from_blocks("", None, pair).block
        ends = np.pad(mask[[0, -1]], ((0, 0), (1, 1), (1, 1)))
        if len(mask) > step + 1 or not ends.all(axis=0).any():
            continue
        first, last = (
            ndimage.distance_transform_edt(end, image.pixel_xy_mm[::-1])
            - ndimage.distance_transform_edt(~end, image.pixel_xy_mm[::-1])
            for end in ends
        )
        for offset in range(1, len(mask) - 1):
            distance = first + (last - first) * offset / (len(mask) - 1)
            yield MaskBlock(
                (first_k + offset, row, column), distance[None, 1:-1, 1:-1] > 0
            ).crop_to_content()
