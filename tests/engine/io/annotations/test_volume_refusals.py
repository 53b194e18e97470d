"""Validation of masks against their image and format, each beside the nearest valid case."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest

import phantoms
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.provenance import DRAWN_BY_HAND, ModelReference, Provenance
from delineo_engine.core.volumes.segment import MaskBlock, Segment
from delineo_engine.io.annotations.volumes.files import (
    is_mask_file,
    read_segments,
    write_segments,
)
from delineo_engine.io.images.open_volume import open_volumes
from phantoms import SHAPE, make_geometry, make_noise

SUFFIXES = [".nii", ".nii.gz", ".nrrd", ".seg.nrrd", ".dcm", ".rtss.dcm"]
BLOCK = Segment.from_blocks("Liver", "#aa5500", [MaskBlock((1, 2, 3), np.ones((4, 6, 4), bool))])
PROPOSAL = Provenance.from_model(ModelReference("liver-ct"))


@pytest.fixture
def create_series(tmp_path):
    def make(geometry=None, shape=SHAPE, **attributes):
        directory = tmp_path / f"series {len(list(tmp_path.iterdir()))}"
        attributes = {"FrameOfReferenceUID": "1.2"} | attributes
        phantoms.write_dicom_series(
            directory, make_noise(shape), geometry or make_geometry(), **attributes
        )
        return open_volumes(directory)[0]

    return make


@pytest.fixture
def write_mask(tmp_path):
    def make(suffix, volume, segments=(BLOCK,), provenance=DRAWN_BY_HAND):
        segments = [replace(segment, provenance=provenance) for segment in segments]
        write_segments(tmp_path / f"mask{suffix}", segments, volume, overwrite=False)
        return tmp_path / f"mask{suffix}"

    return make


@pytest.mark.parametrize("suffix", [".dcm", ".rtss.dcm"])
def test_mismatched_patient_or_frame_of_reference_is_rejected(suffix, create_series, write_mask):
    path = write_mask(suffix, create_series())
    assert read_segments(path, create_series())[1] == []
    with pytest.raises(DelineoError, match="another patient") as exc_info:
        read_segments(path, create_series(PatientID="SOMEONE"))
    assert "SOMEONE" not in str(exc_info.value)
    with pytest.raises(DelineoError, match="another frame of reference"):
        read_segments(path, create_series(FrameOfReferenceUID="1.3"))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("step", "expected_voxel_count"), [((4, 0, 0), 48), ((0, 0, 10), 24)])
def test_partly_outside_warns_and_wholly_outside_is_rejected(
    suffix, step, expected_voxel_count, create_series, write_mask
):
    path, origin = write_mask(suffix, create_series()), make_geometry().positions_lps[0]
    (part,), warnings = read_segments(path, create_series(make_geometry(origin_lps=origin + step)))
    assert part.mask.sum() == expected_voxel_count
    assert "left out" in warnings[-1]
    with pytest.raises(DelineoError, match="wholly outside"):
        read_segments(path, create_series(make_geometry(origin_lps=origin + np.multiply(step, 10))))


@pytest.mark.parametrize("suffix", [".nii", ".seg.nrrd", ".dcm"])
def test_mask_on_a_coarser_grid_is_resampled_with_a_warning(suffix, create_series, write_mask):
    coarse = create_series()
    halves = np.array([0.4, 0.55, 1.25])
    fine_grid = make_geometry(
        12, spacing_xyz=halves, origin_lps=make_geometry().positions_lps[0] - halves / 2
    )
    fine = create_series(fine_grid, (12, 28, 22))
    (segment,), warnings = read_segments(write_mask(suffix, coarse), fine)
    assert np.array_equal(
        segment.to_dense_mask(fine.shape), np.kron(BLOCK.to_dense_mask(SHAPE), np.ones((2, 2, 2)))
    )
    assert ["resampled" in warning for warning in warnings] == [True]


@pytest.mark.parametrize("suffix", [".dcm", ".rtss.dcm"])
def test_outline_on_a_missing_slice_is_not_moved(suffix, create_series, write_mask):
    whole = create_series()
    path = write_mask(suffix, whole)
    (whole.source / "0002.dcm").unlink()
    (segment,), warnings = read_segments(path, open_volumes(whole.source)[0])
    assert segment.mask.sum() == 3 * 6 * 4
    assert "no slice" in warnings[0]


@pytest.mark.parametrize(
    ("suffix", "geometry", "segments", "cause"),
    [
        (".nii.gz", phantoms.make_uneven_geometry(), [BLOCK], r"uneven gaps.*\.dcm"),
        (".seg.nrrd", phantoms.make_uneven_geometry(), [BLOCK], r"uneven gaps.*\.dcm"),
        (".nii.gz", phantoms.make_tilted_geometry(), [BLOCK], r"tilted.*\.nrrd"),
        (".nrrd", make_geometry(), [BLOCK, BLOCK], r"overlap.*\.seg\.nrrd"),
        (".png", make_geometry(), [BLOCK], r"\.nii\.gz"),
    ],
)
def test_format_rejects_mask_that_it_cannot_represent(
    suffix, geometry, segments, cause, create_series, write_mask
):
    volume = create_series(geometry)
    with pytest.raises(DelineoError, match=cause):
        write_mask(suffix, volume, segments)
    assert list(volume.source.parent.iterdir()) == [volume.source]


@pytest.mark.parametrize("suffix", [".dcm", ".rtss.dcm"])
def test_dicom_masks_require_dicom_images_only_for_writing(
    suffix, create_series, write_mask, tmp_path
):
    (nifti,) = open_volumes(
        phantoms.write_nifti(tmp_path / "image.nii", make_noise(), make_geometry())
    )
    with pytest.raises(DelineoError, match="refers to DICOM images"):
        write_mask(suffix, nifti)
    (segment,), _ = read_segments(write_mask(suffix, create_series()), nifti)
    assert segment.box == BLOCK.box


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_truncated_mask_is_rejected(suffix, create_series, write_mask):
    volume = create_series()
    path = write_mask(suffix, volume)
    whole = path.read_bytes()
    for size in range(1, len(whole) - 110 * (suffix == ".rtss.dcm"), 29):
        path.write_bytes(whole[:size])
        with pytest.raises(DelineoError, match=path.name):
            read_segments(path, volume)


@pytest.mark.parametrize("voxels", [make_noise(), np.full(SHAPE, 0.3, np.float32)])
def test_scan_or_a_probability_map_is_not_a_mask(voxels, create_series, tmp_path):
    with pytest.raises(DelineoError, match="looks like a scan"):
        read_segments(
            phantoms.write_nifti(tmp_path / "a.nii", voxels, make_geometry()), create_series()
        )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_format_is_detected_by_content_and_masks_are_not_listed_as_series(
    suffix, create_series, write_mask
):
    volume = create_series()
    path = write_mask(suffix, volume)
    assert is_mask_file(path) == (suffix in (".seg.nrrd", ".dcm", ".rtss.dcm"))
    assert read_segments(path.rename(volume.source / "mask"), volume)[0][0].box == BLOCK.box
    assert [volume_item.warnings for volume_item in open_volumes(volume.source)] == [()]


@pytest.mark.parametrize("suffix", [".nii", ".seg.nrrd", ".dcm", ".rtss.dcm"])
@pytest.mark.parametrize("reviewed", [False, True])
def test_unreviewed_model_output_is_marked_in_header(suffix, reviewed, create_series, write_mask):
    path = write_mask(
        suffix, create_series(), provenance=replace(PROPOSAL, has_unreviewed_output=not reviewed)
    )
    assert (b"UNREVIEWED" in path.read_bytes()) != reviewed


def test_seg_names_its_algorithm_and_its_patient(create_series, write_mask):
    volume = create_series(SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Zoé")
    seg = pydicom.dcmread(write_mask(".dcm", volume, provenance=replace(PROPOSAL, is_edited=True)))
    (description,) = seg.SegmentSequence
    assert description.SegmentAlgorithmType == "SEMIAUTOMATIC"
    assert description.SegmentAlgorithmName == "liver-ct"
    assert seg.PatientName == "Müller^Zoé"
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == volume.metadata.series_uid


def test_itksnap_file_names_the_labels(create_series, write_mask, tmp_path):
    volume, names = create_series(), tmp_path / "labels.txt"
    path = write_mask(".nii", volume)
    names.write_bytes('\ufeff# Labels\r\n 1 255 0 16 0,5 1 1 "Foie é"\r\n'.encode())
    (segment,), _ = read_segments(path, volume, names)
    assert (segment.name, segment.colour) == ("Foie é", "#ff0010")
    names.write_text("1 255 0")
    with pytest.raises(DelineoError, match="line 1"):
        read_segments(path, volume, names)
