"""Sorting the frames of a series into stacks in which no position repeats."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.io.images.dicom.frames import Frame, Plane

_DIRECTION_TOLERANCE = 5e-4
_POSITION_TOLERANCE_MM = 0.005


class FrameStack(NamedTuple):
    frames: list[Frame]
    qualifiers: tuple[str, ...] = ()
    """Labels that distinguish it from the other stacks of its series."""


def split_into_stacks(series: Sequence[Frame]) -> list[FrameStack]:
    ordered = sorted(series, key=lambda frame: (frame.instance_number, frame.index or 0))
    parallel_groups = [
        parallel
        for group in group_frames(ordered, _get_layout_key).values()
        for parallel in _group_by_direction(group)
    ]
    names = [_get_orientation_name(frames[0]) for frames in parallel_groups]
    stacks = []
    for index, (frames, name) in enumerate(zip(parallel_groups, names, strict=True)):
        number = f" {names[: index + 1].count(name)}" if names.count(name) > 1 else ""
        stacks += _split_repeated_positions(
            FrameStack(frames, (name + number,) if len(parallel_groups) > 1 else ())
        )
    return stacks


def compute_geometry(frames: Sequence[Frame]) -> VolumeGeometry | None:
    """`frames` must be parallel and sorted along their normal."""
    planes = [frame.plane for frame in frames if frame.plane]
    if not planes:
        return None
    x, y = (axis / np.linalg.norm(axis) for axis in np.reshape(planes[0].directions_lps, (2, 3)))
    positions = np.array([plane.position_lps for plane in planes])
    thickness = abs(frames[0].get_number("SliceThickness") or 0) or None
    return VolumeGeometry(x, y, planes[0].pixel_xy_mm, positions, thickness)


def group_by_position(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Group parallel frames by plane, sorted along the normal."""
    planes = [frame.plane for frame in frames if frame.plane]
    normal = np.cross(planes[0].directions_lps[:3], planes[0].directions_lps[3:])
    depths = np.array([plane.position_lps for plane in planes]) @ normal
    order = np.argsort(depths)
    boundaries = np.flatnonzero(np.diff(depths[order]) > _POSITION_TOLERANCE_MM) + 1
    indices, ends = order.tolist(), [0, *boundaries.tolist(), len(frames)]
    return [
        [frames[index] for index in sorted(indices[start:stop])] for start, stop in pairwise(ends)
    ]


def group_frames(
    frames: Iterable[Frame], key: Callable[[Frame], Hashable]
) -> dict[Hashable, list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return groups


def _get_layout_key(frame: Frame) -> Hashable:
    return (
        frame.shape,
        frame.plane and tuple(round(side, 4) for side in frame.plane.pixel_xy_mm),
        frame.values.get("FrameOfReferenceUID"),
        frame.values.get("PhotometricInterpretation"),
        "LOCALIZER" in frame.image_type,
    )


def _group_by_direction(frames: list[Frame]) -> list[list[Frame]]:
    groups: list[list[Frame]] = []
    for frame in frames:
        match = next((group for group in groups if _is_parallel(group[0].plane, frame.plane)), None)
        if match is None:
            groups.append(match := [])
        match.append(frame)
    return groups


def _is_parallel(a: Plane | None, b: Plane | None) -> bool:
    if a is None or b is None:
        return a is b
    pairs = zip(a.directions_lps, b.directions_lps, strict=True)
    return all(abs(p - q) < _DIRECTION_TOLERANCE for p, q in pairs)


def _get_orientation_name(frame: Frame) -> str:
    name = "images"
    if frame.plane:
        normal = np.cross(frame.plane.directions_lps[:3], frame.plane.directions_lps[3:])
        name = ("sagittal", "coronal", "axial")[int(np.abs(normal).argmax())]
    return f"{name} localiser" if "LOCALIZER" in frame.image_type else name


_Qualifier = tuple[str, Callable[[Frame], float | str]]
_QUALIFIERS: tuple[_Qualifier, ...] = (
    (
        "echo {:g} ms",
        lambda f: f.get_binary_value("EffectiveEchoTime", "d", 0) or f.get_number("EchoTime") or 0,
    ),
    ("{}", lambda f: " ".join(f.image_type[2:]).lower() or " ".join(f.image_type).lower()),
    ("b {:g}", lambda f: f.get_binary_value("DiffusionBValue", "d", 0)),
    ("stack {}", lambda f: f.get_text("StackID")),
    (
        "time point {:g}",
        lambda f: (
            f.get_binary_value("TemporalPositionIndex", "I", 0)
            or f.get_number("TemporalPositionIdentifier")
            or 0
        ),
    ),
    ("acquisition {:g}", lambda f: f.get_number("AcquisitionNumber") or 0),
)


def _split_repeated_positions(stack: FrameStack) -> list[FrameStack]:
    if stack.frames[0].plane is None:
        return [stack]
    planes = group_by_position(stack.frames)
    repeat_count = max(map(len, planes))
    if repeat_count == 1:
        return [FrameStack([frame for (frame,) in planes], stack.qualifiers)]
    for template, get_qualifier in _QUALIFIERS:
        parts = group_frames(stack.frames, get_qualifier)
        # Skip an attribute that numbers slices: it has over `repeat_count` values or one a plane.
        if len(parts) <= repeat_count and any(
            len(set(map(get_qualifier, plane))) > 1 for plane in planes
        ):
            return [
                split
                for part in sorted(parts.values(), key=lambda part: get_qualifier(part[0]))
                for split in _split_repeated_positions(
                    FrameStack(part, (*stack.qualifiers, template.format(get_qualifier(part[0]))))
                )
            ]
    return [
        FrameStack(
            [plane[n] for plane in planes if len(plane) > n],
            (*stack.qualifiers, f"time point {n + 1}"),
        )
        for n in range(repeat_count)
    ]
