"""Reading DICOM SEG: binary, fractional and label maps."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from highdicom.color import CIELabColor
from pydicom import Dataset, dcmread

from delineo_engine.algorithms.label_maps import split_labels
from delineo_engine.algorithms.mask_placement import MaskResampler, list_box_corners
from delineo_engine.core.errors import GeometryError
from delineo_engine.core.volumes.geometry import VolumeGeometry
from delineo_engine.core.volumes.segment import MaskBlock, Segment
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.volumes.dicom_codes import read_terminology
from delineo_engine.io.annotations.volumes.dicom_provenance import read_item_provenance
from delineo_engine.io.annotations.volumes.dicom_source import (
    check_same_patient,
    read_mask_tags,
    remove_placeholder,
)
from delineo_engine.io.annotations.volumes.label_volume import format_hex_colour
from delineo_engine.io.images.dicom.frames import Frame, create_frames
from delineo_engine.io.images.dicom.pixels import DicomVoxels, FrameReader
from delineo_engine.io.images.dicom.stacks import compute_geometry, group_by_position
from delineo_engine.io.images.validation import check_voxel_count

_MIN_FRACTION = 0.5
_BlocksByNumber = dict[int, list[MaskBlock]]


def read_seg(path: Path, volume: Volume) -> tuple[list[Segment], list[str]]:
    tags = read_mask_tags(path)
    header = dcmread(path, stop_before_pixels=True, force=True)
    check_same_patient(
        path.name, header.get("PatientID", ""), [header.get("FrameOfReferenceUID", "")], volume
    )
    frames, decoder = create_frames(tags), _FrameDecoder(header)
    placing, warnings = None, list[str]()
    with closing(decoder):
        if volume.geometry and all(frame.plane for frame in frames):
            placing = MaskResampler(path.name, volume)
            blocks = _place_by_position(frames, decoder, placing)
        else:
            blocks, warnings = _place_by_reference(frames, decoder, volume)
    segments = []
    for description in header.SegmentSequence:
        number = int(description.SegmentNumber)
        if number == 0 or number == decoder.background_number:
            continue
        name = description.get("SegmentLabel") or f"Segment {number}"
        segment = Segment.from_blocks(
            name, _read_colour(description), blocks.pop(number, []), number
        )
        provenance = read_item_provenance(description, header)
        segments.append(
            replace(segment, provenance=provenance, terminology=read_terminology(description))
        )
        if count := decoder.below_threshold_counts[number]:
            warnings.append(
                f"'{name}' is fractional: {count:,} voxel(s) below {_MIN_FRACTION:.0%} "
                "were left out."
            )
    if blocks:
        raise ValueError("Frames belong to a segment that is not described")
    return remove_placeholder(segments), (
        placing.collect_warnings(segments) if placing else []
    ) + warnings


class _FrameDecoder:
    """Splits frames into segments, and counts fractional voxels below `_MIN_FRACTION`."""

    def __init__(self, header: Dataset) -> None:
        self.header, self._reader = header, FrameReader()
        self.below_threshold_counts: Counter[int] = Counter()
        self._is_label_map = header.SegmentationType == "LABELMAP"
        self.background_number = header.get("PixelPaddingValue") if self._is_label_map else None

    def decode_frame(self, frame: Frame) -> Iterator[tuple[int, MaskBlock]]:
        pixels = self._reader.read_stored_values(frame)
        if self._is_label_map:
            for number, block in split_labels(pixels, 0, frame.tags.entry.name):
                if number != self.background_number:
                    yield number, block
            return
        number = frame.get_binary_value("ReferencedSegmentNumber", "H", 1)
        if self.header.SegmentationType == "FRACTIONAL":
            nonzero_count = np.count_nonzero(pixels)
            pixels = pixels >= _MIN_FRACTION * (self.header.get("MaximumFractionalValue") or 255)
            self.below_threshold_counts[number] += int(nonzero_count - np.count_nonzero(pixels))
        if pixels.any():
            yield number, MaskBlock((0, 0, 0), pixels[None]).crop_to_content()

    def close(self) -> None:
        self._reader.close()


def _place_by_position(
    frames: Sequence[Frame], decoder: _FrameDecoder, placer: MaskResampler
) -> _BlocksByNumber:
    planes = [geometry for frame in frames if (geometry := compute_geometry([frame]))]
    extent = list_box_corners((0, 0, 0), (0, *frames[0].shape))
    slices = [placer.find_coplanar_slice(plane.index_to_lps(extent)) for plane in planes]
    seg_geometry = _build_seg_geometry(frames, slices, placer.geometry)
    blocks: _BlocksByNumber = defaultdict(list)
    for frame, plane, k in zip(frames, planes, slices, strict=True):
        for number, block in decoder.decode_frame(frame):
            if seg_geometry:
                index = round(seg_geometry.lps_to_index(plane.positions_lps[0])[0])
                blocks[number].append(MaskBlock((index, *block.start_zyx[1:]), block.mask))
            elif k is None:
                placer.unmatched_plane_count += 1
            else:
                blocks[number] += placer.transfer_to_slice(block, plane, k)
    if seg_geometry is None:
        return blocks
    return {
        number: list(
            placer.transfer_block(Segment.from_blocks("", None, segment_blocks).block, seg_geometry)
        )
        for number, segment_blocks in blocks.items()
    }


def _place_by_reference(
    frames: Sequence[Frame], decoder: _FrameDecoder, volume: Volume
) -> tuple[_BlocksByNumber, list[str]]:
    """Without positions, a frame lies pixel for pixel on the source image that it names."""
    file_name = frames[0].tags.entry.name
    images = volume.voxels.frames if isinstance(volume.voxels, DicomVoxels) else []
    slices_by_source = {
        (image.tags.get_code("SOPInstanceUID"), (image.index or 0) + 1): k
        for k, image in enumerate(images)
    }
    sources = [_find_source_image(decoder.header, frame.index or 0) for frame in frames]
    slices = [
        slices_by_source.get(
            (source.get("ReferencedSOPInstanceUID"), source.get("ReferencedFrameNumber") or 1)
        )
        for source in sources
    ]
    if all(k is None for k in slices):
        raise GeometryError(
            f"{file_name} or the image has no position in the patient, and {file_name} refers to "
            "none of this image's DICOM files. Open the series that it was drawn on."
        )
    is_preserved = all(
        source.get("SpatialLocationsPreserved", "YES") == "YES" for source in sources
    )
    if frames[0].shape != volume.shape[1:] or not is_preserved:
        raise GeometryError(
            f"{file_name} was resized or turned against its source image, and one of them has no "
            "position in the patient. Export it again on the image's own pixels."
        )
    blocks: _BlocksByNumber = defaultdict(list)
    unplaced_count = 0
    for frame, k in zip(frames, slices, strict=True):
        for number, block in decoder.decode_frame(frame):
            if k is None:
                unplaced_count += 1
            else:
                blocks[number].append(MaskBlock((k, *block.start_zyx[1:]), block.mask))
    warning = f"{unplaced_count} outline(s) refer to other images than these, and were left out."
    return blocks, [warning] * bool(unplaced_count)


def _find_source_image(header: Dataset, frame_index: int) -> Dataset:
    """The frame's own reference, else the shared one, else the file's only one. Empty if none."""
    per_frame = header.get("PerFrameFunctionalGroupsSequence") or []
    shared = header.get("SharedFunctionalGroupsSequence") or []
    owners = [
        derivation
        for groups in (*per_frame[frame_index : frame_index + 1], *shared)
        for derivation in groups.get("DerivationImageSequence") or []
    ]
    for owner in (*owners, header):
        if len(sources := owner.get("SourceImageSequence") or []) == 1:
            source: Dataset = sources[0]
            return source
    return Dataset()


def _build_seg_geometry(
    frames: Sequence[Frame], slices: Sequence[int | None], image: VolumeGeometry
) -> VolumeGeometry | None:
    """Return the SEG's grid with omitted frames restored, or None if it has the image's slices."""
    seg_geometry = compute_geometry([plane[0] for plane in group_by_position(frames)])
    if seg_geometry is None:
        return None
    gaps = np.diff(seg_geometry.offsets_mm)
    declared_spacing_mm = abs(frames[0].get_number("SpacingBetweenSlices") or 0)
    image_gap = image.spacing_xyz[2]
    is_coarser = image_gap and gaps.size and min(declared_spacing_mm, gaps.min()) > 1.5 * image_gap
    on_slices = [k is not None for k in slices]
    if not is_coarser and (
        np.mean(on_slices) > 0.5
        or (any(on_slices) and _is_aligned_with_slices(seg_geometry, image))
    ):
        return None
    if not gaps.size:
        return replace(
            seg_geometry, single_slice_mm=declared_spacing_mm or seg_geometry.single_slice_mm
        )
    count = round(seg_geometry.offsets_mm[-1] / min(declared_spacing_mm or np.inf, gaps.min())) + 1
    check_voxel_count(frames[0].tags.entry.name, (count, *frames[0].shape))
    return replace(
        seg_geometry,
        positions_lps=np.linspace(
            seg_geometry.positions_lps[0], seg_geometry.positions_lps[-1], count
        ),
    )


def _is_aligned_with_slices(seg_geometry: VolumeGeometry, image: VolumeGeometry) -> bool:
    """Whether the planes continue the image's slices, as when only part of a series is open."""
    k = image.lps_to_index(seg_geometry.positions_lps)[:, 0]
    inside = k[(k > -0.5) & (k < len(image.positions_lps) - 0.5)]
    return bool(np.allclose(inside, np.rint(inside), atol=0.1))


def _read_colour(description: Dataset) -> str | None:
    lab = description.get("RecommendedDisplayCIELabValue")
    return format_hex_colour(CIELabColor.from_dicom_value(lab).to_rgb(clip=True)) if lab else None
