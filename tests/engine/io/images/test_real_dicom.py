"""Files from real scanners, compared with their expected values."""

from pathlib import Path

import numpy as np
import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.io.images.open_volume import is_volume_file, open_volumes
from shared_data import FORMATS, expected_cases, needs_shared

pytestmark = needs_shared
CASES = expected_cases("dicom/") | {
    name: case["image"] for name, case in expected_cases("annotations/").items() if "image" in case
}
CASES = {name: case for name, case in CASES.items() if "series" in case and "mosaic" not in name}


def list_relative_paths(volume, directory):
    entries = (frame.tags.entry for frame in volume.voxels.frames)
    paths = (
        Path(entry.directory, entry.name).relative_to(directory).as_posix() for entry in entries
    )
    return list(dict.fromkeys(paths))


def check_geometry(volume, voxels, expected):
    geometry = volume.geometry
    assert geometry.spacing_xyz == pytest.approx(tuple(expected["spacing_xyz"]), abs=0.01)
    assert geometry.positions_lps[0] == pytest.approx(expected["origin_lps"], abs=0.01)
    for axis, direction in expected["direction_lps"].items():
        assert getattr(geometry, f"{axis}_lps") == pytest.approx(direction, abs=1e-4)
    if "slice_positions_lps" in expected:
        assert np.allclose(geometry.positions_lps, expected["slice_positions_lps"], atol=0.01)
    warning_text = " ".join(volume.warnings)
    assert ("tilted" in warning_text) == ("tilt_degrees" in expected)
    assert ("unevenly" in warning_text) == ("slice_gaps_mm" in expected)
    for probe in expected["probes"]:
        assert geometry.index_to_lps(probe["index_zyx"]) == pytest.approx(probe["lps"], abs=0.01)
        value = voxels[tuple(probe["index_zyx"])]
        assert value == pytest.approx(probe["value"], rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_every_series_is_read_as_expected(name):
    case, directory = CASES[name], FORMATS / name
    volumes = open_volumes(directory)
    assert len(volumes) == len({volume.fingerprint for volume in volumes}) == case["volume_count"]
    for series in case["series"]:
        series_volumes = [
            volume for volume in volumes if volume.metadata.series_uid == series["uid"]
        ]
        assert len({volume.metadata.series_description for volume in series_volumes}) == len(
            series_volumes
        )
        for expected in series["volumes"]:
            volume = next(
                v
                for v in series_volumes
                if list_relative_paths(v, directory) == expected["files_in_slice_order"]
            )
            series_volumes.remove(volume)
            voxels = volume.voxels.read_all()
            assert list(volume.shape) == list(voxels.shape) == expected["shape"]
            assert volume.modality == series["modality"]
            assert volume.metadata.patient_name == series["patient_name"]
            assert volume.is_inverted == (series["photometric"] == "MONOCHROME1")
            assert [voxels.min(), voxels.max(), voxels.mean(dtype=float)] == pytest.approx(
                [expected["min"], expected["max"], expected["mean"]], rel=1e-4, abs=1e-3
            )
            assert np.array_equal(volume.voxels.read_slice(len(voxels) - 1), voxels[-1])
            if "probes" in expected:
                check_geometry(volume, voxels, expected)
            else:
                assert volume.geometry is None
                assert "geometry is unknown" in volume.warnings[0]


def test_mosaic_is_rejected_by_name():
    with pytest.raises(DelineoError, match="mosaic"):
        open_volumes(FORMATS / "dicom/mr_mosaic")


def test_dicomdir_lists_same_volumes_as_its_directory():
    directory = FORMATS / "dicom/dicomdir"
    by_index, by_directory = open_volumes(directory / "DICOMDIR"), open_volumes(directory)
    assert [v.fingerprint for v in by_index] == [v.fingerprint for v in by_directory]


def test_whole_slide_is_not_a_volume():
    directory = FORMATS / "slides/dicom_wsi_jpeg"
    assert open_volumes(directory) == []
    assert not any(map(is_volume_file, directory.iterdir()))


def test_slicer_image_is_read_as_expected():
    name = "annotations/slicer_seg_nrrd"
    expected = expected_cases(name)[name]["files"]["CTChest4.nrrd"]
    (volume,) = open_volumes(FORMATS / name / "CTChest4.nrrd")
    assert list(volume.shape[::-1]) == expected["size_xyz"]
    assert volume.geometry.spacing_xyz == pytest.approx(expected["spacing_xyz"], abs=1e-3)
    assert volume.geometry.positions_lps[0] == pytest.approx(expected["origin_lps"], abs=0.01)
    assert volume.geometry.x_lps == pytest.approx(expected["direction_lps"]["x"])
    assert volume.voxels.read_all().mean() == pytest.approx(expected["mean"], rel=1e-4)


@pytest.mark.parametrize("codec", ["jpeg_lossless", "jpeg_ls", "jpeg2000", "rle"])
def test_truncated_compressed_file_is_rejected(codec, tmp_path):
    content = next((FORMATS / f"dicom/mr_sagittal_{codec}").iterdir()).read_bytes()
    (tmp_path / "cut.dcm").write_bytes(content[:-500])
    with pytest.raises(DelineoError, match="cut off"):
        open_volumes(tmp_path / "cut.dcm")
