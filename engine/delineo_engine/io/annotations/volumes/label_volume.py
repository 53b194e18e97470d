"""Segments to and from arrays in which each voxel holds a segment's number."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from delineo_engine.algorithms.label_maps import (
    LABEL_TOLERANCE,
    MAX_SEGMENTS,
    _make_not_a_mask_error,
    _round_labels,
    has_overlap,
    split_labels,
)
from delineo_engine.algorithms.mask_placement import MaskResampler
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError
from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX
from delineo_engine.core.provenance import IMPORTED, Provenance
from delineo_engine.core.volumes.segment import MaskBlock, Segment
from delineo_engine.core.volumes.terminology import Terminology
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.provenance_fields import parse_summary
from delineo_engine.io.annotations.volumes.coordinate_spaces import select_shared_space
from delineo_engine.io.images.grid_file import GridFile
from delineo_engine.io.images.validation import MAX_VOXELS

_MAX_VALUE = np.iinfo(np.uint16).max


class LabelDescription(NamedTuple):
    name: str
    colour: str | None
    provenance: Provenance | None = None
    terminology: Terminology | None = None


def format_hex_colour(rgb: Sequence[float]) -> str:
    """From three numbers of 0 to 255."""
    return "#" + bytes(min(max(round(part), 0), 255) for part in rgb).hex()


def parse_hex_colour(colour: str) -> tuple[int, int, int]:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return red, green, blue


def assign_label_values(segments: Sequence[Segment]) -> list[tuple[int, Segment]]:
    """Retain each segment's value if it is valid and unique, else assign the lowest unused one."""
    segments_by_value = {
        s.value: s for s in reversed(segments) if s.value and 0 < s.value <= _MAX_VALUE
    }
    unused_values = (value for value in range(1, _MAX_VALUE + 1) if value not in segments_by_value)
    return [
        (s.value if s.value and segments_by_value.get(s.value) is s else next(unused_values), s)
        for s in segments
    ]


def assign_layers(segments: Sequence[Segment]) -> list[int]:
    """For each segment, the first layer in which it overlaps no earlier one."""
    layers: list[int] = []
    for segment in segments:
        occupied_layers = {
            n for n, other in zip(layers, segments, strict=False) if has_overlap(segment, other)
        }
        layers.append(min(set(range(len(occupied_layers) + 1)) - occupied_layers))
    return layers


def check_no_overlap(segments: Sequence[Segment], format_name: str) -> None:
    for index, segment in enumerate(segments):
        if other := next(
            (other for other in segments[:index] if has_overlap(segment, other)), None
        ):
            raise GeometryError(
                f"{format_name} holds one label a voxel, but "
                f"'{other.name}' and '{segment.name}' overlap. "
                "Write .seg.nrrd or DICOM SEG (.dcm), which keep overlaps."
            )


def select_label_dtype(values: Sequence[int]) -> np.dtype[Any]:
    return np.min_scalar_type(max(values, default=0))


def iter_label_slices(
    segments: Sequence[tuple[int, Segment]], layers: Sequence[int], shape: tuple[int, int, int]
) -> Iterator[Array]:
    """Rows x columns x layers, for each slice in turn."""
    dtype = select_label_dtype([value for value, _ in segments])
    for k in range(shape[0]):
        labels = np.zeros((*shape[1:], max(layers, default=0) + 1), dtype)
        for (value, segment), layer in zip(segments, layers, strict=True):
            slices, rows, columns = segment.box
            if slices.start <= k < slices.stop:
                labels[rows, columns, layer][segment.mask[k - slices.start]] = value
        yield labels


def read_label_file(
    file: GridFile,
    labels: Mapping[tuple[int, int], LabelDescription],
    volume: Volume,
    summary: str,
    restore_overlaps: Callable[[list[Segment]], list[Segment]] = list,
) -> tuple[list[Segment], list[str]]:
    """`labels` is by layer and value. Those that it names come first, even if they are empty.

    `summary` is the header's description, which gives the provenance of labels that state none.
    `restore_overlaps` gets the segments while they are still on the file's grid.
    """
    default_provenance = parse_summary(summary) or IMPORTED
    blocks, warnings = _read_blocks(file)
    segments = []
    for layer, value in [*labels, *sorted(set(blocks) - set(labels))]:
        unnamed = f"{UNNAMED_CLASS_PREFIX} {value}" + (
            f" of layer {layer + 1}" if file.layer_count > 1 else ""
        )
        label = labels.get((layer, value), LabelDescription(unnamed, None))
        segment = Segment.from_blocks(
            label.name, label.colour, blocks.pop((layer, value), []), value
        )
        provenance = label.provenance or default_provenance
        segments.append(replace(segment, provenance=provenance, terminology=label.terminology))
    segments, placing_warnings = _place_segments(restore_overlaps(segments), file, volume)
    return segments, warnings + placing_warnings


def _place_segments(
    segments: list[Segment], file: GridFile, volume: Volume
) -> tuple[list[Segment], list[str]]:
    if (geometries := select_shared_space(file.path.name, file, volume)) is None:
        if not any(
            geometry and geometry.is_oriented for geometry in (file.geometry, volume.geometry)
        ):
            return segments, []
        return segments, ["The mask or the image has no geometry, so array order matched them."]
    source, target = geometries
    placer = MaskResampler(file.path.name, replace(volume, geometry=target))
    for index, segment in enumerate(segments):
        placed = Segment.from_blocks("", None, placer.transfer_block(segment.block, source))
        segments[index] = replace(segment, box=placed.box, mask=placed.mask)
        if segment.mask.size and not placed.mask.size:
            placer.lost_names.append(segment.name)
    return segments, placer.collect_warnings(segments)


def _read_blocks(file: GridFile) -> tuple[dict[tuple[int, int], list[MaskBlock]], list[str]]:
    blocks, voxel_count, nan_count = defaultdict(list), 0, 0
    for layer in range(file.layer_count):
        for k, labels in enumerate(file.iter_stored_slices(layer)):
            if labels.dtype.kind == "f" and (is_nan := np.isnan(labels)).any():
                nan_count += int(is_nan.sum())
                labels[is_nan] = 0
            scaled = labels
            if (file.slope, file.intercept) != (1, 0):
                # A label saved as a scaled integer is off by up to half of the slope.
                tolerance = float(np.clip(abs(file.slope) / 2, LABEL_TOLERANCE, 0.2))
                scaled = labels * file.slope + file.intercept
                scaled = _round_labels(scaled, tolerance, file.path.name)
            for value, block in split_labels(scaled, k, file.path.name):
                blocks[layer, value].append(block)
                voxel_count += block.mask.size
                if len(blocks) > MAX_SEGMENTS or voxel_count > MAX_VOXELS // 2:
                    raise _make_not_a_mask_error(file.path.name)
    return blocks, [f"{nan_count:,} voxel(s) hold NaN, and count as background."] * bool(nan_count)
