"""Refuses a volume that is not what a model's card names.

Missing or unknown headers refuse nothing: the user's choice stands unless the voxels contradict it.
"""

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import ModelMismatchError
from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.core.volumes.orientation import Orientation
from delineo_engine.core.volumes.protocol_terms import BodyPart, parse_body_parts, parse_sequences
from delineo_engine.core.volumes.values import has_ct_value_range
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.models.card import Card

_MAX_LABEL_VALUE = 15

# Set on the training and validation patients of a glioma set and a limb sarcoma set.
_MAX_HEAD_WIDTH_MM = 280
_MAX_HEAD_TRUNCATED_FRACTION = 0.3
_MIN_FAT_SURFACE_RATIO = 1.35
_MIN_NO_SKULL_RATIO = 0.88
_MAX_SKULL_RATIO = 0.55
_MIN_SKULL_COVERAGE_MM = 80
"""A thinner slab may lie at the vertex or in the neck, where no slice shows a ring of bone."""


def describe_header_mismatch(volume: Volume, card: Card) -> str:
    """Return why the volume's headers contradict the card, or an empty string."""
    if mismatch := card.describe_mismatch("volume", volume.modality):
        return mismatch
    expected, prefix = card.applies_to, f"'{card.name}' is for"
    parts = _list_stated_body_parts(volume)
    if expected.body_parts and parts and parts.isdisjoint(expected.body_parts):
        return (
            f"{prefix} the {' or '.join(expected.body_parts)}, and this series' body part and "
            f"descriptions name the {' and '.join(sorted(parts))}."
        )
    sequences = parse_sequences(volume.metadata.series_description)
    if expected.sequences and sequences and sequences.isdisjoint(expected.sequences):
        return (
            f"{prefix} {' or '.join(expected.sequences)}, and this series is described as "
            f"{' or '.join(sorted(sequences))}."
        )
    if volume.geometry:
        _, length_mm, width_mm = _measure_field_mm(volume.geometry, volume.shape)
        if min(length_mm, width_mm) < expected.min_axial_field_mm:
            return (
                f"{prefix} an axial field of view of at least {expected.min_axial_field_mm:g} mm "
                f"each way, and this volume's is {width_mm:.0f} x {length_mm:.0f} mm."
            )
    return ""


def validate_voxels(volume: Volume, voxels: Array, geometry: VolumeGeometry, card: Card) -> None:
    """Raise ModelMismatchError if the voxels contradict the card where no header applies."""
    if volume.modality is None:
        _validate_value_range(voxels[:, ::4, ::4], card)
    if card.task.modality == "MR" and card.applies_to.body_parts:
        # A header that names the head and another part does not say which one this series shows.
        is_stated = len(_list_stated_body_parts(volume)) == 1
        if not is_stated and (mismatch := _describe_anatomy_mismatch(voxels, geometry, card)):
            raise ModelMismatchError(
                f"'{card.name}' is for the {' or '.join(card.applies_to.body_parts)}, and this "
                f"image {mismatch}."
            )


def _list_stated_body_parts(volume: Volume) -> set[BodyPart]:
    """The union of all fields, since Body Part Examined is often a protocol's stale default."""
    labelling = volume.metadata
    fields = labelling.body_part, labelling.series_description, labelling.study_description
    return {part for text in fields for part in parse_body_parts(text)}


def _measure_field_mm(geometry: VolumeGeometry, shape: tuple[int, ...]) -> Array:
    """Along the superior, posterior and left axes."""
    extents_mm = np.multiply(geometry.typical_spacing_zyx, shape)
    return np.asarray(extents_mm[list(Orientation.from_geometry(geometry).axes)])


def _describe_anatomy_mismatch(voxels: Array, geometry: VolumeGeometry, card: Card) -> str:
    from delineo_engine.models.cross_sections import measure_cross_section

    body_parts = set(card.applies_to.body_parts)
    if (section := measure_cross_section(voxels, geometry)) is None:
        return ""
    is_truncated = section.truncated_fraction > _MAX_HEAD_TRUNCATED_FRACTION
    is_too_wide = section.width_mm > _MAX_HEAD_WIDTH_MM
    if "head" not in body_parts:
        has_skull = section.skull_ratio < _MAX_SKULL_RATIO and section.surface_ratio > 1
        return "shows a skull" if has_skull and not (is_truncated or is_too_wide) else ""
    if body_parts != {"head"}:
        return ""
    if is_truncated:
        return "does not show a whole head: its border cuts through the tissue"
    if is_too_wide:
        return f"shows tissue that is {section.width_mm:.0f} mm wide"
    if (
        section.surface_ratio > _MIN_FAT_SURFACE_RATIO
        and section.skull_ratio > _MIN_NO_SKULL_RATIO
        and _measure_field_mm(geometry, voxels.shape)[0] >= _MIN_SKULL_COVERAGE_MM
    ):
        return "shows fat under the skin and no skull, as a limb does"
    return ""


def _validate_value_range(values: Array, card: Card) -> None:
    """CT has fat and air below zero. MR, however it was scaled, has nothing far below it."""
    if card.task.modality == "CT" and values.min() > -20:
        raise ModelMismatchError(
            f"'{card.name}' is for CT in Hounsfield units, and this image has no values below "
            "zero, as fat and air would give. It may be an MRI, or rescaled."
        )
    if card.task.modality == "MR" and has_ct_value_range(values):
        raise ModelMismatchError(f"'{card.name}' is for MR, and this image's values look like CT.")
    if values.dtype.kind in "iu" and values.min() == 0 and 0 < values.max() <= _MAX_LABEL_VALUE:
        raise ModelMismatchError(
            f"'{card.name}' is for MR, and this image's values look like a mask."
        )
