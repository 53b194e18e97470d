"""Annotations as plain values, for comparing what different front ends produce."""

import hashlib
from dataclasses import dataclass

import numpy as np

import delineo
from delineo_engine.core.provenance import Provenance


@dataclass(frozen=True)
class Snapshot:
    object_count: int
    pixel_counts: dict[str, int]
    """By class name."""
    mask_digests: dict[str, str]
    """By class name, so label values and the order of objects do not matter."""
    provenance: Provenance


def snapshot_outlines(outlines):
    """Of the Python API's Outlines."""
    masks = {}
    for layer in outlines.layers():
        array, names = layer.to_array(), layer.names
        for name in set(names.values()):
            mask = np.isin(array, [value for value in names if names[value] == name])
            if mask.any():
                masks[name] = masks.get(name, False) | mask
    return Snapshot(
        len(outlines),
        {name: int(mask.sum()) for name, mask in masks.items()},
        {name: hashlib.sha256(np.packbits(mask)).hexdigest()[:16] for name, mask in masks.items()},
        outlines.provenance,
    )


def snapshot_file(annotation_path, image_path):
    return snapshot_outlines(delineo.load(annotation_path, delineo.open(image_path)))
