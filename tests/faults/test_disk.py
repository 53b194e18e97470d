"""A full disk, a read-only directory, and an image that changes while open."""

import ctypes
import os
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from delineo_engine.core.errors import DelineoError, describe_error
from delineo_engine.editing.exchange import export_file
from delineo_engine.io.images.opening import open_image, open_images
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from faults.children import (
    capture_outcome,
    collect_messages,
    needs_linux,
    run_command,
    set_resource_limit,
)
from faults.samples import draw, open_annotation, serialize_annotation, write_scan, write_slide
from phantoms import make_geometry, make_noise, write_dicom_series, write_nifti, write_nrrd

_WRITERS = [
    *(f"export slide.tif --only regions --out out/a.{s}" for s in ("geojson", "xml", "tif", "png")),
    *(f"export scan --out out/a.{s}" for s in ("nii.gz", "nii", "seg.nrrd", "dcm", "rtss.dcm")),
    *(f"report scan --out out/report.{suffix}" for suffix in ("html", "pdf", "csv", "dcm")),
    "convert scan --out out/scan.nrrd",
    "merge a.geojson a.geojson --out out/merged.geojson",
    "raters assign Ann --out out/a.delineo-assignment",
    "raters submit --out out/a.delineo-submission",
    "export-dataset --out out/data",
]


@pytest.fixture
def directory(tmp_path, isolated_home):
    (directory := tmp_path / "work").mkdir()
    (directory / "out").mkdir()
    with Project(isolated_home / "project") as project:
        project.switch_rater(project.raters.get_or_create_rater("Ann"))
        for path in (write_scan(directory / "scan"), write_slide(directory / "slide.tif")):
            (work := draw(open_annotation(project, path))).apply_verdict(Verdict.ACCEPTED)
        export_file(work, directory / "a.geojson", False)
    return directory


def contents(*directories):
    return {
        path: path.read_bytes() for top in directories for path in top.rglob("*") if path.is_file()
    }


def write_as_the_disk_fills(send, directory):
    """Limit file size, so that a write fails midway as on a full disk."""
    os.chdir(directory)
    for line in _WRITERS:
        set_resource_limit("FSIZE", 1 << 30)
        assert run_command(*line.split())[0] == 0, line
        before = contents(directory / "out")
        sizes = [len(data) for path, data in before.items() if line.split()[-1] in str(path)]
        set_resource_limit("FSIZE", max(sizes) // 2)
        send(
            (
                line,
                *run_command(*line.split(), "--overwrite"),
                contents(directory / "out") == before,
            )
        )


@needs_linux
def test_export_to_full_disk_fails_and_preserves_existing_output(tmp_path, directory):
    for line, status, errors, is_preserved in collect_messages(
        write_as_the_disk_fills, directory, scratch=tmp_path
    ):
        assert (status, len(errors), is_preserved) == (1, 1, True), (line, errors)
        assert "File too large" in errors[0] or "disk" in errors[0], line


def edit_as_the_disk_fills(send, directory, project_directory):
    work = open_annotation(Project(project_directory), directory / "scan")
    before = serialize_annotation(work)
    set_resource_limit("FSIZE", 6000)
    send(capture_outcome(draw, work, 9))
    set_resource_limit("FSIZE", 1 << 30)
    send(
        serialize_annotation(work)
        == before
        == serialize_annotation(open_annotation(Project(project_directory), directory / "scan"))
    )
    send(serialize_annotation(draw(work, 9)) != before)


@needs_linux
def test_edit_on_full_disk_succeeds_on_retry_after_space_is_freed(
    tmp_path, directory, isolated_home
):
    sent = collect_messages(
        edit_as_the_disk_fills, directory, isolated_home / "project", scratch=tmp_path
    )
    (kind, message), is_preserved, retry_succeeds = sent
    assert (kind, is_preserved, retry_succeeds) == ("refused", True, True)
    assert "disk" in message and "Earlier work is unchanged" in message


def obey_modes():
    """Root writes anywhere, until it gives up its capabilities. It still owns its files."""
    if os.geteuid() == 0:
        header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0


def use_read_only(send, directory, lines):
    os.chdir(directory)
    obey_modes()
    for line in lines:
        send(run_command(*line.split()))


@needs_linux
def test_read_only_directories_reject_writes_and_allow_reads(tmp_path, directory, isolated_home):
    refused = [
        "export scan --out out/a.seg.nrrd",
        "export-dataset --out out/data",
        "batch scan -m liver-ct --out out/results",
        "segment scan -m liver-ct --out ../a.nii.gz --reopen",
        "raters add Bo",
        "raters add Bo --project out/new",
    ]
    before, locked = (
        contents(directory, isolated_home),
        [directory / "out", *isolated_home.rglob("*")],
    )
    for path in locked:
        path.chmod(0o555)
    allowed = "export scan --out ../a.seg.nrrd"
    *rejections, last = collect_messages(
        use_read_only, directory, [*refused, allowed], scratch=tmp_path
    )
    for path in locked:
        path.chmod(0o755)
    for line, (status, errors) in zip(refused, rejections, strict=True):
        assert (status, len(errors)) == (1, 1), line
        assert "Permission denied" in errors[0] or "readonly" in errors[0], line
    assert last == (0, [])
    assert contents(directory, isolated_home) == before
    assert not (tmp_path / "a.nii.gz").exists()


def test_os_error_is_not_reported_as_an_internal_error():
    assert describe_error(OSError(28, "No space left", "a.csv")) == "a.csv: No space left."


_IMAGES = {
    "a.nii": lambda path, values: write_nifti(path, values, make_geometry()),
    "a.nrrd": lambda path, values: write_nrrd(path, values, make_geometry(), compress=False),
    "scan": lambda path, values: write_dicom_series(path, values, make_geometry()),
    "a.tif": lambda path, values: tifffile.imwrite(path, values[0]),
    "a.png": lambda path, values: Image.fromarray(values[0].astype(np.uint8)).save(path),
}


@pytest.mark.parametrize("name", _IMAGES)
@pytest.mark.parametrize("opener", [open_image, lambda path: open_images(path)[0][0]])
def test_image_replaced_after_it_was_opened_never_shows_the_new_pixels(tmp_path, name, opener):
    _IMAGES[name](tmp_path / name, make_noise(seed=1))
    for path in tmp_path.rglob("*"):
        os.utime(path, (1e9, 1e9))
    image = opener(tmp_path / name)
    _IMAGES[name](tmp_path / name, make_noise(seed=2))
    with pytest.raises(DelineoError, match=r"has been replaced|has taken the place"):
        image.voxels.read_all() if hasattr(image, "voxels") else image.read_region(0, 0, 0, 4, 4)


def test_scan_moved_after_opening_is_not_reported_as_corrupt(tmp_path):
    volume = open_image(write_scan(tmp_path / "scan"))
    shutil.move(tmp_path / "scan", tmp_path / "moved")
    with pytest.raises(DelineoError, match=r"Cannot read 0000\.dcm"):
        volume.voxels.read_all()
