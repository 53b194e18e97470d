"""Files past each stated limit, and decompression bombs, under a memory cap."""

import bz2
import gzip
import os
import struct
import tracemalloc
import zipfile
import zlib

import nibabel
import numpy as np
import pytest
import tifffile

from delineo_engine.io.images.opening import open_images
from delineo_engine.storage.project import Project
from faults.children import (
    collect_messages,
    limit_resources,
    needs_linux,
    run_command,
    set_resource_limit,
)
from faults.samples import write_scan, write_slide
from phantoms import make_geometry, make_noise, write_dicom_series, write_nifti

pytestmark = needs_linux

_ZEROS = bytes(1 << 24)
_ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
_XML_BOMB = f'<?xml version="1.0"?><!DOCTYPE a [<!ENTITY e0 "ha">{_ENTITIES}]>'


def nifti_header(shape, offset=352):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header["vox_offset"] = offset
    return header.binaryblock


def nrrd_header(sizes, *more):
    lines = ["NRRD0004", "type: uchar", "dimension: 3", f"sizes: {sizes}", *more, "", ""]
    return "\n".join(lines).encode()


def sparse(path, size, start=b""):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def wide_slide(directory):
    tifffile.imwrite(directory / "a.tif", np.zeros((1, 500_001), np.uint8), compression="zlib")
    return "info a.tif", "500,000"


def huge_png(directory):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    parts = b"IHDR" + struct.pack(">II5B", 99_000, 99_000, 8, 0, 0, 0, 0), b"IDAT", b"IEND"
    (directory / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts)))
    return "info a.png", "tiled TIFF"


def too_many_features(directory):
    with (directory / "a.geojson").open("wb") as file:
        file.writelines([b"[", *[b'{"type":"Feature"},' * 100_000] * 201, b"{}]"])
    return "convert a.geojson --out b.xml", "20,000,000 objects"


def too_many_labels(directory):
    labels = np.arange(4500 * 4500, dtype=np.uint32).reshape(4500, -1)
    tifffile.imwrite(directory / "a.tif", labels, tile=(512, 512))
    return "convert a.tif --out b.geojson", "20,000,000 objects"


def huge_nifti(directory):
    sparse(directory / "a.nii", 9 << 30, nifti_header((1300, 1300, 1300)))
    return "convert a.nii --out b.nrrd", "2,000,000,000 voxels"


def huge_nrrd(directory):
    sparse(directory / "a.nrrd", 3 << 30, nrrd_header("1300 1300 1300", "encoding: raw"))
    return "convert a.nrrd --out b.nii", "2,000,000,000 voxels"


def huge_dicom(directory):
    write_dicom_series(
        directory / "a", make_noise()[:1], make_geometry(1), Rows=60_000, Columns=60_000
    )
    return "convert a --out b.nii", "2,000,000,000 voxels"


def volume_larger_than_memory(directory):
    sparse(directory / "a.nii", 5 << 30, nifti_header((1000, 1000, 1000)))
    return "convert a.nii --out b.nrrd", "GB of memory"


def too_many_files(directory):
    for part in range(11):
        (inner := directory / "a" / str(part)).mkdir(parents=True)
        (inner / "first").touch()
        for number in range(9100):
            os.link(f"{inner}/first", f"{inner}/{number}")
    return "info a", "100,000 files"


def huge_annotation(directory):
    sparse(directory / "a.geojson", (2 << 30) + 1, b'{"features": [')
    return "convert a.geojson --out b.xml", "not JSON"


def huge_mask(directory):
    write_nifti(directory / "a.nii", make_noise(), make_geometry())
    sparse(directory / "mask.nii", (2 << 30) + 1)
    return "convert mask.nii --image a.nii --out b.nrrd", "none of them"


def gzip_bomb_as_an_annotation(directory):
    spaces = gzip.compress(b" " * (1 << 24))
    (directory / "a.geojson.gz").write_bytes(gzip.compress(b'{"features": [') + spaces * 16)
    return "convert a.geojson.gz --out b.xml", "unpacks to over"


def huge_table(directory):
    sparse(directory / "a.csv", 1 << 30)
    return "raters agreement a.csv", "64 MB"


def too_many_masks(directory):
    return f"merge {'a.png ' * 65} --out b.png", "64 raters"


def too_many_raters(directory):
    with Project(directory / "p") as project, project.database.open_transaction():
        for number in range(63):
            project.raters.get_or_create_rater(f"Rater {number}")
    return "raters add Ann --project p", "64 raters"


def zip_of(directory, name, parts):
    with (
        zipfile.ZipFile(directory / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(name, "w") as entry,
    ):
        entry.writelines(parts)
    Project(directory / "p").database.close()


def zip_bomb_of_scans(directory):
    zip_of(directory, "a.dcm", [_ZEROS] * 5)
    return "info a.zip", "times its size"


def zip_bomb_as_a_submission(directory):
    zip_of(directory, "submission.json", [_ZEROS] * 5)
    return "raters import a.zip --project p", "times its size"


def scans_that_point_outside(directory):
    zip_of(directory, "../b.dcm", [b"a"])
    return "info a.zip", "points outside"


def submission_that_points_outside(directory):
    zip_of(directory, "../b.geojson", [b"a"])
    return "raters import a.zip --project p", "points outside"


def data_file_that_points_outside(directory):
    (directory.parent / "a.raw").write_bytes(bytes(8))
    (directory / "a.nhdr").write_bytes(nrrd_header("2 2 2", "encoding: raw", "data file: ../a.raw"))
    return "convert a.nhdr --out b.nii", "in the directory"


def gzip_bomb(directory, start):
    """Eight gigabytes."""
    (directory / "a.nii.gz").write_bytes(gzip.compress(start) + gzip.compress(_ZEROS) * 512)
    return "convert a.nii.gz --out b.nrrd", "damaged"


def gzip_bomb_after_the_voxels(directory):
    return gzip_bomb(directory, nifti_header((2, 2, 2)))


def gzip_bomb_in_the_header(directory):
    extension = b"\1\0\0\0" + struct.pack("<ii", 2**31 - 16, 6)
    return gzip_bomb(directory, nifti_header((2, 2, 2), offset=400) + extension)


def bzip2_bomb(directory, skip=-1):
    """A terabyte, of which the header asks for the last few bytes."""
    header = nrrd_header("2 2 2", "encoding: bzip2", f"byte skip: {skip}")
    (directory / "a.nrrd").write_bytes(header + bz2.compress(_ZEROS[: 1 << 23]) * (1 << 17))
    return "convert a.nrrd --out b.nii", "damaged"


def bzip2_bomb_to_skip(directory):
    return bzip2_bomb(directory, 2**40 - 8)


def xml_bomb(directory):
    (directory / "a.xml").write_text(f"{_XML_BOMB}<Annotations>&e10;</Annotations>")
    return "convert a.xml --out b.geojson", "entities"


def xml_that_names_another_file(directory):
    (directory / "notes").write_text("Private")
    entity = '<!DOCTYPE a [<!ENTITY e SYSTEM "notes">]>'
    (directory / "a.xml").write_text(f"{entity}<Annotations>&e;</Annotations>")
    return "convert a.xml --out b.geojson", "entities"


def xml_bomb_in_a_slide(directory):
    description = f"{_XML_BOMB}<OME><Image><Pixels>&e10;</Pixels></Image></OME>"
    tifffile.imwrite(directory / "a.tif", make_noise()[0], description=description, metadata=None)
    return "info a.tif", "damaged"


def json_without_end(directory):
    (directory / "a.geojson").write_text("[" * 1_000_000)
    return "convert a.geojson --out b.xml", "damaged"


def capped(send, directory, line):
    os.chdir(directory)
    limit_resources(megabytes=700, cpu_seconds=20)
    send(run_command(*line.split()))


@pytest.mark.parametrize(
    "make",
    [
        *(wide_slide, huge_png, too_many_features, too_many_labels, too_many_files),
        *(huge_nifti, huge_nrrd, huge_dicom, volume_larger_than_memory),
        *(huge_annotation, huge_mask, huge_table, too_many_masks, too_many_raters),
        *(zip_bomb_of_scans, zip_bomb_as_a_submission, bzip2_bomb, bzip2_bomb_to_skip),
        *(gzip_bomb_after_the_voxels, gzip_bomb_in_the_header, json_without_end),
        *(scans_that_point_outside, submission_that_points_outside, data_file_that_points_outside),
        *(gzip_bomb_as_an_annotation, xml_bomb, xml_that_names_another_file, xml_bomb_in_a_slide),
    ],
)
def test_oversized_or_unsafe_input_is_rejected_within_resource_limits(tmp_path, make):
    (directory := tmp_path / "work").mkdir()
    line, cause = make(directory)
    ((status, errors),) = collect_messages(capped, directory, line, scratch=tmp_path)
    assert (status, len(errors)) == (1, 1), errors
    assert cause in errors[0]
    assert not list(tmp_path.rglob("b.*"))
    for path in directory.glob("a.*"):
        path.unlink()  # Some are large, and pytest retains its directories.


def with_few_handles(send, directory):
    set_resource_limit("NOFILE", len(os.listdir("/proc/self/fd")) + 30)  # noqa: PTH208
    slides, problems = open_images(directory)
    send((len(slides), len(problems), slides[-1].read_region(0, 0, 0, 4, 4).shape))
    send(run_command("raters", "assign", "Ann", directory)[0])
    send(run_command("raters", "assign", "Bo", *directory.glob("*.tif")))


def test_directory_with_more_slides_than_file_descriptors_is_listed(tmp_path):
    (directory := tmp_path / "slides").mkdir()
    whole = write_slide(tmp_path / "a.tif").read_bytes()
    for number in range(200):
        (directory / f"{number}.tif").write_bytes(whole + bytes(number))
    for number in range(50):
        (directory / f"{number}.tiff").write_bytes(whole[:-100])
    write_scan(directory / "scan")
    assert collect_messages(with_few_handles, directory, scratch=tmp_path) == [
        (201, 50, (4, 4, 3)),
        0,
        (0, []),
    ]


def peak_of_listing(send, directory):
    run_command("info", directory / "0.tif")  # Which sets the collector as the program has it.
    for path in (directory / "0.tif", directory):
        tracemalloc.start()
        open_images(path)
        send(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()


def test_listed_slides_do_not_retain_tile_offset_tables(tmp_path):
    (directory := tmp_path / "slides").mkdir()
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((1024, 1024), np.uint8), tile=(16, 16))
    for number in range(20):
        (directory / f"{number}.tif").write_bytes((tmp_path / "a.tif").read_bytes() + bytes(number))
    one, twenty = collect_messages(peak_of_listing, directory, scratch=tmp_path)
    assert twenty < 2 * one
