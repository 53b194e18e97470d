"""Resampling a mask from the grid of its file to the grid of a volume."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError
from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.core.volumes.segment import MaskBlock, Segment
from delineo_engine.core.volumes.volume import Volume

_CENTRE_TOLERANCE_VOXELS = 0.1
_PLANE_TOLERANCE_GAPS = 0.25


class MaskResampler:
    """Transfers mask blocks to one volume's grid, and records any resampling or loss."""

    def __init__(self, file_name: str, volume: Volume) -> None:
        if volume.geometry is None or not volume.geometry.is_oriented:
            raise GeometryError(
                f"{file_name} is placed in millimetres, but the image's geometry is unknown. "
                "Open the series that it was drawn on."
            )
        self.file_name, self.geometry, self.shape = file_name, volume.geometry, volume.shape
        self.is_resampled = False
        self.is_cropped = False
        self.unmatched_plane_count = 0
        self.lost_names: list[str] = []
        """The segments that hold voxels in the file, and none on the volume."""

    def transfer_block(self, block: MaskBlock, source: VolumeGeometry) -> Iterator[MaskBlock]:
        return self._transfer_between_grids(block, source, self.geometry, self.shape)

    def transfer_to_slice(
        self, block: MaskBlock, source: VolumeGeometry, k: int
    ) -> Iterator[MaskBlock]:
        """Transfer a single-plane `block` to slice `k`, the result of `find_coplanar_slice`."""
        target = replace(self.geometry, positions_lps=self.geometry.positions_lps[k : k + 1])
        depth = (source.positions_lps[0] - target.positions_lps[0]) @ target.z_lps
        level = replace(source, positions_lps=source.positions_lps - depth * target.z_lps)
        flat = [replace(geometry, single_slice_mm=1.0) for geometry in (level, target)]
        for (_, row, column), mask in self._transfer_between_grids(
            block, flat[0], flat[1], (1, *self.shape[1:])
        ):
            yield MaskBlock((k, row, column), mask)

    def find_coplanar_slice(self, points_lps: Array) -> int | None:
        """Return the index of the slice that is coplanar with `points_lps` within tolerance."""
        offsets = self.geometry.offsets_mm
        depths = (points_lps - self.geometry.positions_lps[0]) @ self.geometry.z_lps
        k = int(np.abs(offsets - depths.mean()).argmin())
        gap = np.diff(offsets[max(k - 1, 0) : k + 2]).min(initial=self.geometry.slice_depths_mm[k])
        return k if np.abs(depths - offsets[k]).max() <= _PLANE_TOLERANCE_GAPS * gap else None

    def collect_warnings(self, segments: Sequence[Segment]) -> list[str]:
        """Return the import warnings. Raise `GeometryError` if all masks lie outside the image."""
        if (self.is_cropped or self.unmatched_plane_count) and not any(
            s.mask.size for s in segments
        ):
            raise GeometryError(
                f"The outlines in {self.file_name} lie wholly outside the image's slices. "
                "Open the series that they were drawn on."
            )
        lost_names = ", ".join(f"'{name}'" for name in self.lost_names)
        conditions = {
            (
                "The mask is on another grid, and was resampled to the nearest voxel."
            ): self.is_resampled,
            "Part of the mask lies outside the image, and was left out.": self.is_cropped,
            f"{self.unmatched_plane_count} outline(s) lie on planes where the image has no slice, "
            "and were left out.": self.unmatched_plane_count > 0,
            f"No voxel of the image lies in {lost_names}, so each is empty.": bool(self.lost_names),
        }
        return [message for message, applies in conditions.items() if applies]

    def _transfer_between_grids(
        self,
        block: MaskBlock,
        source: VolumeGeometry,
        target: VolumeGeometry,
        shape: tuple[int, int, int],
    ) -> Iterator[MaskBlock]:
        if block.mask.size == 0:
            return
        reoriented = _reorient_block(block, source, target)
        if reoriented is None:
            self.is_resampled = self.is_resampled or not _has_coincident_centres(
                block, source, target
            )
            self.is_cropped = self.is_cropped or _has_voxels_outside(block, source, target, shape)
            yield from _resample_block(block, source, target, shape)
            return
        start = np.array(reoriented.start_zyx)
        inside = reoriented.mask[
            tuple(map(slice, np.maximum(-start, 0), np.maximum(shape - start, 0)))
        ]
        self.is_cropped = self.is_cropped or inside.shape != reoriented.mask.shape
        z, y, x = np.maximum(start, 0).tolist()
        yield MaskBlock((z, y, x), inside).crop_to_content()


def list_box_corners(start: Sequence[float] | Array, last: Sequence[float] | Array) -> Array:
    return np.array(list(itertools.product(*zip(start, last, strict=True))), float)


def _reorient_block(
    block: MaskBlock, source: VolumeGeometry, target: VolumeGeometry
) -> MaskBlock | None:
    """Return `block` permuted and flipped to `target`, or None if that needs resampling."""
    if source.xyz_to_lps is None or target.xyz_to_lps is None:
        return None
    xyz_to_xyz = np.linalg.solve(target.xyz_to_lps, source.xyz_to_lps)
    linear, shift = xyz_to_xyz[2::-1, 2::-1], xyz_to_xyz[2::-1, 3]
    permutation = np.rint(linear).astype(int)
    ends = list_box_corners(block.start_zyx, np.add(block.start_zyx, block.mask.shape) - 1)
    target_indices = ends @ linear.T + shift
    rounded_indices = (ends - ends[0]) @ permutation.T + np.rint(target_indices[0])
    if (permutation @ permutation.T != np.eye(3)).any() or np.abs(
        target_indices - rounded_indices
    ).max() > _CENTRE_TOLERANCE_VOXELS:
        return None
    mask = block.mask.transpose(np.abs(permutation).argmax(axis=1))
    z, y, x = rounded_indices.min(axis=0).astype(int).tolist()
    return MaskBlock((z, y, x), np.flip(mask, tuple(np.flatnonzero(permutation.sum(axis=1) < 0))))


def _resample_block(
    block: MaskBlock, source: VolumeGeometry, target: VolumeGeometry, shape: tuple[int, int, int]
) -> Iterator[MaskBlock]:
    start = np.array(block.start_zyx)
    ends = list_box_corners(start - 0.5, start + block.mask.shape - 0.5)
    target_corners = target.lps_to_index(source.index_to_lps(ends))
    low = np.clip(np.floor(target_corners.min(axis=0)), 0, shape).astype(int).tolist()
    high = np.clip(np.ceil(target_corners.max(axis=0)) + 1, 0, shape).astype(int).tolist()
    for k in range(low[0], high[0]):
        voxels = np.moveaxis(np.mgrid[k : k + 1, low[1] : high[1], low[2] : high[2]], 0, -1)
        nearest = _map_to_nearest_voxels(voxels, target, source) - start
        inside = ((nearest >= 0) & (nearest < block.mask.shape)).all(axis=-1)
        inside[inside] = block.mask[tuple(nearest[inside].T)]
        yield MaskBlock((k, low[1], low[2]), inside).crop_to_content()


def _map_to_nearest_voxels(indices: Array, source: VolumeGeometry, target: VolumeGeometry) -> Array:
    # Halves all round up, so that a grid shifted by half a voxel keeps every voxel once.
    return np.floor(target.lps_to_index(source.index_to_lps(indices)) + 0.5001).astype(int)


def _has_coincident_centres(
    block: MaskBlock, source: VolumeGeometry, target: VolumeGeometry
) -> bool:
    """Whether each slice of the block falls voxel for voxel on the target."""
    slices = np.arange(block.mask.shape[0])[:, None, None] * (1, 0, 0)
    probes = block.start_zyx + slices + list_box_corners((0, 0, 0), (0, 1, 1))
    target_indices = target.lps_to_index(source.index_to_lps(probes))
    spans = np.ptp(np.rint(target_indices), axis=(0, 1))
    return bool(
        np.abs(target_indices - np.rint(target_indices)).max() < _CENTRE_TOLERANCE_VOXELS
        and sorted(spans) == sorted(np.ptp(probes, axis=(0, 1)))
    )


def _has_voxels_outside(
    block: MaskBlock, source: VolumeGeometry, target: VolumeGeometry, shape: tuple[int, int, int]
) -> bool:
    for k in range(len(block.mask)):
        voxels = np.argwhere(block.mask[k : k + 1]) + np.add(block.start_zyx, (k, 0, 0))
        target_indices = _map_to_nearest_voxels(voxels, source, target)
        if ((target_indices < 0) | (target_indices >= shape)).any():
            return True
    return False
