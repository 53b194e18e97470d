"""A mask's separate lesions: its connected components, grouped by rule and by the user."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import compress
from typing import Any

import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.connected_components import (
    contains_any,
    find_connected_components,
    merge_blocks,
)
from delineo_engine.core.arrays import (
    Array,
    Box3,
    Voxel,
    compute_bounding_box,
    compute_relative_box,
)
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.volumes.frame import Section, VolumeFrame
from delineo_engine.core.volumes.segment import MaskBlock
from delineo_engine.lesions.fragments import attach_fragments
from delineo_engine.lesions.subregions import group_subregion_classes
from delineo_engine.storage.class_roles import ClassRole, get_class_role
from delineo_engine.storage.counting_rules import CountingRules, read_counting_rules
from delineo_engine.storage.volume_annotation import VolumeAnnotation

_LAYER = "lesions"
"""For each class, its joins and cuts in order. They change the list, never the mask."""


@dataclass(frozen=True, eq=False)
class Lesion:
    class_id: int
    box: Box3
    mask: Array
    volume_ml: float | None
    centre_zyx: Voxel
    """The deepest voxel of its largest axial slice."""
    subregions: tuple["Lesion", ...] = ()
    """Its voxels of each class, if it has several. The first one's class is `class_id`."""
    speck_count: int = 0
    """If not 0, this is no lesion, but the union of that many components under the minimum size."""
    grouped_class_ids: tuple[int, ...] = ()
    """The classes whose touching voxels were counted together, in ascending order."""
    tumour_mask: Array | None = None
    """`mask` without oedema, if it has both. Diameters are then measured on this."""

    @property
    def parts(self) -> tuple["Lesion", ...]:
        """One single-class lesion for each class that it has voxels of."""
        return self.subregions or (self,)

    @cached_property
    def key(self) -> str:
        """Changes whenever any of its voxels does."""
        digest = hashlib.sha256(np.array([(s.start, s.stop) for s in self.box], "<i8").tobytes())
        digest.update(np.packbits(self.mask).tobytes())
        if self.tumour_mask is not None:
            digest.update(np.packbits(self.tumour_mask).tobytes())
        return f"{self.class_id}-{digest.hexdigest()[:24]}"

    @property
    def block(self) -> MaskBlock:
        z, y, x = self.box
        return MaskBlock((z.start, y.start, x.start), self.mask)

    def contains_voxel(self, voxel: Voxel) -> bool:
        return contains_any(self.block, np.array([voxel]))


def list_lesions(annotation: VolumeAnnotation) -> list[Lesion]:
    """For each class or group of sub-region classes: the largest first, and then its specks."""
    rules, classes = read_counting_rules(annotation.history), annotation.classes.get_classes_by_id()
    roles = {
        key: get_class_role(annotation, classes[key]) for key in annotation.masks.list_class_ids()
    }
    groups = (
        [[class_id] for class_id in roles]
        if rules.separate_classes
        else group_subregion_classes(annotation, roles)
    )
    return [
        lesion
        for group in groups
        for lesion in _list_group(annotation, {key: roles[key] for key in group}, rules)
    ]


def name_lesions(lesions: Sequence[Lesion], classes: Mapping[int, LabelClass]) -> list[str]:
    """The class's name, or 'Lesion' for one of several classes. Repeated names are numbered."""
    labels = [
        replace(classes[each.class_id], name="Lesion")
        if each.subregions
        else classes[each.class_id]
        for each in lesions
    ]
    totals = Counter(
        label.name for label, each in zip(labels, lesions, strict=True) if not each.speck_count
    )
    names, numbers = [], Counter[str]()
    for label, lesion in zip(labels, lesions, strict=True):
        if count := lesion.speck_count:
            names.append(f"{label.name}: {count:,} speck{'s' * (count > 1)}")
        else:
            numbers[label.name] += 1
            is_repeated = totals[label.name] > 1
            names.append(
                label.format_object_name(numbers[label.name]) if is_repeated else label.name
            )
    return names


def measure_union_ml(annotation: VolumeAnnotation, lesions: Sequence[Lesion]) -> float | None:
    """The volume of their union, so that a voxel of nested or overlapping ones counts once."""
    if not _has_volume(annotation):
        return None
    if not lesions:
        return 0.0
    union = merge_blocks(lesion.block for lesion in lesions)
    return VolumeFrame(annotation.volume).geometry.compute_volume_ml(union.box, union.mask)


def delete_lesions(annotation: VolumeAnnotation, lesions: Sequence[Lesion]) -> None:
    """Delete `lesions` with their sub-regions, as one undo step."""
    with annotation.history.record_step("delete lesion"):
        for part in (part for lesion in lesions for part in lesion.parts):
            annotation.paint_voxels("erase", part.class_id, part.box, part.mask, erase=True)


def merge_lesions(lesions: list[Lesion]) -> Lesion:
    """Return the union of `lesions`, with the centre voxel of the first."""
    first, union = lesions[0], merge_blocks(each.block for each in lesions)
    total_ml = first.volume_ml and sum(each.volume_ml or 0 for each in lesions)
    return replace(first, box=union.box, mask=union.mask, volume_ml=total_ml, speck_count=0)


def find_largest_slice(mask: Array, axis: int) -> int:
    return int(np.count_nonzero(np.moveaxis(mask, axis, 0), axis=(1, 2)).argmax())


def join_lesions(annotation: VolumeAnnotation, lesions: list[Lesion]) -> None:
    if len(lesions) < 2 or len({lesion.grouped_class_ids for lesion in lesions}) > 1:
        raise InvalidStateError(
            "Ctrl-click two or more lesions of one class in the list, then join them."
        )
    voxels = [voxel for lesion in lesions for voxel in _find_anchors(lesion)]
    _append_mark(annotation, "join lesions", lesions[0], {"join": voxels})


def split_lesion(
    annotation: VolumeAnnotation, section: Section, start_mm: Array, end_mm: Array
) -> None:
    """Cut the lesion under a line in two, along the plane through the line and across the view."""
    frame = section.frame
    line = [
        frame.find_nearest_voxel(section.to_frame_mm(*p))
        for p in np.linspace(start_mm, end_mm, 200)
    ]
    lesions = [lesion for lesion in list_lesions(annotation) if not lesion.speck_count]
    hits = {lesion: [v for v in line if lesion.contains_voxel(v)] for lesion in lesions}
    crossed = [lesion for lesion, voxels in hits.items() if voxels]
    if not crossed or np.allclose(start_mm, end_mm):
        raise InvalidStateError("Draw the line across the lesion that you want to split.")
    lesion = min(crossed, key=lambda each: np.count_nonzero(each.mask))
    along = end_mm - start_mm
    normal = np.insert([along[1], -along[0]], section.axis, 0)
    level = float(normal @ np.array(section.to_frame_mm(*start_mm)))
    cut = {"cut": lesion.centre_zyx, "normal": normal.tolist(), "level": level}
    _append_mark(annotation, "split lesion", lesion, cut)


def _append_mark(
    annotation: VolumeAnnotation, label: str, lesion: Lesion, mark: dict[str, Any]
) -> None:
    class_id = lesion.grouped_class_ids[-1]  # A group's marks are applied in this order.
    with annotation.history.record_step(label):
        marks = [*_read_marks(annotation, class_id), mark]
        annotation.history.write_chunk(_LAYER, str(class_id), json.dumps(marks).encode())


def _read_marks(annotation: VolumeAnnotation, class_id: int) -> list[dict[str, Any]]:
    return list(json.loads(annotation.history.read_chunk(_LAYER, str(class_id)) or "[]"))


def _find_anchors(lesion: Lesion) -> list[Voxel]:
    """Voxels by which a stored mark identifies it: its middle, or one voxel of each speck."""
    if not lesion.speck_count:
        return [lesion.centre_zyx]
    labels, _ = ndimage.label(lesion.mask, np.ones((3, 3, 3)))
    first_indices = np.unique(labels[lesion.mask], return_index=True)[1]
    voxels = np.argwhere(lesion.mask)[first_indices] + lesion.block.start_zyx
    return [(k, row, column) for k, row, column in voxels.tolist()]


def _list_group(
    annotation: VolumeAnnotation, roles: Mapping[int, ClassRole], rules: CountingRules
) -> list[Lesion]:
    """The lesions and specks of the classes in `roles`, which are counted together."""
    frame, class_ids = VolumeFrame(annotation.volume), list(roles)
    components, marked_ids = _find_components(annotation, frame, class_ids)
    sizes_ml = {
        id(each): frame.geometry.compute_volume_ml(each.box, each.mask) for each in components
    }
    components.sort(key=lambda each: -sizes_ml[id(each)])

    def is_exempt(component: MaskBlock) -> bool:
        return id(component) in marked_ids or any(
            (annotation.read_hand_drawn(key, component.box) & component.mask).any()
            for key in class_ids
        )

    if len(class_ids) > 1 and rules.min_lesion_mm:
        components = attach_fragments(components, frame, is_exempt)
    retained, specks = components[:1], list[MaskBlock]()
    for component in components[1:]:
        is_small = (
            frame.geometry.compute_volume_ml(component.box, component.mask) < rules.min_lesion_ml
        )
        (specks if is_small and not is_exempt(component) else retained).append(component)
    lesions = [_build_lesion(annotation, frame, roles, component) for component in retained]
    if specks:
        union = _build_lesion(annotation, frame, roles, merge_blocks(specks))
        lesions.append(replace(union, speck_count=len(specks)))
    return lesions


def _find_components(
    annotation: VolumeAnnotation, frame: VolumeFrame, class_ids: list[int]
) -> tuple[list[MaskBlock], set[int]]:
    """The components of the classes' union, and the `id` of each that a join or a cut produced.

    A mark whose voxel has since been erased no longer applies.
    """
    masks = annotation.masks

    def read_union(box: Box3) -> Array:
        return reduce(np.logical_or, map(partial(masks.read_mask, box=box), class_ids))

    z, y, x = (
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*map(masks.compute_bounding_box, class_ids), strict=True)
    )
    components, results = find_connected_components(read_union, (z, y, x)), list[MaskBlock]()
    for mark in (mark for class_id in class_ids for mark in _read_marks(annotation, class_id)):
        voxels = np.array(mark.get("join") or [mark["cut"]])
        is_marked = [contains_any(component, voxels) for component in components]
        if any(is_marked):
            marked, index = merge_blocks(compress(components, is_marked)), is_marked.index(True)
            components = [
                component
                for component, is_merged in zip(components, is_marked, strict=True)
                if not is_merged
            ]
            result = [marked] if "join" in mark else _split_component(frame, marked, mark)
            components[index:index] = result
            results += result
    return components, set(map(id, results))


def _build_lesion(
    annotation: VolumeAnnotation,
    frame: VolumeFrame,
    roles: Mapping[int, ClassRole],
    component: MaskBlock,
) -> Lesion:
    parts = []
    for class_id in roles if len(roles) > 1 else ():
        mask = annotation.masks.read_mask(class_id, component.box) & component.mask
        if mask.any():
            block = MaskBlock(component.start_zyx, mask).crop_to_content()
            parts.append(_measure_component(annotation, frame, class_id, block))
    parts.sort(key=lambda part: (roles[part.class_id].value, -np.count_nonzero(part.mask)))
    tumour_mask = None
    tumour_parts = [part for part in parts if roles[part.class_id] != ClassRole.OEDEMA]
    if 0 < len(tumour_parts) < len(parts):
        tumour_mask = np.zeros_like(component.mask)
        for part in tumour_parts:
            tumour_mask[compute_relative_box(part.box, component.box)] |= part.mask
    class_id = parts[0].class_id if parts else next(iter(roles))
    return replace(
        _measure_component(annotation, frame, class_id, component),
        subregions=tuple(parts) if len(parts) > 1 else (),
        grouped_class_ids=tuple(roles),
        tumour_mask=tumour_mask,
    )


def _has_volume(annotation: VolumeAnnotation) -> bool:
    geometry = annotation.volume.geometry
    return bool(geometry and (annotation.volume.shape[0] > 1 or geometry.single_slice_mm))


def _split_component(
    frame: VolumeFrame, component: MaskBlock, cut: dict[str, Any]
) -> list[MaskBlock]:
    mm = frame.to_mm(np.ogrid[component.box])
    is_above_plane = (
        sum(part * n for part, n in zip(mm, cut["normal"], strict=True) if n) > cut["level"]
    )
    halves = (component.mask & ~np.asarray(is_above_plane), component.mask & is_above_plane)
    return [MaskBlock(component.start_zyx, half).crop_to_content() for half in halves if half.any()]


def _measure_component(
    annotation: VolumeAnnotation, frame: VolumeFrame, class_id: int, component: MaskBlock
) -> Lesion:
    axis = frame.orientation.axes[0]
    largest = find_largest_slice(component.mask, axis)
    plane = np.moveaxis(component.mask, axis, 0)[largest]
    inner = compute_bounding_box(plane)
    depth = ndimage.distance_transform_edt(np.pad(plane[inner], 1))
    deepest = np.unravel_index(depth.argmax(), depth.shape)
    in_plane = [span.start + index - 1 for span, index in zip(inner, deepest, strict=True)]
    k, row, column = (np.insert(in_plane, axis, largest) + component.start_zyx).tolist()
    has_depth = _has_volume(annotation)
    volume_ml = (
        frame.geometry.compute_volume_ml(component.box, component.mask) if has_depth else None
    )
    return Lesion(
        class_id, component.box, component.mask, volume_ml, (k, row, column), (), 0, (class_id,)
    )
