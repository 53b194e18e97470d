"""Finding, sorting and reading synthetic DICOM series."""

import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pydicom
import pytest
from pydicom import uid

import phantoms
from delineo_engine.core.errors import Cancelled
from delineo_engine.io.images.open_volume import is_volume_file, open_volumes
from phantoms import make_geometry, make_noise, write_dicom_series

ONE_SERIES = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3", "FrameOfReferenceUID": "1.4"}


def list_descriptions(directory):
    return [volume.metadata.series_description for volume in open_volumes(directory)]


def test_directory_with_duplicates_and_other_files_lists_sorted_series(tmp_path):
    for number, patient in ((10, "B"), (2, "B"), (5, "A")):
        write_dicom_series(
            tmp_path / "dossier été" / str(number),
            make_noise(seed=number),
            make_geometry(),
            PatientName=patient,
            StudyInstanceUID="1.2",
            SeriesNumber=number,
            SeriesDescription=str(number),
        )
    shutil.copytree(tmp_path / "dossier été" / "5", tmp_path / "copy")
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "._0001.dcm").write_bytes(b"\0\5")
    (tmp_path / "loop").symlink_to(tmp_path)
    volumes = open_volumes(tmp_path)
    assert list_descriptions(tmp_path) == ["5", "2", "10"]
    assert np.array_equal(volumes[0].voxels.read_all(), make_noise(seed=5))
    assert [volume.warnings for volume in volumes] == [()] * 3


def test_directory_without_dicom_has_no_volumes(tmp_path):
    phantoms.write_nifti(tmp_path / "a.nii", make_noise(), make_geometry())
    assert open_volumes(tmp_path) == []


def test_slices_are_sorted_along_the_normal_and_not_by_number(tmp_path):
    write_dicom_series(tmp_path, make_noise(), make_geometry(axes=np.diag([1, 1, -1])))
    assert np.array_equal(open_volumes(tmp_path)[0].voxels.read_all(), make_noise()[::-1])


@pytest.mark.parametrize(
    ("keyword", "values", "qualifiers"),
    [
        ("EchoTime", (20, 4.5), ["echo 4.5 ms", "echo 20 ms"]),
        ("TemporalPositionIdentifier", (2, 1), ["time point 1", "time point 2"]),
        ("InstanceNumber", (2, 1), ["time point 1", "time point 2"]),
        ("ImageType", (r"ORIGINAL\PRIMARY\P", r"ORIGINAL\PRIMARY\M"), ["m", "p"]),
    ],
)
def test_repeated_positions_are_split_into_stacks(keyword, values, qualifiers, tmp_path):
    for seed, value in enumerate(values):
        attributes = ONE_SERIES | {keyword: value}
        write_dicom_series(
            tmp_path, make_noise(seed=seed), make_geometry(), "MR", f"{seed}-", **attributes
        )
    assert list_descriptions(tmp_path) == [f"Phantom, {qualifier}" for qualifier in qualifiers]
    assert np.array_equal(open_volumes(tmp_path)[0].voxels.read_all(), make_noise(seed=1))


def test_localiser_is_a_separate_stack(tmp_path):
    write_dicom_series(tmp_path, make_noise(), make_geometry(), **ONE_SERIES)
    scout = ONE_SERIES | {"ImageType": r"ORIGINAL\PRIMARY\LOCALIZER"}
    write_dicom_series(tmp_path, make_noise()[:1], make_geometry(1), prefix="scout", **scout)
    assert list_descriptions(tmp_path) == ["Phantom, axial", "Phantom, axial localiser"]


@pytest.mark.parametrize(
    ("max_stored_value", "slope", "intercept", "dtype"),
    [
        (4095, 1, -1024, np.int16),
        (65535, 1, -32768, np.int16),
        (30000, 2, -30000, np.int16),
        (32768, 1, 0, np.float32),
        (100, 0.5, 0, np.float32),
    ],
)
def test_values_stay_int16_where_they_fit(max_stored_value, slope, intercept, dtype, tmp_path):
    stored = np.ones(phantoms.SHAPE, np.uint16)
    stored[3, 0, 0] = max_stored_value
    write_dicom_series(
        tmp_path, stored, make_geometry(), RescaleSlope=slope, RescaleIntercept=intercept
    )
    voxels = open_volumes(tmp_path)[0].voxels.read_all()
    assert voxels.dtype == dtype
    assert np.array_equal(voxels, stored.astype(float) * slope + intercept)


def test_bits_above_those_stored_are_ignored(tmp_path):
    write_dicom_series(
        tmp_path, make_noise() & 0x0FFF | 0x5000, make_geometry(), BitsStored=12, HighBit=11
    )
    assert np.array_equal(open_volumes(tmp_path)[0].voxels.read_all(), make_noise())


@pytest.mark.parametrize(
    "syntax",
    [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian, None],
)
def test_transfer_syntaxes_and_long_nested_headers_are_parsed(syntax, tmp_path):
    for path, pixels in zip(
        write_dicom_series(tmp_path, make_noise(), make_geometry()), make_noise(), strict=True
    ):
        image, icon = pydicom.Dataset(), pydicom.Dataset()
        image.update({element.tag: element for element in pydicom.dcmread(path)})
        icon.Rows, icon.is_undefined_length_sequence_item = 3, True
        image.IconImageSequence = [icon]
        image["IconImageSequence"].is_undefined_length = True
        image.private_block(0x0019, "TEST", create=True).add_new(1, "OB", bytes(200_000))
        if syntax:
            image.PixelData = pixels.astype("<i2" if syntax.is_little_endian else ">i2").tobytes()
            image.file_meta = pydicom.dataset.FileMetaDataset()
            image.file_meta.TransferSyntaxUID = syntax
            image.save_as(path, enforce_file_format=True)
        else:
            image.save_as(path, implicit_vr=True, little_endian=True)
    assert np.array_equal(open_volumes(tmp_path)[0].voxels.read_all(), make_noise())


def test_zip_is_read_in_place_and_keeps_the_fingerprint(tmp_path):
    paths = write_dicom_series(tmp_path / "series", make_noise(), make_geometry())
    with zipfile.ZipFile(tmp_path / "scan.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in paths:
            archive.write(path, f"inner/{path.stem}")
    (volume,) = open_volumes(tmp_path / "scan.ZIP")
    assert np.array_equal(volume.voxels.read_all(), make_noise())
    assert volume.fingerprint == open_volumes(tmp_path / "series")[0].fingerprint


def test_other_pixels_under_the_same_uids_have_another_fingerprint(tmp_path):
    for seed in (0, 1):
        uids = ONE_SERIES | {"SOPInstanceUID": "1.5"}
        write_dicom_series(tmp_path / str(seed), make_noise(seed=seed), make_geometry(), **uids)
    (first,), (second,) = open_volumes(tmp_path / "0"), open_volumes(tmp_path / "1")
    assert first.shape == phantoms.SHAPE
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize("missing", ["PixelSpacing", "ImageOrientationPatient"])
def test_missing_geometry_is_not_guessed(missing, tmp_path):
    write_dicom_series(tmp_path, make_noise(), make_geometry(), **{missing: None})
    (volume,) = open_volumes(tmp_path)
    assert (volume.geometry, volume.shape, len(volume.warnings)) == (None, phantoms.SHAPE, 1)


def test_read_reports_progress_and_can_be_cancelled(tmp_path):
    write_dicom_series(tmp_path, make_noise(), make_geometry())
    counts = []

    def stop_at_three(count):
        counts.append(count)
        if count == 3:
            raise Cancelled

    with pytest.raises(Cancelled):
        open_volumes(tmp_path)[0].voxels.read_all(stop_at_three)
    assert counts == [1, 2, 3]


def test_volume_file_is_detected_by_extension_or_magic(tmp_path):
    write_dicom_series(tmp_path, make_noise()[:1], make_geometry(1))[0].rename(tmp_path / "I10")
    for name in ("a.NII.GZ", "a.nhdr", "a.txt", "README"):
        (tmp_path / name).write_text("text")
    actual = {path.name for path in tmp_path.iterdir() if is_volume_file(path)}
    assert actual == {"I10", "a.NII.GZ", "a.nhdr"}


def test_reading_series_and_writing_nrrd_import_no_large_library(tmp_path):
    write_dicom_series(tmp_path, make_noise(), make_geometry())
    program = """
import pathlib, sys
from delineo_engine.io.annotations.volumes.files import write_segments
from delineo_engine.io.images.open_volume import open_volumes
(volume,) = open_volumes(pathlib.Path(sys.argv[1]))
volume.voxels.read_all()
write_segments(volume.source / "a.seg.nrrd", [], volume, overwrite=False)
print({"pydicom", "nibabel", "highdicom", "scipy", "shapely", "nrrd"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path]).strip() == b"set()"
