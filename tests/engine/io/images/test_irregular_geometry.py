"""Rounded positions, disagreeing NIfTI transforms, and voxel sizes without an orientation."""

from dataclasses import replace

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import phantoms
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.geometry import list_geometry_warnings
from delineo_engine.core.volumes.segment import MaskBlock, Segment
from delineo_engine.io.annotations.probability_maps import read_probabilities
from delineo_engine.io.annotations.volumes.files import read_segments, write_segments
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.io.images.volume_writer import write_volume
from phantoms import SHAPE, make_geometry, make_noise

SEGMENT = Segment.from_blocks("Liver", None, [MaskBlock((2, 3, 4), np.tri(4, 3, dtype=bool)[None])])
QFORM = np.diag([1.0, 1, 2, 1])


def round_positions(geometry):
    return replace(geometry, positions_lps=geometry.positions_lps.round(1))


@pytest.mark.parametrize("seed", range(40))
def test_rounded_positions_are_even_and_a_missing_slice_is_not(seed):
    rng = np.random.default_rng(seed)
    gap_mm, slice_count = rng.uniform(0.6, 7), int(rng.integers(4, 300))
    axes = Rotation.random(rng=rng).as_matrix() if seed % 2 else np.eye(3)
    exact = make_geometry(slice_count, axes, (0.7, 0.9, gap_mm), rng.uniform(-900, 900, 3))
    rounded = round_positions(exact)
    assert list_geometry_warnings(rounded) == ()
    assert rounded.spacing_xyz[2] == pytest.approx(gap_mm, abs=0.18 / (slice_count - 1))
    steps = rounded.xyz_to_lps[:3, :3]
    assert steps[:, 2] @ steps[:, :2] == pytest.approx((0, 0), abs=1e-9)
    remaining = np.delete(rounded.positions_lps, rng.integers(1, slice_count - 1), axis=0)
    (warning,) = list_geometry_warnings(replace(rounded, positions_lps=remaining))
    assert "unevenly" in warning


def test_missing_slice_is_found_at_microscopic_spacing():
    geometry = make_geometry(9, spacing_xyz=(0.02, 0.02, 0.02))
    assert replace(geometry, positions_lps=geometry.positions_lps[[0, 1, 3]]).xyz_to_lps is None


def test_rounding_does_not_hide_a_tilt():
    (warning,) = list_geometry_warnings(round_positions(phantoms.make_tilted_geometry()))
    assert "tilted" in warning


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd", ".dcm", ".rtss.dcm"])
def test_masks_round_trip_on_rounded_positions(suffix, tmp_path):
    geometry = round_positions(make_geometry(axes=phantoms.OBLIQUE, spacing_xyz=(0.4, 0.4, 3.27)))
    phantoms.write_dicom_series(tmp_path / "series", make_noise(), geometry)
    (volume,) = open_volumes(tmp_path / "series")
    write_segments(tmp_path / f"mask{suffix}", [SEGMENT], volume, overwrite=False)
    (actual,), warnings = read_segments(tmp_path / f"mask{suffix}", volume)
    assert warnings == []
    assert np.array_equal(actual.to_dense_mask(SHAPE), SEGMENT.to_dense_mask(SHAPE))


def write_two_transforms(path, voxels, sform, sform_code=2):
    image = nibabel.Nifti1Image(voxels.T, None)
    image.set_qform(QFORM, code=1)
    image.set_sform(sform, code=sform_code)
    nibabel.save(image, path)
    return path


def shift_transform(offset_xyz_mm):
    return nibabel.affines.from_matvec(QFORM[:3, :3], offset_xyz_mm)


@pytest.mark.parametrize("offset_xyz_mm", [(0, 0, 2), (0.4, 1.3, -0.7), (90, 0, 0)])
@pytest.mark.parametrize("sform_code", [1, 2, 4])
def test_itk_and_nibabel_masks_align_when_qform_and_sform_differ(
    offset_xyz_mm, sform_code, tmp_path
):
    sform, expected = shift_transform(offset_xyz_mm), SEGMENT.to_dense_mask(SHAPE).astype(np.uint8)
    image_path = write_two_transforms(tmp_path / "image.nii", make_noise(), sform, sform_code)
    (volume,) = open_volumes(image_path)
    itk_image, itk_mask = sitk.ReadImage(image_path), sitk.GetImageFromArray(expected)
    itk_mask.CopyInformation(itk_image)
    sitk.WriteImage(itk_mask, tmp_path / "itk.nii")
    sitk.WriteImage(itk_mask, tmp_path / "itk.nrrd")
    sitk.WriteImage(sitk.DICOMOrient(itk_mask, "PIL"), tmp_path / "reoriented.nii")
    nibabel.save(nibabel.Nifti1Image(expected.T, sform), tmp_path / "nibabel.nii")
    for name in ("itk.nii", "itk.nrrd", "reoriented.nii", "nibabel.nii"):
        (actual,), warnings = read_segments(tmp_path / name, volume)
        assert warnings == []
        assert np.array_equal(actual.to_dense_mask(SHAPE), expected), name
    sitk.WriteImage(sitk.Cast(itk_mask, sitk.sitkFloat32) * 0.8, tmp_path / "probabilities.nii")
    probabilities = read_probabilities(tmp_path / "probabilities.nii", volume)
    assert np.allclose(probabilities[1], expected * 0.8, atol=1e-3)
    for name in ("ours.nrrd", "ours.nii"):
        write_segments(tmp_path / name, [SEGMENT], volume, overwrite=False)
        assert sitk.ReadImage(tmp_path / name).GetOrigin() == pytest.approx(itk_image.GetOrigin())
    assert np.allclose(nibabel.load(tmp_path / "ours.nii").affine, sform)


@pytest.mark.parametrize(("space_code", "first_slice"), [(1, 2), (2, 1), (4, None)])
def test_cropped_mask_follows_its_space_code_or_is_rejected(space_code, first_slice, tmp_path):
    path = write_two_transforms(tmp_path / "image.nii", make_noise(), shift_transform((0, 0, 2)))
    mask = nibabel.Nifti1Image(np.ones((2, 2, 2), np.uint8), None)
    mask.set_sform(shift_transform((3, 3, 4)), code=space_code)
    nibabel.save(mask, tmp_path / "mask.nii")
    if first_slice is None:
        with pytest.raises(DelineoError, match="qform and sform"):
            read_segments(tmp_path / "mask.nii", open_volumes(path)[0])
    else:
        (segment,), _ = read_segments(tmp_path / "mask.nii", open_volumes(path)[0])
        assert segment.block.start_zyx == (first_slice, 3, 3)


def write_unoriented(path):
    if path.suffix == ".nrrd":
        header = {"spacings": [0.07, 800, 2.5], "units": ["cm", "microns", "mm"]}
        nrrd.write(str(path), make_noise().T, header)
    else:
        image = nibabel.Nifti1Image(make_noise().T, None)
        image.header.set_zooms((0.7, 0.8, 2.5))
        nibabel.save(image, path)
    return path


@pytest.mark.parametrize("source_name", ["a.nrrd", "a.nii"])
@pytest.mark.parametrize("output_name", ["b.nrrd", "b.nii.gz"])
def test_unoriented_spacing_round_trips(source_name, output_name, tmp_path):
    (volume,) = open_volumes(write_unoriented(tmp_path / source_name))
    assert volume.geometry.spacing_xyz == pytest.approx((0.7, 0.8, 2.5))
    assert "left and right are unknown" in volume.warnings[0]
    write_volume(tmp_path / output_name, volume, overwrite=False)
    assert sitk.ReadImage(tmp_path / output_name).GetSpacing() == pytest.approx((0.7, 0.8, 2.5))
    assert not open_volumes(tmp_path / output_name)[0].geometry.is_oriented
    mask_path = phantoms.write_nifti(
        tmp_path / "m.nii", SEGMENT.to_dense_mask(SHAPE).astype("u1"), make_geometry()
    )
    (segment,), (warning,) = read_segments(mask_path, volume)
    assert segment.box == SEGMENT.box
    assert "array order" in warning


def test_a_2d_nrrd_has_a_pixel_size_and_no_thickness(tmp_path):
    image = sitk.GetImageFromArray(make_noise()[0])
    image.SetSpacing((0.3, 0.6))
    sitk.WriteImage(image, tmp_path / "a.nrrd")
    write_volume(tmp_path / "a.nii", open_volumes(tmp_path / "a.nrrd")[0], overwrite=False)
    for name in ("a.nrrd", "a.nii"):
        geometry = open_volumes(tmp_path / name)[0].geometry
        assert geometry.pixel_xy_mm == pytest.approx((0.3, 0.6))
        assert geometry.single_slice_mm is None


@pytest.mark.parametrize(
    "header", [{"spacings": [1, 1, np.nan]}, {"spacings": [2, 2, 2], "units": ["pixel"] * 3}]
)
def test_nrrd_spacings_without_length_unit_give_no_geometry(header, tmp_path):
    nrrd.write(str(tmp_path / "a.nrrd"), make_noise().T, header)
    assert open_volumes(tmp_path / "a.nrrd")[0].geometry is None
