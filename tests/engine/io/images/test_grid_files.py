"""Reading NIfTI and NRRD images."""

import nibabel
import nrrd
import numpy as np
import pytest

import phantoms
from delineo_engine.core.errors import DelineoError
from delineo_engine.io.images.open_volume import open_volumes
from phantoms import make_geometry, make_noise

NAMES = ["a.nii", "a.nii.gz", "a.nrrd", "a.nhdr"]


def write_grid_file(path, voxels, geometry):
    writer = phantoms.write_nifti if ".nii" in path.name else phantoms.write_nrrd
    return writer(path, voxels, geometry)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("axes", [phantoms.OBLIQUE, np.diag([-1, 1, 1])])
def test_stored_axis_order_is_preserved(name, axes, tmp_path):
    geometry = make_geometry(axes=axes)
    path = write_grid_file(tmp_path / name, make_noise(), geometry).rename(tmp_path / name.upper())
    (volume,) = open_volumes(path)
    assert np.array_equal(volume.voxels.read_all(), make_noise())
    assert np.array_equal(volume.voxels.read_slice(4), make_noise()[4])
    assert np.allclose(volume.geometry.xyz_to_lps, geometry.xyz_to_lps, atol=1e-4)


def test_a_4d_nifti_gives_one_volume_a_time_point(tmp_path):
    voxels = make_noise((3, *phantoms.SHAPE))
    volumes = open_volumes(phantoms.write_nifti(tmp_path / "a.nii.gz", voxels, make_geometry()))
    assert np.array_equal([volume.voxels.read_all() for volume in volumes], voxels)
    assert len({volume.fingerprint for volume in volumes}) == 3
    assert volumes[1].metadata.series_description == "Volume 2 of 3"


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_scaled_big_endian_nifti_in_metres_with_only_a_qform(kind, tmp_path):
    image = kind(make_noise().T, None, kind.header_class(endianness=">"), dtype=np.int16)
    image.set_qform(np.diag([0.001, 0.002, 0.003, 1]), code=1)
    image.header.set_xyzt_units("meter")
    image.header.set_slope_inter(0.25, 3)
    nibabel.save(image, tmp_path / "a.nii")
    (volume,) = open_volumes(tmp_path / "a.nii")
    assert volume.geometry.spacing_xyz == pytest.approx((1, 2, 3))
    assert np.array_equal(volume.voxels.read_all(), make_noise() * 0.25 + 3)


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
def test_nrrd_encodings_in_ras(encoding, tmp_path):
    header = {"encoding": encoding, "space": "RAS", "space directions": np.diag([1.0, 2, 3])}
    nrrd.write(str(tmp_path / "a.nrrd"), make_noise().T, header)
    (volume,) = open_volumes(tmp_path / "a.nrrd")
    assert np.array_equal(volume.voxels.read_all(), make_noise())
    assert volume.geometry.index_to_lps((1, 1, 1)) == pytest.approx((-1, -2, 3))


def test_missing_geometry_does_not_default_to_1_mm(tmp_path):
    nrrd.write(str(tmp_path / "a.nrrd"), make_noise().T)
    for path in (tmp_path / "a.nrrd", phantoms.write_nifti(tmp_path / "a.nii", make_noise(), None)):
        (volume,) = open_volumes(path)
        assert volume.geometry is None
        assert "unknown" in volume.warnings[0]


def test_fingerprint_depends_only_on_content(tmp_path):
    first, moved, other = (
        open_volumes(write_grid_file(tmp_path / name, make_noise(seed=seed), make_geometry()))[
            0
        ].fingerprint
        for name, seed in (("a.nii", 0), ("b.nii", 0), ("c.nii", 1))
    )
    assert first == moved != other


@pytest.mark.parametrize("name", NAMES[:3])
def test_truncated_files_are_rejected(name, tmp_path):
    path = write_grid_file(tmp_path / name, make_noise(), make_geometry())
    content = path.read_bytes()
    for size in [*range(0, len(content), 37), len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(DelineoError, match=name):
            open_volumes(path)[0].voxels.read_all()


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd"])
def test_corrupt_voxels_fail_the_checksum(name, tmp_path):
    path = write_grid_file(tmp_path / name, make_noise(), make_geometry())
    content = path.read_bytes()
    path.write_bytes(content[:-300] + bytes([content[-300] ^ 1]) + content[-299:])
    with pytest.raises(DelineoError, match="damaged"):
        open_volumes(path)[0].voxels.read_all()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("sizes: 2000 2000 2000", "2,000,000,000 voxels"),
        ("sizes: 1000 1000 1000", "cut off"),
        ("sizes: 1 1 1\ndata file: ../other.raw", "in the directory"),
    ],
)
def test_header_with_excessive_size_or_external_data_file_is_rejected(fields, cause, tmp_path):
    path = tmp_path / "inner" / "a.nrrd"
    path.parent.mkdir()
    (tmp_path / "other.raw").write_bytes(b"\1")
    path.write_text(f"NRRD0004\ntype: uchar\ndimension: 3\nencoding: gzip\n{fields}\n\n")
    with pytest.raises(DelineoError, match=cause):
        open_volumes(path)
