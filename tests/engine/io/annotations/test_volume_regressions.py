"""The public bug reports about volumes in ../shared/regressions, checked with SimpleITK."""

import json

import numpy as np
import pytest
import SimpleITK as sitk

from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.services.conversion import ConversionRequest, convert_file
from shared_data import SHARED, needs_shared

CASE_NAMES = [
    "dicom_positions_rounded_to_tenths",
    "nifti_float_labels_nearly_whole",
    "nifti_qform_sform_disagree",
    "nrrd_spacings_field",
    "rtstruct_contours_on_pixel_centres",
    "rtstruct_interpolated_planar",
    "seg_without_frame_of_reference",
]


@needs_shared
@pytest.mark.parametrize("case_name", CASE_NAMES)
def test_converted_file_has_the_expected_values(case_name, tmp_path):
    directory = SHARED / "regressions" / case_name
    case = json.loads((directory / "expected.json").read_text())
    _, source_name, *arguments = case["command"]
    options = dict(zip(arguments[::2], arguments[1::2], strict=True))
    volume = open_volumes(directory / options["--image"])[0] if "--image" in options else None
    convert_file(ConversionRequest(directory / source_name, tmp_path / options["--out"], volume))
    image = sitk.ReadImage(tmp_path / options["--out"])
    array = sitk.GetArrayFromImage(image)
    actual = {
        "shape": array.shape,
        "spacing_xyz": image.GetSpacing(),
        "voxels": sorted(np.unique_counts(array[array != 0]).counts),
        "centre_index_xyz": np.argwhere(array).mean(axis=0)[::-1].tolist(),
    }
    for key, expected in case["expected"].items():
        assert list(actual[key]) == pytest.approx(expected, rel=0.002)
