"""Running an organ or lesion model over a volume."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.volume_resampling import resample_volume
from delineo_engine.core.arrays import (
    Array,
    Box3,
    Voxel,
    compute_bounding_box,
    compute_relative_box,
    intersect_boxes,
)
from delineo_engine.core.errors import (
    GeometryError,
    LimitError,
    ModelMismatchError,
    RegionRequiredError,
)
from delineo_engine.core.progress import ProgressCallback, create_stage_callback, ignore_progress
from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.core.volumes.segment import MaskBlock, Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.models.card import Card, Structure, VolumeTask, to_logit
from delineo_engine.models.inference.volume_grid import ModelGrid
from delineo_engine.models.inference.volume_logits import predict_logits
from delineo_engine.models.input_validation import describe_header_mismatch, validate_voxels
from delineo_engine.models.runners.runner import Runner

_MAX_FIELD_MM = 2500


@dataclass(frozen=True)
class VolumeResult:
    segments: list[Segment]
    """One for each of the card's structures, in its order. A segment may be empty."""
    uncertain_voxels_zyx: list[Voxel]
    """Source voxels with the highest uncertainty, in descending order."""


def require_volume_task(volume: Volume, card: Card) -> tuple[VolumeTask, VolumeGeometry]:
    """Return `card.task` and the geometry, or raise if the model does not suit `volume`."""
    task, geometry = card.task, volume.geometry
    if (mismatch := describe_header_mismatch(volume, card)) or not isinstance(task, VolumeTask):
        raise ModelMismatchError(mismatch)
    if geometry is None:
        raise GeometryError("The voxel size is unknown, and a model cannot run at a guessed scale.")
    if not geometry.is_oriented:
        raise GeometryError(
            "The file states no orientation, and a model cannot run on guessed axes. "
            "Open the original DICOM series, or save the file with its orientation."
        )
    if task.modality == "CT" and volume.unit and not volume.is_hounsfield:
        raise ModelMismatchError(
            f"'{card.name}' is for CT in HU, and this series is in {volume.unit.symbol}."
        )
    if (field := max(np.multiply(geometry.typical_spacing_zyx, volume.shape))) > _MAX_FIELD_MM:
        raise LimitError(
            f"The volume claims to be {field:,.0f} mm across. Check its voxel size.", _MAX_FIELD_MM
        )
    return task, geometry


def segment_volume(
    volume: Volume,
    voxels: Array,
    card: Card,
    runner: Runner,
    *,
    region: Box3 | None = None,
    crf: bool = False,
    companions: Mapping[str, Volume] | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> VolumeResult:
    """Only a model that needs a region reads `region`, which must lie inside the volume.

    `companions` are further sequences of the same study by name, of which the model reads those
    that its card lists.
    """
    task, geometry = require_volume_task(volume, card)
    validate_voxels(volume, voxels, geometry, card)
    corner = 0, 0, 0
    if task.needs_region:
        if region is None:
            raise RegionRequiredError(
                f"'{card.name}' outlines inside a box and cannot search a scan."
            )
        voxels, geometry = voxels[region], geometry.crop_to_box(region)
        corner = region[0].start, region[1].start, region[2].start
    grid = ModelGrid(geometry, voxels.shape, task)
    inference_fraction = 0.2 if crf else 1
    others = read_companions(volume, companions or {}, task)
    on_grid = [None if each is None else grid.to_model(each) for each in others]
    logits = predict_logits(
        runner,
        grid.to_model(voxels),
        task,
        lambda done: on_progress(inference_fraction * done),
        on_grid,
    )
    structures = card.structures
    segments: dict[Structure, Segment] = {}
    for index, signed in enumerate(threshold_logits(logits, structures, task)):
        structure = structures[index]
        box, mask = grid.to_source(signed, as_mask=not crf)
        if crf:
            from delineo_engine.algorithms.crf.refinement import refine_logits

            mask = refine_logits(
                voxels[box],
                mask,
                spacing=geometry.typical_spacing_zyx,
                weights=card.crf,
                on_progress=create_stage_callback(
                    lambda done: on_progress(inference_fraction + (1 - inference_fraction) * done),
                    index,
                    len(structures),
                ),
            )
        box = MaskBlock(_offset_index([span.start for span in box], corner), mask).box
        segment = Segment(structure.name, None, box, mask, structure.value)
        if crf:
            _constrain_segment(segment, structure, segments)
        segments[structure] = segment
    uncertain_voxels = _find_uncertain_voxels(
        logits.max(axis=0).astype(np.float32) - to_logit(task.threshold)
    )
    return VolumeResult(
        list(segments.values()),
        [_offset_index(grid.to_source_index(each), corner) for each in uncertain_voxels],
    )


def read_companions(
    volume: Volume, companions: Mapping[str, Volume], task: VolumeTask
) -> list[Array | None]:
    """The voxels of each of `task.sequences[1:]` on the grid of `volume`, or None if absent."""
    return [
        resample_volume(companions[name], volume, ignore_progress) if name in companions else None
        for name in task.sequences[1:]
    ]


def _constrain_segment(
    segment: Segment, structure: Structure, earlier: dict[Structure, Segment]
) -> None:
    """The CRF refines each structure alone, so it can leave its parent or enter a neighbour."""
    for other_structure, other in earlier.items():
        is_parent = other_structure.name == structure.parent
        if is_parent or structure.parent is other_structure.parent is None:
            box, covered = intersect_boxes(segment.box, other.box), np.zeros_like(segment.mask)
            covered[compute_relative_box(box, segment.box)] = other.mask[
                compute_relative_box(box, other.box)
            ]
            segment.mask[covered != is_parent] = False


def _offset_index(index: Sequence[int], offset: Voxel) -> Voxel:
    return index[0] + offset[0], index[1] + offset[1], index[2] + offset[2]


def threshold_logits(
    logits: Array, structures: Sequence[Structure], task: VolumeTask
) -> Iterator[Array]:
    """For each structure, a map that is above zero inside it, and never outside its parent."""
    parents: dict[str | None, Array] = {}
    for structure, structure_logits in zip(structures, logits, strict=True):
        signed = structure_logits.astype(np.float32) - np.float32(to_logit(task.threshold))
        if structure.parent is not None:
            np.minimum(signed, parents[structure.parent], out=signed)
        _filter_components(signed, structure, task)
        if any(other.parent == structure.name for other in structures):
            parents[structure.name] = signed
        yield signed


def _filter_components(signed: Array, structure: Structure, task: VolumeTask) -> None:
    """Sets `signed` below zero in the connected components that fail the structure's limits.

    Each is judged alone, so a second lesion is never lost to a larger first one. An organ is the
    largest component that passes, and is absent if none does.
    """
    signed = signed[compute_bounding_box(signed > 0)]
    if not signed.size:
        return
    components, _ = ndimage.label(signed > 0)
    min_peak = to_logit(structure.min_confidence) - to_logit(task.threshold)
    sizes = {}
    boxes: list[Box3] = ndimage.find_objects(components)
    for label, box in enumerate(boxes, 1):
        inside = components[box] == label
        area_mm2 = inside.sum(axis=(1, 2)).max() * task.pixel_mm**2
        if area_mm2 >= structure.min_area_mm2 and signed[box][inside].max() >= min_peak:
            sizes[label] = inside.sum()
    retained_labels = (
        sorted(sizes, key=sizes.__getitem__)[-1:] if structure.kind == "organ" else sizes
    )
    for label, box in enumerate(boxes, 1):
        if label not in retained_labels:
            signed[box][components[box] == label] = -1


def _find_uncertain_voxels(signed: Array) -> list[Array]:
    """Return the centres of the blocks with most near-zero logits. Any boundary has a few."""
    depth, height, width = signed.shape
    is_uncertain = np.pad(abs(signed) < 1.5, [(0, 0), (0, -height % 4), (0, -width % 4)])
    block_counts = is_uncertain.reshape(depth, -1, 4, is_uncertain.shape[2] // 4, 4).sum(
        axis=(2, 4), dtype=np.int8
    )
    points: list[Array] = []
    while len(points) < 20 and block_counts.max() >= 4:
        k, y, x = np.unravel_index(block_counts.argmax(), block_counts.shape)
        points.append(np.minimum([k, 4 * y + 2, 4 * x + 2], np.subtract(signed.shape, 1)))
        block_counts[max(k - 2, 0) : k + 3, max(y - 3, 0) : y + 4, max(x - 3, 0) : x + 4] = 0
    return points
