"""NIfTI masks and images. Names and colours are stored as JSON in a comment extension."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError, LimitError
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.volumes.geometry import RAS_TO_LPS, SCANNER_SPACE, SpaceGeometry
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.terminology import Terminology
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.provenance_fields import format_summary
from delineo_engine.io.annotations.volumes import label_volume
from delineo_engine.io.annotations.volumes.label_volume import LabelDescription
from delineo_engine.io.annotations.volumes.nested_labels import (
    LabelMap,
    flatten_nested,
    restore_nested,
)
from delineo_engine.io.annotations.volumes.slice_stream import require_affine, write_slices
from delineo_engine.io.files import cancel_atomic_write, get_stem, write_atomically
from delineo_engine.io.images.nifti import open_nifti

_EXTENSION_KEY = "delineo_segments"
_MAX_SIDE = 32_767
_MAX_NAME_LENGTH = 40


def read_nifti_mask(path: Path, volume: Volume) -> tuple[list[Segment], list[str]]:
    file, header = open_nifti(path)
    labels, covered = {}, {}
    for extension in header.extensions:
        if extension.content.startswith(f'{{"{_EXTENSION_KEY}"'.encode()):
            for item in json.loads(extension.content)[_EXTENSION_KEY]:
                labels[0, int(item["value"])] = _parse_label(item)
                covered[int(item["value"])] = item.get("covers", [])
    summary = header["descrip"].item().decode("ascii", "replace")
    restore_overlaps = partial(restore_nested, covered=covered)
    return label_volume.read_label_file(file, labels, volume, summary, restore_overlaps)


def _parse_label(item: dict[str, Any]) -> LabelDescription:
    return LabelDescription(
        str(item["name"]),
        item["colour"] and re.findall("^#[0-9a-fA-F]{6}$", item["colour"])[0],
        item.get("provenance") and Provenance.from_dict(item["provenance"]),
        item.get("terminology") and Terminology.from_dict(item["terminology"]),
    )


def write_nifti_mask(
    temporary_path: Path, segments: Sequence[Segment], volume: Volume, provenance: Provenance
) -> list[str]:
    """Write one label map if all overlaps are nested, otherwise one file per segment instead."""
    numbered = label_volume.assign_label_values(segments)
    if (label_map := flatten_nested(numbered)) is None:
        path, overwrite = cancel_atomic_write(temporary_path)
        return _write_separate_files(path, numbered, volume, overwrite)
    _write_label_map(temporary_path, label_map, volume, provenance)
    names = {value: f"'{segment.name}'" for value, segment in numbered}
    return [
        f"NIfTI holds one label a voxel, so {', '.join(names[item['value']] for item in inner)} "
        f"is written over {names[outer]}. Delineo restores the overlap on import."
        for outer, inner in label_map.covered.items()
    ]


def _write_separate_files(
    path: Path, numbered: Sequence[tuple[int, Segment]], volume: Volume, overwrite: bool
) -> list[str]:
    """Write STEM_VALUE_NAME files beside `path`. None is committed until all are written."""
    stem = get_stem(path.with_name(path.name.lower()))
    stem, suffix = path.name[: len(stem)], path.name[len(stem) :]
    file_names = []
    with ExitStack() as stack:
        for value, segment in numbered:
            name = "_".join(
                [stem, str(value), *re.findall(r"\w+", segment.name[:_MAX_NAME_LENGTH])]
            )
            file_names.append(name + suffix)
            temporary_path = stack.enter_context(
                write_atomically(path.with_name(file_names[-1]), overwrite)
            )
            _write_label_map(
                temporary_path, LabelMap([(value, segment)], {}), volume, segment.provenance
            )
    return [
        f"The segments overlap without nesting, so instead of {path.name}, each is written to "
        f"its own file: {', '.join(file_names)}."
    ]


def _write_label_map(
    path: Path, label_map: LabelMap, volume: Volume, provenance: Provenance
) -> None:
    numbered = label_map.visible
    table = [
        {
            "value": value,
            "name": segment.name,
            "colour": segment.colour,
            "provenance": segment.provenance.to_dict(),
            "terminology": segment.terminology and segment.terminology.to_dict(),
            "covers": label_map.covered.get(value, []),
        }
        for value, segment in numbered
    ]
    write_nifti(
        path,
        label_volume.iter_label_slices(numbered, [0] * len(numbered), volume.shape),
        label_volume.select_label_dtype([value for value, _ in numbered]),
        volume,
        description=format_summary(provenance),
        comment=json.dumps({_EXTENSION_KEY: table}).encode(),
    )


def write_nifti(
    path: Path,
    slices: Iterable[Array],
    dtype: np.dtype[Any],
    volume: Volume,
    description: str = "",
    comment: bytes = b"",
) -> None:
    """`slices` lie on the grid of `volume`."""
    if max(volume.shape) > _MAX_SIDE:
        raise LimitError(
            f"NIfTI holds at most {_MAX_SIDE:,} voxels a side. Write .nrrd.", _MAX_SIDE
        )
    untyped_nibabel: Any = nibabel
    header = untyped_nibabel.Nifti1Header()
    header.set_data_shape(volume.shape[::-1])
    header.set_data_dtype(dtype)
    header.set_slope_inter(1, 0)
    header["descrip"] = description.encode("ascii", "replace")[:79]
    if comment:
        header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", comment))
    _set_geometry(header, volume)
    header_bytes = BytesIO()
    header.write_to(header_bytes)
    with path.open("wb") as file:
        write_slices(file, header_bytes.getvalue(), slices, path.name.lower().endswith(".gz"))


def _set_geometry(header: Any, volume: Volume) -> None:
    """Both transforms, as the image has them, since programs differ in which they use."""
    if (geometry := volume.geometry) is None:
        return
    header.set_xyzt_units("mm")
    if not geometry.is_oriented:
        # Zero keeps a single slice's thickness unknown. Other readers take it as 1.
        depth_mm = geometry.spacing_xyz[2] or geometry.single_slice_mm or 0
        header["pixdim"][1:4] = *geometry.pixel_xy_mm, depth_mm
        return
    spaces = volume.spaces or (SpaceGeometry(SCANNER_SPACE, geometry),)
    sform, qform = spaces[0], spaces[-1]
    header.set_sform(RAS_TO_LPS @ require_affine(sform.geometry, "NIfTI"), sform.space_code)
    if qform.geometry.is_sheared:
        raise GeometryError(
            "This series is tilted, and many programs misplace a tilted NIfTI file. "
            "Write .nrrd, or a mask as DICOM SEG (.dcm), which keep the tilt."
        )
    header.set_qform(RAS_TO_LPS @ require_affine(qform.geometry, "NIfTI"), qform.space_code)
