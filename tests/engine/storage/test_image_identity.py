"""An image that differs only where its fingerprint has no sample never inherits results."""

import os
import shutil

import numpy as np
import pydicom
import pytest
import tifffile

from delineo_engine.core.errors import DelineoError, UnverifiedImageError
from delineo_engine.io import files
from delineo_engine.io.images.opening import open_image, open_images
from delineo_engine.services.projects import find_annotation
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.image_identity import ImageIdentities
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from phantoms import make_geometry, make_noise, write_dicom_series, write_nifti


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    """Small files are sampled as those above 64 MB are."""
    monkeypatch.setattr(files, "MAX_FULLY_HASHED_BYTES", 1000)
    monkeypatch.setattr(files, "_SAMPLE_BYTES", 4)


@pytest.fixture(params=["slide", "nifti", "dicom"])
def image_path(request, tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    if request.param == "dicom":
        write_dicom_series(directory / "series", make_noise((6, 32, 32)), make_geometry(6))
        return directory / "series"
    if request.param == "nifti":
        return write_nifti(directory / "a.nii", make_noise((8, 64, 64)), make_geometry(8))
    tifffile.imwrite(directory / "a.tif", np.full((256, 256, 3), 200, np.uint8), tile=(128, 128))
    return directory / "a.tif"


def change_unsampled_pixel(image_path, keep_mtime=False):
    fingerprint = open_image(image_path).fingerprint
    path = image_path / "0000.dcm" if image_path.is_dir() else image_path
    status, content = path.stat(), bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + (0 if keep_mtime else 10**9)))
    assert open_image(image_path).fingerprint == fingerprint


def copy_image(path, name):
    """With new modification times."""
    target = path.with_stem(name)
    if path.is_dir():
        return shutil.copytree(path, target, copy_function=shutil.copyfile)
    return shutil.copyfile(path, target)


def flag_image(directory, path):
    with Project(directory) as project:
        create_annotation(project, open_image(path)).apply_verdict(Verdict.FLAGGED)


def get_status(directory, path):
    with Project(directory) as project:
        return project.add_case(open_image(path)).status


@pytest.mark.parametrize("keep_mtime", [False, True])
def test_a_changed_image_is_a_new_case_and_the_original_keeps_its_work(
    tmp_path, image_path, keep_mtime
):
    if keep_mtime and os.name == "nt":
        pytest.skip("Windows has no status change time")
    flag_image(tmp_path, image_path)
    original_path = copy_image(image_path, "original")
    change_unsampled_pixel(image_path, keep_mtime)
    with Project(tmp_path) as project:
        with pytest.raises(DelineoError, match="holds nothing"):
            find_annotation(project, open_image(image_path))
        with pytest.raises(DelineoError, match="Another image"):
            project.open_image(project.list_cases()[0])
    paths = (image_path, original_path) * 2
    assert [get_status(tmp_path, path) for path in paths] == ["new", "flagged"] * 2
    with Project(tmp_path) as project:
        cases = project.list_cases()
        opened = [project.open_image(case)[0] for case in cases]
        assert [image.source for image in opened] == [original_path, image_path]
        assert [project.find_case(image.fingerprint) for image in opened] == cases


def test_copy_with_new_modification_time_resolves_to_same_case(tmp_path, image_path):
    flag_image(tmp_path, image_path)
    copy_path = copy_image(image_path, "copy")
    image_path.rename(tmp_path / "removed")
    assert get_status(tmp_path, copy_path) == "flagged"


def test_listing_an_image_hashes_nothing(project, image_path):
    project.add_case(open_image(image_path))
    project.identities.wait_for_hashing()
    assert project.database.execute("SELECT digest FROM image_contents") == [(None,)]


def test_correcting_a_patient_name_keeps_the_case(tmp_path):
    paths = write_dicom_series(tmp_path / "series", make_noise((6, 32, 32)), make_geometry(6))
    flag_image(tmp_path, tmp_path / "series")
    for path in paths:
        dataset = pydicom.dcmread(path)
        dataset.PatientName = "Corrected^Name^Of^Another^Length"
        dataset.save_as(path)
    assert get_status(tmp_path, tmp_path / "series") == "flagged"


@pytest.mark.parametrize(("answer", "expected"), [("--same", "flagged"), ("--changed", "new")])
def test_modification_before_hashing_requires_confirmation(
    tmp_path, image_path, delineo, monkeypatch, answer, expected
):
    with monkeypatch.context() as patch:  # As if the process had been killed first.
        patch.setattr(ImageIdentities, "start_hashing", lambda *_: None)
        flag_image(tmp_path, image_path)
    change_unsampled_pixel(image_path)
    with pytest.raises(UnverifiedImageError):
        get_status(tmp_path, image_path)
    assert delineo("relink", image_path, answer, "--project", tmp_path).exit_code == 0
    assert get_status(tmp_path, image_path) == expected


@pytest.mark.parametrize("image_path", ["slide", "nifti"], indirect=True)
def test_two_files_with_one_fingerprint_are_two_cases(project, image_path):
    change_unsampled_pixel(copy_image(image_path, "b"))
    copy_image(image_path, "c")
    images, _ = open_images(image_path.parent)
    assert len({project.add_case(image).id for image in images}) == len(images) == 2
