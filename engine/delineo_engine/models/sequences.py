"""Choosing the further MR sequences that a volume model reads."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, ModelMismatchError
from delineo_engine.core.volumes.protocol_terms import parse_input_sequence
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.opening import Image
from delineo_engine.io.images.sibling_names import parse_sibling_name
from delineo_engine.models.card import Card


def get_sequence_name(volume: Volume) -> str | None:
    """From the series description, or else from a file's suffix such as _t1c."""
    sibling_name = parse_sibling_name(volume.source)
    suffix = sibling_name.sequence if sibling_name else ""
    return parse_input_sequence(volume.metadata.series_description or suffix)


def describe_sequence_mismatch(volume: Volume, card: Card) -> str:
    """Return why the volume's sequence name contradicts the card, or an empty string."""
    name, expected = get_sequence_name(volume), card.applies_to.sequences
    if name is None or not expected or name.removesuffix("c") in expected:
        return ""
    return f"'{card.name}' is for {' or '.join(expected)}, and this image is named as {name}."


def validate_companions(
    image: Image, sequences: Mapping[str, Image], card: Card
) -> dict[str, Volume]:
    """Return `sequences` under the card's spelling of their names."""
    names = {name.casefold(): name for name in card.companion_names}
    companions: dict[str, Volume] = {}
    for given_name, other in sequences.items():
        if (name := names.get(given_name.casefold())) is None:
            expected = (
                f"the further sequences {', '.join(names.values())}" if names else "one image"
            )
            raise DelineoError(f"'{card.name}' reads {expected}, but got sequence '{given_name}'.")
        if name in companions:
            raise DelineoError(f"Sequence '{name}' is given twice. Give each sequence once.")
        if not (isinstance(image, Volume) and isinstance(other, Volume)):
            raise ModelMismatchError(card.describe_mismatch("slide"))
        if mismatch := _describe_mismatch(image, other):
            raise ModelMismatchError(f"Sequence '{name}' {mismatch}.")
        companions[name] = other
    return companions


def _describe_mismatch(volume: Volume, other: Volume) -> str:
    if other.modality not in (None, "MR"):
        return f"must be MR, and is {other.modality}"
    if other.fingerprint == volume.fingerprint:
        return "is the image that the model runs on"
    first, second = volume.metadata, other.metadata
    if len({first.patient_id, second.patient_id} - {""}) > 1:
        return "is of another patient"
    if len({first.frame_of_reference_uid, second.frame_of_reference_uid} - {""}) > 1:
        return "is in another frame of reference"
    if other.geometry is None or not other.geometry.is_oriented:
        return "has no known position in the patient"
    (low, high), (other_low, other_high) = map(_compute_bounds_lps, (volume, other))
    if (other_low > high).any() or (other_high < low).any():
        return "lies wholly outside the image that the model runs on"
    return ""


def _compute_bounds_lps(volume: Volume) -> tuple[Array, Array]:
    assert volume.geometry is not None
    corners = np.array(list(product(*((0, side - 1) for side in volume.shape))))
    corners_lps, margin_mm = volume.geometry.index_to_lps(corners), min(volume.geometry.pixel_xy_mm)
    return corners_lps.min(axis=0) - margin_mm, corners_lps.max(axis=0) + margin_mm
