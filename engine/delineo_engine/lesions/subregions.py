"""Which classes of a volume are sub-regions of the same tumours."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from weakref import WeakKeyDictionary

import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.connected_components import group_linked_indices
from delineo_engine.core.arrays import Box3, intersect_boxes
from delineo_engine.core.volumes.frame import VolumeFrame
from delineo_engine.core.volumes.values import has_ct_value_range
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.storage.class_roles import ClassRole
from delineo_engine.storage.volume_annotation import VolumeAnnotation

_MIN_EMBEDDED_FRACTION = 0.5
"""Of a class's surface, against other classes. Lesions that are merely adjacent share less."""
_MIN_CONTACT_FRACTION = 0.1
_MAX_UNKNOWN_CLASS_COUNT = 5
"""A mask with more unidentified classes is an atlas, or has one value for each lesion."""
_MAX_UNKNOWN_LESION_ML = 500
_NAMED_PARTS = frozenset({ClassRole.SUBREGION, ClassRole.OEDEMA})

_ct_cache: WeakKeyDictionary[Volume, bool] = WeakKeyDictionary()


def group_subregion_classes(
    annotation: VolumeAnnotation, roles: Mapping[int, ClassRole]
) -> list[list[int]]:
    """Partition the class ids of `roles`. Touching voxels of one group are one lesion.

    Classes are linked by `parent_id`, by names such as 'Tumour' and 'Necrosis', or because one
    is embedded in others. An unidentified class that may be an organ is never linked.
    """
    class_ids = list(roles)
    links = [
        (first, second)
        for first, second in combinations(class_ids, 2)
        if (pair := {roles[first], roles[second]}) & _NAMED_PARTS
        and pair <= {ClassRole.LESION, *_NAMED_PARTS}
    ]
    classes = annotation.classes.get_classes_by_id()
    links += [
        (class_id, parent_id)
        for class_id in class_ids
        if (parent_id := classes[class_id].parent_id) is not None
        and parent_id in roles
        and ClassRole.ORGAN not in (roles[class_id], roles[parent_id])
    ]
    links += _find_embedded_pairs(annotation, _select_candidates(annotation, roles))
    index_links = [(class_ids.index(first), class_ids.index(second)) for first, second in links]
    groups = group_linked_indices(len(class_ids), index_links)
    return [sorted(class_ids[index] for index in group) for group in groups]


def _select_candidates(annotation: VolumeAnnotation, roles: Mapping[int, ClassRole]) -> list[int]:
    """The classes that may be linked by their geometry."""
    named = [key for key, role in roles.items() if role in (ClassRole.LESION, *_NAMED_PARTS)]
    unknown = [key for key, role in roles.items() if role == ClassRole.UNKNOWN]
    if not unknown or len(named + unknown) < 2 or len(unknown) > _MAX_UNKNOWN_CLASS_COUNT:
        return named
    # Numbered CT masks conventionally hold an organ and its tumours, and MR masks sub-regions.
    if _is_ct(annotation.volume):
        return named
    geometry, masks = VolumeFrame(annotation.volume).geometry, annotation.masks
    return named + [
        class_id
        for class_id in unknown
        if geometry.compute_volume_ml(
            box := masks.compute_bounding_box(class_id), masks.read_mask(class_id, box)
        )
        <= _MAX_UNKNOWN_LESION_ML
    ]


def _find_embedded_pairs(
    annotation: VolumeAnnotation, class_ids: list[int]
) -> Iterator[tuple[int, int]]:
    masks = annotation.masks
    boxes = {class_id: masks.compute_bounding_box(class_id) for class_id in class_ids}
    for class_id in class_ids:
        z, y, x = (slice(span.start - 1, span.stop + 1) for span in boxes[class_id])
        box = intersect_boxes((z, y, x), annotation.whole_box)
        neighbours = [
            key for key in class_ids if key != class_id and _are_overlapping(box, boxes[key])
        ]
        if not neighbours:
            continue
        mask = masks.read_mask(class_id, box)
        shell = ndimage.binary_dilation(mask) & ~mask
        contacts = {key: masks.read_mask(key, box)[shell] for key in neighbours}
        if shell.any() and np.any([*contacts.values()], axis=0).mean() >= _MIN_EMBEDDED_FRACTION:
            for key, contact in contacts.items():
                if contact.mean() >= _MIN_CONTACT_FRACTION:
                    yield class_id, key


def _are_overlapping(first: Box3, second: Box3) -> bool:
    return all(span.start < span.stop for span in intersect_boxes(first, second))


def _is_ct(volume: Volume) -> bool:
    if volume.modality:
        return volume.modality == "CT"
    if volume not in _ct_cache:
        _ct_cache[volume] = has_ct_value_range(volume.voxels.read_slice(volume.shape[0] // 2))
    return _ct_cache[volume]
