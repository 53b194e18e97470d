"""Truncated, corrupt and oversized DICOM input."""

import zipfile

import numpy as np
import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.io.images.dicom import entries
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.io.images.opening import open_image
from phantoms import make_geometry, make_noise, write_dicom_series


def test_truncation_at_any_offset_makes_series_unreadable(tmp_path):
    path = write_dicom_series(tmp_path, make_noise()[:2], make_geometry(2))[-1]
    content = path.read_bytes()
    for size in range(0, len(content), 2):
        path.write_bytes(content[:size])
        with pytest.raises(DelineoError, match=r"0001\.dcm is cut off"):
            open_volumes(path)
        (volume,) = open_volumes(tmp_path)
        assert "incomplete" in volume.warnings[-1], size
        with pytest.raises(DelineoError, match=r"0001\.dcm is cut off"):
            volume.voxels.read_all()


def test_numbered_file_truncated_in_preamble_is_detected(tmp_path):
    write_dicom_series(tmp_path, make_noise(), make_geometry())
    (tmp_path / "I70").write_bytes(bytes(60))
    assert "I70 is cut off" in open_volumes(tmp_path)[0].warnings[0]


def test_damaged_file_only_adds_warning_to_other_series(tmp_path):
    write_dicom_series(tmp_path, make_noise(), make_geometry(), prefix="good")
    (bad,) = write_dicom_series(tmp_path, make_noise()[:1], make_geometry(1), prefix="bad")
    bad.write_bytes(bad.read_bytes()[:-10])
    volume = open_image(tmp_path)
    assert "bad0000.dcm" in volume.warnings[0]
    assert np.array_equal(volume.voxels.read_all(), make_noise())


def test_file_that_shrinks_after_the_scan_is_rejected(tmp_path):
    path = write_dicom_series(tmp_path, make_noise(), make_geometry())[2]
    (volume,) = open_volumes(tmp_path)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(DelineoError, match="cut off"):
        volume.voxels.read_all()


def test_corrupt_headers_raise_only_delineo_errors_without_patient_name(tmp_path):
    (path,) = write_dicom_series(tmp_path, make_noise()[:1], make_geometry(1))
    content, rng, messages = path.read_bytes(), np.random.default_rng(0), []
    for index in range(128, len(content) - 300, 3):
        path.write_bytes(content[:index] + rng.bytes(4) + content[index + 4 :])
        try:
            open_volumes(path)[0].voxels.read_all()
        except DelineoError as error:
            messages.append(str(error))
    assert messages
    assert not any("phantom" in message.lower() or "\n" in message for message in messages)


def test_too_many_voxels_are_rejected_by_the_header(tmp_path):
    write_dicom_series(tmp_path, make_noise()[:1], make_geometry(1), Rows=60_000, Columns=60_000)
    with pytest.raises(DelineoError, match="2,000,000,000 voxels"):
        open_volumes(tmp_path)


def test_too_many_files_are_rejected(tmp_path, monkeypatch):
    write_dicom_series(tmp_path, make_noise(), make_geometry())
    monkeypatch.setattr(entries, "MAX_FILES", 6)
    assert len(open_volumes(tmp_path)) == 1
    (tmp_path / "one more").touch()
    with pytest.raises(DelineoError, match="at most 6 files"):
        open_volumes(tmp_path)


@pytest.mark.parametrize(
    ("name", "size", "method", "cause"),
    [
        ("../a.dcm", 1, zipfile.ZIP_STORED, "outside"),
        ("/a.dcm", 1, zipfile.ZIP_STORED, "outside"),
        ("C:\\a.dcm", 1, zipfile.ZIP_STORED, "outside"),
        ("a.dcm", 65 << 20, zipfile.ZIP_DEFLATED, "times its size"),
        ("a.dcm", 1, zipfile.ZIP_BZIP2, "deflate"),
        ("a.txt", 1, zipfile.ZIP_STORED, "found none"),
    ],
)
def test_invalid_archives_are_rejected(name, size, method, cause, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as archive:
        archive.writestr(name, bytes(size))
    with pytest.raises(DelineoError, match=cause):
        open_volumes(tmp_path / "a.zip")


@pytest.mark.parametrize("name", ["a.zip", "a.dcm", "a.nii", "a.nii.gz", "a.nrrd", "a.txt"])
def test_absent_or_foreign_file_is_rejected(name, tmp_path):
    with pytest.raises(DelineoError, match="Cannot find"):
        open_volumes(tmp_path / name)
    (tmp_path / name).write_text("Not an image. " * 100)
    with pytest.raises(DelineoError, match=name):
        open_volumes(tmp_path / name)
