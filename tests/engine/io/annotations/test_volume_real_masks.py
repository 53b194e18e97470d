"""Masks written by other programs, compared with their expected values."""

import numpy as np
import pydicom
import pytest

from delineo_engine.core.volumes.segment import MaskBlock, Segment
from delineo_engine.io.annotations.volumes.files import (
    is_mask_file,
    read_segments,
    write_segments,
)
from delineo_engine.io.annotations.volumes.itksnap import read_itksnap_labels
from delineo_engine.io.annotations.volumes.label_volume import parse_hex_colour
from delineo_engine.io.images.open_volume import open_volumes
from shared_data import FORMATS, expected_cases, needs_shared

pytestmark = needs_shared
CASES = expected_cases("annotations/")


def list_format_cases(kind):
    return [
        pytest.param(FORMATS / name / file, expected, id=file)
        for name, case in CASES.items()
        for file, expected in case["files"].items()
        if expected.get("format") == kind
    ]


def open_source_volume(path):
    slicer_image = path.parent / "CTChest4.nrrd"
    (volume,) = open_volumes(slicer_image if slicer_image.exists() else path.parent / "image")
    return volume


def compute_centroid_lps(segment, volume):
    return volume.geometry.index_to_lps(np.argwhere(segment.to_dense_mask(volume.shape))).mean(
        axis=0
    )


@pytest.mark.parametrize(
    ("path", "expected"), list_format_cases("DICOM SEG") + list_format_cases("Slicer segmentation")
)
def test_voxel_masks_are_exact(path, expected):
    volume = open_source_volume(path)
    segments, warnings = read_segments(path, volume)
    assert is_mask_file(path)
    assert warnings == []
    for segment, expected_item in zip(segments, expected["segments"], strict=True):
        assert segment.name == expected_item.get("label", expected_item.get("name"))
        assert segment.value == expected_item.get("number", expected_item.get("label_value"))
        assert segment.mask.sum() == expected_item["voxels"]
        assert compute_centroid_lps(segment, volume) == pytest.approx(
            expected_item["centroid_lps"], abs=0.01
        )
        if "colour" in expected_item:
            assert np.allclose(
                np.divide(parse_hex_colour(segment.colour), 255), expected_item["colour"], atol=1e-3
            )
    depth = sum(segment.to_dense_mask(volume.shape).astype(int) for segment in segments)
    assert (depth > 1).sum() == expected["voxels_in_more_than_one_segment"]


@pytest.mark.parametrize(("path", "expected"), list_format_cases("RTSTRUCT"))
def test_contours_are_filled_on_their_own_slices(path, expected):
    volume = open_source_volume(path)
    segments, warnings = read_segments(path, volume)
    assert is_mask_file(path)
    for segment, expected_item in zip(segments, expected["rois"], strict=True):
        assert (segment.name, list(parse_hex_colour(segment.colour))) == (
            expected_item["name"],
            expected_item["colour"],
        )
        assert segment.mask.sum() == pytest.approx(
            expected_item["voxels_on_present_slices"], rel=0.02
        )
        assert compute_centroid_lps(segment, volume) == pytest.approx(
            expected_item["centroid_lps"], abs=0.1
        )
    absent = any(expected_item["planes_without_image"] for expected_item in expected["rois"])
    assert ["no slice" in warning for warning in warnings] == [True] * absent


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].get("reference_masks")])
def test_reference_label_maps_align_with_their_series(name):
    (volume,) = open_volumes(FORMATS / name / "image")
    for expected_item in CASES[name]["reference_masks"]:
        segments, warnings = read_segments(FORMATS / name / expected_item["file"], volume)
        (segment,) = (segment for segment in segments if segment.value == expected_item["value"])
        assert (segment.mask.sum(), warnings) == (expected_item["voxels"], [])
        assert compute_centroid_lps(segment, volume) == pytest.approx(
            expected_item["centroid_lps"], abs=0.01
        )


@pytest.mark.parametrize(("path", "expected"), list_format_cases("ITK-SNAP labels"))
def test_itksnap_labels_match_expected_values(path, expected):
    labels = read_itksnap_labels(path)
    assert [
        (value, label.name, list(parse_hex_colour(label.colour))) for value, label in labels.items()
    ] == [
        (expected_item["index"], expected_item["name"], expected_item["rgb"])
        for expected_item in expected["labels"]
    ]


@pytest.mark.parametrize("suffix", [".dcm", ".rtss.dcm"])
@pytest.mark.parametrize(
    "name",
    ["ct_enhanced", "ct_tilt_and_uneven_spacing", "mr_enhanced_4d", "mr_double_oblique", "mr_4d"],
)
def test_masks_round_trip_on_real_series(name, suffix, tmp_path):
    volume = open_volumes(FORMATS / "dicom" / name)[-1]
    k, frame = 1, volume.voxels.frames[1]
    original = Segment.from_blocks(
        "Lesion", "#ff8000", [MaskBlock((k, 9, 20), np.tri(5, 7, dtype=bool)[None])]
    )
    path = tmp_path / f"mask{suffix}"
    write_segments(path, [original], volume, overwrite=False)
    (segment,), warnings = read_segments(path, volume)
    assert warnings == []
    assert np.array_equal(segment.to_dense_mask(volume.shape), original.to_dense_mask(volume.shape))
    written = pydicom.dcmread(path)
    if suffix == ".dcm":
        groups = written.PerFrameFunctionalGroupsSequence[0]
        (source,) = groups.DerivationImageSequence[0].SourceImageSequence
    else:
        (source,) = written.ROIContourSequence[0].ContourSequence[0].ContourImageSequence
    assert source.ReferencedSOPInstanceUID == frame.tags.get_code("SOPInstanceUID")
    assert source.get("ReferencedFrameNumber") == (None if frame.index is None else frame.index + 1)
