"""Writing binary DICOM SEG, tied to the source images."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from pathlib import Path

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from delineo_engine import __version__
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import LimitError
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.volumes.anatomy import select_terminology
from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.core.volumes.segment import MaskBlock, Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.provenance_fields import format_summary
from delineo_engine.io.annotations.volumes import dicom_source, label_volume
from delineo_engine.io.annotations.volumes.dicom_codes import to_dicom_code, write_modifiers
from delineo_engine.io.annotations.volumes.dicom_provenance import (
    get_algorithm_type,
    write_item_provenance,
)
from delineo_engine.io.annotations.volumes.dicom_source import (
    MANUFACTURER,
    build_dataset,
    build_image_reference,
    to_decimal_strings,
    to_long_string,
)
from delineo_engine.io.images.dicom.frames import Frame
from delineo_engine.io.images.dicom.sop_classes import CT_IMAGE
from delineo_engine.io.images.validation import MAX_VOXELS

_SERIES_NUMBER = 300


def write_seg(
    path: Path, segments: Sequence[Segment], volume: Volume, provenance: Provenance
) -> list[str]:
    frames, geometry, context = dicom_source.read_source_context(volume, "DICOM SEG")
    written = dicom_source.add_placeholder_if_empty(segments, provenance)
    written, geometry, shape = _pad_tilted_frames(written, geometry, volume.shape)
    slice_indices, pixels = _build_pixel_array(written, shape)
    seg = highdicom.seg.Segmentation(
        source_images=[
            _build_placeholder_image(context, geometry, shape, k) for k in slice_indices
        ],
        pixel_array=pixels,
        segmentation_type="BINARY",
        segment_descriptions=[_build_segment_description(n, s) for n, s in enumerate(written, 1)],
        series_instance_uid=generate_uid(None),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=generate_uid(None),
        instance_number=1,
        manufacturer=MANUFACTURER,
        manufacturer_model_name=MANUFACTURER,
        software_versions=__version__,
        device_serial_number="0",
        omit_empty_frames=any(segment.mask.any() for segment in segments),
        content_label="SEGMENTATION",
        content_description=to_long_string(format_summary(provenance)),
        series_description=to_long_string(format_summary(provenance)),
    )
    _set_source_references(frames, seg, is_pixel_aligned=shape == volume.shape)
    seg.ContentCreatorName = ""
    seg.save_as(path, enforce_file_format=True)
    return dicom_source.format_name_warnings(segments)


def _pad_tilted_frames(
    segments: Sequence[Segment], geometry: VolumeGeometry, shape: tuple[int, int, int]
) -> tuple[Sequence[Segment], VolumeGeometry, tuple[int, int, int]]:
    """Pad each slice by whole pixels, so that the frames of a tilted series stack squarely.

    dcmqi, and so 3D Slicer, ignores the offset of a frame within its plane. Every voxel keeps its
    exact position, and a reader that ignores the remaining offset errs by at most half a pixel.
    """
    slice_indices = [
        k for s in segments for k, mask in enumerate(s.mask, s.box[0].start) if mask.any()
    ]
    if not (geometry.is_sheared and slice_indices):
        return segments, geometry, shape
    positions_lps = geometry.positions_lps
    # dcmqi takes its origin from the lowest frame along the normal.
    lowest = slice_indices[
        np.argmin(positions_lps[slice_indices] @ np.cross(geometry.x_lps, geometry.y_lps))
    ]
    dx, dy = geometry.pixel_xy_mm
    steps_lps = np.stack([geometry.y_lps * dy, geometry.x_lps * dx])
    drift_px = (positions_lps - positions_lps[lowest]) @ np.linalg.pinv(steps_lps)
    shifts = np.floor(drift_px + 0.4999).astype(int)
    shifts -= shifts[slice_indices].min(axis=0)
    padded = []
    for segment in segments:
        first, row, column = segment.block.start_zyx
        blocks = (
            MaskBlock(
                (k, row + int(shifts[k, 0]), column + int(shifts[k, 1])), mask[None]
            ).crop_to_content()
            for k, mask in enumerate(segment.mask, first)
        )
        joined_segment = Segment.from_blocks("", None, blocks)
        padded.append(replace(segment, box=joined_segment.box, mask=joined_segment.mask))
    row_count, column_count = (shape[1:] + shifts[slice_indices].max(axis=0)).tolist()
    padded_geometry = replace(geometry, positions_lps=positions_lps - shifts @ steps_lps)
    return padded, padded_geometry, (shape[0], row_count, column_count)


def _build_pixel_array(
    segments: Sequence[Segment], shape: tuple[int, int, int]
) -> tuple[range, Array]:
    """Return the slice range and pixel array for highdicom: a label map if nothing overlaps."""
    spans = [segment.box[0] for segment in segments if segment.mask.any()]
    if not spans:
        return range(1), np.zeros((1, *shape[1:]), np.uint8)
    slice_indices = range(min(span.start for span in spans), max(span.stop for span in spans))
    layers = label_volume.assign_layers(segments)
    if max(layers) == 0:
        slices = label_volume.iter_label_slices(list(enumerate(segments, 1)), layers, shape)
        one_slice = np.dtype((label_volume.select_label_dtype([len(segments)]), shape[1:]))
        planes = (pixels[..., 0] for pixels in islice(slices, slice_indices.start, None))
        return slice_indices, np.fromiter(planes, one_slice, len(slice_indices))
    if len(segments) * len(slice_indices) * shape[1] * shape[2] > MAX_VOXELS:
        raise LimitError(
            f"{len(segments)} overlapping segments of this size are too many for DICOM SEG. "
            "Write .seg.nrrd or RTSTRUCT (.rtss.dcm).",
            MAX_VOXELS,
        )
    stack = np.zeros((len(segments), len(slice_indices), *shape[1:]), bool)
    for channel, segment in zip(stack, segments, strict=True):
        if segment.mask.any():
            k, row, column = segment.block.start_zyx
            channel[MaskBlock((k - slice_indices.start, row, column), segment.mask).box] = (
                segment.mask
            )
    return slice_indices, np.moveaxis(stack, 0, -1)


def _build_placeholder_image(
    context: Dataset, geometry: VolumeGeometry, shape: tuple[int, int, int], k: int
) -> Dataset:
    """Build a minimal source image for slice `k`, whose UID ends with `k`.

    highdicom rejects many real sources: directions that differ in their last digit, one time point
    of an enhanced file, or attributes that an anonymiser removed.
    """
    image = deepcopy(context)
    image.SOPClassUID, image.SOPInstanceUID = CT_IMAGE, f"2.25.{k}"
    image.Rows, image.Columns = shape[1:]
    image.ImagePositionPatient = to_decimal_strings(geometry.positions_lps[k])
    image.ImageOrientationPatient = to_decimal_strings([*geometry.x_lps, *geometry.y_lps])
    image.PixelSpacing = to_decimal_strings(geometry.pixel_xy_mm[::-1])
    (image.SliceThickness,) = to_decimal_strings([geometry.typical_spacing_zyx[0]])
    if geometry.spacing_xyz[2]:
        (image.SpacingBetweenSlices,) = to_decimal_strings([geometry.spacing_xyz[2]])
    return image


def _set_source_references(frames: Sequence[Frame], seg: Dataset, is_pixel_aligned: bool) -> None:
    """Replace the references to placeholder images with references to `frames`."""
    sources = [
        groups.DerivationImageSequence[0].SourceImageSequence[0]
        for groups in seg.PerFrameFunctionalGroupsSequence
    ]
    # All are read before any is changed, because the segments of one slice share an item.
    slices = [int(source.ReferencedSOPInstanceUID.split(".")[-1]) for source in sources]
    for source, k in zip(sources, slices, strict=True):
        source.update(build_image_reference(frames[k]))
        source.SpatialLocationsPreserved = "YES" if is_pixel_aligned else "NO"
    files = {frame.tags.get_code("SOPInstanceUID"): frame for frame in frames}.values()
    seg.SourceImageSequence = [build_image_reference(frame, whole_file=True) for frame in files]
    seg.ReferencedSeriesSequence = [
        build_dataset(
            SeriesInstanceUID=seg.ReferencedSeriesSequence[0].SeriesInstanceUID,
            ReferencedInstanceSequence=deepcopy(seg.SourceImageSequence),
        )
    ]


def _build_segment_description(number: int, segment: Segment) -> Dataset:
    algorithm, provenance = None, segment.provenance
    if get_algorithm_type(provenance) != "MANUAL":
        algorithm = highdicom.AlgorithmIdentificationSequence(
            to_long_string(", ".join(model.name for model in provenance.models)),
            codes.DCM.ArtificialIntelligence,
            to_long_string(", ".join(model.version or __version__ for model in provenance.models)),
        )
    rgb = label_volume.parse_hex_colour(segment.colour) if segment.colour else None
    terminology = select_terminology(segment.name, segment.terminology)
    description: Dataset = highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=to_long_string(segment.name),
        segmented_property_category=to_dicom_code(terminology.category),
        segmented_property_type=to_dicom_code(terminology.type),
        algorithm_type=get_algorithm_type(provenance),
        algorithm_identification=algorithm,
        display_color=rgb and highdicom.color.CIELabColor.from_rgb(*rgb),
    )
    write_modifiers(description, terminology)
    write_item_provenance(description, provenance)
    return description
