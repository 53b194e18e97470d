"""Seeded random masks, written as DICOM and read by plastimatch, dcmqi and dciodvfy."""

import json
import shutil
import subprocess
import sysconfig

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial import KDTree

import phantoms
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.io.annotations.volumes.files import read_segments, write_segments
from delineo_engine.io.images.open_volume import open_volumes
from phantoms import SHAPE, make_geometry


def run_program(name, *arguments):
    program = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
    if program is None:
        pytest.skip(f"{name} is not installed")
    return subprocess.run([program, *arguments], capture_output=True, text=True, check=True)


def build_mask(rng):
    """Speckle with many holes, an empty slice, an island in a ring, and a single voxel."""
    mask = rng.random(SHAPE) < rng.uniform(0.4, 0.85)
    mask[2:] = False
    mask[3, 2:11, 1:10] = True
    mask[3, 4:9, 3:8] = False
    mask[3, 6, 5] = mask[4, *rng.integers(0, 11, 2)] = True
    return mask


def write_case(directory, geometry, mask, suffix, name="Left kidney cyst"):
    phantoms.write_dicom_series(directory / "series", phantoms.make_noise(), geometry)
    (volume,) = open_volumes(directory / "series")
    path = directory / f"mask{suffix}"
    if geometry.z_lps @ volume.geometry.z_lps < 0:  # A series is sorted along its normal.
        mask = mask[::-1]
    write_segments(path, [Segment.from_dense_mask(name, "#ff8000", mask)], volume, overwrite=False)
    return path, volume


def measure_error_mm(path, mask, geometry):
    """The largest distance from a voxel of `mask` to the nearest one in the file."""
    image = sitk.ReadImage(path)
    indices = np.argwhere(sitk.GetArrayFromImage(image)).tolist()
    assert len(indices) == mask.sum()
    points = [image.TransformIndexToPhysicalPoint(index[::-1]) for index in indices]
    return KDTree(points).query(geometry.index_to_lps(np.argwhere(mask)))[0].max()


@pytest.mark.parametrize("seed", range(6))
def test_plastimatch_keeps_holes_islands_and_single_voxels(seed, tmp_path):
    rng = np.random.default_rng(seed)
    axes = np.diag([(-1) ** seed, (-1) ** seed, 1])
    geometry = make_geometry(axes=axes, spacing_xyz=rng.uniform(0.5, 3, 3).round(3))
    mask = build_mask(rng)
    path, _ = write_case(tmp_path, geometry, mask, ".rtss.dcm", "roi")
    reference_path = phantoms.write_nrrd(tmp_path / "image.nrrd", phantoms.make_noise(), geometry)
    run_program(
        *("plastimatch", "convert", "--input", path, "--fixed", reference_path),
        *("--output-prefix", tmp_path / "out", "--prefix-format", "nrrd"),
    )
    assert measure_error_mm(tmp_path / "out" / "roi.nrrd", mask, geometry) < 0.01


@pytest.mark.parametrize("tilt", [0, 0.3, -0.3])
@pytest.mark.parametrize("seed", range(4))
def test_dcmqi_reads_straight_and_tilted_series(seed, tilt, tmp_path):
    rng = np.random.default_rng(seed)
    axes = phantoms.OBLIQUE if seed == 0 else rng.choice(phantoms.AXIS_ORDERS_AND_FLIPS)
    shear = np.eye(3)
    shear[seed % 2, 2] = tilt
    geometry = make_geometry(axes=axes @ shear, spacing_xyz=(*rng.uniform(0.5, 1.5, 2), 3))
    mask = build_mask(rng)
    path, volume = write_case(tmp_path, geometry, mask, ".dcm")
    run_program("segimage2itkimage", "--inputDICOM", path, "--outputDirectory", tmp_path)
    max_error_mm = 0.01 + bool(tilt) * geometry.pixel_xy_mm[seed % 2] / 2
    assert measure_error_mm(tmp_path / "1.nrrd", mask, geometry) < max_error_mm
    ((attributes,),) = json.loads((tmp_path / "meta.json").read_text())["segmentAttributes"]
    assert attributes["AnatomicRegionModifierSequence"]["CodeMeaning"] == "Left"
    (segment,), warnings = read_segments(path, volume)
    assert warnings == []
    assert np.array_equal(
        segment.to_dense_mask(SHAPE), mask[:: 1 if np.linalg.det(axes) > 0 else -1]
    )


@pytest.mark.parametrize("suffix", [".dcm", ".rtss.dcm"])
@pytest.mark.parametrize("geometry", [make_geometry(), phantoms.make_tilted_geometry()])
def test_dciodvfy_finds_no_error_with_control_characters_in_a_name(geometry, suffix, tmp_path):
    mask = build_mask(np.random.default_rng(0))
    path, volume = write_case(tmp_path, geometry, mask, suffix, "Left\x1b\x00lung\x7f\x07")
    assert read_segments(path, volume)[0][0].name == "Left lung"
    assert "Error" not in run_program("dciodvfy", path).stderr
